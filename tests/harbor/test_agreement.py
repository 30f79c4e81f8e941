"""Compares real Harbor with the task lane on the same tasks."""

import pytest

from tests.harbor.jobs import in_harbor, result_in, row_of, trial_of, verdicts
from tests.support import in_folder, read_rows, start, wait_for
from tests.tasks.making import task
from tests.tools import tool

SOLVED = ("completed", 1, True, 1, 1)
BROKEN, SKIPPED = (("verifier_error", *[None] * 4), ("skipped", *[None] * 4))


def test_harbor_and_the_lane_give_the_same_verdicts(both):
    harbor, lane = both
    nop_scores = {"built": 0, "forged": 0, "slow": 0, "half": 0.5, "named": 0.25}
    expected = {
        **{(name, "reference"): SOLVED for name in (*nop_scores, "seven", "linked")},
        ("slow", "reference"): ("timeout", *SOLVED[1:]),
        **{(name, "nop"): ("completed", score, False, 0, 1) for name, score in nop_scores.items()},
        **{(name, "nop"): BROKEN for name in ("seven", "linked", "broken")},
        ("broken", "reference"): BROKEN,
        **{(name, solver): SKIPPED for name in ("unfit", "gpu") for solver in ("reference", "nop")},
    }
    assert verdicts(harbor) == expected
    second_tries = {(name, "nop"): ("completed", 0, False, 0, 1) for name in ("seven", "linked")}
    assert verdicts(lane) == expected | second_tries  # Harbor runs a verifier only once
    assert harbor.code == lane.code == 1


def test_an_invalid_reward_is_rejected_even_if_harbor_accepts_it(both):
    harbor, _ = both
    assert result_in(trial_of(harbor, "seven", "nop"))["verifier_result"]["rewards"] == {"reward": 7}
    assert "7.0, which is no number from 0 to 1" in row_of(harbor, "seven", "nop")["detail"]
    assert "RewardFileNotFoundError" in row_of(harbor, "linked", "nop")["detail"]
    assert "no number from 0 to 1" in harbor.details
    assert result_in(trial_of(harbor, "forged", "nop"))["verifier_result"]["rewards"] == {"reward": 1}
    assert row_of(harbor, "forged", "nop")["score"] == 0


def test_a_solver_that_times_out_is_killed_before_the_verifier_runs(both):
    row = row_of(both[0], "slow", "reference")
    assert (row["outcome"], row["score"]) == ("timeout", 1)


def test_rows_say_what_ran_and_what_was_not_measured(both):
    harbor, _ = both
    row = row_of(harbor, "built", "reference")
    assert (row["model"], row["subject"], row["subject_version"]) == ("scripted", "harbor", "0.26.0")
    assert row["wall_ms"] > 0
    assert row["reference_passed"]
    assert not row["contended"]
    for name in ("cpu_user_ms", "cost_usd", "model_output_tokens"):
        assert (row[name], row["measurement_source"][name]) == (None, "unmeasured: Harbor did not measure it")
    assert row_of(harbor, "gpu", "nop")["skip_reason"] == "needs_container: it needs a GPU"
    assert row_of(harbor, "unfit", "nop")["skip_reason"].startswith("reference_fails")


def test_a_job_of_refused_tasks_measures_nothing(tmp_path):
    task(tmp_path, docker="RUN apt-get install -y cobol")
    ran = in_harbor(tmp_path)
    assert ran.code == 4
    assert "--host-stands-in" in ran.rows[0]["skip_reason"]


def test_harbors_own_failure_is_shown(tmp_path):
    task(tmp_path)
    ran = in_harbor(tmp_path, "--env", "no-such-engine")
    assert ran.code == 4
    assert "no trial began: Harbor exited" in ran.err
    assert "no-such-engine" in ran.err
    assert "│" not in ran.err


def test_an_interrupted_job_keeps_its_finished_trials(tmp_path):
    tool("harbor")
    tool("bwrap")
    task(tmp_path, "first")
    task(tmp_path, "second", solve="sleep 100")
    with start("harbor", "run", "set", "--workdir", "work") as process:
        try:
            wait_for(lambda: any(tmp_path.glob("results/*/*/second__*/config.json")))
            wait_for(lambda: any(path.stat().st_size for path in tmp_path.glob("*/*/*/first__*/result.json")))
        finally:
            process.terminate()
        assert "finished trials are kept" in process.communicate()[1]
        assert process.returncode == 130
    rows = read_rows(tmp_path / "results/latest.jsonl")
    assert [(row["task_id"], row["score"]) for row in rows] == [("first", 1), ("second", None)]


@pytest.mark.parametrize(("name", "encoding"), [("task.toml", "utf-8-sig"), ("instruction.md", "utf-16")])
def test_a_file_that_would_end_harbors_whole_job_is_named_first(tmp_path, name, encoding):
    path = task(tmp_path) / name
    path.write_text(path.read_text(), encoding=encoding)
    ran = in_harbor(tmp_path)
    assert ran.code == 2
    assert f"{path}:1: Harbor cannot read it" in ran.err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("set", "--solver", "codex"), "in Harbor it is reference, nop or pipeline:NAME"),
        (("set", "--script", "absent.sh"), "absent.sh: cannot be read"),
        (("set", "--script", "set/one/instruction.md"), "--script is for the scripted model"),
        (("set", "--env", "docker", "--host-stands-in"), "do not apply to --env docker"),
        (("set", "--no-sandbox"), "does not apply to a Harbor job"),
        (("arithmetic",), "is not a Harbor task folder"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(tmp_path, words, message):
    tool("harbor")
    tool("bwrap")
    task(tmp_path)
    ran = in_folder(tmp_path, "harbor", "run", *words)
    assert ran.code == 2
    assert message in ran.err
    assert not ran.results.exists()
