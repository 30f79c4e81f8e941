"""The benchmark that a benchmark.yaml declares: it reads the source, and applies the shared settings."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from oakbench.benchmarks import graders, sources
from oakbench.benchmarks.base import (
    DEFAULTS,
    UNSPLIT,
    UNVERSIONED,
    Benchmark,
    Splits,
    check_unique_ids,
    checked_splits,
    divide_into_splits,
)
from oakbench.benchmarks.environment import ANSWER_FILE, Environment, Solution, solution_that_answers
from oakbench.benchmarks.graders import SANDBOXED, sandboxed
from oakbench.benchmarks.graders.number import with_decimal_point
from oakbench.benchmarks.sources.records import REFERENCE, existing_folder, normalise_field_name
from oakbench.benchmarks.task import SPLITS, Task, as_text, garbage_collection_paused
from oakbench.documents import loading
from oakbench.documents.data_folders import BUNDLED
from oakbench.documents.loading import Document, Place
from oakbench.documents.paths import absolute
from oakbench.errors import InputError, unknown


class YamlBenchmark(Benchmark):
    def __init__(self, document: Document, dataset: Path | None) -> None:
        data, place = document.data, document.place
        self._document = document
        self.name, self.description = data["name"], data["description"]
        self.primary_metric = data.get("primary_metric", self.primary_metric)
        if dataset and "dataset" not in data:
            raise InputError(f"{self.name} names no public dataset; leave out --dataset")
        self._folder = dataset or place.path.parent
        self._entry: Mapping[str, Any] = data["dataset"] if dataset else data
        if dataset and not dataset.is_dir():
            self._folder, self._entry = dataset.parent, _with_one_file(self._entry, dataset)
        self._place = place.at("dataset") if dataset else place
        self._grader, self._grader_place = self._choose_grader()
        self.folders = (place.path.parent, self._folder, *self._truth_paths())
        self.metadata = self._metadata(own_tasks=dataset is None)

    def load(self) -> Splits:
        return self._loaded

    def reference_output(self, task: Task) -> str | None:
        if self._grader is None:
            return as_text(task.ground_truth)
        if (given := task.metadata.get(REFERENCE)) is not None:
            return str(given)
        return graders.reference(self._grader, task.ground_truth)

    def _matches(self, truth: Any, output: str | None) -> bool:
        return graders.matches(self._grader or {"type": "exact"}, truth, output)

    def _choose_grader(self) -> tuple[Mapping[str, Any] | None, Place]:
        kind = self._entry["source"]["type"]
        if kind in sources.SELF_GRADED:
            for key in ("grader", "partials"):
                if key in self._entry:
                    raise self._place.error(f"{kind} tasks bring their own verifiers; remove `{key}`", key)
            return None, self._place
        for entry, place in ((self._entry, self._place), (self._document.data, self._document.place)):
            if "grader" in entry:
                graders.check(entry["grader"], place.at("grader"))
                return entry["grader"], place.at("grader")
        raise self._place.error(f"missing key 'grader', which a {kind} source needs")

    def _truth_paths(self) -> Iterator[Path]:
        """Yield the files and folders that a solver must not see. They may be outside the benchmark."""
        yield self._document.place.path
        for key in ("file", "files", "path", "paths", "repositories"):
            named = self._entry["source"].get(key, {})
            for name in [named] if isinstance(named, str) else named.values():
                yield absolute(name, self._folder)
        if self._grader and "files" in self._grader:
            yield absolute(self._grader["files"], self._document.place.path.parent)

    def _metadata(self, own_tasks: bool) -> dict[str, Any]:
        data = self._document.data
        metadata = {key: data[key] for key in DEFAULTS if key in data and (own_tasks or key != "smoke_task")}
        if "dataset" in data:
            metadata["dataset"] = {key: data["dataset"][key] for key in ("name", "url")}
        if self._grader:
            version = graders.VERSIONS.get(self._grader["type"])
            metadata["grader"] = {**self._grader, "version": version} if version else self._grader
        return metadata | {"revision": self._entry["source"]["revision"]}

    @cached_property
    @garbage_collection_paused()
    def _loaded(self) -> Splits:
        by_split = sources.read(self._entry["source"], self._folder, self._place.at("source"))
        if UNSPLIT in by_split:
            check_unique_ids(self.name, by_split)
            rule, tasks = self._entry.get("splits"), by_split[UNSPLIT]
            by_split = (
                {"test": tasks} if rule is None else divide_into_splits(tasks, rule, self._place.at("splits"))
            )
        elif "splits" in self._entry:
            raise self._place.error("the source has splits of its own; remove `splits`", "splits")
        apply_defaults = _defaults_applier(
            self._document, self._grader, self._grader_place, self._truth_paths()
        )
        return checked_splits(
            self.name, [tuple(map(apply_defaults, by_split.get(split, ()))) for split in SPLITS]
        )


def _with_one_file(entry: Mapping[str, Any], file: Path) -> Mapping[str, Any]:
    """Return a dataset's entry with this file in place of its own. If those are by split, it is `test`."""
    source = entry["source"]
    if not source.keys() & {"file", "files"}:
        raise InputError(f"--dataset {file}: {entry['name']} is a folder, and no file")
    own = {"file": file.name} if "file" in source else {"files": {"test": file.name}}
    return {**entry, "source": source | own}


def from_file(path: Path, dataset: Path | None) -> YamlBenchmark:
    load = loading.load_remembered if path.is_relative_to(BUNDLED / "scenarios") else loading.load
    return YamlBenchmark(load(path, "benchmark"), dataset)


def from_harbor_folder(folder: Path, dataset: Path | None) -> YamlBenchmark:
    from oakbench.benchmarks.sources.harbor import holds_tasks

    if not holds_tasks(folder):
        raise InputError(
            f"{folder}: no benchmark.yaml and no Harbor task there; `oakbench benchmark new NAME` starts one"
        )
    data = {
        "name": folder.name,
        "description": "A folder of Harbor tasks.",
        "primary_metric": "reward",
        "source": {"type": "harbor", "revision": UNVERSIONED, "path": "."},
    }
    return YamlBenchmark(Document(data, Place(folder / "benchmark.yaml", "")), dataset)


def _defaults_applier(
    document: Document, grader: Mapping[str, Any] | None, grader_place: Place, truth_paths: Iterable[Path]
) -> Callable[[Task], Task]:
    """Return a function that gives a task the file's instructions, environment, verifier and partials."""
    data, place = document.data, document.place
    partials = data.get("partials", {}) if grader else {}
    shared = _shared_environment(data.get("environment", {}), place.at("environment"), truth_paths)
    partial_fields = {entry["field"] for entry in partials.values() if "field" in entry}
    verifier_of = None
    if grader and grader["type"] in SANDBOXED:
        verifier_of = sandboxed.verifiers(grader, grader_place, partial_fields)

    def apply_defaults(task: Task) -> Task:
        if grader and grader["type"] == "number":
            task = with_decimal_point(task, grader.get("decimal_mark"))
        env = task.env
        if "environment" in data:
            env = shared if env is None else _merged(env, shared)
        if verifier_of:
            env = replace(env or shared, verifier=verifier_of(task))
        if partials:
            env = replace(env or shared, partials=_partials(task, partials, place.at("partials")))
        if "instructions" in data:
            return replace(task, question=f"{data['instructions'].strip()}\n\n{task.question}", env=env)
        return task if env is task.env else replace(task, env=env)

    return apply_defaults


def _shared_environment(entry: Mapping[str, Any], place: Place, truth_paths: Iterable[Path]) -> Environment:
    files = {}
    if "files" in entry:
        files["."] = folder = existing_folder(entry["files"], place.at("files"))
        for secret in truth_paths:
            if secret.resolve().is_relative_to(folder.resolve()):
                raise place.at("files").error(f"the solver would be given {secret}; use a folder of its own")
    return Environment(
        setup=(files,) if files else (),
        variables=entry.get("variables", {}),
        tools=tuple(entry.get("tools", ())),
        timeout_s=entry.get("timeout_s"),
    )


def _merged(own: Environment, shared: Environment) -> Environment:
    """Merge two environments. Where both set a variable or a time limit, the task's own value is used."""
    return replace(
        own,
        setup=(*own.setup, *shared.setup),
        variables={**shared.variables, **own.variables},
        tools=(*own.tools, *shared.tools),
        timeout_s=shared.timeout_s if own.timeout_s is None else own.timeout_s,
    )


def _partials(task: Task, entries: Mapping[str, Mapping[str, str]], place: Place) -> dict[str, Solution]:
    solutions = {}
    for name, entry in entries.items():
        if "script" in entry:
            solutions[name] = Solution(entry["script"])
        elif "output" in entry:
            solutions[name] = solution_that_answers(entry["output"], ANSWER_FILE)
        elif output := as_text(_field(task, entry["field"], place.at(name))):
            solutions[name] = solution_that_answers(output, ANSWER_FILE)
    return solutions


def _field(task: Task, name: str, place: Place) -> Any:
    for key, value in task.metadata.items():
        if normalise_field_name(key) == normalise_field_name(name):
            return value
    raise place.error(f"{task.task_id}: {unknown('field', name, task.metadata)}")
