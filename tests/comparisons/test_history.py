"""Series of builds: made-up runs with known changes, and real runs of `oakbench history`."""

import json
import math
import random

import pytest

from oakbench.reporting import changes
from tests.comparisons.projects import BUILD, LOUDER, Project, lane_flags
from tests.support import HOSTILE, cli, git, row, wrapper, write_rows


def made_up_run(folder, day, levels, speed=1, rounds=20, noise=0.03):
    """Write a run in which each subject takes its level times the day's speed. The first is the baseline."""
    rng, run_id = random.Random(day), f"202601{day:02}T000000.000000Z-0000"
    (run := folder / run_id).mkdir()
    settings = {"subjects": list(levels)}
    manifest = {"schema_version": 1, "run_id": run_id, "complete": True, "settings": settings}
    (run / "manifest.json").write_text(json.dumps(manifest))
    rows = [
        row(
            run_id=run_id,
            subject=name,
            round=number,
            wall_ms=10 * level * speed * rng.lognormvariate(0, noise),
        )
        for number in range(1, rounds + 1)
        for name, level in levels.items()
    ]
    write_rows(run / "rows.jsonl", rows)
    return run


def changes_in(*runs):
    found = cli("report", *runs, "--format", "json").json["changes"]
    return [(each["before"], each["after"], each["answer"]) for each in found]


def test_a_series_rests_on_ratios_within_each_run_and_never_on_times(tmp_path):
    days = [(1, 1), (1, 3), (1.5, 0.5), (1.5, 2), (1, 1)]
    runs = [
        made_up_run(tmp_path, n, {"git": 1, "mine": level}, speed) for n, (level, speed) in enumerate(days, 1)
    ]
    found = [(before[-14:-8], after[-14:-8], answer) for before, after, answer in changes_in(*reversed(runs))]
    assert found == [("260102", "260103", "worse"), ("260104", "260105", "better")]


def test_runs_are_chained_through_the_builds_that_they_share_and_sorted_by_version(tmp_path):
    runs = [
        made_up_run(tmp_path, 1, {"git@2.9.0": 1, "git@2.10.0": 2}),
        made_up_run(tmp_path, 2, {"git@2.10.0": 2, "git@2.11.0": 2}, speed=5),
        made_up_run(tmp_path, 3, {"git@2.9.0": 1, "git@2.8.0": 1}, speed=0.3),
    ]
    assert changes_in(*runs) == [("git@2.9.0", "git@2.10.0", "worse")]
    (series,) = cli("report", *runs, "--format", "json").json["series"]
    assert [point["ratio"] for point in series["points"]] == pytest.approx([1, 1, 2, 2], rel=0.05)


def test_small_steps_that_add_up_are_a_change_also_across_runs(tmp_path):
    levels = [(f"git@2.{n}.0", 1.07**n) for n in range(6)]
    runs = [made_up_run(tmp_path, 1, dict(levels[:4])), made_up_run(tmp_path, 2, dict(levels[3:]), speed=3)]
    (change,) = cli("report", *runs, "--threshold", "15%", "--format", "json").json["changes"]
    assert (change["before"], change["after"]) == ("git@2.0.0", "git@2.5.0")
    assert change["low"] < 1.07**5 < change["high"] < 1.5


def test_a_step_that_was_measured_again_is_drawn_as_it_is_judged(tmp_path):
    runs = [made_up_run(tmp_path, n, {"git@2.1.0": 1, "git@2.2.0": level}) for n, level in ((1, 1), (2, 2))]
    found = cli("report", *runs, "--threshold", "10%", "--format", "json").json
    assert found["series"][0]["points"][1]["ratio"] == pytest.approx(found["changes"][0]["ratio"])


def test_a_large_step_with_too_few_rounds_is_named_and_not_called_no_change(tmp_path):
    runs = [
        made_up_run(tmp_path, n, {"git": 1, "mine": level}, rounds=3) for n, level in enumerate((1, 1, 5), 1)
    ]
    out = cli("report", *runs).said
    assert "or more is shown" in out and "x slower from" in out and "Ratios are to git" in out


def test_runs_that_share_no_build_are_not_compared(tmp_path):
    runs = [made_up_run(tmp_path, n, {f"git@{n}.0": n, f"git@{n}.1": n}) for n in (1, 2, 3)]
    ran = cli("report", *runs, "--format", "json")
    assert (ran.json["changes"], len(ran.json["series"])) == ([], 3) and "share no build" in ran.err


@pytest.mark.slow
def test_change_points_find_a_slow_drift_and_raise_no_alarm_on_flat_series():
    def shifts(seed, level):
        rng = random.Random(seed)
        return list(
            changes.level_shifts([level(n) + rng.gauss(0, 0.03) for n in range(30)], [], math.log(1.1))
        )

    assert not any(shifts(seed, lambda _: 0) for seed in range(60))
    assert all(shifts(seed, lambda n: 0.012 * n) for seed in range(60))
    assert all(abs(shifts(seed, lambda n: 0.2 * (n >= 12))[-1].after - 12) <= 1 for seed in range(60))


def test_the_page_has_a_chart_with_its_change_marked_and_text_stays_text(tmp_path):
    runs = [made_up_run(tmp_path, n, {"git": 1, HOSTILE: level}) for n, level in enumerate((1, 1, 2), 1)]
    page = cli("report", *runs, "--format", "html").out
    assert (
        page.count('<svg class="chart"') == page.count('class="change loss"') == 1 and "<script" not in page
    )


@pytest.mark.slow
def test_a_history_adds_new_revisions_to_earlier_ones_and_leaves_out_those_that_do_not_build(tmp_path):
    def history(*builds):
        flags = ["--command", "git --version", "--metrics", "stdout_bytes", "--format", "json"]
        ran = cli("history", "--source", project.path, *BUILD, *builds, *flags)
        return ran, [(each["after"], each["answer"]) for each in ran.json["changes"]]

    project = Project(tmp_path)
    project.set_build("exit 1"), project.commit("Broken"), project.set_build("")
    louder = project.commit("Louder", "--version) printf %100s;;")
    git(project.path, "tag", "v1.1", project.commit("Same"))
    ran, found = history(f"{project.start}..v1.1")
    assert (ran.code, found) == (0, [(louder[:10], "worse")]) and "is left out: the build" in ran.err
    fixed, builds = project.commit("Quiet", ""), project.builds
    ran, found = history("main")
    assert found == [(louder[:10], "worse"), (fixed[:10], "better")] and project.builds == builds + 1
    assert [point["build"] for point in ran.json["series"][0]["points"]][2] == "v1.1"
    assert history("v1.1..main")[0].json == ran.json == cli("report", "results", "--format", "json").json
    assert (tmp_path / "results/history.html").exists()


@pytest.mark.slow
def test_other_work_starts_a_series_of_its_own_and_a_name_that_moved_keeps_both_commits(tmp_path):
    def points(*words):
        flags = ["--command", "git --version", "--metrics", "stdout_bytes", "--format", "json"]
        (series,) = cli("history", "--source", project.path, *BUILD, *words, *flags).json["series"]
        return [point["build"] for point in series["points"]]

    project = Project(tmp_path)
    git(project.path, "tag", "2.0-dev", project.commit("One")), points(project.start, "2.0-dev")
    git(project.path, "tag", "-f", "2.0-dev", moved := project.commit("Two"))
    assert points("2.0-dev") == [project.start[:10], "2.0-dev", moved[:10]]
    assert points(project.start, moved, "--setup", "true") == [project.start[:10], moved[:10]]


@pytest.mark.slow
def test_the_terminal_lists_only_the_operations_that_changed(tmp_path):
    builds = [wrapper(tmp_path / name, cases) for name, cases in (("old", ""), ("new", LOUDER))]
    ran = cli("history", *builds, *lane_flags(tmp_path), "--metrics", "stderr_bytes")
    assert ran.code == 0 and "no edits, s" in ran.said and "first commit" not in ran.said
    assert (tmp_path / "results/history.html").read_text().count('<svg class="chart"') == 2


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "name the builds"),
        (["git"], "two builds or more"),
        (["git@2.45.0..2.41.0"], "must rise in one part"),
        (["git@2.0.0..2.99999999999.0"], "must rise in one part"),
        (["v1..main"], "needs --source"),
        (["git", "./nowhere"], "not an executable"),
    ],
)
def test_bad_usage_is_refused(words, message):
    ran = cli("history", *words)
    assert ran.code == 2 and message in ran.err
