"""Measures each new build of a history beside its neighbours, and adds the runs to the earlier ones."""

import logging
import shlex
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any

from oakbench.catalog import Catalog
from oakbench.catalog.naming import Choice
from oakbench.comparisons.history_builds import BuildNames, HistoryBuild
from oakbench.comparisons.work import BuildsRun, RunRequest, Work, WorkSettings, names_program
from oakbench.devloop.check import Workload
from oakbench.documents.units import plural
from oakbench.errors import InputError, OakbenchError, RunStoppedError
from oakbench.reporting import changes
from oakbench.reporting.comparison import FALSE_DISCOVERY_RATE, log_ratios
from oakbench.reporting.sequential import SequentialShift
from oakbench.reporting.series import step_limit
from oakbench.reporting.series_runs import ordered
from oakbench.results.reader import HISTORY_PURPOSE, history_runs
from oakbench.rows.metrics import Metric
from oakbench.runner.plan import MAX_ROUNDS
from oakbench.subjects.building import Builder, BuildError
from oakbench.subjects.cache import digest_of
from oakbench.subjects.revisions import SHORT_ID

SECONDS_FOR_EACH_BUILD = 60.0
_BUILDS_IN_A_RUN = 6
_FIRST_ROUNDS = 3
"""Every operation gets these before any is preferred."""
_SUSPECT_P_VALUE = 0.6
"""A step gets the next rounds if it is estimated past the threshold, with a p-value below this.

Three rounds that all agree reach it.
"""
_log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class HistorySettings:
    """What a run of a history adds to its manifest."""

    series: str
    work: str
    """A digest of the flags that chose what was timed."""
    threshold: float
    gated_metrics: tuple[str, ...]
    budget_s: float = SECONDS_FOR_EACH_BUILD
    """For each build."""
    max_rounds: int = MAX_ROUNDS
    builds: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)


def work_digest(work: WorkSettings) -> str:
    options = {name: value for name, value in work.options.items() if name not in ("seed", "workdir")}
    return digest_of(asdict(replace(work, options=options, folder=None)))


def series_name(of_builds: str, work: WorkSettings, builder: Builder | None, catalog: Catalog) -> str:
    """Name a series by all that decides its ratios, so that runs of different work are never joined."""
    flags = {name: work.options.get(name) for name in ("repo", "revision", "rtt_ms", "data", "config")}
    if builder:
        flags |= {"build": builder.settings.build, "artifact": builder.artifact}
    if work.command:
        programs = [kind.build.program for kind in catalog.kinds.values() if kind.build]
        if builder and (builder.settings.build or builder.artifact):
            programs = [builder.artifact] if builder.artifact else []
        runs_here = not builder or names_program(work.command["text"], [Path(each).name for each in programs])
        flags |= {step: work.command[step] for step in ("setup", "prepare", "conclude", "cleanup", "shell")}
        flags["cwd"] = work.command["cwd"] or (work.folder if runs_here else None)
        of_builds += f": {work.command['text']}"
    given = [
        word for name, value in flags.items() if value for word in (f"--{name.replace('_', '-')}", str(value))
    ]
    return f"{of_builds} ({shlex.join(given)})" if given else of_builds


class HistoryUpdate:
    def __init__(self, settings: HistorySettings, names: BuildNames, work: Work, results: Path) -> None:
        self._settings, self._names, self._work, self._results = settings, names, work, results
        self.warnings: list[str] = []
        self._known: dict[str, HistoryBuild] = {}
        self._measured: set[tuple[frozenset[str], str]] = set()
        """Each pair of builds that was measured as is asked for now, with the lane."""
        for run_dir, stored in history_runs(results, settings.series):
            try:
                builds = [HistoryBuild.from_json(fields) for fields in stored["builds"].values()]
                is_as_thorough = (
                    stored["budget_s"] >= settings.budget_s and stored["max_rounds"] >= settings.max_rounds
                )
                is_same_work = stored["work"] == settings.work and is_as_thorough
            except (KeyError, TypeError, AttributeError) as error:
                raise InputError(f"{run_dir}: its manifest is damaged ({error!r})") from error
            self._known |= {each.build.key: each for each in builds if each.build.key not in self._known}
            if is_same_work:
                self._measured.update((_pair(*pair), stored["lane"]) for pair in pairwise(builds))

    def add(self, given: Sequence[HistoryBuild], on_round: Callable[[], object]) -> None:
        """Measure each step that has a given build at one end, unless an earlier run has measured it."""
        wanted = {each.build.key for each in given}
        every = self._known | {each.build.key: each for each in given if each.build.key not in self._known}
        if len(every) < 2:
            raise InputError(
                "a history needs two builds or more, such as git@2.42.0 git@2.43.0, and the results have "
                f"no other of the series {self._settings.series!r}"
            )
        every = _with_distinct_labels(every)
        usable = [every[build.key] for build in ordered([each.build for each in every.values()])]
        choices: dict[str, Choice] = {}
        while True:
            steps = [
                pair for pair in pairwise(usable) if wanted & _pair(*pair) and not self._is_measured(*pair)
            ]
            lacking = (each for pair in steps for each in pair if each.build.key not in choices)
            if (missing := next(lacking, None)) is None:
                break
            try:
                choices[missing.build.key] = self._names.obtain(missing)
            except RunStoppedError:
                raise
            except OakbenchError as error:
                if isinstance(error, InputError) and missing.build.key in wanted:
                    raise
                usable.remove(missing)
                if len(usable) < 2:
                    raise
                reason = error.summary if isinstance(error, BuildError) else error
                self.warnings.append(f"{missing.build.label} is left out: {reason}")
        for builds in _batches(steps):
            self._measure(builds, choices, on_round)

    def _is_measured(self, old: HistoryBuild, new: HistoryBuild) -> bool:
        return all((_pair(old, new), lane) in self._measured for lane in self._work.lanes)

    def _measure(
        self, builds: Sequence[HistoryBuild], choices: Mapping[str, Choice], on_round: Callable[[], object]
    ) -> None:
        settings = replace(self._settings, builds={each.build.label: each.to_json() for each in builds})
        subjects = {each.build.label: choices[each.build.key] for each in builds}
        budget_s = settings.budget_s * len(builds)
        _log.info(
            f"measuring {plural(len(builds), 'build')}, for up to {budget_s:.0f} s: {', '.join(subjects)}"
        )
        for lane in self._work.lanes:
            request = RunRequest(subjects, HISTORY_PURPOSE, self._results, settings=(settings,), latest=True)
            with self._work.open(request, lane) as run:
                _Sampler(run, list(subjects), settings).sample(budget_s / len(self._work.lanes), on_round)


def _with_distinct_labels(builds: Mapping[str, HistoryBuild]) -> dict[str, HistoryBuild]:
    """A name such as `2.0-dev` may have moved since an earlier run. The later commit is named by its id."""
    distinct, labels = {}, set()
    for key, each in builds.items():
        label = key[:SHORT_ID] if each.build.label in labels else each.build.label
        labels.add(label)
        distinct[key] = replace(each, build=each.build._replace(label=label))
    return distinct


def _pair(old: HistoryBuild, new: HistoryBuild) -> frozenset[str]:
    return frozenset((old.build.key, new.build.key))


def _batches(steps: Sequence[tuple[HistoryBuild, HistoryBuild]]) -> Iterator[list[HistoryBuild]]:
    """Join the steps into runs of neighbours. Where a line is cut, both runs have the build at the cut."""
    batch: list[HistoryBuild] = []
    for old, new in steps:
        if batch and (batch[-1] != old or len(batch) == _BUILDS_IN_A_RUN):
            yield batch
            batch = []
        batch += [new] if batch else [old, new]
    if batch:
        yield batch


class _Sampler:
    """Gives rounds to the operations with an unsettled step, and first to those that seem to have changed."""

    def __init__(self, run: BuildsRun, builds: Sequence[str], settings: HistorySettings) -> None:
        self._run, self._settings = run, settings
        self._builds = {workload: list(builds) for workload in run.operations}
        metrics = run.run.setup.contract.metrics
        self._metrics = [metrics[name] for name in settings.gated_metrics]
        self._values: dict[tuple[Workload, str, Metric], dict[str, dict[int, float]]] = defaultdict(
            lambda: {name: {} for name in builds}
        )
        self._rounds: Counter[Workload] = Counter()
        self._open = {workload: dict.fromkeys(names, False) for workload, names in run.operations.items()}
        """The operations with an unsettled step, each with whether it seems to have changed."""
        self._alpha = FALSE_DISCOVERY_RATE / (sum(map(len, run.operations.values())) * (len(builds) - 1))

    def sample(self, budget_s: float, on_round: Callable[[], object]) -> None:
        deadline = time.monotonic() + budget_s
        while True:
            due = [
                each
                for each, names in self._open.items()
                if names and self._rounds[each] < self._settings.max_rounds
            ]
            if time.monotonic() >= deadline:
                due = [workload for workload in due if not self._rounds[workload]]
            if not due:
                return
            early = [workload for workload in due if self._rounds[workload] < _FIRST_ROUNDS]
            suspects = [] if early else [workload for workload in due if any(self._open[workload].values())]
            workload = min(early or suspects or due, key=self._rounds.__getitem__)
            names = [
                name for name, seems_changed in self._open[workload].items() if seems_changed or not suspects
            ]
            self._round(workload, names)
            on_round()

    def _round(self, workload: Workload, operations: Sequence[str]) -> None:
        self._rounds[workload] += 1
        number, builds = self._rounds[workload], self._builds[workload]
        calls = dict.fromkeys(operations, 1 if number == 1 else self._run.repeats)
        for row in self._run.round(workload, number, calls, builds):
            # A user's command is never ranked once it has failed, and a timeout would spend the budget.
            is_out = row["status"] == "timeout" or (
                row["status"] != "ok" and self._run.run.setup.contract.of_commands
            )
            if is_out and row["subject"] in builds:
                builds.remove(row["subject"])
            for metric in self._metrics:
                if row["status"] == "ok" and (value := metric.value(row)) is not None:
                    self._values[workload, row["operation"], metric][row["subject"]][number] = value
        for operation in operations:
            if steps := list(self._unsettled_steps(workload, operation, number)):
                self._open[workload][operation] = any(steps)
            else:
                del self._open[workload][operation]

    def _unsettled_steps(self, workload: Workload, operation: str, number: int) -> Iterator[bool]:
        """Yield whether each one seems to be a change. A build that has just failed has no step.

        The first build and the last count as a step too, since small steps add up.
        """
        for metric in self._metrics:
            columns = [each for each in self._values[workload, operation, metric].values() if number in each]
            ends = [(columns[0], columns[-1])] if len(columns) > 2 else []
            for before, after in (*pairwise(columns), *ends):
                shift = SequentialShift(log_ratios(before, after, metric))
                limit = step_limit(self._settings.threshold, metric, median(before.values()))
                if not changes.is_settled(shift, limit, self._alpha):
                    yield changes.is_change(shift, limit, _SUSPECT_P_VALUE)
