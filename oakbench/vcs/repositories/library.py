"""Gives each trial of a run its imported repository, and adapts a scenario's steps to that history."""

import threading
from collections.abc import Container, Iterable
from dataclasses import dataclass, replace

from oakbench.catalog import Catalog
from oakbench.fixtures.history import HistoryRecipe
from oakbench.fixtures.project import ImportedTree
from oakbench.scenarios.steps import CLONE_FOLDER, TOPIC_BRANCH, OperationStep, Scenario
from oakbench.subjects.checkout import CommandError, MissingQueryError
from oakbench.subjects.discovery import Build
from oakbench.vcs.oracles.reads import OracleFailure
from oakbench.vcs.repositories.importing import ImportedRepository, import_history
from oakbench.vcs.repositories.source import SourceHistory
from oakbench.vcs.repositories.sources import NoSourceProgramError, Sources, later_state

_ON_TOPIC = ("merge", "rebase", "merge_base")
_ON_MAIN_LINE = ("fetch", "full_clone", "shallow_clone")
_MISSING_MARKS = {"topic": "second commit", "moves": "recent commit that moves files"}
_ON_FILE = ("path_log", "blame", "stored_file", "rename", "file")


@dataclass(frozen=True, slots=True)
class PreparedRepository:
    """What one subject's trials of one scenario start from."""

    repository: ImportedRepository
    upstream: ImportedRepository | None
    fixture: ImportedTree

    def completed(self, step: OperationStep) -> OperationStep:
        """Return the step with the source's choice for each value that it leaves open."""
        choices, oracle = self.repository.source.choices, step.oracle
        paths = {**dict.fromkeys(_ON_FILE, choices.path), "path_diff": choices.folder}
        texts = {"search": choices.text, "grep": choices.text, "message_search": choices.message_text}
        texts["delete_branches"] = " ".join(choices.deleted_branches)
        branches = {**dict.fromkeys(_ON_TOPIC, TOPIC_BRANCH), **dict.fromkeys(_ON_MAIN_LINE, choices.branch)}
        branch = branches.get(oracle, step.branch)
        return replace(
            step, path=step.path or paths.get(oracle), text=step.text or texts.get(oracle), branch=branch
        )

    def lacks_mark(self, names: Iterable[str | None], gap: str, own_marks: Container[str]) -> str | None:
        """Return a skip reason if the history, or this import of it, lacks one of the named snapshots."""
        marks = self.repository.source.choices.marks
        for name in (name for name in names if name and name not in own_marks):
            if name not in marks:
                return f"not_in_history: it has no {_MISSING_MARKS.get(name, name)}"
            if marks[name] not in self.repository.ids:
                return f"{gap}: its importer leaves out other branches"
        return None

    def skip_reason(self, step: OperationStep, build: Build, own_marks: Container[str]) -> str | None:
        """Say why the step cannot run on this history, or on this import of it."""
        source, importer = self.repository.source, build.kind.importer
        marks, gap = source.choices.marks, f"capability_gap:{build.kind.name}:{step.operation}"
        if importer and step.operation in importer.cannot:
            return f"{gap}: {importer.cannot[step.operation]}"
        named = step.snapshot, step.base, step.expect.snapshot, "topic" if step.oracle in _ON_TOPIC else None
        if reason := self.lacks_mark(named, gap, own_marks):
            return reason
        if step.base and marks.get(step.base, "") == marks.get(step.snapshot or "head"):
            return f"not_in_history: it is so short that {step.base} is the same snapshot"
        if step.oracle == "describe" and source.ancestors(source.head).isdisjoint(source.tags.values()):
            return "not_in_history: it has no tag"
        if step.oracle == "delete_branches" and not source.choices.stale_branches:
            return "not_in_history: it has no other branch"
        if step.oracle == "stored_file" and not source.version_of(
            marks[step.snapshot or "head"], str(step.path)
        ):
            return f"not_in_history: that snapshot has no {step.path}"
        return None

    def values(self, step: OperationStep) -> dict[str, str]:
        """Return the placeholders that name snapshots and places."""
        source, ids = self.repository.source, self.repository.ids
        commit = source.choices.marks.get(step.snapshot or "head", source.head)
        parent = source.first_parent(commit) or commit
        base = source.choices.marks[step.base] if step.base else parent
        return {"id": ids[commit], "parent": ids[parent], "base": ids[base], "dest": f"../{CLONE_FOLDER}"}


class Library:
    """The source histories of one run and their imports. Each is made when it is first needed."""

    def __init__(self, catalog: Catalog, seed: int) -> None:
        self.sources, self._seed = Sources(catalog), seed
        self.own: SourceHistory | None = None
        """The copy of the user's repository, with --repo."""
        self._generated: dict[HistoryRecipe, SourceHistory] = {}
        self._prepared: dict[tuple[str, str], PreparedRepository | str] = {}
        self._lock = threading.Lock()

    def prepared(self, scenario: Scenario, build: Build) -> PreparedRepository | str:
        """Return the subject's repository for the scenario, or the reason to skip it."""
        with self._lock:
            if (key := (scenario.name, build.name)) not in self._prepared:
                self._prepared[key] = self._prepare(scenario, build)
            return self._prepared[key]

    def _prepare(self, scenario: Scenario, build: Build) -> PreparedRepository | str:
        recipe, kind, importer = scenario.fixture, build.kind, build.kind.importer
        assert isinstance(recipe, HistoryRecipe)
        if importer is None or not importer.versions.includes(build.version):
            return f"capability_gap:{kind.name}:import"
        steps = scenario.recorded_steps
        if all(isinstance(step, OperationStep) and not kind.operations.get(step.operation) for step in steps):
            return f"capability_gap:{kind.name}:every operation of {scenario.name}"
        if recipe.store != "packed" and recipe.store not in importer.stores:
            return f"capability_gap:{kind.name}:{recipe.store} store"
        try:
            if self.own is None and recipe not in self._generated:
                self._generated[recipe] = self.sources.generated(recipe)
            source, program = self.own or self._generated[recipe], self.sources.program
            repository, upstream = import_history(source, build, recipe, program), None
            if any(s.oracle == "fetch" and kind.operations.get(s.operation) for s in scenario.operations):
                packed = replace(recipe, store="packed", ignored=0)
                upstream = import_history(later_state(source), build, packed, program)
        except MissingQueryError as error:
            return error.skip_reason
        except NoSourceProgramError as error:
            return f"not_installed: {error}"
        except (CommandError, OracleFailure) as error:
            return f"import_failed: {error}"
        choices = source.choices
        return PreparedRepository(
            repository, upstream, ImportedTree.of(recipe, choices.editable, choices.facts, self._seed)
        )
