"""Detects a name whose definition has changed without a new version.

Each definition is reduced to a digest of everything that could affect its measurements, and compared with the
digest that config/names.toml recorded for the same name and version.
"""

import hashlib
import json
import stat
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import tomli_w

from oakbench.catalog import Catalog
from oakbench.documents.data_folders import NAMES_FILE
from oakbench.documents.files import walk, write_atomically
from oakbench.documents.loading import Place
from oakbench.errors import InputError
from oakbench.fixtures.history import HistoryRecipe
from oakbench.fixtures.recipe import IgnoreFile
from oakbench.scenarios.lanes import Lane
from oakbench.scenarios.steps import EditStep, Scenario
from oakbench.subject_kinds import SubjectKind

# The sample's size for text (False) and binary (True) fixtures. It is large enough to take every path
# through the generator: two folders, an executable, and a file of two chunks.
_SAMPLE_FILES = {False: 20, True: 2}
_SAMPLE_BYTES = {False: 20_000, True: 1_100_000}
_SAMPLE_COUNT = 60
_DIGEST_LENGTH = 16
_FILE = f"config/{NAMES_FILE}"
_HEADER = "# Written by `oakbench lint --record`. An entry is never edited or removed.\n"


class NameDefinition(NamedTuple):
    name: str
    version: str
    digest: str
    place: Place
    fix: str
    """The advice on how to give it a new version."""


def _digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:_DIGEST_LENGTH]


def current_definitions(catalog: Catalog) -> Iterator[NameDefinition]:
    for lane in catalog.lanes.values():
        yield from _lane_definitions(lane)
    for kind in catalog.kinds.values():
        yield from _kind_definitions(kind)
    version = str(catalog.semantics.contract_version)
    for name, operation in catalog.semantics.operations.items():
        digest = _digest(operation.oracle, operation.reference)
        yield NameDefinition(f"operation {name}", version, digest, operation.place, "raise contract_version")


def _lane_definitions(lane: Lane) -> Iterator[NameDefinition]:
    fix = "raise the fixture's version"
    for name, scenario in lane.scenarios.items():
        fixture = scenario.fixture
        if scenario.lane == lane.name:
            recipe = fixture.content, fixture.files, fixture.file_bytes, fixture.commits
            steps = [
                scenario.declared[key] for key in ("steps", "totals", "ending") if key in scenario.declared
            ]
            samples = (
                _history_digests(fixture) if isinstance(fixture, HistoryRecipe) else _sample_digests(scenario)
            )
            digest = _digest(recipe, *steps, *filter(None, [fixture.ignored]), samples)
            yield NameDefinition(
                f"scenario {lane.name}/{name}", str(fixture.version), digest, scenario.place, fix
            )
        for profile in lane.profiles.values():
            if name in profile.scenarios:
                sized = lane.sized(name, profile).fixture
                shape = [sized.recipe()] if scenario.imported else []
                digest = _digest(sized.files, sized.file_bytes, sized.commits, profile.settle, *shape)
                place = profile.place.at("scenarios", name)
                yield NameDefinition(
                    f"sizes {lane.name}/{profile.name}/{name}", str(fixture.version), digest, place, fix
                )


def _kind_definitions(kind: SubjectKind) -> Iterator[NameDefinition]:
    version, fix = str(kind.version), "raise the kind's version"
    yield NameDefinition(f"kind {kind.name}", version, _digest(kind.env, kind.home_files), kind.place, fix)
    if rules := kind.ignore_rules:
        place = kind.place.at("ignore_rules")
        yield NameDefinition(
            f"ignore rules {kind.name}", version, _digest(rules.path, rules.text), place, fix
        )
    for name, server in kind.servers.items():
        digest = _digest(server.setup, server.command, server.url)
        yield NameDefinition(
            f"server {kind.name}/{name}", version, digest, kind.place.at("servers", name), fix
        )
    if importer := kind.importer:
        digest = _digest(importer.commands, importer.stores)
        yield NameDefinition(f"import {kind.name}", version, digest, kind.place.at("import"), fix)
    if kind.recoveries:
        digest = _digest([(recovery.when.pattern, recovery.commands) for recovery in kind.recoveries])
        yield NameDefinition(f"recoveries {kind.name}", version, digest, kind.place.at("recoveries"), fix)
    for name, specs in kind.operations.items():
        digest = _digest(
            [(spec.commands, spec.track, spec.versions.since, spec.versions.before) for spec in specs]
        )
        yield NameDefinition(
            f"commands {kind.name}/{name}", version, digest, kind.place.at("operations", name), fix
        )


def _history_digests(recipe: HistoryRecipe) -> list[str]:
    """Return digests of the recipe, and of the stream of a small version of it."""
    counts = ("files", "commits", "moved_files", "long_file_lines", "branches", "tags")
    sizes: dict[str, Any] = {name: min(getattr(recipe, name), _SAMPLE_COUNT) for name in counts}
    stream = b"".join(replace(recipe, **sizes).stream())
    return [_digest(recipe.recipe()), hashlib.sha256(stream).hexdigest()]


def _sample_digests(scenario: Scenario) -> list[str]:
    """Return digests of a small version of the fixture, when it is first written and after each edit."""
    binary = scenario.fixture.binary
    fixture = replace(
        scenario.fixture,
        files=min(scenario.fixture.files, _SAMPLE_FILES[binary]),
        file_bytes=min(scenario.fixture.file_bytes, _SAMPLE_BYTES[binary]),
        ignored=min(scenario.fixture.ignored, 2),
    )
    with tempfile.TemporaryDirectory(prefix="oakbench-") as folder:
        root = Path(folder)
        fixture.write(root)
        if fixture.ignored:
            fixture.write_ignored(root, IgnoreFile("rules"))
        digests = [_tree_digest(root)]
        edits = [step.edit for step in scenario.steps if isinstance(step, EditStep)]
        for serial, edit in enumerate(edits):
            small = replace(edit, add=min(edit.add, fixture.files + 1), write={}, remove=())
            list(small.apply(fixture, root, serial))
            digests.append(_tree_digest(root))
    return digests


def _tree_digest(root: Path) -> str:
    digest = hashlib.sha256()
    for name, status in sorted(walk(root)):
        if stat.S_ISREG(status.st_mode):
            digest.update(f"{name}\0{status.st_mode & stat.S_IXUSR}\0{status.st_size}\0".encode())
            digest.update((root / name).read_bytes())
    return digest.hexdigest()


@dataclass(slots=True)
class _RecordedNames:
    names: dict[str, dict[str, str]] = field(default_factory=dict)
    retired: list[str] = field(default_factory=list)


def _read_records(catalog: Catalog) -> tuple[_RecordedNames, _RecordedNames]:
    """Return the records of all data folders merged, and those of the last folder alone."""
    merged, own = _RecordedNames(), _RecordedNames()
    for document in catalog.folders.documents(_FILE, "names"):
        found = _RecordedNames(document.data.get("names", {}), document.data.get("retired", []))
        merged.retired += found.retired
        for name, versions in found.names.items():
            merged.names[name] = versions | merged.names.get(name, {})
        if document.place.path == _own_path(catalog):
            own = _RecordedNames(
                {name: dict(versions) for name, versions in found.names.items()}, list(found.retired)
            )
    return merged, own


def _own_path(catalog: Catalog) -> Path:
    return catalog.folders.roots[-1] / _FILE


def _violations(current: list[NameDefinition], records: _RecordedNames, own: _RecordedNames) -> Iterator[str]:
    """A name that only the bundled data has retired stays free for a user's folder, with its old meaning."""
    for name, version, digest, place, fix in current:
        recorded = records.names.get(name, {})
        if name in own.retired:
            yield place.describe(f"{name} is a retired name, and may not return; choose another")
        elif recorded.get(version, digest) != digest:
            yield place.describe(
                f"{name} has changed since version {version} was recorded; {fix}, or rename it"
            )


def _unrecorded(current: list[NameDefinition], records: _RecordedNames) -> list[NameDefinition]:
    return [
        each
        for each in current
        if each.name not in records.retired and each.version not in records.names.get(each.name, {})
    ]


def _removed(current: list[NameDefinition], own: _RecordedNames) -> list[str]:
    present = {definition.name for definition in current}
    return [name for name in own.names if name not in present and name not in own.retired]


def check_names(catalog: Catalog) -> tuple[list[str], list[str]]:
    """Return the errors for changed or retired names, and a message for each that is not recorded yet."""
    current = list(current_definitions(catalog))
    merged, own = _read_records(catalog)
    command = "run `oakbench lint --record`"
    if len(catalog.folders.roots) > 1:
        command += " with the same --data"
    pending = [
        each.place.describe(f"{each.name} version {each.version} is not recorded; {command}")
        for each in _unrecorded(current, merged)
    ]
    pending += [
        f"{_own_path(catalog)}: {name} is gone; to retire it, {command}" for name in _removed(current, own)
    ]
    return list(_violations(current, merged, own)), pending


def record_names(catalog: Catalog) -> list[str]:
    """Record new names and versions, and retire removed names. Return a message for each change."""
    current = list(current_definitions(catalog))
    merged, own = _read_records(catalog)
    new, gone = _unrecorded(current, merged), _removed(current, own)
    for definition in new:
        own.names.setdefault(definition.name, {})[definition.version] = definition.digest
    if new or gone:
        head = tomli_w.dumps({"schema_version": 1, "retired": own.retired + gone})
        names = "".join(_toml_lines(name, versions) for name, versions in sorted(own.names.items()))
        _write(_own_path(catalog), f"{_HEADER}{head}\n[names]\n{names}")
    return [f"recorded {each.name} version {each.version}" for each in new] + [
        f"retired {name}" for name in gone
    ]


def _toml_lines(name: str, versions: dict[str, str]) -> str:
    """Format one line for each version, so that a diff of the file shows only added lines."""
    key = tomli_w.dumps({name: 0}).removesuffix(" = 0\n")
    return "".join(f"{key}.{tomli_w.dumps({version: digest})}" for version, digest in versions.items())


def _write(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(exist_ok=True)
        write_atomically(path, text)
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}") from error
