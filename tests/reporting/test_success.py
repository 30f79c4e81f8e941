"""Tests of success rates, their pairing and their costs, on made-up rows."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from oakbench.reporting import statistics
from tests.support import HOSTILE, cli, row, write_rows

STATUSES = {"solved": "ok", "unsolved": "invalid", "timeout": "timeout", "api_error": "failed"}


def trial(subject, scenario, outcome, **changes):
    status = STATUSES[outcome]
    return row(
        **{
            "lane": "agent",
            "subject": subject,
            "scenario": f"s{scenario}",
            "agent": "some",
            "model": "some-model",
            "instruction_level": "zero-shot",
            "outcome": outcome,
            "solved": None if status == "failed" else outcome == "solved",
            "status": status,
            "returncode": {"timeout": 124, "failed": 1}.get(status, 0),
            "oracle_passed": {"ok": True, "invalid": False}.get(status),
            "cost_usd": 1.0,
            "model_input_tokens": 100,
            "cache_read_tokens": 20,
            "cache_write_tokens": None,
            "model_output_tokens": 3,
            **changes,
        }
    )


def success_by_subject(tmp_path, rows):
    report = cli("report", write_rows(tmp_path / "rows.jsonl", rows), "--format", "json").json
    return {each["subject"]: each for each in report["agents"]}


def test_failed_trials_add_to_the_cost_and_api_errors_are_left_out_of_the_rate(tmp_path):
    outcomes = ["solved", "solved", "unsolved", "timeout", "api_error"]
    git = success_by_subject(tmp_path, [trial("git", n, outcome) for n, outcome in enumerate(outcomes)])[
        "git"
    ]
    assert (git["solved"], git["trials"], git["left_out"]) == (2, 4, {"api_error": 1})
    assert (git["for_each_solved"]["cost_usd"], git["for_each_solved"]["tokens"]) == (2.0, 246)


def test_a_cost_is_not_called_null_when_nothing_was_solved(tmp_path):
    ran = cli(
        "report", write_rows(tmp_path / "r.jsonl", [trial("git", 0, "unsolved")]), "--metrics", "cost_usd"
    )
    assert "no solved trial has cost_usd" in ran.out + ran.err
    assert "null in every row" not in ran.out + ran.err


def test_the_cost_for_each_solved_trial_is_null_if_one_trial_lacks_it(tmp_path):
    git = success_by_subject(
        tmp_path, [trial("git", 0, "solved"), trial("git", 1, "timeout", cost_usd=None)]
    )["git"]
    assert git["for_each_solved"]["cost_usd"] is None
    assert git["lacking"]["cost_usd"] == 1
    assert "unknown in 1 trial" in cli("report", "rows.jsonl").out


def test_subjects_are_paired_in_the_scenarios_that_both_have(tmp_path):
    rows = [trial("git", n, "solved" if n < 18 else "unsolved") for n in range(30)]
    rows += [trial("jj", n, "solved" if n < 8 else "unsolved", cost_usd=3.0) for n in range(20)]
    against = success_by_subject(tmp_path, rows)["jj"]["against"]
    assert (against["scenarios"], against["wins"], against["losses"], against["both_solved"]) == (
        20,
        0,
        10,
        8,
    )
    assert against["difference"] == pytest.approx({"value": -0.5, "low": -0.6977, "high": -0.2114}, abs=1e-4)
    assert against["ratios"]["cost_usd"] == pytest.approx({"estimate": 3, "low": 3, "high": 3})
    assert "worse: -50 points [-70, -21]" in cli("report", "rows.jsonl").out


def test_repeating_one_scenario_proves_nothing_about_others(tmp_path):
    rows = [trial(s, 0, o, round=n) for n in range(50) for s, o in (("git", "solved"), ("jj", "unsolved"))]
    found = success_by_subject(tmp_path, rows)
    assert found["git"]["rate"]["low"] < 0.25
    assert found["jj"]["against"]["difference"]["high"] > 0


def test_models_and_levels_are_not_pooled_and_their_names_are_escaped(tmp_path):
    rows = [
        trial("git", 0, "solved", **c) for c in ({}, {"model": HOSTILE}, {"instruction_level": "full-docs"})
    ]
    path = write_rows(tmp_path / "rows.jsonl", rows)
    assert [each["trials"] for each in cli("report", path, "--format", "json").json["agents"]] == [1, 1, 1]
    assert "<script>" not in cli("report", path, "--format", "html").out
    assert "$1.00" in cli("report", path, "--metrics", "cost_usd").out.partition("S0, ")[2]


def test_the_html_report_shows_success_rates_and_their_method(tmp_path):
    rows = write_rows(tmp_path / "rows.jsonl", [trial("git", 0, "solved"), trial("git", 1, "unsolved")])
    page = cli("report", rows, "--format", "html").out
    assert "<td>50% [" in page
    assert "Brackets hold 95% confidence intervals" in page


def test_the_scripted_models_tokens_are_in_no_table_or_export(tmp_path):
    path = write_rows(
        tmp_path / "rows.jsonl", [trial("git", 0, "solved", model="scripted", model_input_tokens=777)]
    )
    assert (
        "777"
        not in cli("report", path, "--metrics", "model_input_tokens").out
        + cli("export", path, "--format", "go").out
    )


def test_a_row_that_contradicts_itself_is_refused(tmp_path):
    ran = cli("report", write_rows(tmp_path / "rows.jsonl", [trial("git", 0, "unsolved", solved=True)]))
    assert ran.code == 2
    assert "rows.jsonl:1: the row is damaged" in ran.err


@given(st.lists(st.booleans(), min_size=1, max_size=200))
def test_with_one_round_the_rate_has_wilsons_interval(outcomes):
    expected = stats.binomtest(sum(outcomes), len(outcomes)).proportion_ci(method="wilson")
    assert statistics.success_rate([(int(solved), 1) for solved in outcomes])[1:] == pytest.approx(
        tuple(expected), abs=1e-9
    )


@given(st.lists(st.floats(-1, 1), min_size=1, max_size=40))
def test_a_difference_lies_in_its_interval_and_is_symmetric(differences):
    value, low, high = statistics.paired_difference(differences)
    assert -1 <= low <= value <= high <= 1
    assert statistics.paired_difference([-each for each in differences]) == pytest.approx(
        (-value, -high, -low)
    )


@pytest.mark.parametrize(("scenarios", "rounds"), [(8, 1), (8, 5), (30, 5)])
def test_the_intervals_cover_when_scenarios_differ_in_difficulty(scenarios, rounds):
    generator, covered, false_findings = random.Random(0), 0, 0
    for _ in range(1000):
        chances = [generator.betavariate(0.7, 0.3) for _ in range(scenarios)]
        one, other = ([sum(generator.random() < p for _ in range(rounds)) for p in chances] for _ in "ab")
        _, low, high = statistics.success_rate([(solved, rounds) for solved in one])
        covered += low <= 0.7 <= high
        _, low, high = statistics.paired_difference(
            [(a - b) / rounds for a, b in zip(one, other, strict=True)]
        )
        false_findings += not low <= 0 <= high
    assert covered >= 920
    assert false_findings <= 50
