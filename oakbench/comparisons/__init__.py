"""Samples commands or builds until a question is answered: `compare`, `bisect` and `history`."""
