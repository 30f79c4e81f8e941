"""Loads scenarios/*.yaml into Scenario objects, and validates each step."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields, replace
from pathlib import PurePosixPath
from typing import Any

from oakbench.command_semantics import Semantics
from oakbench.documents import placeholders
from oakbench.documents.data_folders import DataFolders
from oakbench.documents.loading import Place
from oakbench.documents.placeholders import MACHINE_PATHS
from oakbench.errors import suggestion, unknown
from oakbench.fixtures.edits import Edit
from oakbench.fixtures.history import FEWEST_FILES_TO_MERGE, HistoryRecipe
from oakbench.fixtures.recipe import Fixture
from oakbench.results.labels import LABEL_PLACEHOLDERS
from oakbench.scenarios.order import check_order
from oakbench.scenarios.steps import (
    ANY_KIND,
    MAIN,
    TOTAL,
    AgentStep,
    Answer,
    Check,
    EditStep,
    Ending,
    ExecStep,
    Expectation,
    KindCommands,
    OperationStep,
    ParallelStep,
    Purge,
    RecordedStep,
    Retry,
    Scenario,
    ServiceStep,
    Step,
    Total,
    Validator,
    is_recorded,
)

_STEP_TYPES = ("operation", "edit", "exec", "check", "service", "parallel", "agent", "pipeline")
_HISTORY_FILE_BYTES = range(200, 40_001)
_FACT_PLACEHOLDERS = ("id", "parent", "base", "branch", "path", "text", "commits", "files")
_PARALLEL_PLACEHOLDERS = ("worker", "attempt")
_PARALLEL_KEYS = {"operation", "edit", "exec", "name", "path", "text", "limit", "expected_returncodes"}
_REFERENCE_KEYS = {"operation", "edit", "exec", "path", "text", "limit", "branch", "snapshot"}


@dataclass(frozen=True, slots=True)
class KnownNames:
    """The names from other data files that a scenario may use, or must avoid."""

    contract: Semantics
    lanes: Collection[str]
    capturable_metrics: Collection[str]
    metadata: Collection[str]
    servers: Collection[str]
    kinds: Collection[str]


def load_scenarios(folders: DataFolders, names: KnownNames) -> dict[str, dict[str, Scenario]]:
    """Return the scenarios by lane and then by name."""
    lanes: dict[str, dict[str, Scenario]] = {lane: {} for lane in names.lanes}
    for lane, document in folders.load_folder("scenarios", "scenarios"):
        if lane not in lanes:
            raise document.place.error(
                f"{unknown('lane', lane, lanes)}; name the file after its lane, "
                f"or add config/lanes/{lane}.yaml"
            )
        for name, entry in document.data.get("scenarios", {}).items():
            lanes[lane][name] = _scenario(name, lane, entry, document.place.at("scenarios", name), names)
    return lanes


def _scenario(name: str, lane: str, entry: Mapping[str, Any], place: Place, names: KnownNames) -> Scenario:
    placed = _steps(entry["steps"], place.at("steps"), names)
    steps = tuple(step for step, _ in placed)
    start = HistoryRecipe if "store" in entry["fixture"] else Fixture
    required = {key: entry["fixture"][key] for key in ("version", "content", "files", "file_bytes")}
    fixture = with_sizes(start(**required), entry["fixture"], place.at("fixture"))
    scenario = Scenario(name, lane, entry["description"], fixture, steps, entry, place)
    totals = [Total(key, tuple(parts)) for key, parts in entry.get("totals", {}).items()]
    if ending := entry.get("ending"):
        totals.append(Total(TOTAL, tuple(scenario.row_names)))
        ending = Ending(tuple(ending["changed"]), ending.get("in", MAIN))
    scenario = replace(scenario, totals=tuple(totals), ending=ending)
    check_order(scenario, placed)
    placeholders.check(entry.get("label", ""), LABEL_PLACEHOLDERS, place.at("label"))
    for row in entry.get("labels", ()):
        if row not in scenario.row_names:
            raise place.at("labels").error(unknown("row", row, scenario.row_names), row)
    return replace(scenario, last_step=scenario.recorded_steps[-1].name)


def with_sizes(fixture: Fixture, sizes: Mapping[str, Any], place: Place) -> Fixture:
    """Return the fixture with these keys set, or raise InputError if it could not be built."""
    if extra := sorted(sizes.keys() - {each.name for each in fields(fixture)}):
        raise place.error(f"`{extra[0]}` shapes a history, so the fixture needs a `store`", extra[0])
    sized = replace(fixture, **sizes)
    if isinstance(sized, HistoryRecipe):
        if sized.binary or not sized.files or sized.file_bytes not in _HISTORY_FILE_BYTES:
            raise place.error("a history needs at least one text file, with `file_bytes` from 200 to 40,000")
        if sized.moved_files > sized.files:
            raise place.error("`moved_files` cannot be more than `files`")
        if sized.moved_files and sized.commits < 2:
            raise place.error("`moved_files` needs at least 2 `commits`")
        if sized.merge_every and sized.files < FEWEST_FILES_TO_MERGE:
            raise place.error(f"`merge_every` needs at least {FEWEST_FILES_TO_MERGE} `files`")
        if sized.bare and sized.ignored:
            raise place.error("a bare repository cannot have `ignored` files")
    return sized


def _steps(entries: list[dict[str, Any]], place: Place, names: KnownNames) -> list[tuple[Step, Place]]:
    placed: list[tuple[Step, Place]] = []
    for index, entry in enumerate(entries):
        here = place.at(index)
        if "check" in entry:
            last = placed[-1][0] if placed else None
            if not isinstance(last, RecordedStep) or not is_recorded(last):
                raise here.error("a check must follow the recorded step that it proves")
            if isinstance(last, AgentStep):
                raise here.error("a check would run an agent's code unconfined; list it under `validators`")
            commands = _kind_commands(entry["check"], MACHINE_PATHS, here.at("check"), names)
            check = Check(commands, tuple(entry.get("expected_returncodes", (0,))))
            placed[-1] = replace(last, checks=(*last.checks, check)), placed[-1][1]
        else:
            placed.append((_step(entry, here, names), here))
    return placed


def _step(entry: Mapping[str, Any], place: Place, names: KnownNames, extra: Collection[str] = ()) -> Step:
    """Build one step. `extra` are the placeholders that an enclosing parallel step provides."""
    if "operation" in entry:
        options: dict[str, Any] = {
            "checkout" if key == "in" else key: tuple(value) if isinstance(value, list) else value
            for key, value in entry.items()
        }
        options["expect"] = _expectation(entry, place, names)
        if "path" in entry:
            options["path"] = _path(entry["path"], place.at("path"), names, extra)
        step = replace(_operation(entry["operation"], place.at("operation"), names), **options)
        if step.oracle == "same_output":
            return replace(step, expect=replace(step.expect, same_output=True))
        return step
    if "exec" in entry:
        return _exec(entry, place, names, extra)
    if "service" in entry:
        if entry["service"] not in names.servers:
            raise place.at("service").error(unknown("server", entry["service"], names.servers))
        return ServiceStep(entry["service"], entry.get("port"))
    if "parallel" in entry:
        return _parallel(entry, place, names)
    if "agent" in entry or "pipeline" in entry:
        return _agent(entry, place, names)
    if "edit" in entry:
        history = _operation(entry["history"], place.at("history"), names) if "history" in entry else None
        if history and history.oracle != "snapshot":
            raise place.at("history").error(f"{history.operation} takes no snapshot; use snapshot.dirty")
        return EditStep(
            _edit(entry["edit"], place.at("edit"), names, extra),
            history and replace(history, record=False, checkout=entry.get("in", MAIN)),
            entry.get("in", MAIN),
            _percent(entry.get("until", "100%")),
        )
    hints = [
        f"; unknown key {key!r} {hint}" for key in entry if "mean" in (hint := suggestion(key, _STEP_TYPES))
    ]
    raise place.error(f"a step needs one of the keys {', '.join(_STEP_TYPES)}{''.join(hints)}")


def _operation(name: str, place: Place, names: KnownNames) -> OperationStep:
    if name not in names.contract.operations:
        raise place.error(unknown("operation", name, names.contract.operations))
    operation = names.contract.operations[name]
    return OperationStep(name, name, operation.oracle, needs=operation.needs)


def _parallel(entry: Mapping[str, Any], place: Place, names: KnownNames) -> ParallelStep:
    steps = []
    for index, inner in enumerate(entry["parallel"]):
        here = place.at("parallel", index)
        if forbidden := sorted(inner.keys() - _PARALLEL_KEYS):
            raise here.error(f"`{forbidden[0]}` cannot stand inside a parallel step", forbidden[0])
        if isinstance(inner.get("exec"), dict):
            raise here.error("inside a parallel step, an exec has one command for every kind", "exec")
        step = _step(inner, here, names, _PARALLEL_PLACEHOLDERS)
        assert isinstance(step, OperationStep | ExecStep | EditStep)
        steps.append(step)
    each = _operation(entry["each"], place.at("each"), names) if "each" in entry else None
    return ParallelStep(
        name=entry["name"],
        steps=tuple(steps),
        attempts=entry.get("attempts", 1),
        retry=Retry(**entry.get("retry", {})),
        each=each and replace(each, record=False, checkout=entry.get("in", MAIN)),
        checkout=entry.get("in", MAIN),
    )


def _agent(entry: Mapping[str, Any], place: Place, names: KnownNames) -> AgentStep:
    if entry.keys() & {"agent", "pipeline", "goal"} not in ({"agent"}, {"pipeline", "goal"}):
        raise place.error("give either `agent: TEXT`, or `pipeline: NAME` with `goal: TEXT`")
    answer = entry.get("answer")
    return AgentStep(
        name=entry.get("name", "agent.run"),
        goal=(entry.get("agent") or entry["goal"]).strip(),
        pipeline=entry.get("pipeline"),
        reference=tuple(
            _reference_step(inner, place.at("reference", index), names)
            for index, inner in enumerate(entry["reference"])
        ),
        checkout=entry.get("in", MAIN),
        changed=tuple(entry.get("changed", ())),
        result=_edit(entry.get("result", {}), place.at("result"), names, ()),
        validators=tuple(
            Validator(
                placeholders.argv(inner["command"], ("python",), place.at("validators", index, "command")),
                inner.get("prints"),
            )
            for index, inner in enumerate(entry.get("validators", ()))
        ),
        history=entry.get("history", "extended"),
        snapshots=tuple(map(tuple, entry["snapshots"])) if "snapshots" in entry else None,
        answer=answer and Answer(_path(answer["file"], place.at("answer"), names, ()), answer["snapshot"]),
        purge=Purge(**entry["purge"]) if "purge" in entry else None,
    )


def _reference_step(
    entry: Mapping[str, Any], place: Place, names: KnownNames
) -> OperationStep | ExecStep | EditStep:
    if forbidden := sorted(entry.keys() - _REFERENCE_KEYS):
        raise place.error(f"`{forbidden[0]}` cannot stand in a reference solution", forbidden[0])
    if "exec" in entry:
        command = placeholders.argv(entry["exec"], ("python",), place.at("exec"))
        return ExecStep("exec", {ANY_KIND: command}, (0,), True, {})
    if forbidden := sorted(entry.get("edit", {}).keys() - {"write", "remove"}):
        raise place.at("edit").error(
            "in a reference solution, an edit can only `write` and `remove`", forbidden[0]
        )
    step = _step(entry, place, names)
    assert isinstance(step, OperationStep | EditStep)
    return step


def _exec(entry: Mapping[str, Any], place: Place, names: KnownNames, extra: Collection[str]) -> ExecStep:
    if entry.get("name") in names.contract.operations:
        raise place.at("name").error(
            f"{entry['name']!r} is an operation of the contract; choose another name"
        )
    capture = {}
    for metric, text in entry.get("capture", {}).items():
        if metric not in names.capturable_metrics:
            problem = unknown("metric of your own", metric, names.capturable_metrics)
            raise place.at("capture").error(f"{problem}; declare it in config/metrics.toml", metric)
        capture[metric] = placeholders.pattern(text, place.at("capture", metric))
    expect = _expectation(entry, place, names)
    return ExecStep(
        name=entry.get("name", "exec"),
        commands=_kind_commands(entry["exec"], (*MACHINE_PATHS, *extra), place.at("exec"), names),
        expected_returncodes=tuple(entry.get("expected_returncodes", (0,))),
        changes_tree=entry.get("changes_tree", "tree" in expect.oracles),
        capture=capture,
        checkout=entry.get("in", MAIN),
        record=entry.get("record", True),
        undo=entry.get("undo", False),
        expect=expect,
    )


def _kind_commands(entry: Any, allowed: Collection[str], place: Place, names: KnownNames) -> KindCommands:
    if not isinstance(entry, dict):
        return {ANY_KIND: placeholders.argv(entry, allowed, place)}
    for kind in entry.keys() - names.kinds:
        raise place.error(unknown("subject kind", kind, names.kinds), kind)
    return {kind: placeholders.argv(words, allowed, place.at(kind)) for kind, words in entry.items()}


def _expectation(entry: Mapping[str, Any], place: Place, names: KnownNames) -> Expectation:
    given, place = entry.get("expect", {}), place.at("expect")
    edit = _edit(given, place, names, ())
    prints, never_prints = (
        placeholders.command(given.get(key, ()), _FACT_PLACEHOLDERS, place.at(key))
        for key in ("prints", "never_prints")
    )
    same_output = given.get("same_output", False)
    return Expectation(given.get("snapshot"), edit.write, edit.remove, prints, never_prints, same_output)


def _path(text: str, place: Place, names: KnownNames, extra: Collection[str]) -> str:
    plain = placeholders.relative_path(text, place, "the work directory")
    if any(part.lower() in names.metadata for part in PurePosixPath(plain).parts):
        raise place.error(f"the path {text!r} is inside a store; edit only working files", text)
    return placeholders.check(plain, extra, place) if extra else plain


def _percent(text: str) -> int:
    return int(text.rstrip(" %\n"))


def _edit(entry: Mapping[str, Any], place: Place, names: KnownNames, extra: Collection[str]) -> Edit:
    def path(text: str, key: str) -> str:
        return _path(text, place.at(key), names, extra)

    if extra:
        for text in entry.get("write", {}).values():
            placeholders.check(text, extra, place.at("write"))
    modify = entry.get("modify", 0)
    return Edit(
        modify=modify if isinstance(modify, int) else 0,
        modify_percent=0 if isinstance(modify, int) else _percent(modify),
        add=entry.get("add", 0),
        delete=entry.get("delete", 0),
        untracked=entry.get("untracked", 0),
        write={path(name, "write"): text for name, text in entry.get("write", {}).items()},
        remove=tuple(path(name, "remove") for name in entry.get("remove", ())),
        replace=entry.get("replace", {}),
    )
