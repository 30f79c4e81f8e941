"""Finds oakbench's cache folder, and keeps there the values that are slow to compute at every start."""

import contextlib
import hashlib
import os
import pickle
import secrets
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from oakbench.documents.paths import absolute
from oakbench.errors import InputError

_Value = TypeVar("_Value")
_FOLDER = "parsed"


def cache_dir() -> Path:
    if chosen := os.environ.get("OAKBENCH_CACHE"):
        return absolute(chosen)
    return absolute(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "oakbench"


def remembered(name: str, inputs: str, compute: Callable[[], _Value]) -> _Value:
    """Return `compute()`, or the value that it gave the last time that `name` had the same `inputs`.

    The cache only saves time. If its file is missing, damaged or cannot be written, the value is computed.
    """
    key = f"{sys.version}\0{inputs}".encode(errors="surrogatepass")
    with contextlib.suppress(OSError, InputError):
        stored = (cache_dir() / _FOLDER / name).read_bytes()
        checksum, data = stored[:32], stored[32:]
        if checksum == hashlib.sha256(key + data).digest():
            value: _Value = pickle.loads(data)
            return value
    data = pickle.dumps(value := compute())
    with contextlib.suppress(OSError, InputError):
        _replace(cache_dir() / _FOLDER / name, hashlib.sha256(key + data).digest() + data)
    return value


def _replace(path: Path, content: bytes) -> None:
    """Write a file in one step, since other runs may be reading or writing it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{secrets.token_hex(8)}")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
