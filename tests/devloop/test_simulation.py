"""The gate's error rates on a simulated machine that drifts and stalls."""

import math
import random
from dataclasses import replace

import pytest

from oakbench.catalog import load_catalog
from oakbench.devloop.check import MetricCheck, Rules, State, Workload
from oakbench.devloop.evidence import GateEvidence, Result, sample
from oakbench.devloop.gate import _BUDGET_MARGIN
from tests.support import OPERATIONS

CORE = load_catalog().lanes["core"]
LANE = replace(CORE, contract=replace(CORE.contract, gated_metrics=("wall_ms",)))
WORKLOADS = [Workload("core", name, "agent-default") for name in ("tiny_text", "many_small_files")]
SLOW = WORKLOADS[1], "diff.dirty"


def gate(seed, factor=1.0, rounds=200, noise=0.04, often=1.0, screened=()):
    """A round takes a second. Speed wanders, the later arm is 3% slower, and 1 call in 100 stalls.

    The calls of one trial share a bias, which is half as large as the noise of one call. One operation of the
    candidate takes `factor` times as long, in the share `often` of its calls.
    """
    chance, speed, now = random.Random(seed), 1.0, 0
    tally = GateEvidence(
        {"core": LANE}, WORKLOADS, ("a", "b"), ["git"], 0.1, {"core": 6}, lambda *place: place in screened
    )

    def run_round(workload, number, calls):
        nonlocal speed, now
        order, now = chance.sample("ab", 2), now + 1
        for operation, count in (calls or dict.fromkeys(OPERATIONS, 1)).items():
            times, bias = {"a": [], "b": []}, {arm: chance.gauss(0, noise / 2) for arm in "ab"}
            for call in range(count):
                for position, arm in enumerate(order[:: -1 if call % 2 else 1]):
                    speed = speed**0.99 * chance.lognormvariate(0, 0.03)
                    stall = chance.paretovariate(1.2) if chance.random() < 1 / 100 else 1
                    time = 10 * speed * stall * 1.03**position * math.exp(chance.gauss(bias[arm], noise))
                    is_slowed = (arm, (workload, operation)) == ("b", SLOW) and chance.random() < often
                    times[arm].append(time * factor if is_slowed else time)
            for arm, values in times.items():
                measured = {"wall_ms": values[0], "repeats": count, "samples": {"wall_ms": values}}
                yield {"subject": arm, "operation": operation, "status": "ok", **measured}

    sample(tally, run_round, lambda: now, rounds)
    return tally


def share(result, gates, **settings):
    return sum(gate(seed, **settings).result is result for seed in range(gates)) / gates


def named(tally):
    return {
        (workload, operation)
        for workload, checks in tally.checks.items()
        for (operation, _), check in checks.items()
        if check.state is State.REGRESSED
    }


@pytest.mark.slow
def test_identical_builds_pass():
    results = [gate(seed).result for seed in range(100)]
    assert results.count(Result.REGRESSED) <= 2
    assert results.count(Result.PASS) >= 90


@pytest.mark.slow
def test_identical_builds_rarely_regress_on_a_very_noisy_machine():
    assert share(Result.REGRESSED, 50, noise=0.4, rounds=60) <= 0.02


@pytest.mark.slow
def test_one_operation_15_per_cent_slower_is_named():
    assert [named(gate(seed, 1.15)) for seed in range(50)].count({SLOW}) >= 45


@pytest.mark.slow
@pytest.mark.parametrize(("factor", "often"), [(5, 0.1), (30, 0.2), (2, 0.25), (1.5, 0.3)])
def test_an_operation_that_is_slow_now_and_then_rarely_passes_and_is_usually_named(factor, often):
    tallies = [gate(seed, factor, often=often) for seed in range(40)]
    assert sum(tally.result is Result.PASS for tally in tallies) <= 2
    assert sum(named(tally) == {SLOW} for tally in tallies) >= 32


@pytest.mark.slow
@pytest.mark.parametrize("noise", [0.04, 0.12])
def test_one_operation_at_the_threshold_rarely_passes(noise):
    assert share(Result.PASS, 40, factor=1.1, noise=noise) <= 0.05


@pytest.mark.slow
def test_a_sure_slowdown_below_half_the_threshold_passes():
    assert share(Result.PASS, 20, factor=1.02, noise=0.001) >= 0.9


def test_a_faster_candidate_passes_and_is_said_to_have_moved():
    tally = gate(0, factor=0.5, noise=0.08, rounds=1000)
    assert tally.result is Result.PASS
    assert tally.checks[SLOW[0]][SLOW[1], "wall_ms"].finding().state is State.CHANGED


def test_a_screened_operation_gets_few_rounds_unless_it_seems_slower():
    quiet = gate(0, noise=0.01, screened={SLOW})
    finding = quiet.checks[SLOW[0]][SLOW[1], "wall_ms"].finding()
    assert (quiet.result, finding.state, finding.rounds) == (Result.PASS, State.SCREENED, 3)
    assert [named(gate(seed, 1.3, screened={SLOW})) for seed in range(10)] == [{SLOW}] * 10


def test_many_calls_in_one_trial_are_one_observation():
    check = MetricCheck(WORKLOADS[0], "operation", CORE.contract.metrics["wall_ms"], True, Rules(0.1, 1))
    check.add_trial([(10, 20)] * 1000)
    assert check.state is State.UNDECIDED


def followed(metric, pairs):
    check = MetricCheck(
        WORKLOADS[0], "operation", CORE.contract.metrics[metric], metric == "wall_ms", Rules(0.1, 66)
    )
    for pair in pairs:
        check.add_trial([pair])
    return check.finding()


@pytest.mark.slow
def test_a_check_alone_that_is_five_times_slower_in_one_call_of_ten_passes_at_most_once_in_twenty():
    """Nothing else keeps the gate sampling here, and there is no noise to slow a pass down."""

    def passes(chance):
        check = MetricCheck(WORKLOADS[0], "operation", CORE.contract.metrics["wall_ms"], True, Rules(0.1, 66))
        while check.state is State.UNDECIDED:
            check.add_trial([(10, 50 if chance.random() < 0.1 else 10) for _ in range(check.calls_wanted(6))])
        return check.state is State.PASSED

    assert sum(passes(random.Random(seed)) for seed in range(1000)) <= 50


def test_a_candidate_that_keeps_stalling_is_reported_with_its_means():
    finding = followed("wall_ms", ([(10, 10)] * 4 + [(10, 70)]) * 20)
    assert (finding.state, finding.stalls, finding.baseline, finding.candidate) == ("regressed", 20, 10, 22)
    assert finding.ratio.estimate == pytest.approx(2.2)


def test_stalls_beside_a_slight_steady_slowdown_are_reported_with_their_means():
    finding = followed("wall_ms", ([(10, 10.8)] * 4 + [(10, 70)]) * 8)
    assert (finding.state, finding.stalls) == ("regressed", 8)
    assert finding.ratio.estimate == pytest.approx(2.264)


def test_rare_long_stalls_that_were_seen_prevent_a_pass():
    assert followed("wall_ms", ([(10, 10)] * 49 + [(10, 1000)]) * 3).state == "undecided"


def test_stalls_on_both_sides_and_a_single_stall_pass():
    assert followed("wall_ms", ([(10, 10)] * 18 + [(10, 100), (100, 10)]) * 12).state == "passed"
    assert followed("wall_ms", [(10, 1000)] + [(10, 10)] * 80).state == "passed"


def test_one_drop_in_recall_regresses_unless_the_baseline_varies_too():
    finding = followed("information_recall", [(1, 1)] * 7 + [(1, 0.99)] + [(1, 1)] * 20)
    assert (finding.state, finding.candidate) == ("regressed", 0.99)
    assert followed("information_recall", [(1, 0.99), (0.99, 1)] * 30).state == "passed"


def test_rounds_go_to_what_is_undecided():
    rounds = gate(1, factor=5, often=0.1, noise=0.01).rounds
    assert rounds[SLOW[0]] == max(rounds.values()) > min(rounds.values())


@pytest.mark.slow
def test_the_budget_that_is_asked_for_usually_settles_it():
    settled = []
    for seed in range(20):
        short = gate(seed, rounds=8, noise=0.08)
        assert short.result is Result.INCONCLUSIVE and short.rounds.total() == 8
        settled.append(
            gate(seed, rounds=8 + _BUDGET_MARGIN * short.seconds_to_settle(), noise=0.08).result
            is Result.PASS
        )
        assert short.seconds_to_settle() < 1000
    assert sum(settled) >= 16


def test_a_second_regression_is_named_although_the_first_used_up_the_early_budget():
    """Each round takes a second, so the first finding comes after 40% of the budget."""
    tally, now = GateEvidence({"core": LANE}, WORKLOADS, ("a", "b"), ["git"], 0.1, {"core": 6}), 0

    def run_round(_workload, _number, calls):
        nonlocal now
        now += 1
        for operation, count in (calls or dict.fromkeys(OPERATIONS, 1)).items():
            for arm, time in (("a", 10), ("b", 20 if operation == SLOW[1] else 10)):
                yield {
                    "subject": arm,
                    "operation": operation,
                    "status": "ok",
                    "wall_ms": time,
                    "repeats": count,
                }

    sample(tally, run_round, lambda: now, 35)
    assert named(tally) == {(workload, SLOW[1]) for workload in WORKLOADS}


def test_one_stall_of_the_baseline_does_not_hide_a_screened_regression():
    check = MetricCheck(*SLOW, CORE.contract.metrics["wall_ms"], True, Rules(0.1, 100), screened=True)
    for pair in [(10, 13), (40, 13), (10, 13)]:
        check.add_trial([pair])
    assert check.state is State.UNDECIDED
