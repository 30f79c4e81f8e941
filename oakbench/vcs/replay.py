"""Finds a stored trial and its data files, and writes a shell script that repeats the trial.

Every word that comes from a data file or a row is either quoted, or escaped inside a comment.
"""

import itertools
import json
import shlex
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from oakbench.catalog import Catalog, load_catalog
from oakbench.documents import placeholders
from oakbench.documents.placeholders import MACHINE_PATHS, RUN_VALUES, Command
from oakbench.documents.units import duration, printable
from oakbench.environment import base_env
from oakbench.errors import InputError, pick, unknown
from oakbench.results.reader import RowsFile
from oakbench.rows import Row, RowChecker
from oakbench.rows.metrics import TIME
from oakbench.scenarios.lanes import Profile
from oakbench.scenarios.steps import (
    CLONES,
    MAIN,
    UPSTREAM_FOLDER,
    AgentStep,
    EditStep,
    ExecStep,
    OperationStep,
    ParallelStep,
    RecordedStep,
    Scenario,
    ServiceStep,
    command_for,
)
from oakbench.subject_kinds import SubjectKind
from oakbench.subjects import Subject, find_subject
from oakbench.subjects.discovery import find_build
from oakbench.vcs.calls import snapshot_message, step_values

if TYPE_CHECKING:
    from oakbench.vcs.repositories.library import PreparedRepository

_LONGEST_ARGUMENT = 100_000
_TRIAL_KEYS = ("run_id", "lane", "scenario", "track", "subject", "round")
_VARIABLE_MARK = "\0"  # data files cannot contain NUL
_VARIABLES = {
    name: f"{_VARIABLE_MARK}{name}{_VARIABLE_MARK}" for name in (*MACHINE_PATHS, *RUN_VALUES, "port")
}
_FUNCTIONS = Path(__file__).with_name("replay.sh")


@dataclass(frozen=True, slots=True)
class StoredTrial:
    rows: Mapping[str, Row]
    """The trial's rows, by operation."""
    scenario: Scenario
    profile: Profile
    kind: SubjectKind
    program: str
    variables: Mapping[str, str]
    prepared: "PreparedRepository | None" = None
    """The cached repository that the script copies, if the scenario's history is imported."""

    @property
    def first(self) -> Row:
        return next(iter(self.rows.values()))


def find_trial(
    file: RowsFile, wanted: Mapping[str, Any], data: str | None, config: str | None
) -> StoredTrial:
    """Return the first trial that was not skipped and whose rows have all the `wanted` values."""
    rows = _trial_rows(file, {key: value for key, value in wanted.items() if value is not None})
    first, manifest = next(iter(rows.values())), file.manifest() or {}
    checker = RowChecker(file.contract(first["lane"]))
    if problems := [problem for row in rows.values() for problem in checker.shape_problems(row)]:
        raise InputError(f"{file.path}: a row of this trial is damaged: {problems[0]}")
    try:
        settings = manifest.get("settings", {})
        catalog = load_catalog(data or settings.get("data"), config or settings.get("config"))
        lane = pick("lane", first["lane"], catalog.lanes)
        profile = pick("profile", first["profile"], lane.profiles)
        if settings.get("repo"):
            raise InputError("a run on --repo cannot be replayed; its rows hold the exact commands")
        scenario = lane.sized(first["scenario"], profile)
        kind = pick("subject kind", first["subject_kind"], catalog.kinds)
        if subject := _declared_subject(first["subject"], catalog):
            kind = subject._tuning.applied_to(kind)
        entry = manifest.get("subjects", {}).get(first["subject"]) or _subject_entry(
            first["subject"], kind, catalog
        )
        variables = {str(name): str(value) for name, value in entry["env"].items()}
        versions = first["fixture_version"], first.get("kind_version", kind.version)
        sizes = replace(scenario.fixture, **manifest.get("fixtures", {}).get(scenario.name, {}))
    except (AttributeError, KeyError, TypeError) as error:
        raise InputError(f"{file.path}: the rows or their manifest are damaged ({error!r})") from error
    if versions != (scenario.fixture.version, kind.version) or sizes != scenario.fixture:
        raise InputError(
            f"{scenario.name} or the commands of {kind.name} have changed since this run; "
            "replay it with the oakbench and the --data that made it"
        )
    trial = StoredTrial(rows, scenario, profile, kind, str(entry["path"]), variables)
    return _with_repository(trial, catalog, manifest.get("seed", 0)) if scenario.imported else trial


def _with_repository(trial: StoredTrial, catalog: Catalog, seed: int) -> StoredTrial:
    """Add the subject's import of the history, which is made again if the cache has lost it."""
    from oakbench.vcs.repositories.library import Library  # libgit2 is slow to load

    name, kind = trial.first["subject"], trial.kind.name
    subject = _declared_subject(name, catalog) or next(s for s in catalog.subjects.values() if s.kind == kind)
    build = find_build(replace(subject, name=name, bin=trial.program, package=None), catalog)
    prepared = build.skip_reason or Library(catalog, seed).prepared(trial.scenario, build)
    if isinstance(prepared, str):
        raise InputError(f"this trial starts from a history that {name} must import: {prepared}")
    return replace(trial, prepared=prepared)


def _declared_subject(name: str, catalog: Catalog) -> Subject | None:
    """Return None for a subject that was named by a path or a revision."""
    try:
        return find_subject(name, catalog.subjects)
    except InputError:
        return None


def _subject_entry(name: str, kind: SubjectKind, catalog: Catalog) -> dict[str, Any]:
    """Rebuild the manifest's entry for a subject, for rows that have no manifest."""
    subject = _declared_subject(name, catalog)
    program = find_build(subject, catalog, probe=False).program if subject else None
    return {"path": program or kind.name, "env": {**kind.env, **(subject.env if subject else {})}}


def _trial_rows(file: RowsFile, wanted: Mapping[str, Any]) -> dict[str, Row]:
    seen: dict[str, set[str]] = {key: set() for key in wanted}
    trial: dict[str, Row] = {}
    key = None
    for row in file:
        for name in wanted:
            seen[name].add(str(row[name]))
        if (identity := [row.get(name) for name in _TRIAL_KEYS]) != key:
            if _ran(trial):
                break
            key, trial = identity, {}
        if all(row[name] == value for name, value in wanted.items()):
            trial[row["operation"]] = row
    if _ran(trial):
        return trial
    for name, value in wanted.items():
        if str(value) not in seen[name]:
            raise InputError(f"{file.path}: {unknown(name, str(value), sorted(seen[name])[:50])}")
    raise InputError(f"{file.path}: holds no such trial that ran; a skipped one cannot be replayed")


def _ran(trial: Mapping[str, Row]) -> bool:
    return any(row["status"] != "skipped" for row in trial.values())


def _shell_word(text: str) -> str:
    """Quote `text` as one shell word. A name between two `_VARIABLE_MARK`s becomes a shell variable."""
    parts = text.split(_VARIABLE_MARK)
    return "".join(f'"${p}"' if index % 2 else _quoted(p) for index, p in enumerate(parts) if p) or "''"


def _quoted(text: str) -> str:
    """Quote `text` for the shell, with control characters in octal so that a terminal shows what will run."""
    runs = itertools.groupby(text, lambda char: char == "\n" or printable(char) == char)
    parts = (
        shlex.quote("".join(run)) if plain else f"\"$(printf '{_octal(''.join(run))}')\""
        for plain, run in runs
    )
    return "".join(parts) or "''"


def _octal(text: str) -> str:
    return "".join(f"\\{byte:03o}" for byte in text.encode(errors="surrogateescape"))


def _shell_words(command: Iterable[str], **values: str) -> str:
    return " ".join(map(_shell_word, placeholders.expand(command, _VARIABLES | values)))


def _comment(text: str) -> str:
    return f"# {printable(text)}"


def replay_script(trial: StoredTrial) -> str:
    first = trial.first
    head = [
        "#!/bin/sh",
        _comment(
            f"{first['scenario']} · {first['track']} · {first['subject']} {first.get('subject_version')}"
        ),
        _comment(f"Round {first['round']} of the run {first.get('run_id')}."),
        "# oakbench only writes and edits the fixture here. No oracle runs, and each time includes a few",
        "# milliseconds of this shell's own. BIN names another program; KEEP=1 keeps the files.",
        "set -eu",
        f'bin=${{BIN:-}}; [ -n "$bin" ] || bin={_quoted(trial.program)}',
        f'python=${{PYTHON:-}}; [ -n "$python" ] || python={_quoted(sys.executable)}',
        _FUNCTIONS.read_text(encoding="utf-8"),
    ]
    return "\n".join([*head, *_environment(trial), *_ScriptSteps(trial).lines(), '\nexit "$unexpected"'])


def _environment(trial: StoredTrial) -> Iterator[str]:
    variables = {name: text.replace("/{home}", "{home}") for name, text in base_env("/{home}").items()}
    for_build = {name for tree in trial.kind.build_trees for name in tree.env}
    variables |= {name: text for name, text in trial.variables.items() if name not in for_build}
    path = _shell_words([variables.pop("PATH")])
    assignments = [
        f'PATH="$launcher"{path}',
        *(_shell_words([f"{n}={text}"]) for n, text in variables.items()),
    ]
    if trial.kind.name not in trial.kind.tools:
        yield f"write_launcher {_quoted(trial.kind.name)}"
    yield "clean() {"
    yield '    launcher=$trial/path.bin:; [ "$1" != "$bin" ] || launcher=$launcher_for_bin'
    yield from _build_tree_lines(trial.kind)
    yield "    ${exec:-} env -i -- \\"
    yield from (f"        {assignment} \\" for assignment in assignments)
    yield '        "$@" </dev/null\n}'
    yield "write_home_files() {"
    for name, text in trial.kind.home_files.items():
        yield f"mkdir -p {_shell_word(str(Path(_VARIABLES['home'], name).parent))}"
        yield f"printf %s {_quoted(text)} >{_shell_word(str(Path(_VARIABLES['home'], name)))}"
    yield f":\n}}\nenter {MAIN} home"


def _build_tree_lines(kind: SubjectKind) -> Iterator[str]:
    """Yield shell code that detects a build folder, which must wait until BIN has chosen the program."""
    for index, tree in enumerate(kind.build_trees):
        tests = " && ".join(f'[ -e "$build"/{_quoted(marker)} ]' for marker in tree.markers)
        assignments = _shell_words(
            (f"{name}={text}" for name, text in tree.env.items()),
            build=f"{_VARIABLE_MARK}build{_VARIABLE_MARK}",
        )
        yield f'    {"elif" if index else "if"} {tests}; then set -- {assignments} "$@"'
    if kind.build_trees:
        yield "    fi"


class _ScriptSteps:
    """Turns a scenario's steps into script lines, numbering edits and snapshots as a real trial does."""

    def __init__(self, trial: StoredTrial) -> None:
        self._trial = trial
        self._serial = itertools.count(1)
        self._snapshots = 0
        self._homes = {MAIN: "home"}
        self._current_checkout = MAIN
        self._marks: dict[str, int] = {}

    def lines(self) -> Iterator[str]:
        fixture, rules = self._trial.scenario.fixture, self._trial.kind.ignore_rules
        ignoring = (
            f" --ignore-rules {_quoted(json.dumps(rules._asdict()))}" if rules and fixture.ignored else ""
        )
        if self._trial.prepared:
            yield from self._copy_repository(self._trial.prepared)
        else:
            yield f"\nrecipe={_quoted(json.dumps(fixture.recipe()))}\nfixture{ignoring}"
        for step in self._trial.scenario.only(self._trial.rows).steps:
            if isinstance(step, ParallelStep):
                raise InputError("a race cannot be replayed; its row holds the commands and the ledger")
            if isinstance(step, AgentStep):
                raise InputError("an agent cannot be replayed; its row's `artifacts` hold what it did")
            if isinstance(step, ServiceStep):
                yield from self._serve(step)
                continue
            yield from self._enter(step.checkout)
            if isinstance(step, EditStep):
                yield from self._edit(step)
            elif isinstance(step, OperationStep) and step.left_out:
                next(self._serial)
            else:
                yield from ["save"] if step.undo else []
                yield from self._exec(step) if isinstance(step, ExecStep) else self._operation(step)
                yield from ["undo", *self._refresh()] if step.undo else []

    def _copy_repository(self, prepared: "PreparedRepository") -> Iterator[str]:
        fixture = prepared.fixture
        recipe = {"version": 1, "content": "text", "files": fixture.files, "file_bytes": fixture.file_bytes}
        if self._trial.scenario.has(EditStep):
            if len(text := json.dumps({**recipe, "editable": fixture.editable})) > _LONGEST_ARGUMENT:
                raise InputError("this trial has too many files to replay; replay one of a smaller profile")
            yield f"\nrecipe={_quoted(text)}"
        yield "\n# The repository comes from oakbench's cache. If it is gone, run `oakbench replay` again."
        yield f'cp -pR -- {_quoted(f"{prepared.repository.work}/.")} "$work"'
        if prepared.upstream:
            yield f'cp -pR -- {_quoted(str(prepared.upstream.work))} "$trial/{UPSTREAM_FOLDER}"'
        yield from self._refresh()

    def _refresh(self) -> Iterator[str]:
        if not (self._trial.prepared and self._trial.prepared.fixture.bare):
            yield from (
                f"untimed 0 {_shell_words(command)}" for command in self._trial.kind.queries["refresh"]
            )

    def _exec(self, step: ExecStep) -> Iterator[str]:
        command = command_for(step.commands, self._trial.kind.name)
        if step.record:
            yield from self._timed(step, [command or ()], step.expected_returncodes, {})
        elif command:
            yield from _call_lines("untimed", (command,), step.expected_returncodes, {})

    def _enter(self, name: str) -> Iterator[str]:
        if name != self._current_checkout:
            self._current_checkout = name
            yield f"\nenter {name} {self._homes[name]}"

    def _serve(self, step: ServiceStep) -> Iterator[str]:
        server = self._trial.kind.servers[step.server]
        self._current_checkout = "server.store"
        yield "\n# The server is reached directly, with no delay. PORT names its port."
        yield f"port=${{PORT:-{step.port or '$(free_port)'}}}\nenter server.store server.home"
        yield from _call_lines("untimed", server.setup, (0,), {})
        yield f"url={_shell_words([server.url])}\nserve {_shell_words(server.command)}"

    def _edit(self, step: EditStep) -> Iterator[str]:
        edit = f"fixture --edit {_quoted(json.dumps({k: v for k, v in asdict(step.edit).items() if v}))}"
        if step.history is None:
            yield f"\n{edit} --serial {next(self._serial)}"
            return
        for number in range(
            self._snapshots, self._trial.scenario.fixture.commits * step.until_percent // 100
        ):
            yield f"\n{edit} --serial {next(self._serial)} --shift {number}"
            yield from self._operation(step.history)

    def _operation(self, step: OperationStep) -> Iterator[str]:
        trial = self._trial
        step = trial.prepared.completed(step) if trial.prepared else step
        spec = trial.kind.command_spec(
            step.operation, trial.first["track"], trial.first.get("subject_version")
        )
        if step.into:
            self._homes[step.into] = (
                f"home.{step.into}" if step.oracle in CLONES else self._homes[step.checkout]
            )
        if spec is None or (step.record and not trial.rows.get(step.name, {}).get("commands")):
            yield _comment(f"{step.name} did not run in this trial")
            return
        if spec.daemons or trial.kind.daemons:
            raise InputError(
                "this trial cannot be replayed, because a script would leave its daemons running"
            )
        if step.settle and trial.profile.settle:
            yield "sleep 1"
            yield from self._refresh()
        if step.into:
            self._current_checkout = ""
            start = self._homes[step.into] if step.oracle in CLONES else step.checkout
            yield f'\nenter {step.into} {self._homes[step.into]}; cd "$trial/{start}"'
        known = {}
        if step.snapshot in self._marks:
            number = self._marks[step.snapshot]
            base = f"id{self._marks[step.base]}" if step.base in self._marks else f"parent{number}"
            yield f"id=$id{number} parent=$parent{number} base=${base}"
        elif trial.prepared:
            known = trial.prepared.values(step)
            yield " ".join(f"{name}={_quoted(known.pop(name))}" for name in RUN_VALUES if name in known)
        yield from self._save_head(step, "parent")
        values = known | step_values(step, snapshot_message(next(self._serial)))
        expected = step.expected_returncodes or spec.expected_returncodes
        self._snapshots += step.oracle == "snapshot"
        if step.record:
            yield from self._timed(step, spec.commands, expected, values)
        else:
            yield from _call_lines("untimed", spec.commands, expected, values)
        yield from self._save_head(step, "id")

    def _save_head(self, step: OperationStep, variable: str) -> Iterator[str]:
        if step.mark:
            number = self._marks.setdefault(step.mark, len(self._marks))
            yield from _call_lines("untimed", self._trial.kind.queries["head"], (0,), {})
            yield f'{variable}{number}=$(cat "$trial/output")'

    def _timed(
        self,
        step: RecordedStep,
        commands: Iterable[Command],
        expected: tuple[int, ...],
        values: dict[str, str],
    ) -> Iterator[str]:
        row = self._trial.rows.get(step.name, {})
        ran = row.get("commands") or []
        if not ran:
            yield _comment(f"{step.name} did not run in this trial")
            return
        commands = tuple(commands)[: len(ran)]
        if [placeholders.expand(command, values) for command in commands] != ran:
            raise InputError(
                f"{step.name} ran other commands than the data files now give; use the run's own --data"
            )
        took = f", {duration(row[TIME])}" if isinstance(row.get(TIME), int | float) else ""
        title = f"{step.name} (stored: {row['status']}{took})"
        yield f"\nstep {_quoted(printable(title))}"
        yield from _call_lines("timed", commands, expected, values)
        for check in step.checks:
            yield from _call_lines(
                "untimed",
                (command_for(check.commands, self._trial.kind.name) or (),),
                check.expected_returncodes,
                {},
            )


def _call_lines(
    function: str, commands: tuple[Command, ...], expected: tuple[int, ...], values: dict[str, str]
) -> Iterator[str]:
    for index, command in enumerate(commands, 1):
        codes = ",".join(map(str, expected if index == len(commands) else (0,)))
        yield f"{function} {codes} {_shell_words(command, **values)}"
