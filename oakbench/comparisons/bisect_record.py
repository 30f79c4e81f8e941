"""The stored state of a bisection, from which it is resumed, and its result in each format."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any, Self

from oakbench.command_trials import LANE as COMMAND_LANE
from oakbench.comparisons.regression import Answer, Regression, Step, Symptom
from oakbench.comparisons.work import WorkSettings
from oakbench.devloop.explain import Explanation
from oakbench.documents.files import write_atomically
from oakbench.documents.formats import MAX_BYTES, read_text
from oakbench.documents.units import amount, plural
from oakbench.errors import InputError
from oakbench.reporting.markup import Block, Commands, Heading, Items, Table, as_markdown, as_terminal
from oakbench.reporting.statistics import Ratio
from oakbench.reporting.wording import ratio_words
from oakbench.results.labels import bundled_labels
from oakbench.results.reader import new_run_id
from oakbench.rows.metrics import Metric
from oakbench.subjects.building import BuildSettings
from oakbench.subjects.revisions import WORKING_TREE, Revision, own_commit

RECORD_VERSION = 1
_PREFIX = "bisect-"
_SUBJECT_COLUMNS = 50


class Conclusion(StrEnum):
    FOUND = "found"
    UNTESTABLE = "untestable"
    """It is one of several commits, which could not be built or measured."""
    SPREAD = "spread"
    ABSENT = "absent"
    UNCONFIRMED = "unconfirmed"
    """The commit at which the search ended could not be measured again."""
    UNDECIDED = "undecided"
    """A measurement ran out of its budget. The search can go on."""


@dataclass(frozen=True, slots=True)
class BisectSettings:
    build: BuildSettings
    good: str
    bad: str
    work: WorkSettings
    bad_tree: str | None = None
    """If `bad` is the working tree, the digest of its files."""


@dataclass(slots=True)
class BisectRecord:
    path: Path
    settings: BisectSettings
    regression: Regression | None = None
    steps: list[Step] = field(default_factory=list)
    commits: dict[str, Revision] = field(default_factory=dict)
    conclusion: str | None = None
    suspects: list[str] = field(default_factory=list)
    explanation: Explanation | None = None
    spent_s: float = 0

    @property
    def culprit(self) -> str | None:
        return self.suspects[0] if self.conclusion == Conclusion.FOUND else None

    @property
    def is_finished(self) -> bool:
        return self.conclusion not in (None, Conclusion.UNDECIDED)

    @classmethod
    def start(cls, results: Path, settings: BisectSettings) -> Self:
        return cls(results / f"{_PREFIX}{new_run_id()}.json", settings)

    @classmethod
    def newest(cls, results: Path, settings: BisectSettings | None = None) -> Self | None:
        """Return the newest record in the folder, or the newest with these settings."""
        wanted = settings and json.loads(json.dumps(asdict(settings)))
        for path in sorted(results.glob(f"{_PREFIX}[0-9]*.json"), reverse=True):
            try:
                data = json.loads(read_text(path, MAX_BYTES))
                if data["schema_version"] > RECORD_VERSION:
                    raise InputError(
                        f"{path}: its format is newer than this oakbench reads; upgrade oakbench"
                    )
                if wanted in (None, data["settings"]):
                    return cls._from_json(path, data)
            except (json.JSONDecodeError, KeyError, TypeError) as error:
                raise InputError(f"{path}: this record of a bisection is damaged; delete it") from error
        return None

    @classmethod
    def _from_json(cls, path: Path, data: Mapping[str, Any]) -> Self:
        def with_ratio(fields: dict[str, Any]) -> dict[str, Any]:
            return fields | {"ratio": fields["ratio"] and Ratio(**fields["ratio"])}

        given = data["settings"]
        parts = {"build": BuildSettings(**given["build"]), "work": WorkSettings(**given["work"])}
        return cls(
            path,
            BisectSettings(**given | parts),
            data["regression"] and Regression(**with_ratio(data["regression"])),
            [Step(**with_ratio(step)) for step in data["steps"]],
            {commit: Revision(**fields) for commit, fields in data["commits"].items()},
            data["conclusion"],
            data["suspects"],
            spent_s=data["spent_s"],
        )

    def as_json(self) -> str:
        fields = {name: value for name, value in asdict(self).items() if name != "path"}
        first = {"schema_version": RECORD_VERSION, "culprit": self.culprit, "conclusion": self.conclusion}
        return json.dumps(first | {"summary": self.conclusion and _summary(self)} | fields, indent=2)

    def save(self) -> None:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(self.path, self.as_json() + "\n")
        except OSError as error:
            raise InputError(
                f"{self.path.parent}: cannot write results there ({error.strerror}); choose another --results"
            ) from error


def _work_words(regression: Regression) -> str:
    if regression.lane == COMMAND_LANE:
        return "the command"
    label = bundled_labels().operation(regression.operation)
    return f'"{label}" ({regression.operation} in {regression.scenario})'


def describe_regression(regression: Regression, metrics: Mapping[str, Metric]) -> str:
    if regression.before is None or regression.after is None:
        verb = "times out" if regression.symptom == Symptom.TIMEOUT else "fails"
        return f"Over the whole range, {_work_words(regression)} {verb} at the end and not at the start."
    before, after = (
        amount(value, metrics[regression.metric].unit) for value in (regression.before, regression.after)
    )
    metric = metrics[regression.metric]
    change = ratio_words(regression.ratio, metric.name, metric.unit) if regression.ratio else None
    figures = ", ".join(filter(None, [f"{before} to {after}", change]))
    others = f" Also worse: {', '.join(regression.others)}." if regression.others else ""
    what = f"the {bundled_labels().metric(metric.name)} of {_work_words(regression)}"
    return f"Over the whole range, {what} went from {figures}.{others}"


def _step_words(step: Step) -> str:
    share = f"{round(step.share * 100)}% of the regression" if step.share is not None else None
    return ", ".join(map(str, filter(None, [step.ratio, share, step.detail])))


def describe_step(step: Step, commits: Mapping[str, Revision]) -> str:
    words = _step_words(step)
    against = f"{commits[step.after].short_id} against {commits[step.before].short_id}"
    return f"{against}: {step.answer}{f' ({words})' if words else ''}"


def _summary(record: BisectRecord) -> str:
    good, bad = (record.commits[commit].short_id for commit in (record.settings.good, record.settings.bad))
    if record.conclusion == Conclusion.FOUND:
        if record.culprit == WORKING_TREE:
            return "The regression is in the uncommitted changes."
        return f"{record.culprit} is the first bad commit."
    if record.conclusion == Conclusion.UNTESTABLE:
        count = len(record.suspects)
        return (
            f"No commit is blamed: it is one of these {count}, of which some could not be built or measured."
        )
    if record.conclusion == Conclusion.SPREAD:
        return "No commit is blamed: the regression is spread over several commits."
    if record.conclusion == Conclusion.UNCONFIRMED:
        return f"No commit is blamed: the last measurement could not be made ({record.steps[-1].detail})."
    if record.conclusion == Conclusion.UNDECIDED:
        what = "a step is undecided" if record.regression else "a regression is neither shown nor ruled out"
        return f"No commit is blamed: {what}. To go on, add --resume and a larger --budget."
    if record.regression:
        return (
            f"No commit is blamed: {bad} seemed worse than {good} at first, and was not when measured again."
        )
    return f"No commit is blamed: there is no regression from {good} to {bad}."


def _blocks(record: BisectRecord, metrics: Mapping[str, Metric]) -> Iterator[Block]:
    yield Heading(_summary(record), 1)
    suspects = [record.commits[commit] for commit in record.suspects if commit != WORKING_TREE]
    if record.culprit and suspects:
        yield Items([suspects[0].subject, f"{suspects[0].author}, {suspects[0].date}"])
    elif suspects:
        yield Commands([f"{each.id} {each.subject}" for each in suspects], "text")
    yield ""
    if record.regression:
        yield describe_regression(record.regression, metrics)
    if record.steps and (last := record.steps[-1]).confirms and last.answer != Answer.SKIPPED:
        ended_at = f"The search ended at {record.commits[last.after]}. Measured again"
        what = ended_at if record.conclusion == Conclusion.SPREAD else "Measured again"
        yield f"{what}, against {record.commits[last.before].short_id} just before it: {_step_words(last)}."
    if any(step.after != own_commit(step.after) for step in record.steps):
        yield "A merged branch could not be tested by itself. A+B is its commit A, applied to commit B."
    if steps := [step for step in record.steps if not step.confirms]:
        yield Heading(f"{plural(len(steps), 'step')}, in {record.spent_s:.0f} s with the builds")
        yield Table(
            ["commit", "against", "is", "measured", "subject"],
            [
                [
                    record.commits[step.after].short_id,
                    record.commits[step.before].short_id,
                    step.answer,
                    str(step.ratio or step.detail or "")[:_SUBJECT_COLUMNS],
                    record.commits[step.after].subject[:_SUBJECT_COLUMNS],
                ]
                for step in steps
            ],
        )
    if record.explanation:
        yield from record.explanation.blocks()


FORMATS: Mapping[str, Callable[[BisectRecord, Mapping[str, Metric]], str]] = {
    "table": lambda record, metrics: as_terminal(_blocks(record, metrics)),
    "markdown": lambda record, metrics: as_markdown(_blocks(record, metrics)),
    "json": lambda record, _: record.as_json(),
}
