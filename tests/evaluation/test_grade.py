"""`benchmark grade` with several solvers and samples, and the statistics behind it."""

import random
import re
from itertools import combinations
from pathlib import Path
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from oakbench.benchmarks import Benchmark, Task
from oakbench.evaluation import evaluate
from tests.benchmarks.making import declare, lines, task
from tests.support import HOSTILE, ROOT, cli, write


def answers(name, cost=None, **outputs):
    """Each character of a task's text is a sample, and 1 is right."""
    more = {} if cost is None else {"cost_usd": cost}
    records = ({"task_id": key, "output": each, **more} for key, text in outputs.items() for each in text)
    return write(Path(name), lines(*records))


def grade(*files, more=()):
    folder = declare([task(name) for name in "abcd"])
    return cli("benchmark", "grade", folder, *(f"--answers={each}" for each in files), *more)


def test_solvers_are_compared_in_pairs_and_a_stored_run_reports_the_same():
    old, new = (
        answers("old.jsonl", a="10", b="00", c="00"),
        answers("x.jsonl", 0.25, a="11", b="10", c="11", d="00"),
    )
    found = grade(old, f"{HOSTILE[1:]}={new}", more=["--results", "results"]).json
    first, second = found["solvers"]
    assert (first["name"], first["score"], first["missing"], first["total"]) == ("old", 1 / 8, 1, 8)
    assert second["low"] < second["score"] == 5 / 8 < second["high"]
    assert (second["pass_at_k"]["2"]["value"], second["pass_hat_k"]["2"]["value"]) == (3 / 4, 2 / 4)
    assert (first["cost_usd"]["value"], second["cost_usd"]["value"]) == (None, 2)
    assert [(d["difference"], d["wins"], d["losses"]) for d in found["differences"]] == [(1 / 2, 3, 0)]
    report = cli("report", "results", "--format", "json")
    for own, stored in zip(found["solvers"], report.json["agents"], strict=True):
        assert (own["name"], own["low"], own["pass_at_k"]) == (
            stored["subject"],
            stored["score"]["low"],
            stored["pass_at_k"],
        )
    assert report.code == 0 and "Expected answer\n  1" in cli("show", "results", "b/old").out


def test_files_without_names_are_one_solvers_unless_they_share_a_task():
    parts = answers("a.jsonl", a="1"), answers("b.jsonl", b="1")
    assert grade(*parts).json["passed"] == 2
    rivals = grade(parts[0], answers("other/a.jsonl", a="0")).json["solvers"]
    assert [(each["name"], each["passed"]) for each in rivals] == [("a.jsonl", 1), ("other/a.jsonl", 0)]
    assert grade("x=a.jsonl", "x=other/a.jsonl").json["solvers"][0]["pass_at_k"]["2"]["value"] == 1 / 4


def test_a_task_with_more_samples_weighs_no_more():
    assert grade(answers("a.jsonl", a="111111", b="0", c="0", d="0")).json["solvers"][0]["score"] == 1 / 4


def test_a_list_of_texts_is_several_samples_and_missing_answers_are_pointed_out():
    ran = grade(write(Path("a.jsonl"), lines({"task_id": "a", "output": ["1", "0"], "cost": "0,50"})))
    assert (ran.json["passed"], ran.json["solvers"][0]["cost_usd"]["at_least"]) == (1, 0.5)
    assert "3 of 4 tasks had no answer" in ran.err


@pytest.mark.parametrize(
    ("cost", "more", "message"),
    [
        (None, ["--k", "3"], "--k 3: a has only 2 samples of a"),
        (None, ["--k", "0"], "not a whole number"),
        (None, ["--answers", "=a.jsonl"], "neither a file nor NAME=FILE"),
        (None, ["--output", "a.jsonl"], "would be lost"),
        (None, ["--results", "a.jsonl"], "cannot write results"),
        *((cost, [], "a.jsonl:1: cost_usd must be a number") for cost in (-1, "free", "nan", True)),
    ],
)
def test_bad_input_is_refused_before_any_grading(cost, more, message):
    ran = grade(answers("a.jsonl", cost, a="10"), more=more)
    assert (ran.code, ran.out) == (2, "") and message in ran.err


class Ones(Benchmark):
    name = "ones"

    def __init__(self, count):
        self.count = count

    def load(self):
        return (), (), tuple(Task(str(n), "?", "1") for n in range(self.count))


@given(st.lists(st.text("01", min_size=3, max_size=6), min_size=1, max_size=4), st.integers(1, 3))
def test_pass_at_k_is_the_share_of_all_draws_of_k_samples(tasks, k):
    given = {str(n): list(text) for n, text in enumerate(tasks)}
    (found,) = evaluate(Ones(len(tasks)), {"s": given}, k=[k]).summary()["solvers"]
    for key, rule in (("pass_at_k", any), ("pass_hat_k", all)):
        expected = fmean(fmean(rule(x == "1" for x in draw) for draw in combinations(t, k)) for t in tasks)
        estimate = found[key][str(k)]
        assert (
            estimate["low"] <= estimate["value"] == pytest.approx(expected)
            and estimate["value"] <= estimate["high"]
        )


@pytest.mark.slow
def test_intervals_cover_the_truth_although_a_tasks_samples_are_alike():
    rng, covered = random.Random(1), []
    for _ in range(300):
        chances = [rng.choice((0.05, 0.9)) for _ in range(40)]
        given = {str(n): [str(int(rng.random() < p)) for _ in range(8)] for n, p in enumerate(chances)}
        (found,) = evaluate(Ones(40), {"s": given}, k=[2]).summary()["solvers"]
        truths = (found, 0.475), (found["pass_at_k"]["2"], 0.54375), (found["pass_hat_k"]["2"], 0.40625)
        covered.append([each["low"] <= truth <= each["high"] for each, truth in truths])
    assert all(0.92 < fmean(column) < 0.99 for column in zip(*covered, strict=True))


def test_the_guides_python_prints_what_it_shows(capsys):
    page = (ROOT / "docs/evaluating.md").read_text(encoding="utf-8")
    code, printed = re.search(r"```python\n(.*?)# (\S.*?)\n```", page, re.S).groups()
    exec(code, {})
    assert capsys.readouterr().out.strip() == printed
