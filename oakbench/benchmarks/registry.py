"""Finds a benchmark by its path, its data folder or its entry point, and creates the files of a new one."""

import json
import os
from collections.abc import Callable
from functools import partial
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import TYPE_CHECKING

from oakbench.benchmarks.base import Benchmark, Splits
from oakbench.documents import loading
from oakbench.errors import InputError, unknown

if TYPE_CHECKING:
    from oakbench.documents.data_folders import DataFolders
    from oakbench.documents.paths import StrPath

FOLDER = "scenarios/benchmarks"
FILE = "benchmark.yaml"
GROUP = "oakbench.benchmarks"
_Opener = Callable[[Path | None], Benchmark]
_TEMPLATE_YAML = """\
name: {name}
description: Say in a sentence what the tasks ask.
primary_metric: accuracy
source:
  type: jsonl  # or csv, documents, harbor, swebench
  revision: "1"  # change it whenever the tasks change
  files: {{test: test.jsonl}}
  fields: {{id: id, question: question, answer: answer}}
grader: {{type: number}}  # or exact, math, regex, json, command, tests
"""
_MINIMAL_SOURCE = {"type": "jsonl", "revision": "1"}
_TEMPLATE_TASKS = """\
{"id": "minutes", "question": "How many minutes are in a day?", "answer": "1,440"}
{"id": "edges", "question": "How many edges does a cube have?", "answer": "12"}
"""


class BrokenBenchmark(Benchmark):
    """Takes the place, in a listing, of a benchmark that cannot be opened."""

    def __init__(self, name: str, reason: str) -> None:
        self.name, self.reason = name, reason

    def load(self) -> Splits:
        raise InputError(self.reason)


def load_benchmark(
    name_or_dir: "StrPath", *, data_dir: "StrPath | None" = None, dataset: "StrPath | None" = None
) -> Benchmark:
    """Open a benchmark by its name or else its path. `dataset` is its public dataset's folder or file."""
    from oakbench.documents.data_folders import DataFolders
    from oakbench.documents.paths import absolute

    public = None if dataset is None else absolute(dataset)
    if public and not public.exists():
        raise InputError(f"--dataset {public}: no such folder or file")
    text, path = os.fspath(name_or_dir), absolute(name_or_dir)
    folders = DataFolders.open(data_dir)
    is_name = isinstance(name_or_dir, str) and "/" not in text
    known = _openers(folders) if is_name else {}
    if text in known:
        if os.path.isfile(path / FILE) and path.resolve() != _folders(folders).get(text, Path("/")).resolve():
            raise InputError(
                f"{text!r} is a known benchmark and a folder here too; write ./{text} for the folder"
            )
        return known[text](public)
    if text and os.path.exists(path):
        return _open_path(path, public)
    raise InputError(unknown("benchmark", text, known) if is_name else f"{path}: no such folder or file")


def all_benchmarks(data_dir: "StrPath | None" = None) -> dict[str, Benchmark]:
    """Return every benchmark by name, with no task loaded. A broken one raises when its tasks are read."""
    from oakbench.documents.data_folders import DataFolders

    return benchmarks_in(DataFolders.open(data_dir))


def benchmarks_in(folders: "DataFolders") -> dict[str, Benchmark]:
    found: dict[str, Benchmark] = {}
    for name, opener in sorted(_openers(folders).items()):
        try:
            found[name] = opener(None)
        except InputError as error:
            found[name] = BrokenBenchmark(name, str(error))
    return found


def _folders(folders: "DataFolders") -> dict[str, Path]:
    paths = (path for root in folders.roots for path in sorted((root / FOLDER).glob("*/")))
    return {path.name: path for path in paths if not path.name.startswith((".", "__"))}


def _openers(folders: "DataFolders") -> dict[str, _Opener]:
    by_folder = {name: partial(_open_named, path) for name, path in _folders(folders).items()}
    plugins = {point.name: partial(_open_plugin, point) for point in entry_points(group=GROUP)}
    return {**plugins, **by_folder}


def _open_named(folder: Path, dataset: Path | None) -> Benchmark:
    benchmark = _open_path(folder, dataset)
    if benchmark.name != folder.name:
        raise InputError(
            f"{folder / FILE}: the name {benchmark.name!r} is not its folder's; make them the same"
        )
    return benchmark


def _open_path(path: Path, dataset: Path | None) -> Benchmark:
    from oakbench.benchmarks import declared

    if path.is_file():
        if path.suffix not in (".yaml", ".yml"):
            raise InputError(f"{path} is not a {FILE}; `oakbench benchmark new NAME` writes one")
        return declared.from_file(path, dataset)
    if os.path.lexists(path / FILE):
        return declared.from_file(path / FILE, dataset)
    return declared.from_harbor_folder(path, dataset)


def _open_plugin(point: EntryPoint, dataset: Path | None) -> Benchmark:
    """Instantiate a registered subclass. Whatever it raises becomes an InputError that names it."""
    title = f"the entry point {point.name} = {point.value}"
    if dataset is not None:
        raise InputError(f"{point.name} names no public dataset; leave out --dataset")
    try:
        benchmark = point.load()()
        if not isinstance(benchmark, Benchmark):
            raise TypeError("it is not a subclass of oakbench.benchmarks.Benchmark")
        name = benchmark.name
    except (Exception, SystemExit) as error:
        raise InputError(f"{title} cannot be loaded: {type(error).__name__}: {error}") from error
    if name != point.name:
        raise InputError(f"{title} has the name {name!r}; make them the same")
    return benchmark


def create_benchmark(folder: Path) -> list[Path]:
    """Write a small benchmark into a new or empty folder, and return the paths of its files."""
    if fault := loading.first_violation(
        {"name": folder.name, "description": "-", "source": _MINIMAL_SOURCE}, "benchmark"
    ):
        raise InputError(fault.problem)
    texts = {
        folder / FILE: _TEMPLATE_YAML.format(name=json.dumps(folder.name)),
        folder / "test.jsonl": _TEMPLATE_TASKS,
    }
    try:
        if folder.is_file() or (folder.is_dir() and any(folder.iterdir())):
            raise InputError(f"{folder} already exists, and was left alone; choose another name")
        folder.mkdir(parents=True, exist_ok=True)
        for path, text in texts.items():
            with path.open("x", encoding="utf-8") as file:
                file.write(text)
    except OSError as error:
        raise InputError(f"{folder}: cannot write there ({error.strerror}); choose another folder") from error
    return list(texts)
