"""Finds each subject's program, checks that it works, and records its version and origin."""

import contextlib
import logging
import os
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

from oakbench.command_semantics import DEFAULT_TRACK, INIT
from oakbench.documents import placeholders
from oakbench.documents.files import sha256_of
from oakbench.environment import base_env, find_program
from oakbench.execution import Daemons
from oakbench.fixtures import write_pattern_file
from oakbench.runner.workdir import TRIAL_PATH_LENGTH
from oakbench.subject_kinds import SubjectKind
from oakbench.subjects import Subject
from oakbench.subjects.checkout import Checkout, CommandError
from oakbench.subjects.packages import InstallError, Package, install

_LIBRARY_PATH = re.compile(rb"\$ORIGIN[^\0]*\0[X\0]*")  # with the padding that patchelf leaves after it


class SubjectCatalog(Protocol):
    """The part of the catalog that is needed to find a subject's program."""

    @property
    def kinds(self) -> Mapping[str, SubjectKind]: ...

    @property
    def packages(self) -> Mapping[str, Package]: ...

    @property
    def subjects(self) -> Mapping[str, Subject]: ...

    def repository_around(self, path: Path) -> tuple[Path, SubjectKind] | None: ...


@dataclass(frozen=True, slots=True)
class Build:
    """A subject as found on this machine: a program, or the reason that there is none."""

    subject: Subject
    kind: SubjectKind
    program: Path | None = None
    version: str | None = None
    skip_reason: str | None = None
    installed: bool = True
    """Whether a program was found, even if it does not work."""
    starts_other_copy: bool = False
    """Whether the program would start helpers that belong to another installation of its system."""

    @property
    def name(self) -> str:
        return self.subject.name

    def stamp(self) -> tuple[int, ...] | None:
        """Return a value that changes when the program is rebuilt or removed."""
        if self.program is None or not self.program.exists():
            return None
        status = self.program.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns


def find_build(
    subject: Subject, catalog: SubjectCatalog, probe: bool = True, workdir: Path | None = None
) -> Build:
    """Find the subject's `bin`, or else its package in the cache.

    With `probe`, also install a release that was named by its version. Then run the program, and skip it if
    it is not a working build of the subject's kind.
    """
    missing = Build(subject, _effective_kind(subject, catalog))
    package = _own_package(subject, catalog)
    if package and subject._release and probe:
        try:
            install(package, logging.getLogger(__name__).info)
        except InstallError as error:
            return replace(missing, installed=False, skip_reason=f"not_installed: {error}")
    candidates = [*filter(None, [subject.bin]), *([str(package.executable)] if package else [])]
    problem = None
    for program in filter(None, map(find_program, candidates)):
        build = replace(missing, kind=missing.kind.for_program(program))
        try:
            version = probe_version(build, program) if probe else None
        except CommandError as error:
            problem = problem or f"not_usable: {program} is not {missing.kind.description}: {error}"
            continue
        if version and (helper := _foreign_helper(build, program)):
            reason = (
                f"not_usable: {program} starts {helper}, which belongs to another copy of "
                f"{build.kind.description}; name the program where it was built or installed"
            )
            return replace(build, version=version, skip_reason=reason, starts_other_copy=True)
        if version and (why := _failed_proof(build, program, version, workdir)):
            return replace(build, version=version, skip_reason=f"not_effective: {why}")
        return replace(build, program=program, version=version)
    missing = replace(missing, installed=problem is not None)
    if problem is None and subject.bin and "/" in subject.bin:
        problem = f"not_installed: {subject.bin} is not an executable file"
    remedy = package.install_command if package else _missing_program_hint(subject)
    if subject._release and problem is None:
        remedy = "a run installs it"
    return replace(missing, skip_reason=f"{problem or 'not_installed'} ({remedy})")


def _missing_program_hint(subject: Subject) -> str:
    flag = f"name it with --bin {subject.name}=PATH"
    if subject.bin is None:
        return flag
    return "check its path" if "/" in subject.bin else f"put {subject.bin} on PATH, or {flag}"


def packages_of(subject: Subject, catalog: SubjectCatalog) -> list[Package]:
    """Return the subject's own package, and those of the tools that it adds to its kind."""
    tools = (catalog.packages[name] for name in subject._tuning.tools)
    return [*filter(None, [_own_package(subject, catalog)]), *tools]


def _own_package(subject: Subject, catalog: SubjectCatalog) -> Package | None:
    package = catalog.packages[subject.package] if subject.package else None
    return replace(package, version=subject._release) if package and subject._release else package


def _effective_kind(subject: Subject, catalog: SubjectCatalog) -> SubjectKind:
    """Return the subject's kind with its tuning applied, and each tool on PATH, pinned if installed."""
    kind = subject._tuning.applied_to(catalog.kinds[subject.kind])
    packages = (catalog.packages[name] for name in kind.tools)
    programs = (package.find(or_on_path=True) for package in packages)
    system = base_env()["PATH"].split(os.pathsep)
    folders = [folder for found in programs if found and (folder := os.path.dirname(found)) not in system]
    path = placeholders.literal(os.pathsep.join([*folders, *system]))
    return replace(kind, env={"PATH": path, **kind.env}) if folders else kind


@contextlib.contextmanager
def _scratch_checkout(build: Build, program: Path, where: Path | None = None) -> Iterator[Checkout]:
    """Provide a temporary checkout whose path is as long as a trial's.

    The length matters because socket paths are limited, so a daemon may fail to start in a longer one.
    """
    prefix = "oakbench-".ljust(TRIAL_PATH_LENGTH - 8, "_")
    with (
        tempfile.TemporaryDirectory(prefix=prefix, dir=where) as scratch,
        Daemons(*build.kind.daemons) as daemons,
    ):
        folders = Path(scratch, "work"), Path(scratch, "home")
        checkout = Checkout(build.kind, program, build.subject.env, *folders, daemons=daemons)
        checkout.make_folders()
        yield checkout


def _foreign_helper(build: Build, program: Path) -> Path | None:
    """Return a helper that the program would start but that belongs to another installation, if any.

    A helper belongs to the program if its folder also holds the running program. That is true both of a build
    folder and of an installation's folder of helpers.
    """
    if build.kind.helper_probe is None:
        return None
    with _scratch_checkout(build, program) as checkout:
        printed = os.fsdecode(checkout.run(build.kind.helper_probe, False).stdout)
    running = Path(next(iter(re.findall(r"^running (.+)", printed, re.M)), program))
    for helper in map(Path, re.findall(r"^starts (.+)", printed, re.M)):
        beside = (helper.with_name(name) for name in (running.name, build.kind.name))
        if not any(path.is_file() and _same_program(path, running) for path in beside):
            return helper
    return None


def _same_program(one: Path, other: Path) -> bool:
    """Compare two binaries, ignoring the relative library path that conda sets separately in each copy."""
    if not all(os.access(path, os.R_OK) for path in (one, other)):
        return one.resolve() == other.resolve()
    first, second = (_LIBRARY_PATH.sub(b"", path.read_bytes()) for path in (one, other))
    return first == second


def _failed_proof(build: Build, program: Path, version: str, workdir: Path | None) -> str | None:
    """Run the subject's proofs, and return the message of the first that fails.

    They run in order, in a new repository that holds one text file and one binary file.
    """
    if not build.subject._tuning.proofs:
        return None
    if workdir:
        workdir.mkdir(parents=True, exist_ok=True)
    with _scratch_checkout(build, program, workdir) as checkout:
        for name in ("file.py", "file.bin"):
            write_pattern_file(checkout.work / name, 1000, binary=name.endswith("bin"))
        init = build.kind.command_spec(INIT, DEFAULT_TRACK, version)
        try:
            if init:
                for command in init.commands:
                    checkout.require(command)
        except CommandError as error:
            return str(error)
        return checkout.first_failed_probe(build.subject._tuning.proofs)


def probe_version(build: Build, program: Path, contain: Callable[[Checkout], Checkout] | None = None) -> str:
    with _scratch_checkout(build, program) as checkout:
        output = (contain(checkout) if contain else checkout).require(build.kind.version_command)
    if version := build.kind.version_in(output):
        return version
    raise CommandError(f"asked for its version, it printed {output[:60].decode(errors='replace').strip()!r}")


def subject_provenance(build: Build, catalog: SubjectCatalog) -> dict[str, Any]:
    """Return the manifest's entry for a subject."""
    return {
        "kind": build.kind.name,
        "path": str(build.program) if build.program else None,
        "version": build.version,
        "sha256": build.program and sha256_of(build.program),
        "skip_reason": build.skip_reason,
        "source": _source_revision(build, catalog),
        "env": {**build.kind.env, **build.subject.env},
        "home_files": dict(build.kind.home_files),
        "disclosures": list(build.kind.disclosures),
        "policy": dict(build.kind.policy),
    }


def released_program(kind: SubjectKind, catalog: SubjectCatalog) -> Path | None:
    """Return any installed release of this kind, for reading a user's repository."""
    builds = (find_build(s, catalog) for s in catalog.subjects.values() if s.kind == kind.name and s.package)
    return next((build.program for build in builds if build.program), None)


def _source_revision(build: Build, catalog: SubjectCatalog) -> dict[str, Any] | None:
    """Describe the source checkout that a local build came from.

    A program found on PATH is ignored, because it may lie in an unrelated checkout, such as Homebrew's.
    """
    if build.subject._built_from:
        return dict(build.subject._built_from)
    named = build.program if build.subject.bin and "/" in build.subject.bin else None
    start = build.subject.source or named
    if build.program is None or start is None:
        return None
    around = catalog.repository_around(start)
    if around is None:
        unknown = {
            "path": str(start),
            "revision": None,
            "modified": None,
            "why_unknown": "it is no repository",
        }
        return unknown if build.subject.source else None
    root, kind = around
    source: dict[str, Any] = {"path": str(root), "revision": None, "modified": None}
    program = released_program(kind, catalog)
    if program is None:
        return source | {"why_unknown": f"{kind.description} is not installed"}
    with tempfile.TemporaryDirectory(prefix="oakbench-") as home:
        checkout = Checkout(kind, program, {}, root, Path(home))
        try:
            source["revision"] = checkout.query("head")
            if "source_changes" in kind.queries:
                source["modified"] = bool(checkout.query("source_changes"))
        except CommandError as error:
            source["why_unknown"] = str(error)
    return source
