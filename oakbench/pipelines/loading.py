"""Finds pipelines by name or by path, lints them, and loads those that have no fault.

A check is skipped only where an earlier fault would make its result unreliable.
"""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from oakbench.command_semantics import Semantics, load_semantics
from oakbench.documents.data_folders import DataFolders
from oakbench.documents.loading import Place
from oakbench.documents.paths import StrPath
from oakbench.documents.units import plural
from oakbench.errors import InputError, unknown
from oakbench.pipelines import nodes, reading, wiring
from oakbench.pipelines.graph import HALT, PROCEED, RELOOP, Node, Pipeline
from oakbench.pipelines.nodes import UNKNOWN_TYPE
from oakbench.pipelines.reading import PIPELINE_FILE, Code, Fault, RawPipeline, fault, mismatches
from oakbench.pipelines.walk import NodeResult, walk
from oakbench.pipelines.wiring import races, unwritten_reads

_FOLDER = "scenarios/pipelines"
_SHAPE_KEYS = ("type", "targets", "sources", "max_reloops")
CASES_FILE = "cases.yaml"
Case = tuple[Mapping[str, Any], Place]


def load_pipeline(name_or_dir: StrPath, data_dir: StrPath | None = None) -> Pipeline:
    """Load a pipeline by its name, folder or file. Raises InputError with a list of every lint fault."""
    folders = DataFolders.open(data_dir)
    files = find(name_or_dir, folders)
    if len(files) > 1:
        raise InputError(f"{name_or_dir} holds {len(files)} pipelines; name one, such as {files[0].parent}")
    pipeline, faults = check_pipeline(files[0], load_semantics(folders))
    if pipeline is None:
        listed = "; ".join(map(str, faults))
        raise InputError(f"the pipeline {name_or_dir} has {plural(len(faults), 'lint error')}: {listed}")
    return pipeline


def lint_files(files: list[Path], folders: DataFolders) -> list[Fault]:
    """Return the pipelines' faults. A fault in a base file that they share is listed once."""
    contract = load_semantics(folders)
    return list(dict.fromkeys(fault for file in files for fault in check_pipeline(file, contract)[1]))


def in_data(folders: DataFolders) -> list[Path]:
    """Return the pipeline.yaml of every pipeline in the data folders, bundled ones first."""
    return [folder / PIPELINE_FILE for root in folders.roots for folder in _subfolders(root / _FOLDER)]


def find(name_or_dir: StrPath, folders: DataFolders) -> list[Path]:
    """Return the path of at least one pipeline.yaml. The file itself may be missing."""
    named = {file.parent.name: file for file in in_data(folders)}
    text = os.fspath(name_or_dir)
    if isinstance(name_or_dir, str) and text in named:
        here = Path(text, PIPELINE_FILE)
        if os.path.isfile(here) and here.resolve() != named[text].resolve():
            raise InputError(
                f"{text!r} is a known pipeline and a folder here too; write ./{text} for the folder"
            )
        return [named[text]]
    if text and (os.sep in text or os.path.exists(text)):
        return _at_path(Path(os.path.expanduser(text)))
    raise InputError(f"{unknown('pipeline', text, named)}, and no folder has that name")


def _at_path(path: Path) -> list[Path]:
    """Find pipelines at a pipeline's file or folder, a folder of pipelines, or a data folder."""
    if os.path.isfile(path):
        if path.suffix not in (".yaml", ".yml"):
            raise InputError(f"{path} is not a YAML file; name a pipeline's folder or its {PIPELINE_FILE}")
        return [path]
    if not os.path.isdir(path):
        raise InputError(f"{path}: there is no such folder")
    if _is_pipeline(path):
        return [path / PIPELINE_FILE]
    for parent in (path / _FOLDER, path / "pipelines", path):
        if any(map(_is_pipeline, inside := _subfolders(parent))):
            return [folder / PIPELINE_FILE for folder in inside]
    raise InputError(f"{path} holds no pipeline: no {PIPELINE_FILE} is in it, its folders or its {_FOLDER}/")


def _is_pipeline(folder: Path) -> bool:
    return any(os.path.lexists(folder / name) for name in (PIPELINE_FILE, CASES_FILE))


def _subfolders(parent: Path) -> list[Path]:
    try:
        paths = sorted(parent.iterdir()) if os.path.isdir(parent) else []
    except OSError as error:
        raise InputError(f"{parent}: cannot be read: {error.strerror}") from error
    return [path for path in paths if os.path.isdir(path) and not path.name.startswith((".", "_"))]


def check_pipeline(path: Path, contract: Semantics) -> tuple[Pipeline | None, list[Fault]]:
    """Lint a pipeline.yaml. Return the pipeline, or None if it has faults, and the sorted faults."""
    folder, faults = path.parent, []
    cases_file = folder / CASES_FILE
    for file, code, advice in (
        (path, Code.NO_PIPELINE_FILE, "it holds the graph"),
        (folder / "README.md", Code.NO_README, "say there what the pipeline is for"),
        (cases_file, Code.NO_CASES_FILE, "state there at least one path that the pipeline takes"),
    ):
        if why := reading.why_no_file(file):
            faults.append(Fault(file, 1, code, f"{file.name} {why}; {advice}"))
    raw = None if reading.why_no_file(path) else reading.read_pipeline(path, faults)
    built = nodes.build(raw, folder, contract, faults) if raw else {}
    pipeline = _walkable(raw, built, path, faults) if raw and built else None
    cases = [] if reading.why_no_file(cases_file) else read_cases(cases_file, built, faults)
    if pipeline:
        for case, place in cases:
            faults += check_case(pipeline, case, place)
    return None if faults else pipeline, sorted(set(faults))


def _walkable(raw: RawPipeline, built: dict[str, Node], path: Path, faults: list[Fault]) -> Pipeline | None:
    """Return the pipeline if its graph can be walked. It may still have faults that change no path."""
    shape_faults: list[Fault] = []
    wired = wiring.wire(raw, built, shape_faults)
    has_edges = isinstance(raw.data.get("edges"), list)
    is_well_formed = (
        has_edges
        and raw.is_valid(raw.places["edges"])
        and all(raw.is_valid(place.at(key)) for place in wired.places.values() for key in _SHAPE_KEYS)
        and all(node.type != nodes.UNKNOWN_TYPE for node in built.values())
        and all(found.code in (Code.START, Code.TWO_WAYS) for found in shape_faults)
    )
    shape_faults += [*wiring.edge_faults(wired), *wiring.cycles(wired)]
    spans = wiring.spans(wired, shape_faults) if is_well_formed else {}
    faults += [*shape_faults, *unwritten_reads(wired, spans), *races(wired, spans)]
    if has_edges:
        faults += wiring.unreachable(wired)
    if shape_faults or not is_well_formed or wired.start is None:
        return None
    meta = raw.get("meta", {"name": "", "description": ""})
    joins = {fork: span.join for fork, span in spans.items()}
    return Pipeline(
        meta["name"],
        meta["description"].strip(),
        path.parent.resolve() / path.name,
        raw.get("extends", None),
        wired.start,
        built,
        tuple(wired.edges),
        joins,
    )


def read_cases(path: Path, nodes: Mapping[str, Node], faults: list[Fault]) -> list[Case]:
    """Return the well-formed cases. Their node names are checked if any node is known."""
    if not (parsed := reading.parse_file(path, Code.CASES, faults)):
        return []
    data, top = parsed
    if not data:
        faults.append(fault(Code.CASES, top, "it holds no case; list at least one, as `- path: [a, b]`"))
        return []
    schema_errors = dict.fromkeys(mismatches(data, "cases"))
    faults += [fault(Code.CASES, top.at(*keys), problem) for keys, problem in schema_errors]
    cases = []
    for index, case in enumerate(data if isinstance(data, list) else ()):
        if nodes and not any(keys[:1] == (index,) for keys, _ in schema_errors):
            name_faults = list(_unknown_names(case, top.at(index), nodes))
            faults += name_faults
            if not name_faults:
                cases.append((case, top.at(index)))
    return cases


def _unknown_names(case: Mapping[str, Any], place: Place, nodes: Mapping[str, Node]) -> Iterator[Fault]:
    gates = [name for name, node in nodes.items() if node.type in ("gate", UNKNOWN_TYPE)]
    for name in case.get("gates", {}):
        if name not in gates:
            yield fault(Code.CASES, place.at("gates", name), unknown("gate", name, gates))
    for name in dict.fromkeys(case["path"]):
        if name not in nodes:
            yield fault(Code.CASE_PATH, place.at("path"), unknown("node", name, nodes))


def check_case(pipeline: Pipeline, case: Mapping[str, Any], place: Place) -> Iterator[Fault]:
    """Walk the pipeline with the case's verdicts, and yield each difference from what the case states."""
    stated: Mapping[str, list[str]] = case.get("gates", {})

    def perform(node: Node, number: int, _prompt: str) -> NodeResult:
        return NodeResult(stated.get(node.name, [])[number - 1 : number] in ([], [PROCEED]), "")

    without_files = {name: replace(node, reads=(), writes=()) for name, node in pipeline.nodes.items()}
    walked = walk(replace(pipeline, nodes=without_files), pipeline.folder, "", perform)
    path = [visit.node.name for visit in walked.visits]
    if path != case["path"]:
        yield fault(Code.CASE_PATH, place.at("path"), f"the pipeline takes [{', '.join(path)}]")
    if walked.ending != case.get("ending", walked.ending):
        yield fault(Code.CASE_PATH, place.at("ending"), f"the walk ends {walked.ending}")
    for gate, verdicts in stated.items():
        given = [visit.verdict for visit in walked.visits if visit.node.name == gate]
        if (HALT, RELOOP) in zip(verdicts, given, strict=False):
            problem = f"it halts only when its {pipeline.nodes[gate].max_reloops} reloops are spent"
            yield fault(Code.CASE_PATH, place.at("gates", gate), problem)
        elif len(given) != len(verdicts):
            problem = f"give one verdict for each visit: {len(given)}, not {len(verdicts)}"
            yield fault(Code.CASE_PATH, place.at("gates", gate), problem)
