import random

import pytest

from tests.support import HOSTILE, cli, row, write_rows


def paired_rows(factors, rounds=20, noise=0.02, drift=0.0, seed=0, **fields):
    """Return rows in which jj takes a given factor of git's time in each operation. Drift affects both."""
    rng = random.Random(seed)
    return [
        row(
            subject=subject,
            operation=operation,
            round=number,
            wall_ms=10 * speed * scale * rng.lognormvariate(0, noise),
            **fields,
        )
        for number in range(1, rounds + 1)
        for speed in [rng.lognormvariate(0, drift)]
        for operation, factor in factors.items()
        for subject, scale in (("git", 1), ("jj", factor))
    ]


@pytest.fixture
def report(tmp_path):
    def run(*runs, words=()):
        paths = [write_rows(tmp_path / f"{index}.jsonl", rows) for index, rows in enumerate(runs)]
        return cli("report", *paths, *words)

    return run


@pytest.fixture
def answers(report):
    def run(*runs, metric="wall_ms"):
        found = report(*runs, words=["--format", "json"]).json["comparisons"]
        return {c["operation"]: c for c in found if c["answer"] and c["metric"] == metric}

    return run


def test_pairing_finds_differences_despite_drift(answers):
    found = answers(paired_rows({"slow": 1.2, "fast": 0.5, "level": 1}, drift=0.5))
    assert [found[name]["answer"] for name in ("slow", "fast", "level")] == ["worse", "better", "equivalent"]
    assert 1.15 < found["slow"]["low"] < found["slow"]["ratio"] < found["slow"]["high"] < 1.25


def test_a_ratio_that_the_margin_understates_says_so(report):
    assert "at least 100x faster" in report(paired_rows({"a": 0.001})).out
    assert "at least" not in report(paired_rows({"a": 0.1})).out


def test_no_difference_shown_is_not_equivalent(answers):
    assert answers(paired_rows({"a": 1}, noise=0.3))["a"]["answer"] == "no difference shown"


@pytest.mark.slow
def test_many_comparisons_of_the_same_thing_rarely_give_a_finding(answers):
    same = dict.fromkeys(map(str, range(20)), 1)
    runs = [answers(paired_rows(same, rounds=12, noise=0.2, seed=seed)).values() for seed in range(40)]
    assert sum(any(c["answer"] in ("better", "worse") for c in run) for run in runs) <= 5
    assert sum(any(c["p_value"] < 0.05 for c in run) for run in runs) > 15  # what no correction would give


def test_with_too_few_rounds_the_report_names_a_number_that_is_enough(report, answers):
    factors = {"a": 3, "b": 1, "c": 1}
    needed = answers(paired_rows(factors, rounds=3))["a"]["rounds_needed"]
    assert f"`--runs {needed}` would give enough" in report(paired_rows(factors, rounds=3)).said
    assert answers(paired_rows(factors, rounds=needed))["a"]["answer"] == "worse"


def test_an_exact_metric_needs_one_round_and_is_flagged_if_it_varies(report, answers):
    assert (
        answers([row(), row(subject="jj", stdout_bytes=51)], metric="stdout_bytes")["status.clean"].items()
        >= {
            "answer": "worse",
            "ratio": 1.02,
            "p_value": None,
        }.items()
    )
    varying = [row(), row(round=2, stdout_bytes=51)]
    assert "should not vary, but does" in report(varying, words=["-v"]).said


def test_only_ok_rows_that_are_no_warm_ups_count_and_null_is_not_zero(report, answers):
    rows = [
        *paired_rows({"a": 2}, rounds=10, noise=0),
        row(operation="a", subject="jj", round=0, warmup=True, wall_ms=1e6),
        *(row(operation="a", subject="jj", round=n, status="invalid", wall_ms=1) for n in range(11, 31)),
        *(row(operation="a", subject="jj", round=n, wall_ms=None) for n in range(31, 51)),
    ]
    assert answers(rows)["a"].items() >= {"median": 20, "pairs": 10, "left_out": 20}.items()
    assert "left out: 20 of jj" in report(rows, words=["-v"]).out
    assert report(rows).code == 1
    assert answers(rows, metric="output_tokens") == {}


@pytest.mark.parametrize(
    "other",
    [
        {"machine_id": "m2"},
        {"fixture_version": 2},
        {"contract_version": 2},
        {"track": "t2"},
        {"profile": "p"},
    ],
)
def test_different_conditions_are_never_pooled(other, report):
    rows = paired_rows({"a": 2}) + paired_rows({"a": 0.5}, run_id="second", **other)
    found = report(rows, words=["--format", "json", "--metrics", "wall_ms"]).json
    compared = [c for c in found["comparisons"] if c["answer"]]
    assert [(c["answer"], c["pairs"]) for c in compared] == [("worse", 20), ("better", 20)]
    assert compared[0]["table"] != compared[1]["table"]


def test_two_runs_are_compared_as_unpaired(report, answers):
    old = [each for each in paired_rows({"a": 1}) if each["subject"] == "jj"]
    new = [each for each in paired_rows({"a": 1.5}, seed=1) if each["subject"] == "jj"]
    assert answers(old, new)["a"].items() >= {"answer": "worse", "paired": False}.items()
    assert "unpaired" in report(old, new).out
    changed = report(old, [each | {"fixture_version": 2} for each in new])
    assert changed.code == 4
    assert "the work differs" in changed.out


def test_losses_are_ranked_for_either_side(report):
    rows = paired_rows({"bad": 2, "worst": 5, "good": 0.25})
    for subject, expected in (("jj", ["worst", "bad"]), ("git", ["good"])):
        losses = report(rows, words=["--format", "json", "--subject", subject]).json["losses"]
        assert [loss["operation"] for loss in losses] == expected
        assert all(loss["ratio"]["low"] > 1.9 for loss in losses)
    assert "Where jj loses most" in report(rows, words=["--subject", "jj"]).out


def test_the_baseline_can_be_chosen(report):
    assert "git is faster than jj." in report(paired_rows({"a": 2}), words=["--baseline", "jj"]).out


def test_markup_in_rows_is_shown_as_text_in_a_terminal_and_in_markdown(report):
    from markdown_it import MarkdownIt

    rows = [*paired_rows({HOSTILE: 2}, compatibility_note=HOSTILE), row(status="failed", detail=HOSTILE)]
    assert not {"\x1b", "\u202e"} & set(report(rows).out + report(rows, words=["-v"]).out)
    markdown = report(rows, words=["--format", "markdown"]).out
    inline = [token for token in MarkdownIt().enable("table").parse(markdown) if token.type == "inline"]
    assert {child.type for token in inline for child in token.children} == {"text"}
    assert sum("</script> | *x* [a](b) `$(touch" in token.children[0].content for token in inline) >= 3


def test_ordinary_text_in_any_script_is_shown_as_it_is(report):
    text = "café 👩\u200d💻 می\u200cشود"
    assert text in report([row(compatibility_note=text)], words=["-v"]).out


def test_several_formats_go_to_several_files(stored, tmp_path):
    assert cli("report", stored.results, "--format", "markdown,json,html", "--output", "out").code == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out.html", "out.json", "out.md"]


def test_the_output_never_replaces_the_rows(tmp_path):
    path = write_rows(tmp_path / "rows.jsonl", [row()])
    before = path.read_text()
    assert cli("report", path, "--output", path).code == 2
    assert path.read_text() == before
