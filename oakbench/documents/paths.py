"""Turns a path, as a user wrote it, into an absolute one."""

import os
from pathlib import Path

from oakbench.errors import InputError

StrPath = str | os.PathLike[str]


def absolute(path: StrPath, base: Path | None = None) -> Path:
    """Expand `~` and make `path` absolute, from `base` or the current directory. Links are not resolved."""
    try:
        return Path(os.path.abspath((base or Path()) / os.path.expanduser(path)))
    except FileNotFoundError as error:
        raise InputError(f"{path}: the current directory no longer exists; change to another") from error
