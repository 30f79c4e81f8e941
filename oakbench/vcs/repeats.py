"""Lets a trial take one step several times from the same state, and makes one outcome of the calls."""

import hashlib
from collections.abc import Iterable, Sequence
from statistics import median_low
from typing import NamedTuple

from oakbench.execution import TimedResult
from oakbench.runner.outcome import Outcome
from oakbench.scenarios.steps import MAIN
from oakbench.vcs.checkouts import TrialCheckouts
from oakbench.vcs.checkpoint import Changes
from oakbench.vcs.oracles.checkout_oracle import OracleState

Effect = frozenset[object]
"""The bytes of every file that a call changed, apart from the subject's cache of file times."""


class _ProvedCall(NamedTuple):
    outcome: Outcome
    state: OracleState


class Rewinder:
    """Holds the state before a step, and the calls that the oracles have proved.

    A call that printed and wrote exactly the same bytes as a proved one is proved too.
    """

    def __init__(self, checkouts: TrialCheckouts) -> None:
        self._checkpoint, self._oracle = checkouts.checkpoint_here(), checkouts.checkout_oracles[MAIN]
        self._kind = self._oracle.kind
        self._before = self._oracle.state()
        self._proved: dict[tuple[Effect, bytes], _ProvedCall] = {}
        self._touched: set[str] = set()
        self._changes: Changes = {}
        self._was_adopted = self._has_written = False
        self._key: tuple[Effect, bytes] = frozenset(), b""

    def _effect(self, changes: Changes) -> Effect:
        caches = tuple(f"/{name}" for name in self._kind.file_cache)
        paths = (path for path in changes if not path.endswith(caches))
        # A lock in the store belongs to background work, such as maintenance.
        return self._checkpoint.contents(
            changes, (path for path in paths if not (path.endswith(".lock") and self._in_store(path)))
        )

    def _in_store(self, path: str) -> bool:
        return any(part in self._kind.metadata for part in path.split("/")[1:2])

    def work_is_done(self) -> bool:
        """Whether the files are now as a proved call left them."""
        effect = self._effect(self._checkpoint.changes()) if self._proved else None
        return any(effect == proved for proved, _ in self._proved)

    def observe(self, results: Sequence[TimedResult], may_look_later: bool) -> None:
        """Note what the call that just ended wrote and printed.

        With `may_look_later`, the scan for changed files is skipped unless an earlier call changed some.
        The scan after the last call still finds anything that this one wrote.
        """
        is_unchanged = may_look_later and self._proved and not self._has_written
        self._changes, self._was_adopted = {} if is_unchanged else self._checkpoint.changes(), False
        self._has_written |= bool(self._changes)
        printed = hashlib.sha256()
        for result in results:
            printed.update(b"%d %d %d " % (result.returncode, result.stdout_bytes, result.stderr_bytes))
            printed.update(result.stdout + result.stderr)
        self._key = self._effect(self._changes), printed.digest()
        self._touched.update(self._working_paths(self._changes))

    def _working_paths(self, paths: Iterable[str]) -> list[str]:
        inside = (path for path in paths if path.startswith(f"{MAIN}/") and not self._in_store(path))
        return [path.removeprefix(f"{MAIN}/") for path in inside]

    def remember(self, outcome: Outcome) -> None:
        self._proved[self._key] = _ProvedCall(outcome, self._oracle.state())

    def adopt_proof(self, outcome: Outcome, keeps_result: bool) -> bool:
        """Give the outcome the proof of an equal call, if there is one."""
        if (proved := self._proved.get(self._key)) is None:
            return False
        earlier, self._was_adopted = proved.outcome, True
        outcome.oracle, outcome.output_digests = earlier.oracle, earlier.output_digests
        outcome.metrics = {
            **{name: value for name, value in earlier.metrics.items() if name not in outcome.unmeasured},
            **outcome.metrics,
        }
        outcome.unmeasured, outcome.sources = earlier.unmeasured | outcome.unmeasured, earlier.sources
        outcome.extra = earlier.extra | outcome.extra
        if keeps_result:
            self._oracle.resume(proved.state, self._touched)
        return True

    def rewind(self) -> None:
        """Put the files, the store and the oracle back as they were before the step."""
        # An oracle's queries and a step's checks may have written more since the call was observed.
        changes = self._changes if self._was_adopted else self._checkpoint.changes()
        self._checkpoint.restore(changes)
        restored = self._working_paths(changes)
        self._oracle.resume(self._before, restored)
        self._before = self._oracle.state()
        if restored and not self._kind.trusts_mtime and self._oracle.truth.head.history:
            self._oracle.checkout.query("refresh")  # or the next call would read the restored files again


def merged(calls: Sequence[Outcome]) -> Outcome:
    """Return the last call's outcome with the median of each metric, and every value of those that varied."""
    outcome, samples = calls[-1], {}
    for name in list(outcome.metrics):
        if lacking := next((call for call in calls if name not in call.metrics), None):
            del outcome.metrics[name]
            outcome.unmeasured[name] = lacking.unmeasured.get(name, "one of the calls lacks it")
        elif len(set(values := [call.metrics[name] for call in calls])) > 1:
            outcome.metrics[name], samples[name] = median_low(values), values
    outcome.background_killed = any(call.background_killed for call in calls)
    outcome.output_digests = frozenset().union(*(call.output_digests for call in calls))
    outcome.extra |= {"repeats": len(calls), "samples": samples}
    return outcome
