"""Checks the statistics against SciPy and against seeded simulations."""

import math
import random
import statistics

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from oakbench.reporting import sequential
from oakbench.reporting.statistics import (
    false_discovery_level,
    paired_shift,
    rounds_needed,
    unpaired_shift,
    wilson,
)


def samples(smallest, largest):
    """Generate samples without ties or zeros, which SciPy's exact tests do not allow for."""
    return st.builds(
        lambda rng, size, shift: [rng.gauss(shift, 1) for _ in range(size)],
        st.integers().map(random.Random),
        st.integers(smallest, largest),
        st.floats(-1, 1),
    )


@given(samples(1, 40))
def test_the_paired_test_is_wilcoxons(values):
    assert paired_shift(values).p_value == pytest.approx(stats.wilcoxon(values, method="exact").pvalue)


@given(samples(101, 400))
def test_the_long_paired_test_is_the_sign_test(values):
    shift = paired_shift(values)
    assert shift.p_value == pytest.approx(stats.binomtest(sum(v > 0 for v in values), len(values)).pvalue)
    assert shift.estimate == pytest.approx(statistics.median(values))
    assert shift.interval(0.05) == pytest.approx(tuple(stats.quantile_test(values).confidence_interval(0.95)))


@given(samples(1, 15), samples(1, 15))
def test_the_unpaired_test_is_mann_and_whitneys(before, after):
    after = [value + 1e-3 for value in after]
    expected = stats.mannwhitneyu(before, after, method="exact").pvalue
    assert unpaired_shift(before, after).p_value == pytest.approx(expected)


@given(samples(8, 25), st.sampled_from([0.05, 0.01]))
def test_the_interval_is_what_scipys_test_does_not_reject(values, alpha):
    def rejected(centre):
        return stats.wilcoxon([value - centre for value in values], method="exact").pvalue <= alpha

    low, high = paired_shift(values).interval(alpha)
    assert [rejected(at) for at in (low - 1e-9, low + 1e-9, high - 1e-9, high + 1e-9)] == [1, 0, 0, 1]


@given(st.lists(st.floats(1e-6, 1) | st.floats(1e-6, 0.02), min_size=1, max_size=30))
def test_the_correction_is_benjamini_and_hochbergs(p_values):
    level = false_discovery_level(p_values, 0.0501)
    assert [p <= level for p in p_values] == list(stats.false_discovery_control(p_values) <= 0.0501)


@given(st.integers(0, 50), st.integers(1, 50))
def test_a_share_has_wilsons_interval(hits, misses):
    expected = stats.binomtest(hits, hits + misses).proportion_ci(method="wilson")
    assert wilson(hits, hits + misses) == pytest.approx(tuple(expected), abs=1e-12)


@given(st.floats(1e-6, 0.2))
def test_the_rounds_needed_are_the_fewest_that_give_an_interval(alpha):
    paired, unpaired = rounds_needed(alpha, True), rounds_needed(alpha, False)
    assert paired_shift([1.0] * paired).interval(alpha)
    assert not paired_shift([1.0] * (paired - 1)).interval(alpha)
    assert unpaired_shift(*[[1.0] * unpaired] * 2).interval(alpha)
    assert not unpaired_shift(*[[1.0] * (unpaired - 1)] * 2).interval(alpha)


def test_ties_at_zero_are_no_finding():
    assert paired_shift([0.0] * 30).p_value == 1


@pytest.mark.parametrize("bets", [sequential.SINGLE_CALL_BETS, sequential.REPEATED_CALL_BETS])
def test_an_e_value_keeps_its_error_rate_however_often_it_is_checked(bets):
    def ever_rejects(values):
        e_value = sequential.EValue()
        return any(e_value.bet(value, bets) or e_value.amount >= 20 for value in values)

    noise = 0.1 * stats.t(2).rvs((1000, 200), random_state=np.random.default_rng(0))
    assert 0.01 < statistics.fmean(map(ever_rejects, noise.tolist())) <= 0.05
    assert statistics.fmean(map(ever_rejects, (noise[:100] + 0.1).tolist())) == 1


@given(samples(1, 40), st.floats(-2, 2), st.sampled_from([1, 6]))
def test_sequential_bounds_are_ordered_and_move_with_the_values(values, shift, calls):
    trials, shifted = ([sequential.TrialValue(v + by, calls) for v in values] for by in (0, shift))
    low, high = sequential.lower_bound(trials, 0.05), sequential.upper_bound(trials, 0.05)
    assert sequential.lower_bound(shifted, 0.05) == pytest.approx(low + shift, abs=1e-4)
    assert math.isinf(low) or (low < max(values) and high > min(values) and low < high)
