import random

import pytest

from oakbench.calibration import replays
from oakbench.catalog import load_catalog
from oakbench.devloop.check import Workload
from oakbench.devloop.evidence import GateEvidence
from tests.support import row

CORE = load_catalog().lanes["core"]
WORKLOAD, SLOW = Workload("core", "tiny_text", "agent-default"), ("tiny_text", "status.clean")


def recording(seconds):
    recorded = replays.RecordedTrials([CORE.contract.metrics["wall_ms"]])
    for number in (1, 2, 3):
        rows = [row(subject=name, round=number, repeats=6, samples={}) for name in "ab"]
        recorded.add_round(WORKLOAD, rows, "ab", seconds)
    return recorded


def replay(seconds, factor):
    evidence = GateEvidence({"core": CORE}, [WORKLOAD], replays.ARMS, ["git"], 0.1, {"core": 6})
    return replays.replay(recording(seconds), evidence, 120, random.Random(0), {SLOW}, lambda: factor)


@pytest.mark.parametrize(("factor", "result", "slower"), [(1, "PASS", set()), (1.15, "REGRESSED", {SLOW})])
def test_a_replay_finds_the_added_slowdown_and_no_other(factor, result, slower):
    outcome = replay(1, factor)
    assert (outcome.result, set(outcome.slower)) == (result, slower)


def test_a_replay_charges_what_the_recorded_rounds_cost_and_keeps_to_the_budget():
    outcome = replay(50, 1.15)
    assert (outcome.result, outcome.seconds) == ("INCONCLUSIVE", pytest.approx(100, abs=1))
