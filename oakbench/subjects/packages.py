"""Loads the pinned packages in config/packages.toml, and installs them into the cache."""

import contextlib
import fcntl
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from oakbench.documents.cache import cache_dir
from oakbench.documents.data_folders import BUNDLED, DataFolders
from oakbench.documents.files import remove_tree
from oakbench.environment import find_program
from oakbench.errors import OakbenchError
from oakbench.execution.untimed import run_visibly

_FILE = "config/packages.toml"
_CONDA_PROGRAMS = ("micromamba", "mamba", "conda")
_UNFINISHED = ".unfinished"


@dataclass(frozen=True, slots=True)
class Package:
    name: str
    version: str
    program: str
    conda: str | None = None
    pip: str | None = None
    cargo: str | None = None
    npm: str | None = None
    python: str | None = None
    """The oldest Python version that the package's PyPI release supports."""
    only_requires: tuple[str, ...] = ()
    """If given, pip installs these in place of the package's own dependencies."""
    default: bool = True
    bundled: bool = True

    @property
    def prefix(self) -> Path:
        return cache_dir() / "subjects" / f"{self.name}-{self.version}"

    @property
    def executable(self) -> Path:
        return self.prefix / "bin" / self.program

    @property
    def install_command(self) -> str:
        return self.suggested_command(f"oakbench subject install {self.name}")

    def find(self, or_on_path: bool = False) -> Path | None:
        """Return the pinned program if it is installed. With `or_on_path`, the user's own copy will do."""
        return find_program(self.executable) or (find_program(self.program) if or_on_path else None)

    def suggested_command(self, command: str) -> str:
        """Return `command` as a suggestion, with a reminder to pass --data if the package is the user's."""
        return command if self.bundled else f"{command}, with the same --data"


def load_packages(folders: DataFolders) -> dict[str, Package]:
    packages = {}
    for name, (entry, place) in folders.entries(_FILE, "packages", "packages").items():
        if not entry.keys() & {"conda", "pip", "cargo", "npm"}:
            raise place.error("names no registry; add conda, pip, cargo or npm")
        given: dict[str, Any] = {
            key: tuple(value) if isinstance(value, list) else value for key, value in entry.items()
        }
        packages[name] = Package(name, **given, bundled=place.path == BUNDLED / _FILE)
    return packages


class InstallError(OakbenchError):
    """The package could not be installed by any method."""


class InstallMethod(NamedTuple):
    description: str
    commands: list[list[str]]


def is_installed(package: Package) -> bool:
    unfinished = package.prefix.with_name(package.prefix.name + _UNFINISHED)
    return os.access(package.executable, os.X_OK) and not unfinished.exists()


def conda_create(prefix: Path) -> list[str] | None:
    """Return the command that installs packages of conda-forge there, or None if no program can."""
    if (conda := next(filter(None, map(find_program, _CONDA_PROGRAMS)), None)) is None:
        return None
    channel = ["--override-channels", "--channel", "conda-forge"]
    return [str(conda), "create", "--quiet", "--yes", "--prefix", str(prefix), *channel]


def install_methods(package: Package) -> Iterator[InstallMethod]:
    """Yield the install methods that this machine has the tools for, fastest first."""
    prefix, version = str(package.prefix), package.version
    create = conda_create(package.prefix)
    if package.conda and create:
        yield InstallMethod("conda-forge", [[*create, f"{package.conda}={version}"]])
    if package.pip:
        add, release = (
            [f"{prefix}/bin/python", "-m", "pip", "install", "--quiet"],
            f"{package.pip}=={version}",
        )
        pip = [[*add, release]]
        if package.only_requires:
            pip = [[*add, *package.only_requires], [*add, "--no-deps", release]]
        too_old = package.python and sys.version_info < tuple(map(int, package.python.split(".")))
        if too_old and create:
            yield InstallMethod(
                "PyPI, with conda-forge's Python", [[*create, f"python={package.python}", "pip"], *pip]
            )
        if python := find_program(f"python{package.python}") if too_old else sys.executable:
            yield InstallMethod("PyPI", [[str(python), "-m", "venv", prefix], *pip])
    if package.cargo and (cargo := find_program("cargo")):
        build = [str(cargo), "install", package.cargo, "--version", version, "--root", prefix]
        yield InstallMethod("its crate, which takes many minutes to build", [[*build, "--locked"]])
        yield InstallMethod("its crate, with newer dependencies than its lock file names", [build])
    if package.npm and (npm := find_program("npm")):
        add = [
            str(npm),
            "install",
            "--global",
            "--no-audit",
            "--no-fund",
            "--loglevel=error",
            "--prefix",
            prefix,
        ]
        yield InstallMethod("npm", [[*add, f"{package.npm}@{version}"]])


def install(package: Package, announce: Callable[[str], None]) -> None:
    try:
        with _install_lock(package):
            if not is_installed(package):
                _try_install_methods(package, announce)
    except OSError as error:
        raise InstallError(
            f"{package.prefix}: {error.strerror}; set OAKBENCH_CACHE to a folder that can be written"
        ) from error


@contextlib.contextmanager
def _install_lock(package: Package) -> Iterator[None]:
    package.prefix.parent.mkdir(parents=True, exist_ok=True)
    with package.prefix.with_name(f".{package.prefix.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _try_install_methods(package: Package, announce: Callable[[str], None]) -> None:
    """Try each install method until one works.

    A conda prefix cannot be built elsewhere and moved into place, so a marker file flags an unfinished one.
    """
    marker = package.prefix.with_name(package.prefix.name + _UNFINISHED)
    if package.prefix.exists() and not marker.exists():
        raise InstallError(f"{package.prefix} exists but holds no {package.program}; move it away")
    methods = list(install_methods(package))
    try:
        for method in methods:
            announce(f"installing {package.name} {package.version} from {method.description}")
            marker.touch()
            remove_tree(package.prefix)
            if all(run_visibly(command) == 0 for command in method.commands) and package.executable.exists():
                marker.unlink()
                return
    finally:
        if marker.exists():
            remove_tree(package.prefix)
            marker.unlink()
    needs = {
        f"python{package.python}": package.python,
        "micromamba": package.conda or package.python,
        "cargo": package.cargo,
        "npm": package.npm,
    }
    tools = " or ".join(tool for tool, used in needs.items() if used)
    problem = "the installer's messages are above" if methods else f"it needs {tools} on PATH"
    raise InstallError(f"{package.name} {package.version} was not installed: {problem}")
