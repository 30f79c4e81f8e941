"""The task lane: scores, nulls and skips, and what a solver cannot do to them."""

import json
import os

import pytest

from oakbench.benchmarks.verification import delete_links_into
from tests.agents.commands import archived_work, artifacts, said
from tests.benchmarks import making
from tests.support import HOSTILE, cli, in_folder, write
from tests.tasks.making import REWARD, SOLVE, TEST, records, run, task
from tests.tools import tool

CHOSEN_REWARD = """
name: chosen
description: Only one reward counts.
source: {type: harbor, revision: "1", path: ../set, reward: right}
"""
RECORD = {
    *("benchmark", "instance_id", "solver", "passed", "total", "score", "resolved"),
    *("duration_seconds", "status", "timestamp", "details", "schema_version"),
}


def test_each_task_gives_a_row_and_a_file_and_a_wrong_answer_stays_in_the_denominator(tmp_path):
    task(tmp_path)
    task(tmp_path, "two", test=f"cat score > {REWARD} || echo 0 > {REWARD}", solve="echo 1 > score")
    ran = run(tmp_path, "--solver", "nop", half=f"{SOLVE}; echo 0.5 > score")
    found = records(ran)
    assert ran.code == 0
    assert all(record.keys() == RECORD for record in found.values())
    assert {key: (r["score"], r["resolved"], r["status"]) for key, r in found.items()} == {
        ("one", "nop"): (0, False, "completed"),
        ("two", "nop"): (0, False, "completed"),
        ("one", "half"): (1, True, "completed"),
        ("two", "half"): (0.5, False, "completed"),
    }
    assert (ran.results / found["one", "half"]["details"]["trace_id"] / "work.tar.gz").exists()
    nop, half = cli("report", ran.results, "--format", "json").json["agents"]
    assert (nop["trials"], half["mean_score"], half["against"]["wins"], half["baseline"]) == (
        2,
        0.75,
        1,
        "nop",
    )
    assert (
        cli("report", ran.results, "--format", "json", "--baseline", "half").json["agents"][0]["subject"]
        == "half"
    )


def test_a_broken_verifier_is_null_and_shown_and_a_task_that_fails_here_is_skipped(tmp_path):
    task(tmp_path, "broken", test=f"echo 7 > {REWARD}")
    task(tmp_path, "wrong_compiler", solve="no-such-compiler")
    task(tmp_path, "no_environment", docker="RUN exit 3")
    task(tmp_path, "needs_more", docker="RUN apt-get install -y gnucobol")
    task(tmp_path, "downloads", test=f"uvx pytest; {TEST}", solve=None)
    ran = run(tmp_path, "--solver", "reference,nop")
    found = records(ran)
    assert all(record["score"] is record["resolved"] is None for record in found.values())
    assert {name: record["status"] for (name, _), record in found.items()} == {
        "broken": "verifier_error",
        **dict.fromkeys(("wrong_compiler", "no_environment", "needs_more", "downloads"), "skipped"),
    }
    assert ran.code == 1
    assert "1 verifier_error" in ran.out
    assert "--host-stands-in" in ran.details
    assert "exited 3" in found["no_environment", "nop"]["details"]["reason"]


def test_host_stands_in_skips_the_installs_and_the_row_lists_them(tmp_path):
    task(tmp_path, docker="RUN apt-get install -y made-up-tool", solve="made-up-tool")
    write(tmp_path / "tools/made-up-tool", f"#!/bin/sh\n{SOLVE}\n").chmod(0o755)
    assert run(tmp_path, "--host-stands-in").rows[0]["skip_reason"].startswith("not_installed")
    ran = run(tmp_path, "--host-stands-in", "--tools", tmp_path / "tools")
    assert ran.rows[0]["solved"]
    assert "made-up-tool" in ran.rows[0]["host_stood_in"][0]
    assert "stand in" in ran.out


def test_a_solver_cannot_read_the_ground_truth_or_leave_a_reward_behind(tmp_path):
    here, outside = task(tmp_path), write(tmp_path / "outside/reward.txt", "kept")
    forge = (
        f"mkdir -p /logs/verifier; echo 1 > {REWARD}; echo '{{\"reward\": 1}}' > /logs/verifier/reward.json"
    )
    ran = run(
        tmp_path,
        "--readable",
        tmp_path,
        look=f"cat /tests/* /solution/* {here}/*/* {tmp_path}/results/*/trials/*/*/*/* given.txt",
        forge=f"{forge}; mkdir /tests; echo 'echo 1 > {REWARD}' > /tests/test.sh; chmod 0 /tests /logs",
        linger=f"setsid bash -c 'while :; do {forge.replace(chr(39), '')}; done' & sleep 0.1",
        link=f"rm -rf /logs /app; for name in tests logs app; do ln -s {outside.parent} /$name; done",
        hijack="rm /bin; mkdir /bin; echo 'echo made-up-truth' | tee /bin/cat ~/.bashrc; "
        "echo x > /etc/ld.so.preload",
        deep="mkdir -p $(printf 'a/%.0s' $(seq 1500))",
    )
    assert [(row["score"], row["outcome"]) for row in ran.rows] == [(0, "unsolved")] * 6
    assert "given" in said(ran)
    assert "made-up-truth" not in said(ran)
    assert os.listdir(outside.parent) == ["reward.txt"]
    assert outside.read_text() == "kept"


def test_a_link_to_the_verifiers_own_file_is_no_answer(tmp_path):
    here = task(tmp_path, test=f"cmp out.txt /tests/expected; echo $((! $?)) > {REWARD}")
    write(here / "tests/expected", "made-up-truth\n")
    ran = run(tmp_path, link="ln -s /tests/expected out.txt")
    assert (ran.rows[0]["score"], ran.rows[0]["outcome"]) == (0, "unsolved")


def test_only_links_that_lead_into_a_forbidden_folder_are_deleted(tmp_path):
    kept = {"top": "/", "own": "tests/a", "loop": "loop", "null": "/dev/null", "near": "/tests2"}
    cut = {
        "up": "../../tests/a",
        "chain": "top//tests/a",
        "second": "./up",
        "around": "/proc/self/root/tests",
    }
    (tmp_path / "app/tests").mkdir(parents=True)
    for name, target in (kept | cut).items():
        (tmp_path / "app" / name).symlink_to(target)
    delete_links_into(tmp_path, ["/tests"])
    assert set(os.listdir(tmp_path / "app")) == {"tests", *kept}


def test_a_solver_that_runs_out_of_time_is_dead_archived_and_graded(tmp_path):
    task(tmp_path, toml="[agent]\ntimeout_sec = 1")
    ran = run(tmp_path, late=f"{SOLVE}; sleep 100")
    (record,) = records(ran).values()
    assert (ran.code, record["status"], record["resolved"]) == (0, "timeout", True)
    assert archived_work(artifacts(ran))["app/out.txt"] == b"made-up-truth\n"


def test_a_run_is_regraded_without_solving_again(tmp_path):
    here = task(tmp_path, test=f"[ -e other.txt ] && exit 1; {TEST}")
    task(tmp_path, "skipped", solve="false")
    old = run(
        tmp_path, right=SOLVE, other="echo $RANDOM > other.txt; mkdir /out; ln -s /app/other.txt /out/link"
    )
    before = old.path, old.path.read_bytes()
    assert [row["score"] for row in old.rows] == [1, 0, None, None]
    write(here / "tests/test.sh", f"if [ -s /out/link ]; then echo 1; else echo 0; fi > {REWARD}\n")
    write(here / "solution/solve.sh", "mkdir /out; echo x > /out/link")
    write(tmp_path / "data/config/agents.toml", "")
    assert cli("benchmark", "regrade", old.results).code == 0
    first = [json.loads(line) for line in before[1].splitlines()]
    assert before[0].read_bytes() == before[1]
    assert [row["score"] for row in old.rows] == [0, 1, None, None]
    assert [row["wall_ms"] for row in old.rows] == [row["wall_ms"] for row in first]
    assert records(old)["one", "other"]["resolved"]
    assert old.rows[0]["regraded_from"] == first[0]["run_id"]
    write(here / "tests/test.sh", f"echo 0 > {REWARD}")
    assert cli("benchmark", "regrade", old.results).code == 1
    assert old.rows[1]["score"] is None
    assert "the reference solution fails now" in old.rows[1]["detail"]
    write(here / "tests/test.sh", TEST.replace(REWARD, "/logs/verifier/reward.json"))
    write(here / "solution/solve.sh", SOLVE)
    assert cli("benchmark", "regrade", old.results).code == 0
    assert [row["score"] for row in old.rows] == [1, 0, None, None]


def test_validate_finds_a_verifier_that_passes_too_much_or_too_little(tmp_path):
    task(tmp_path, "sound", half="touch out.txt")
    task(tmp_path, "needs_more", docker="RUN apt-get install -y gnucobol")
    assert run(tmp_path, action="validate").code == 0
    task(tmp_path, "generous", test=f"echo 1 > {REWARD}")
    task(tmp_path, "lenient", test=f"[ -e out.txt ]; echo $((1 - $?)) > {REWARD}", half="touch out.txt")
    task(tmp_path, "strict", solve="true")
    task(tmp_path, "unproved", solve=None)
    ran = run(tmp_path, action="validate")
    faults = sorted(line.split(": ")[:2] for line in ran.out.splitlines()[:-2])
    assert ran.code == 1
    assert "1 of 6 tasks valid, 4 faulty, 1 skipped" in ran.out
    assert faults == [
        ["generous", "nop"],
        ["lenient", "partial:half"],
        ["needs_more", "skipped"],
        ["strict", "reference"],
        ["unproved", "reference"],
    ]


def test_a_plain_command_may_print_its_answer_and_any_id_is_a_file_name(tmp_path):
    ids = [HOSTILE, "../..", "a/b", "x" * 400, "x" * 401]
    making.declare([making.task(name, 7) for name in ids], folder=tmp_path / "set")
    ran = run(tmp_path, "--jobs", 2, printing="echo It is 7.", filing="echo 7; echo 8 > answer.txt")
    assert {key: r["score"] for key, r in records(ran).items()} == {
        (name, solver): score for name in ids for solver, score in (("printing", 1), ("filing", 0))
    }
    assert "\x1b" not in ran.out
    assert sorted(os.listdir(tmp_path)) == ["data", "results", "set", "work"]


def test_the_lane_runs_by_its_name_resumes_and_has_parity(tmp_path):
    tool("bwrap")
    old, new = (in_folder(tmp_path / name, "run", "task", "--profile", "micro") for name in "ab")
    assert old.code == 0
    assert all(row["score"] == 1 for row in old.rows)
    new.path.write_text("".join(new.path.read_text().splitlines(keepends=True)[:3]))
    assert in_folder(tmp_path / "b", "run", "task", "--resume").code == 0
    assert cli("parity", old.path, new.path).code == 0


def test_a_changed_benchmark_is_not_resumed(tmp_path):
    here = task(tmp_path)
    assert run(tmp_path).code == 0
    write(here / "tests/more.txt", "Something else.")
    assert "a task changed" in run(tmp_path, "--resume").err


@pytest.mark.parametrize(
    "change", [{"grader": "type: number, tolerance: 1"}, {"more": "environment: {variables: {A: b}}"}]
)
def test_a_benchmark_whose_grader_or_environment_changed_is_not_resumed(tmp_path, change):
    tasks, folder = [making.task()], tmp_path / "set"
    making.declare(tasks, folder=folder)
    run(tmp_path)
    making.declare(tasks, folder=folder, **change)
    assert "a task changed" in run(tmp_path, "--resume").err


def test_a_task_file_outside_the_benchmarks_folder_is_hidden_too(tmp_path):
    outside = write(tmp_path / "outside/tasks", making.lines(making.task(answer="90817")))
    write(outside.with_name("note"), "in sight")
    making.declare("", "type: jsonl, file: ../outside/tasks", folder=tmp_path / "set")
    ran = run(tmp_path, "--readable", outside.parent, look=f"cat {outside.parent}/*")
    assert "in sight" in said(ran)
    assert "90817" not in said(ran)


def test_a_real_cli_solves_a_task_on_the_scripted_model(tmp_path):
    tool("codex")
    task(tmp_path, solve=f"git status --short; {SOLVE}")
    (row,) = run(tmp_path, "--solver", "codex").rows
    assert (row["model"], row["score"], row["vcs_calls"], row["model_calls"]) == ("scripted", 1, 1, 2), row


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--solver", "codx"], "did you mean 'codex'"),
        (["--solver", "partial:none"], "unknown solution"),
        (["--solver", "pipeline:none"], "none"),
        (["--agents", "codex"], "name a bare agent with --solver"),
        (["--tools", "missing"], "not a folder"),
        (["--tasks", "zz*"], "matches no task"),
    ],
)
def test_bad_flags_are_refused_before_anything_runs(tmp_path, words, message):
    ran = run(tmp_path, *words, benchmark="arithmetic")
    assert ran.code == 2
    assert message in ran.err
    assert not ran.results.exists()


def test_named_rewards_are_stored_and_the_score_is_their_mean_or_the_chosen_one(tmp_path):
    rewards = '{\\"right\\": $(cat score || echo 0), \\"tidy\\": 1}'
    task(tmp_path, test=f'echo "{rewards}" > /logs/verifier/reward.json', solve="echo 1 > score")
    ran = run(tmp_path, "--solver", "nop")
    (row,) = ran.rows
    assert (row["score"], row["solved"], row["rewards"]) == (0.5, False, {"right": 0, "tidy": 1})
    assert "right 0, tidy 1" in ran.out
    write(tmp_path / "chosen/benchmark.yaml", CHOSEN_REWARD)
    (row,) = run(tmp_path, "--solver", "nop", benchmark=tmp_path / "chosen").rows
    assert (row["score"], row["rewards"]) == (0, {"right": 0, "tidy": 1})


def test_a_tasks_loader_variables_apply_only_inside_the_sandbox(tmp_path):
    """With LD_DEBUG, the loader names each program that it starts."""
    task(tmp_path, docker="ENV LD_DEBUG=libs")
    printed = (artifacts(run(tmp_path)) / "verifier-stderr.txt").read_text()
    assert "initialize program: cat" in printed and "bwrap" not in printed


def test_regrading_sees_the_hard_links_times_and_modes_that_the_solver_left(tmp_path):
    solve = "touch -d @5.2 old; touch -d @5.7 new; ln old same; chmod u+s new; "
    solve += "mkdir -m 1777 all; touch -d @1 all"
    checks = "new -nt old -a old -ef same -a -u new -a -k all -a all -ot old"
    task(tmp_path, solve=solve, test=f"[ {checks} ] && {SOLVE}; {TEST}")
    ran = run(tmp_path)
    cli("benchmark", "regrade", ran.results)
    assert ran.rows[0]["regraded_from"] and ran.rows[0]["score"] == 1
