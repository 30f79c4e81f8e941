"""What a task lets its solver and its verifier do. Loading a task imports this, and not the sandbox."""

from typing import NamedTuple


class Access(NamedTuple):
    """What the solver, or the verifier, may do in an image."""

    user: str | None = None
    """By default, the image's own."""
    network: bool = False
    runs_isolated: bool = False
    """Whether it calls the command `isolated`, which needs the host's Python."""
