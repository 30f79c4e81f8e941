"""Repositories with history: generated or the user's own, imported once for each subject, and cached."""
