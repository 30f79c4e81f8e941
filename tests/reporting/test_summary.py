"""The first screen of a run: its size, its words, and what it must never leave out."""

import json
import re

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from oakbench.reporting.markup import wrap
from oakbench.reporting.statistics import Ratio
from oakbench.reporting.wording import ratio_words
from tests.reporting.test_report import paired_rows
from tests.support import OPERATIONS, cli, in_folder, own_lane, row, write, write_rows
from tests.tools import subject_program

SCENARIOS = ("tiny_text", "many_small_files", "wide_dirty_tree", "deep_history", "one_binary", "long_history")


def report(folder, rows, *words):
    return cli("report", write_rows(folder / "rows.jsonl", rows), *words)


@settings(max_examples=20)
@given(
    subjects=st.integers(1, 12),
    scenarios=st.integers(1, len(SCENARIOS)),
    operations=st.integers(1, len(OPERATIONS)),
    rounds=st.sampled_from([1, 8]),
    failures=st.integers(0, 30),
    has_gap=st.booleans(),
)
def test_a_summary_fits_one_screen_and_never_hides_that_something_failed(
    tmp_path, subjects, scenarios, operations, rounds, failures, has_gap
):
    rows = [
        row(
            subject=f"subject_no_{subject}",
            scenario=scenario,
            operation=operation,
            round=number,
            wall_ms=(1 + subject * (index % 3)) / (1 + subject % 4) + number / 1000,
        )
        for subject in range(subjects)
        for scenario in SCENARIOS[:scenarios]
        for index, operation in enumerate(OPERATIONS[: operations - (has_gap and subject == 1)])
        for number in range(1, rounds + 1)
    ]
    failed = {"subject": "subject_no_0", "status": "failed", "detail": "a long reason " * 40}
    ran = report(tmp_path, rows + [row(operation=f"broken_{n}", **failed) for n in range(failures)])
    lines = ran.out.splitlines()
    assert len(lines) <= 35 and max(map(len, lines)) <= 100
    assert ("subject_no_0 failed at" in ran.out) == bool(failures) == ran.code
    assert not set(OPERATIONS) & set(ran.out.split())


def test_the_first_run_compares_a_lone_git_with_itself_tuned_in_one_screen_and_writes_a_page(tmp_path):
    absent = "".join(f'[subjects.{n}]\nkind = "jj"\nbin = "absent"\n' for n in ("oak_installed", "jj"))
    write(tmp_path / "data/config/subjects.toml", absent)
    ran = in_folder(tmp_path, "run", "core", "--data", "data", "--runs", 1)
    subjects = ran.manifest["subjects"]
    assert subjects["git_tuned"]["path"] == subjects["git"]["path"] == subject_program("git")
    assert {each["status"] for each in ran.rows if each["subject"] == "git_tuned"} == {"ok"}
    lines = (ran.out + ran.err).splitlines()
    assert len(lines) <= 40 and max(map(len, lines)) <= 100
    assert re.search(r"Time, 300 text files git git_tuned .* commit a few edits .* Peak memory", ran.said)
    assert "git_tuned" in (tmp_path / lines[-1].removeprefix("page: ")).read_text()
    assert len(ran.rows) == 4 * len(OPERATIONS)


def test_ten_subjects_get_a_row_each_with_their_best_and_worst_operation(tmp_path):
    rows = [
        each | {"subject": f"system_{n}" if each["subject"] == "jj" else "git"}
        for n in range(9)
        for each in paired_rows({"diff.dirty": 0.5, "repo.init": n + 2}, noise=0)
        if n == 0 or each["subject"] == "jj"
    ]
    said = report(tmp_path, rows).said
    for n in range(9):
        assert re.search(rf"system_{n} 2.00x faster diff a few edits {n + 2}.0+x slower create a repo", said)


def test_a_ratio_that_the_medians_contradict_is_explained_where_both_are_shown(tmp_path):
    git = [10] * 11 + [20] * 10
    jj = [9] * 10 + [15] + [18] * 10
    rows = [
        row(subject=subject, round=number, wall_ms=value)
        for subject, values in (("git", git), ("jj", jj))
        for number, value in enumerate(values, 1)
    ]
    assert "15.0 ms" not in report(tmp_path, rows).out
    said = report(tmp_path, rows, "--verbose").said
    assert "10.0 ms 15.0 ms 1.11x faster [1.11, 1.11] *" in said and "* The medians suggest otherwise" in said
    assert "*" not in report(tmp_path, paired_rows({"a": 2}), "--verbose").out


def test_a_sum_does_not_hide_that_most_operations_got_slower(tmp_path):
    times = {"git": {"a": 1, "b": 1, "c": 1000}, "jj": {"a": 3, "b": 3, "c": 1000}}
    rows = [
        row(subject=subject, scenario=scenario, operation=name, round=n, wall_ms=value + n / 1000)
        for subject, own in times.items()
        for name, value in own.items()
        for scenario in "xyz"
        for n in range(10)
    ]
    said = report(tmp_path, rows).said
    assert "slower than git in 6 of 9 operations" in said and "the sum of a scenario's operations" in said
    old, new = (
        write_rows(tmp_path / name, [each | {"subject": "git"} for each in rows if each["subject"] == name])
        for name in times
    )
    assert cli("report", old, new).said.count("2.99x slower") == 6


def test_peak_memory_is_compared_only_in_the_work_that_every_subject_did(tmp_path):
    rows = [
        row(operation="a", peak_rss_bytes=5e6),
        row(operation="b", peak_rss_bytes=9e7),
        row(operation="a", subject="jj", peak_rss_bytes=2e7),
    ]
    assert "Highest peak memory 5.00 MB 20.0 MB" in report(tmp_path, rows).said


def test_a_failure_is_in_the_headline_and_its_cell_and_a_replaced_baseline_is_named(tmp_path):
    rows = paired_rows({"a": 0.5, "b": 0.5, "c": 0.5})
    fails = [e | {"status": "failed"} if (e["subject"], e["operation"]) == ("jj", "c") else e for e in rows]
    said = report(tmp_path, fails).said
    assert "in all 2 operations. jj failed some of the work" in said and re.search(r" c \S+ ms failed", said)
    assert "every result was checked" not in said
    no_baseline = [each | {"status": "failed"} if each["subject"] == "git" else each for each in rows]
    assert "git measured nothing; jj is the baseline" in report(tmp_path, no_baseline).said


def test_too_few_rounds_are_not_called_a_tie(tmp_path):
    rows = [*paired_rows({"a": 2}), row(subject="third", operation="a")]
    assert "third has too few rounds to be compared with git" in report(tmp_path, rows).said


def test_a_noise_floor_is_not_given_from_a_few_pairs(tmp_path):
    for rounds, is_given in ((4, False), (10, True)):
        said = report(tmp_path, paired_rows({"a": 2}, rounds), "--verbose").said
        assert ("usually differ by" in said) == is_given


@given(st.floats(0.001, 1000), st.floats(1.01, 3))
def test_a_ratio_and_its_inverse_differ_only_in_their_word(estimate, spread):
    assume(abs(estimate - 1) > 0.01)
    ratio = Ratio(estimate, estimate / spread, estimate * spread)
    factor, word, low, high = re.fullmatch(
        r"(\S+)x (\w+) \[(\S+), (\S+)\]", ratio_words(ratio, "", "ms")
    ).groups()
    low, factor, high = (float(text.replace(",", "")) for text in (low, factor, high))
    assert word == ("slower" if estimate >= 1 else "faster") and low <= factor <= high
    assert factor == pytest.approx(max(estimate, 1 / estimate), rel=0.006)


@given(st.lists(st.sampled_from(["a", "word", "`one command`", "[1.0, 2.0]", "x" * 30]), min_size=1))
def test_wrapping_loses_no_word_and_keeps_a_command_on_one_line(words):
    lines = wrap(" ".join(words), 20)
    assert " ".join(lines) == " ".join(words)
    assert all(len(line) <= 20 or line == "x" * 30 for line in lines)
    assert all(line.count("`") % 2 == 0 and line.count("[") == line.count("]") for line in lines)


def test_labels_come_from_the_data_and_stay_with_the_run(tmp_path):
    data = own_lane(tmp_path / "data", ["{operation: repo.init, name: begin}"])
    path = data / "scenarios/mine.yaml"
    plain = path.read_text()
    path.write_text(plain + '    label: "{files} notes"\n    labels: {begin: start a notebook}\n')
    ran = in_folder(tmp_path, "run", "mine", "--data", data, "--subjects", "git")
    assert (ran.rows[0]["scenario"], ran.rows[0]["operation"]) == ("s", "begin")
    for text, error in (('label: "{file}"', "did you mean 'files'"), ("labels: {began: x}", "'begin'")):
        path.write_text(f"{plain}    {text}\n")
        assert error in cli("list", "--data", data).err
    assert "Time, 5 notes git start a notebook" in cli("report", ran.results).said


def test_a_run_that_was_stored_without_labels_gets_the_bundled_ones(stored, tmp_path):
    manifest = {key: value for key, value in stored.manifest.items() if key != "labels"}
    write(tmp_path / "manifest.json", json.dumps(manifest))
    assert "Time, 20 small text files git twin start the program" in report(tmp_path, stored.rows).said
