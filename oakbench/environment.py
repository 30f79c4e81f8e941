"""Builds the clean environment that commands run in, and finds programs on PATH."""

import os
import re
import shlex
import shutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

__all__ = ["base_env"]

_SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"
_LOADING_VARIABLE = re.compile(r"LD_\w+|GCONV_PATH|LOCPATH|GLIBC_TUNABLES")
_XDG_FOLDERS = {
    "XDG_CONFIG_HOME": ".config",
    "XDG_CACHE_HOME": ".cache",
    "XDG_DATA_HOME": ".local/share",
    "XDG_STATE_HOME": ".local/state",
}


def base_env(home: str | os.PathLike[str] | None = None) -> dict[str, str]:
    """Return the variables for a command whose HOME is `home`. Nothing is inherited from the user.

    Without `home`, HOME is a folder that does not exist.
    """
    root = Path("/nonexistent" if home is None else home).absolute()
    return {
        "PATH": _SYSTEM_PATH,
        "HOME": str(root),
        **{name: str(root / folder) for name, folder in _XDG_FOLDERS.items()},
        "TMPDIR": "/tmp" if home is None else str(root),
        "LC_ALL": "C.UTF-8",
        "TZ": "UTC",
    }


def with_inner_variables(
    prefix: Sequence[str], argv: Sequence[str], env: Mapping[str, str]
) -> tuple[list[str], dict[str, str]]:
    """Return a whole command and its variables. Those that load libraries are set only inside the sandbox.

    bubblewrap itself would otherwise load a library that a task or its solver has left in the working folder.
    """
    inner = {name: value for name, value in env.items() if prefix and _LOADING_VARIABLE.fullmatch(name)}
    setting = ["env", *(f"{name}={value}" for name, value in inner.items())] if inner else []
    return [*prefix, *setting, *argv], {name: value for name, value in env.items() if name not in inner}


def user_umask() -> int:
    """Return this process's umask. It can be read only by setting it."""
    os.umask(mask := os.umask(0o077))
    return mask


def find_program(name: str | Path, search_path: str | None = None, mode: int = os.X_OK) -> Path | None:
    """Return the absolute path of a program. `search_path` defaults to the user's PATH."""
    found = shutil.which(name, mode, search_path)
    return Path(found).absolute() if found else None


def write_wrapper(path: Path, argv: Iterable[str | Path]) -> Path:
    """Write a script that runs `argv` followed by its own arguments, and return its path."""
    path.write_bytes(os.fsencode(f'#!/bin/sh\nexec {shlex.join(map(str, argv))} "$@"\n'))
    path.chmod(0o755)
    return path


def is_script(program: Path | None) -> bool:
    if program is None or not os.access(program, os.R_OK):
        return False
    with program.open("rb") as file:
        return file.read(2) == b"#!"


@dataclass(frozen=True, slots=True)
class Launcher:
    """A folder for PATH in which a system's name, such as `git`, starts the subject's program.

    Without it, a scenario's script or a child command would find whichever copy the machine has.
    """

    folder: Path
    starts_script: bool
    """Whether the program is a script.

    It may then look for the real one on PATH, and must not find itself.
    """

    @classmethod
    def write(cls, folder: Path, name: str, program: Path) -> "Launcher":
        launcher = cls(folder, is_script(program))
        folder.mkdir()
        if launcher.starts_script:
            entry, target = shlex.quote(f"{folder}:"), shlex.quote(str(program))
            (folder / name).write_bytes(
                os.fsencode(f'#!/bin/sh\nPATH=${{PATH#{entry}}}\nexec {target} "$@"\n')
            )
            (folder / name).chmod(0o755)
        else:
            (folder / name).symlink_to(program)
        return launcher
