"""Finds a stopped run and its finished rounds, and checks that resuming it would measure the same thing."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from oakbench.errors import InputError
from oakbench.results.reader import RowsFile, read_manifest, runs_newest_first
from oakbench.rows import AGENT_KEY_FIELDS, Row, ended_in_error
from oakbench.runner.plan import MAX_ROUNDS, Round, variant_name
from oakbench.runner.setup import Options, Setup, TrialKind


class FinishedRounds:
    """The set of rounds that are already stored. It uses one bit for each round."""

    def __init__(self) -> None:
        self._bits: dict[tuple[str, str], int] = {}

    def add(self, round_: Round) -> None:
        key = round_.scenario, round_.track
        self._bits[key] = self._bits.get(key, 0) | 1 << round_.number

    def __contains__(self, round_: Round) -> bool:
        return bool(self._bits.get((round_.scenario, round_.track), 0) >> round_.number & 1)

    def __len__(self) -> int:
        return sum(bits.bit_count() for bits in self._bits.values())


@dataclass(frozen=True, slots=True)
class StoredRun:
    """A run on disk that is about to be resumed."""

    run_dir: Path
    manifest: Mapping[str, Any]

    def options_with(self, given: Options) -> dict[str, Any]:
        """Return the run's own settings, overridden by those that were given again."""
        stored = self.manifest["settings"]
        chosen = {name: value for name, value in given.items() if value is not None}
        return {**stored, **chosen, "bins": {**stored.get("bins", {}), **chosen.get("bins", {})}}

    def require_same(self, setup: Setup[TrialKind]) -> None:
        if changes := list(self._changes(setup)):
            raise InputError(
                f"cannot resume {self.manifest['run_id']}: {'; '.join(changes)}. "
                "Undo that, or start a new run without --resume"
            )

    def _changes(self, setup: Setup[TrialKind]) -> Iterator[str]:
        then, now = self.manifest, setup.provenance()
        for name in setup.fixed_options():
            old, new = (_as_text(run["settings"].get(name)) for run in (then, now))
            if old != new:
                yield f"its {name.replace('_', ' ')} changed from {old} to {new}"
        yield from (f"{what} changed" for what in setup.differences(then, now))
        if then["machine"]["id"] != now["machine"]["id"]:
            yield "it ran on another machine"
        if then["filesystem"]["type"] != now["filesystem"]["type"]:
            yield "the work directory is on another kind of filesystem"


def newest_run(results_dir: Path, lane: str, purpose: str = "run") -> StoredRun:
    """Return the newest run of this lane and purpose, or raise InputError."""
    for run_dir in runs_newest_first(results_dir):
        manifest = read_manifest(run_dir)
        settings = manifest.get("settings")
        is_for_another_command = isinstance(settings, dict) and settings.get("purpose", purpose) != purpose
        if manifest.get("lane") == lane and not is_for_another_command:
            if not {"settings", "subjects", "machine", "filesystem"} <= manifest.keys():
                raise InputError(f"{run_dir}: `oakbench run` did not start this run, so it cannot resume it")
            if manifest["settings"].get("purpose") == purpose:
                return StoredRun(run_dir, manifest)
    raise InputError(f"{results_dir} holds no {lane} {purpose} to resume; check --results, or drop --resume")


def _as_text(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


RoundKey = tuple[str, str, int]
"""A round's scenario, track and number."""


def round_key(row: Row) -> RoundKey:
    return _planned_scenario(row), row["track"], row["round"]


def _planned_scenario(row: Row) -> str:
    return variant_name(row["scenario"], *filter(None, map(row.get, AGENT_KEY_FIELDS)))


def trials_to_rerun(rows: RowsFile) -> dict[RoundKey, list[str]]:
    """Return the subjects whose trials ended in an error, by round."""
    subjects: dict[RoundKey, list[str]] = {}
    for row in filter(ended_in_error, rows):
        subjects.setdefault(round_key(row), []).append(row["subject"])
    return subjects


def finished_rounds(rows: RowsFile, setup: Setup[TrialKind]) -> tuple[FinishedRounds, int]:
    """Return the complete rounds in the file, and the byte offset at which the last of them ends."""
    done, plan = FinishedRounds(), setup.plan
    last_round = MAX_ROUNDS if plan.open_ended else plan.rounds
    scenarios = set(plan.scenarios)
    end, subjects = 0, Counter[str]()
    current: Round | None = None
    for number, offset, row in rows.lines():
        variant = _planned_scenario(row)
        planned = variant in scenarios and 0 <= row["round"] <= last_round
        round_ = plan.round(variant, row["track"], row["round"]) if planned else None
        if round_ is None or round_ in done or (subjects and round_ != current):
            raise InputError(
                f"{rows.path}:{number}: rows were added or removed by hand, so it cannot be resumed"
            )
        current = round_
        subjects[row["subject"]] += 1
        # A gate's round holds only the rows that were still undecided, as many for each subject.
        each = subjects[round_.order[0]] if plan.open_ended else len(setup.trials.row_names(variant))
        if subjects.total() == len(round_.order) * each:
            done.add(round_)
            end = offset
            subjects.clear()
    return done, end
