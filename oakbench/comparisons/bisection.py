"""Runs a bisection: finds the regression, builds and measures each step, and confirms the culprit."""

import logging
import time
from collections.abc import Callable, Iterable
from dataclasses import replace

from oakbench.catalog import Catalog
from oakbench.catalog.naming import Choice
from oakbench.comparisons import search
from oakbench.comparisons.bisect_record import BisectRecord, Conclusion, describe_regression, describe_step
from oakbench.comparisons.regression import (
    Answer,
    Regression,
    Step,
    StepMeasurement,
    regression_in,
    regression_of_command,
)
from oakbench.comparisons.work import OperationWork, RunRequest, Work
from oakbench.devloop.evidence import Result
from oakbench.devloop.explain import explain, explaining_tools
from oakbench.devloop.gate import Gate, GateLimits, unmeasurable
from oakbench.devloop.setup import THRESHOLD, gate_subjects
from oakbench.devloop.verdict import Verdict
from oakbench.errors import InputError, OakbenchError
from oakbench.execution.counters import COUNTED_METRICS, CountingTool, find_counters
from oakbench.rows.metrics import Metric
from oakbench.runner.run import Run
from oakbench.subjects.building import Builder, BuildError
from oakbench.subjects.revisions import own_commit

PURPOSE = "bisect"
_log = logging.getLogger(__name__)


class _NoAnswer(Exception):
    """A step ended the search without an answer."""

    def __init__(self, step: Step) -> None:
        self.step = step


class Bisection:
    def __init__(
        self,
        record: BisectRecord,
        work: Work,
        builder: Builder,
        catalog: Catalog,
        budget_s: float,
        judge: Callable[[Gate], Verdict],
    ) -> None:
        """`budget_s` is for each measurement. `judge` runs a gate to its verdict."""
        self._record, self._work, self._builder, self._catalog = record, work, builder, catalog
        self._budget_s, self._judge = budget_s, judge
        self._options, self._results = record.settings.work.options, record.path.parent
        self._good, self._bad = record.settings.good, record.settings.bad
        self._saved_at = time.monotonic()

    def run(self) -> None:
        """Go on from what the record holds, and store each answer in it."""
        record, source = self._record, self._builder.source
        self._describe([self._good, self._bad])
        line = source.line(record.commits[self._good], record.commits[self._bad])
        if record.regression is None:
            if isinstance(found := self._find_regression(), Conclusion):
                self._conclude(found)
                return
            record.regression = found
            self._save()
        _log.info(describe_regression(record.regression, self._catalog.metrics))
        try:
            suspects = search.narrow(line, source.graph(self._good, self._bad), self._is_worse)
            self._describe(suspects)
            confirmed = self._step(suspects[0], suspects[-1], confirms=True)
        except _NoAnswer as ended:
            self._conclude(Conclusion.ABSENT if ended.step.answer == Answer.GONE else Conclusion.UNDECIDED)
            return
        if confirmed.answer != Answer.BAD:
            self._conclude(Conclusion.SPREAD if confirmed.answer == Answer.GOOD else Conclusion.UNCONFIRMED)
            return
        record.suspects = list(map(own_commit, suspects[1:]))
        self._describe(record.suspects)
        self._conclude(Conclusion.FOUND if len(suspects) == 2 else Conclusion.UNTESTABLE)

    def explain(self) -> None:
        """Count the operation in the suspects and their parent, or else at the two ends."""
        record = self._record
        if record.regression is None:
            return
        last = record.steps[-1] if record.suspects else None
        ends = (last.before, last.after) if last else (self._good, self._bad)
        workload, operation = record.regression.place
        with self._work.open(
            self._request(ends, explaining_tools()), workload.lane, (workload, operation)
        ) as run:
            record.explanation = explain(run.run, workload.scenario, workload.track, operation)
        self._save()

    def _conclude(self, conclusion: Conclusion) -> None:
        self._record.conclusion = conclusion
        self._save()

    def _save(self) -> None:
        self._record.spent_s = round(self._record.spent_s + time.monotonic() - self._saved_at, 1)
        self._saved_at = time.monotonic()
        self._record.save()

    def _describe(self, commits: Iterable[str]) -> None:
        for commit in commits:
            if commit not in self._record.commits:
                self._record.commits[commit] = self._builder.source.revision(commit)

    def _request(self, commits: Iterable[str], counters: tuple[CountingTool, ...] = ()) -> RunRequest:
        choices = (Choice.of(self._builder.build(self._record.commits[commit])) for commit in commits)
        return RunRequest({choice.text: choice for choice in choices}, PURPOSE, self._results, counters)

    def _counters(self, metric: str) -> tuple[CountingTool, ...]:
        if metric not in COUNTED_METRICS:
            return ()
        tools, missing = find_counters()
        if not (needed := tuple(tool for tool in tools if metric in tool.metrics)):
            raise InputError(f"--metrics {metric}: {'; '.join(missing)}")
        return needed

    def _find_in_command(self, threshold: float) -> Regression | Conclusion:
        """Metrics that need different counting tools, or none, are measured in runs of their own."""
        groups: dict[tuple[CountingTool, ...], list[Metric]] = {}
        for name in self._options["gated_metrics"]:
            groups.setdefault(self._counters(name), []).append(self._catalog.metrics[name])
        answers = []
        for counters, metrics in groups.items():
            request = self._request((self._good, self._bad), counters)
            with self._work.open(request, self._work.lanes[0]) as run:
                found = regression_of_command(run, list(request.builds), metrics, threshold, self._budget_s)
            if isinstance(found, Regression):
                return found
            answers.append(found)
        return Conclusion.UNDECIDED if Answer.UNDECIDED in answers else Conclusion.ABSENT

    def _find_regression(self) -> Regression | Conclusion:
        threshold = self._options["threshold"] or THRESHOLD
        for name in self._options["gated_metrics"]:
            self._counters(name)  # a missing tool is reported before any build
        request = self._request((self._good, self._bad))
        _log.info(f"comparing {' with '.join(list(request.builds)[::-1])}")
        if not isinstance(self._work, OperationWork):
            return self._find_in_command(threshold)
        subjects = gate_subjects(self._options["bins"], self._catalog, *request.builds.values())
        setups, limits = self._work.setups(subjects, self._work.lanes), GateLimits(threshold, self._budget_s)
        if (verdict := unmeasurable(setups[0], limits)) is None:
            with Gate((Run.start(setup, self._results, latest=False) for setup in setups), limits) as gate:
                verdict = self._judge(gate)
        if regression := regression_in(verdict):
            return regression
        if verdict.verdict is Result.PASS:
            return Conclusion.ABSENT
        if verdict.budget_needed_s and verdict.verdict is Result.INCONCLUSIVE:
            return Conclusion.UNDECIDED
        faults = (*verdict.broken, *verdict.unjudged, *verdict.capability_gaps)
        reasons = [*(f"{f.subject} in {f.operation}: {f.reason}" for f in faults), *verdict.warnings]
        raise OakbenchError(f"the two ends cannot be compared: {next(iter(reasons), 'nothing was measured')}")

    def _is_worse(self, before: str, after: str) -> bool | None:
        answer = self._step(before, after, confirms=False).answer
        return None if answer == Answer.SKIPPED else answer == Answer.BAD

    def _step(self, before: str, after: str, confirms: bool) -> Step:
        record = self._record
        for step in record.steps:
            if (step.before, step.after, step.confirms) == (before, after, confirms):
                return step
        self._describe([before, after])
        step = self._measure(Step(before, after, Answer.UNDECIDED, confirms))
        _log.info(describe_step(step, record.commits))
        if step.answer in (Answer.UNDECIDED, Answer.GONE):
            raise _NoAnswer(step)
        record.steps.append(step)
        self._save()
        return step

    def _measure(self, step: Step) -> Step:
        regression = self._record.regression
        assert regression is not None
        roles = {"good": self._good, "bad": self._bad, "before": step.before, "after": step.after}
        self._request((self._good, self._bad))  # if an end does not build, that ends the search
        try:
            request = self._request(roles.values(), self._counters(regression.metric))
        except BuildError as error:
            return replace(step, answer=Answer.SKIPPED, detail=error.summary)
        names = {role: self._record.commits[commit].short_id for role, commit in roles.items()}
        with self._work.open(request, regression.lane, regression.place) as run:
            metric = self._catalog.metrics[regression.metric]
            return StepMeasurement(run, regression, metric, names).measure(step, self._budget_s)
