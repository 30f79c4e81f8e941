"""Arranges a run's trials for the HTML report: a list, and for each task its trials side by side."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from oakbench.reporting.samples import Samples
from oakbench.reporting.trial_views import Part, Trial, TrialReader
from oakbench.results.artifacts import show_command

MOST_TRIALS = 3000
_PAGE_CHARACTERS = 16_000_000
"""The texts of all trials share this much room, so that the page stays quick to open."""
_MOST_FOR_A_TRIAL = 300_000
_LEAST_FOR_A_PART = 300


class PageTrial(NamedTuple):
    anchor: str
    task_anchor: str
    trial: Trial
    reader: TrialReader
    command: str


@dataclass(frozen=True, slots=True)
class TrialPages:
    listed: Sequence[PageTrial]
    """Failures first."""
    left_out: int

    @classmethod
    def of(cls, sources: Sequence[Samples]) -> "TrialPages":
        """If there are too many trials, whole tasks are kept, so that a failure has the others beside it."""
        readers = [(source, TrialReader(source.file)) for source in sources if source.cohorts]
        found = sorted(((t, r, s) for s, r in readers for t in r.trials), key=lambda each: each[0].rank)
        tasks = {task: n for n, task in enumerate(dict.fromkeys(trial.task for trial, _, _ in found), 1)}
        kept = sorted(range(len(found)), key=lambda index: tasks[found[index][0].task])[:MOST_TRIALS]
        listed = [
            PageTrial(
                f"trial-{n}", f"task-{tasks[trial.task]}", trial, reader, show_command(s.location, trial.name)
            )
            for n, (trial, reader, s) in enumerate((found[index] for index in sorted(kept)), 1)
        ]
        return cls(listed, len(found) - len(listed))

    def by_task(self) -> Iterator[tuple[list[PageTrial], set[str]]]:
        """Yield each task's trials, and the two that are first set side by side."""
        tasks: dict[str, list[PageTrial]] = {}
        for each in self.listed:
            tasks.setdefault(each.task_anchor, []).append(each)
        for trials in tasks.values():
            first, own = trials[0], trials[0].trial
            other = max(
                trials[1:] or trials,
                key=lambda t: (
                    t.trial.column != own.column,
                    t.trial.row["round"] == own.row["round"],
                    t.trial.rank,
                ),
            )
            yield trials, {first.anchor, other.anchor}

    def parts(self, each: PageTrial) -> list[Part]:
        """Return the trial's texts within its share of the page. Long texts are cut before any is dropped."""
        room = most = min(_PAGE_CHARACTERS // len(self.listed), _MOST_FOR_A_TRIAL)
        parts = each.reader.parts(each.trial, most)
        while sum(len(part.text) for part in parts) > room and most > _LEAST_FOR_A_PART:
            most = max(most // 3, _LEAST_FOR_A_PART)
            parts = each.reader.parts(each.trial, most)
        if sum(len(part.text) for part in parts) <= room or len(parts) <= 2 * (kept := room // most // 2):
            return parts
        return [*parts[:kept], Part("Left out", f"{len(parts) - 2 * kept:,} more parts"), *parts[-kept:]]
