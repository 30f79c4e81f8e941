"""Loads the subjects, which are the programs to measure, from config/subjects.toml."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from oakbench.command_semantics import load_semantics
from oakbench.documents import loading
from oakbench.documents.data_folders import DataFolders
from oakbench.documents.loading import Place
from oakbench.documents.paths import StrPath, absolute
from oakbench.errors import InputError, pick, unknown
from oakbench.subject_kinds import Probe, SubjectKind, daemons, environment, home_files, load_kinds, probes
from oakbench.subjects.packages import Package, load_packages

__all__ = ["Subject", "load_subjects"]


@dataclass(frozen=True, slots=True)
class Subject:
    """One build of a version control system, as its file declares it."""

    name: str
    kind: str
    description: str
    bin: str | None
    """A name to find on PATH, or an absolute path."""
    package: str | None
    source: Path | None
    default: bool
    env: Mapping[str, str]
    _tuning: "Tuning"
    _release: str | None = None
    """The version of its package that it stands for, if not the pinned one."""
    _built_from: Mapping[str, Any] | None = None
    """If oakbench built it, the `source` entry of its manifest."""
    _compare_alone_with: str | None = None


@dataclass(frozen=True, slots=True)
class Tuning:
    """The settings that a subject adds to its kind, and the probes that prove that they took effect."""

    home_files: Mapping[str, str]
    daemons: tuple[str, ...]
    tools: tuple[str, ...]
    disclosures: tuple[str, ...]
    policy: Mapping[str, str]
    servers: bool
    proofs: tuple[Probe, ...]

    def applied_to(self, kind: SubjectKind) -> SubjectKind:
        return replace(
            kind,
            home_files={**kind.home_files, **self.home_files},
            daemons=kind.daemons + self.daemons,
            tools=self.tools + kind.tools,
            disclosures=self.disclosures + kind.disclosures,
            policy={**kind.policy, **self.policy},
            servers=kind.servers if self.servers else {},
        )


def load_subjects(config: StrPath | None = None, data_dir: StrPath | None = None) -> dict[str, Subject]:
    """Load the bundled subjects, then those in `data_dir`, then those in the subjects file `config`.

    If `config` is given, only the subjects that it declares run by default.
    """
    folders = DataFolders.open(data_dir)
    return read_subjects(
        folders, config, load_kinds(folders, load_semantics(folders)), load_packages(folders)
    )


def read_subjects(
    folders: DataFolders,
    config: StrPath | None,
    kinds: Mapping[str, SubjectKind],
    packages: Mapping[str, Package],
) -> dict[str, Subject]:
    entries = folders.entries("config/subjects.toml", "subjects", "subjects")
    subjects = {name: _parse_subject(name, *found, kinds, packages) for name, found in entries.items()}
    if config is not None:
        document = loading.load(absolute(config), "subjects")
        declared = document.data.get("subjects", {})
        if not declared:
            raise document.place.error("declares no subject; add a table such as [subjects.my_git]")
        entries |= {name: (entry, document.place.at("subjects", name)) for name, entry in declared.items()}
        own = {name: _parse_subject(name, *entries[name], kinds, packages) for name in declared}
        subjects = own | {name: replace(s, default=False) for name, s in subjects.items() if name not in own}
    for name, subject in subjects.items():
        if (rival := subject._compare_alone_with) and rival not in subjects:
            raise entries[name][1].at("compare_alone_with").error(unknown("subject", rival, subjects))
    return subjects


def find_subject(name: str, known: Mapping[str, Subject]) -> Subject:
    """Return a declared subject, or for `NAME@VERSION`, that release of a kind or of a subject."""
    base, separator, version = name.partition("@")
    if name in known or not separator:
        return pick("subject", name, known)
    if not re.fullmatch(r"[0-9]+(\.[0-9]+){1,3}", version):
        raise InputError(f"{name}: {version!r} is not a version such as 2.43.0")
    packaged = {key: subject for key, subject in known.items() if subject.package}
    by_kind = {subject.kind: subject for subject in reversed(packaged.values())}
    template = pick("kind or subject with a package", base, by_kind | packaged)
    return replace(template, name=name, bin=None, source=None, default=False, _release=version)


def absolute_program(text: str, base: Path | None = None) -> str:
    """Make a program's path absolute. A bare name is returned unchanged, to be looked up on PATH."""
    return str(absolute(text, base)) if "/" in text else text


def _parse_subject(
    name: str,
    entry: Mapping[str, Any],
    place: Place,
    kinds: Mapping[str, SubjectKind],
    packages: Mapping[str, Package],
) -> Subject:
    if entry["kind"] not in kinds:
        raise place.at("kind").error(unknown("subject kind", entry["kind"], kinds))
    if "package" in entry and entry["package"] not in packages:
        raise place.at("package").error(unknown("package", entry["package"], packages))
    for tool in entry.get("tools", ()):
        if tool not in packages:
            raise place.at("tools").error(unknown("package", tool, packages))
    folder = place.path.parent
    return Subject(
        name=name,
        kind=entry["kind"],
        description=entry.get("description", ""),
        bin=absolute_program(entry["bin"], folder) if "bin" in entry else None,
        package=entry.get("package"),
        source=absolute(entry["source"], folder) if "source" in entry else None,
        default=entry.get("default", True),
        env=environment(entry, place),
        _compare_alone_with=entry.get("compare_alone_with"),
        _tuning=Tuning(
            home_files=home_files(entry, place),
            daemons=daemons(entry, place),
            tools=tuple(entry.get("tools", ())),
            disclosures=tuple(entry.get("disclosures", ())),
            policy=entry.get("policy", {}),
            servers=entry.get("servers", True),
            proofs=probes(entry, "proofs", place),
        ),
    )
