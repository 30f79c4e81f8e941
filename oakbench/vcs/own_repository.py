"""Implements --repo, which runs a scenario on the user's repository without changing it."""

import hashlib
import json
import tempfile
import weakref
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from oakbench.catalog import Catalog
from oakbench.documents.files import remove_tree
from oakbench.errors import InputError
from oakbench.fixtures.history import HistoryRecipe
from oakbench.fixtures.project import ImportedTree, Project, project
from oakbench.fixtures.recipe import Fixture
from oakbench.runner.plan import variant_name
from oakbench.scenarios.steps import (
    IMPORTED_READS,
    AgentStep,
    EditStep,
    OperationStep,
    ParallelStep,
    Scenario,
    ServiceStep,
    Step,
)
from oakbench.subjects.checkout import Checkout, CommandError
from oakbench.subjects.discovery import released_program

if TYPE_CHECKING:
    from oakbench.vcs.repositories.source import SourceHistory

_EXPORT_TIMEOUT_S = 3600


class ExportedRevision:
    """An export of one revision's files, under the work directory. It is deleted with this object."""

    def __init__(self, source: str, revision: str | None, catalog: Catalog, workdir: Path) -> None:
        if not Path(source).is_dir():
            raise InputError(f"--repo: {source} is not a folder")
        workdir.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix="oakbench-export-", dir=workdir))
        weakref.finalize(self, remove_tree, folder)
        self._source, self._catalog, self.tree = source, catalog, folder / "tree"
        self._lfs_objects: Path | None = None
        problem = "no program that can read it is installed"
        for kind in (kind for kind in catalog.kinds.values() if "export" in kind.queries):
            if program := released_program(kind, catalog):
                checkout = Checkout(kind, program, {}, self.tree, folder / "home", _EXPORT_TIMEOUT_S)
                try:
                    self.revision = self._export(checkout, revision or "HEAD")
                    return
                except CommandError as error:
                    problem = f"as a {kind.description} repository, {error}"
        if (around := catalog.repository_around(Path(source))) and around[0] != Path(source).resolve():
            problem += f"; name the top of the repository, {around[0]}"
        raise InputError(f"--repo: cannot read {revision or 'HEAD'} of {source}: {problem}")

    def _export(self, checkout: Checkout, revision: str) -> str:
        remove_tree(checkout.work)
        checkout.make_folders()
        in_source = replace(checkout, cwd=Path(self._source))
        snapshot_id = in_source.query("resolve", id=revision)
        if "lfs_objects" in checkout.kind.queries:
            self._lfs_objects = Path(self._source, in_source.query("lfs_objects"))
        checkout.query("export", id=snapshot_id, source=self._source)
        for name in checkout.kind.metadata:
            remove_tree(checkout.work / name)
        return snapshot_id

    def fixture(self, kinds: Collection[str], seed: int) -> Project:
        known = self._catalog.kinds
        stores = {name for kind in known.values() for name in kind.metadata}
        rules = {rule: why for name in sorted(kinds) for rule, why in known[name].cannot_store.items()}
        return project(
            self.tree, stores, rules, self._lfs_objects, seed, repo=self._source, revision=self.revision
        )


def on_history(scenario: Scenario) -> Scenario | None:
    """Return the scenario as it runs on an imported history, or None if it needs a new repository.

    It needs one if it times the first snapshot, builds or reads its own history, or publishes it to a server.
    """
    if scenario.imported:
        return scenario
    operations = [each for step in scenario.steps for each in _operations_of(step)]
    first = next((step for step in operations if step.oracle == "snapshot"), None)
    if first is None or first.record or any(step.record for step in operations if step.oracle == "init"):
        return None
    builds_history = any(isinstance(step, EditStep) and step.history for step in scenario.steps)
    if builds_history or scenario.has(ServiceStep) or scenario.has(AgentStep):
        return None
    if any(step.oracle in IMPORTED_READS for step in operations):
        return None
    # The import takes the place of the first snapshot, which is needed only to store earlier edits.
    edited = any(isinstance(step, EditStep) for step in scenario.steps[: scenario.steps.index(first)])
    replaced = [step for step in operations if step.oracle == "init" or (step is first and not edited)]
    steps = tuple(step for step in scenario.steps if not any(step is each for each in replaced))
    return replace(scenario, steps=steps, fixture=HistoryRecipe(**scenario.fixture.recipe()))


def _operations_of(step: Step) -> list[OperationStep]:
    if isinstance(step, ParallelStep):
        return step.operations
    return [step] if isinstance(step, OperationStep) else []


def on_project(
    scenarios: Iterable[Scenario], tree: Project | None, history: "SourceHistory | None", seed: int
) -> dict[str, Scenario]:
    """Return the scenarios with the user's history as their fixture, or else with the user's files.

    Each name includes a digest of the input and the seed, so that rows from different inputs are never
    pooled.
    """
    variants = {}
    for scenario in scenarios:
        if scenario.fixture.binary:
            raise InputError(f"--repo cannot run {scenario.name}, which needs binaries; choose another")
        fixture: Fixture
        if history and scenario.imported:
            fixture = ImportedTree.of(scenario.fixture, history.choices.editable, history.choices.facts, seed)
            inputs = [history.head, seed, history.branches, history.tags, len(history.parents)]
        else:
            assert tree is not None
            fixture = replace(tree, version=scenario.fixture.version, commits=scenario.fixture.commits)
            inputs = [
                tree.facts[key] for key in ("revision", "seed", "excluded", "lfs_files") if key in tree.facts
            ]
        digest = hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()[:10]
        name = variant_name(scenario.name, digest)
        variants[name] = replace(scenario, name=name, fixture=fixture)
    return variants
