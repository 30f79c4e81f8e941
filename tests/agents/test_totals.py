"""A report's total tokens and cost, on made-up rows."""

import re

from tests.reporting.test_success import success_by_subject, trial
from tests.support import cli


def test_totals_include_errors_and_are_given_when_nothing_was_solved(tmp_path):
    rows = [trial("git", n, outcome) for n, outcome in enumerate(["unsolved", "timeout", "api_error"])]
    totals = success_by_subject(tmp_path, rows)["git"]["totals"]
    assert (totals["tokens"]["value"], totals["cost_usd"]["value"]) == (369, 3)
    for form in ("table", "markdown", "html"):
        text = cli("report", "rows.jsonl", "--format", form, "--verbose").out
        assert re.search(r"total tokens\D+369\D+total cost\D+\$3\.00", text), form


def test_a_total_is_a_lower_bound_if_a_trial_lacks_the_figure(tmp_path):
    git = success_by_subject(
        tmp_path, [trial("git", 0, "solved"), trial("git", 1, "timeout", cost_usd=None)]
    )["git"]
    assert git["totals"]["cost_usd"] == {"value": None, "at_least": 1, "null_trials": 1}
    assert "at least $1.00; unknown in 1 trial" in cli("report", "rows.jsonl").said
