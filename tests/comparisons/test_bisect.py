"""Bisection: the search and the statistics on made-up data, and real runs on gross regressions."""

import fcntl
import json
import random
import subprocess
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from oakbench.catalog import load_catalog
from oakbench.comparisons.regression import Regression, Step, StepMeasurement
from oakbench.comparisons.search import narrow
from oakbench.subjects.revisions import line_of_descent
from tests.comparisons.projects import BUILD, Project, lane_flags
from tests.support import cli, git, start, wait_for, write


@st.composite
def histories(draw):
    """Return each commit's parents and its ancestors. Commit 0 is the root."""
    graph, ancestors = {"0": ()}, {"0": {"0"}}
    for name in map(str, range(1, draw(st.integers(2, 25)))):
        graph[name] = tuple(draw(st.lists(st.sampled_from(list(graph)), min_size=1, max_size=3, unique=True)))
        ancestors[name] = {name}.union(*(ancestors[parent] for parent in graph[name]))
    return graph, ancestors


@given(histories(), st.data())
def test_the_search_ends_at_the_culprit_or_at_a_range_that_cannot_be_tested_further(history, data):
    graph, ancestors = history
    bad = list(graph)[-1]
    good = data.draw(st.sampled_from(sorted(ancestors[bad] - {bad})))
    between = {name: graph[name] for name in sorted(ancestors[bad] - ancestors[good])}
    culprit = data.draw(st.sampled_from(list(between)))
    broken = data.draw(st.sets(st.sampled_from(list(between)), max_size=3)) - {bad}

    def held(name):
        return set().union(*(ancestors[part] for part in name.split("+")))

    def is_worse(before, after):
        return None if broken & {before, after} else culprit in held(after) - held(before)

    first, *untold, last = narrow(line_of_descent(between, good, bad), between, is_worse)
    assert culprit in held(last) - held(first) and all(name in broken or "+" in name for name in untold)
    assert broken or last == culprit


def test_a_long_line_takes_a_logarithmic_number_of_steps_even_past_commits_that_do_not_build():
    asked = []

    def is_worse(_, after):
        asked.append(after)
        return None if 480 <= int(after) < 520 else int(after) >= 900

    assert narrow([str(n) for n in range(1001)], {}, is_worse) == ["899", "900"] and len(asked) <= 14


def simulated_step(share, seed, confirms=False, whole=0.3):
    """Measure a commit that has this share of a slowdown, on a machine that drifts and stalls."""
    rng, levels = random.Random(seed), {"good": 1, "bad": 1 + whole, "after": 1 + whole * share}

    def round_(_workload, _number, _calls, subjects):
        speed = 10 * rng.lognormvariate(0, 0.2)
        noise = {name: rng.lognormvariate(0, 0.06) * (3 if rng.random() < 0.02 else 1) for name in subjects}
        return [{"subject": n, "status": "ok", "wall_ms": speed * levels[n] * noise[n]} for n in subjects]

    run = SimpleNamespace(round=round_, repeats=1, timeout_s=30)
    regression = Regression("lane", "scenario", "track", "operation", "worse", "wall_ms", 10, 13)
    names = {"good": "good", "bad": "bad", "before": "good", "after": "after"}
    measurement = StepMeasurement(run, regression, load_catalog().metrics["wall_ms"], names)
    return measurement.measure(Step("good", "after", "", confirms), 60).answer


@pytest.mark.parametrize(
    ("share", "confirms", "whole", "answer"),
    [(0, False, 0.3, "good"), (1, False, 0.3, "bad"), (1, True, 0.3, "bad"), (0.5, True, 0.3, "good")],
)
def test_a_step_is_answered_rightly_in_noise(share, confirms, whole, answer):
    assert {simulated_step(share, seed, confirms, whole) for seed in range(15)} == {answer}


def test_a_slowdown_that_was_only_noise_blames_nobody():
    assert {simulated_step(1, seed, confirms=True, whole=0) for seed in range(15)} == {"gone"}


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def bisect(project, *words):
    return cli(
        "bisect", "--source", project.path, "--good", project.start, *BUILD, "--format", "json", *words
    )


def sleeps(seconds):
    return f"--version) sleep {seconds};;"


def prints(count):
    return f"--version) printf %{count}s;;"


EXACT = ["--command", "git --version", "--metrics", "stdout_bytes"]


@pytest.mark.slow
def test_it_finds_a_slow_commit_on_a_merged_branch_past_one_that_does_not_build(project):
    git(project.path, "checkout", "-qb", "topic")
    project.commit("Harmless")
    culprit = project.commit("Slow", sleeps(0.03))
    git(project.path, "checkout", "-q", "main")
    project.set_build("exit 1"), project.commit("Broken")
    project.set_build(""), project.commit("Mended")
    git(project.path, "merge", "-q", "--no-edit", "topic")
    ran = bisect(project, "--command", "{bin} --version")
    assert (ran.code, ran.json["culprit"]) == (0, culprit)
    assert "skipped" in [step["answer"] for step in ran.json["steps"]] and ran.json["steps"][-1]["confirms"]
    assert cli("bisect", "--resume").out.startswith(f"{culprit} is the first bad commit")


@pytest.mark.slow
def test_a_branch_that_builds_only_once_merged_is_searched_as_applied_to_the_main_line(project):
    write(project.path / "shared", "one\n\n\ntwo\n"), project.commit("Fork")
    git(project.path, "checkout", "-qb", "topic")
    write(project.path / "shared", "one\n\n\nTWO\n")
    write(project.path / "notes/Fork", "This will conflict")
    project.set_build("grep ONE shared; grep TWO shared"), project.commit("Needs the main line")
    culprit, _ = project.commit("Louder", prints(100)), project.commit("Later")
    git(project.path, "checkout", "-q", "main")
    write(project.path / "shared", "ONE\n\n\ntwo\n"), write(project.path / "notes/Fork", "So will this")
    project.commit("Main"), git(project.path, "merge", "-q", "--no-edit", "-Xours", "topic")
    before = project.state()
    assert bisect(project, *EXACT).json["culprit"] == culprit and project.state() == before


@pytest.mark.slow
def test_every_metric_is_looked_at_and_a_good_end_on_another_branch_gives_way_to_the_merge_base(project):
    git(project.path, "checkout", "-qb", "topic")
    culprit, _ = project.commit("Louder", prints(100)), project.commit("Later")
    git(project.path, "checkout", "-q", "main"), project.commit("Moved on")
    ran = bisect(
        project, "--good", "main", "--bad", "topic", *EXACT, "--metrics", "stderr_bytes,stdout_bytes"
    )
    assert (ran.json["culprit"], ran.json["settings"]["good"]) == (culprit, project.start)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "cwd", "is_refused"),
    [
        ("./git --version", "project", True),
        ("{project}/git --version", None, True),
        ("{project}/git.in --version", None, True),
        ("sh git.in --version", "project", True),
        ("sh {project}/git.in --version", None, True),
        ("env git --version", "project", False),
    ],
)
def test_a_command_that_never_reaches_the_build_is_refused(project, command, cwd, is_refused):
    culprit = project.commit("Louder", prints(100))
    subprocess.run(["cp", "git.in", "git"], cwd=project.path, check=True)
    ran = bisect(
        project, *EXACT, "--command", command.format(project=project.path), *(["--cwd", cwd] if cwd else [])
    )
    assert (ran.code, "write {bin}" in ran.err, culprit in ran.out) == (
        2 * is_refused,
        is_refused,
        not is_refused,
    )


@pytest.mark.slow
def test_a_timeout_counts_as_slow(project):
    project.commit("Fine")
    culprit, _ = project.commit("Hangs", sleeps(60)), project.commit("Later")
    assert bisect(project, "--command", "./git --version", "--timeout", "0.5").json["culprit"] == culprit


@pytest.mark.slow
def test_a_regression_that_is_spread_or_absent_blames_nobody(project):
    project.commit("Nothing")
    absent = bisect(project, *EXACT)
    project.commit("Half", prints(100)), project.commit("The other half", prints(200))
    spread = bisect(project, *EXACT)
    assert [(r.code, r.json["culprit"], r.json["conclusion"]) for r in (absent, spread)] == [
        (3, None, "absent"),
        (3, None, "spread"),
    ]


@pytest.mark.slow
def test_a_culprit_that_does_not_build_is_listed_among_the_suspects_and_not_blamed(project):
    project.set_build("exit 1")
    broken = project.commit("Broken", prints(100))
    project.set_build("")
    mended, found = project.commit("Mended"), bisect(project, *EXACT).json
    assert (found["culprit"], found["conclusion"], found["suspects"]) == (
        None,
        "untestable",
        [broken, mended],
    )


@pytest.mark.slow
def test_it_finds_the_operation_and_the_commit_that_broke_it(project, tmp_path):
    culprit, _ = (
        project.commit("Lies", "status*) echo 'modified:   invented'; exit 9;;"),
        project.commit("Later"),
    )
    found = bisect(project, *lane_flags(tmp_path), "--budget", "0.1").json
    assert (found["culprit"], found["regression"]["operation"]) == (culprit, "status.clean")


@pytest.mark.slow
def test_after_a_kill_it_goes_on_without_repeating_a_step(project, tmp_path):
    project.set_build(
        f"if [ -e notes/c ] && [ ! -e notes/d ]; then touch {tmp_path}/waits; flock {tmp_path}/lock true; fi"
    )
    commits = [project.commit(name, prints(100) if name == "c" else None) for name in "abcd"]
    with write(tmp_path / "lock", "").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        process = start("bisect", "--source", project.path, "--good", project.start, *BUILD, *EXACT)
        wait_for((tmp_path / "waits").exists)
        process.kill(), process.wait()
    (record,) = tmp_path.glob("results/bisect-*.json")
    steps, runs = json.loads(record.read_text())["steps"], len(list(tmp_path.glob("results/2*")))
    found = bisect(project, *EXACT).json
    assert found["culprit"] == commits[2] and len(steps) == 1 and found["steps"][:1] == steps
    assert len(list(tmp_path.glob("results/2*"))) == runs + 2


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--good", "HEAD"], "an earlier commit"),
        (["--good", "HEAD", "--bad", "HEAD~"], "is no ancestor"),
        (["--good", "HEAD~", "--command", "true", "--operations", "log.count"], "does not apply"),
        (["--good", "HEAD~", "--prepare", "true"], "only to a --command"),
        ([], "--good REV"),
    ],
)
def test_bad_usage_is_refused_before_any_build(words, message, project):
    project.commit("Second")
    ran = cli("bisect", "--source", project.path, *BUILD, *words)
    assert (ran.code, project.builds) == (2, 0) and message in ran.err
