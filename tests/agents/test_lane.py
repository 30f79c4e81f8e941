"""The agent lane's rows, flags and failures, with shell scripts for agents."""

import json
import signal

import pytest

from oakbench.agent_workflow import build_agent_command
from oakbench.errors import InputError
from oakbench.rows import LANE_REQUIRED_KEYS
from tests.agents.commands import SOLVE, archived_work, artifacts, declare, run_script, said
from tests.support import HOSTILE, bench, cli, in_folder, start, wait_for
from tests.tools import subject_program, tool

USAGE = [
    *("model_calls", "agent_tool_calls", "failed_tool_calls", "model_input_tokens"),
    *("cache_read_tokens", "cache_write_tokens", "model_output_tokens", "cost_usd"),
]


def test_any_command_is_an_agent_with_null_usage(tmp_path):
    ran = run_script(tmp_path, SOLVE)
    (row,) = ran.rows
    assert ran.code == 0
    assert {*USAGE, "completed", "model"} <= LANE_REQUIRED_KEYS["agent"] <= row.keys()
    assert (row["status"], row["outcome"], row["solved"], row["completed"]) == ("ok", "solved", True, True)
    assert (row["agent"], row["model"], row["scenario"]) == ("own", None, "split_change")
    assert all(row[name] is None and "no adapter" in row["measurement_source"][name] for name in USAGE)
    assert "1 of 1 100% [21%, 100%]" in ran.said


def test_an_unsolved_goal_is_a_result_and_exits_0(tmp_path):
    ran = run_script(tmp_path, "echo All done, and committed.")
    (row,) = ran.rows
    assert (row["outcome"], row["solved"], row["oracle_passed"], row["tries"]) == (
        "unsolved",
        False,
        False,
        1,
    )
    assert ran.code == 0 == cli("report", ran.results).code
    assert "0 of 1" in ran.out


def test_a_failing_reference_exits_1_and_scripted_rows_get_no_success_rate(tmp_path):
    tool("bwrap")
    data = declare(tmp_path, agents={"idle": {"command": ["true", "{reference}"]}})
    ran = bench(tmp_path, "--data", data, "--agents", "reference,idle", lane="agent", scenarios="fix_bug")
    assert ran.code == 1
    assert [(r["model"], r["solved"]) for r in ran.rows] == [("scripted", s) for s in (True, False)]
    for form in ("table", "markdown", "html"):
        text = cli("report", ran.results, "--format", form).out
        if form == "html":
            text = text.partition("<body>")[2]
        assert "shows no ability" in text
        assert "100%" not in text
    assert [each["rate"] for each in cli("report", ran.results, "--format", "json").json["agents"]] == [
        None
    ] * 2


def test_the_shim_counts_calls_of_the_subject_and_of_other_systems(tmp_path):
    subject_program("jj")
    script = "jj status; jj nonsense; jj log | true; git status; hg st; jj commit -m 'two words' app; echo $?"
    ran = run_script(tmp_path, script, subjects="jj")
    (row,) = ran.rows
    assert (row["vcs_calls"], row["other_vcs_calls"], row["cli_vcs_calls"]) == (4, 2, 0)
    assert row["vcs_commands"][-1] == ["jj", "commit", "-m", "two words", "app"]
    assert said(ran).endswith("0\n")
    assert "called another version control system" in ran.out


def test_the_shim_separates_the_models_calls_from_the_clis_and_from_nested_ones(tmp_path):
    script = (
        "git status; export IN_TOOL=; git -c alias.x='!git status' x; git nonsense; "
        'git -c a.b="$(seq 20000)" status; for n in $(seq 20); do git st & done; wait'
    )
    (row,) = run_script(tmp_path, script, entry={"shell_variable": "IN_TOOL"}).rows
    assert (row["cli_vcs_calls"], row["vcs_calls"], row["failed_vcs_calls"]) == (1, 23, 21)


def test_each_level_gives_a_longer_prompt_and_counts_it(tmp_path):
    levels = ["zero-shot", "cheat-sheet", "full-docs"]
    ran = run_script(tmp_path, "cat", "--instruction-levels", ",".join(levels), entry={"stdin": True})
    tokens = [row["prompt_tokens"] for row in ran.rows]
    assert [row["instruction_level"] for row in ran.rows] == levels
    assert 0 < tokens[0] < tokens[1] < tokens[2]
    assert said(ran, 2) == (artifacts(ran, 2) / "prompt.md").read_text()


def test_a_program_that_cannot_start_is_retried_and_is_not_the_agents_failure(tmp_path):
    ran = run_script(tmp_path, "exec no-such-program", "--retries", 1)
    (row,) = ran.rows
    assert (row["status"], row["outcome"], row["solved"], row["tries"]) == ("failed", "infra_error", None, 2)
    assert sorted(path.name for path in artifacts(ran).parent.iterdir()) == ["try1", "try2"]
    assert ran.code == 1
    assert "not counted as solved or unsolved: 1 infra_error" in ran.out
    assert "0 of 0" in ran.out


def test_a_command_that_fails_after_some_work_is_the_agents_failure_with_its_cause(tmp_path):
    (row,) = run_script(tmp_path, "git add -A; no-such-program").rows
    assert row["outcome"] == "unsolved"
    assert "exited 127" in row["detail"]
    assert "not found" in row["detail"]


def test_a_missing_agent_gives_skips_and_is_never_taken_from_path(tmp_path, monkeypatch):
    tool("bwrap")
    (tmp_path / "claude").write_text("#!/bin/sh\necho 9.9\n")
    (tmp_path / "claude").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setenv("OAKBENCH_CACHE", str(tmp_path / "empty"))
    ran = bench(tmp_path, "--agents", "claude", lane="agent", scenarios="fix_bug")
    assert ran.code == 4
    assert "oakbench agent install claude" in ran.rows[0]["skip_reason"]


def test_jobs_run_at_the_same_time_and_their_rows_are_marked_contended(tmp_path):
    script = f"date +%s.%N; sleep 1; date +%s.%N; {SOLVE}"
    ran = run_script(tmp_path, script, "--jobs", 3, runs=3)
    spans = [[float(word) for word in said(ran, index).split()] for index in range(3)]
    assert max(begin for begin, _ in spans) < min(end for _, end in spans)
    assert [(row["round"], row["solved"], row["contended"]) for row in ran.rows] == [
        (n, True, True) for n in (1, 2, 3)
    ]
    assert "contended" in ran.out


def test_two_runs_have_parity_and_a_changed_outcome_is_drift(tmp_path):
    tool("bwrap")
    words = ("--agents", "reference,nop", "--instruction-levels", "zero-shot,cheat-sheet")
    old, new = (bench(tmp_path / name, *words, lane="agent", scenarios="undo_bad") for name in "ab")
    assert cli("parity", old.path, new.path).code == 0
    new.path.write_text(new.path.read_text().replace('"vcs_state_ok":true', '"vcs_state_ok":false', 1))
    assert "reference zero-shot" in cli("parity", old.path, new.path).out
    assert len(cli("export", old.path, "--format", "hyperfine").json["results"]) == 2
    assert "cannot be replayed" in cli("replay", old.path).err


@pytest.mark.parametrize("jobs", [1, 2])
def test_an_interrupted_trial_is_archived_and_a_finished_one_is_not_run_again(tmp_path, jobs):
    tool("bwrap")
    flag = tmp_path / "flag"
    flag.mkdir()
    script = f'echo begun > note; echo begun; [ -n "$QUICK" ] || [ -e {flag}/go ] || sleep 100'
    data = declare(tmp_path, agents={"own": {"command": ["sh", "-c", script], "readable": [str(flag)]}})
    (data / "config/subjects.toml").write_text(
        '[subjects.quick]\nkind = "git"\nbin = "git"\nenv.QUICK = "1"\n'
    )
    process = start(
        *("run", "agent", "--data", data, "--agents", "own", "--scenarios", "fix_bug", "--jobs", jobs),
        *("--subjects", "quick,git", "--no-randomize-subject-order", "--workdir", tmp_path / "work"),
    )
    wait_for(lambda: list(tmp_path.glob("results/*/trials/*/*quick*/outcome.json")))
    wait_for(
        lambda: [p for p in tmp_path.glob("work/*/trial*/home~records/stream.jsonl") if p.stat().st_size]
    )
    process.send_signal(signal.SIGINT)
    assert process.wait(30) == 130
    (stopped,) = tmp_path.glob("results/*/trials/*/*+git+*/try1")
    assert (stopped / "stream.jsonl").read_text() == "begun\n"
    assert archived_work(stopped)["note"] == b"begun\n"
    (flag / "go").touch()
    ran = in_folder(tmp_path, "run", "agent", "--resume")
    assert ran.code == 0
    assert [row["artifacts"][-4:] for row in ran.rows] == ["try1", "try2"]
    assert len(in_folder(tmp_path, "run", "agent", "--resume").rows) == 2


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["agent", "--agents", "claud"], "did you mean 'claude'"),
        (["agent", "--instruction-levels", "cheatsheet"], "did you mean 'cheat-sheet'"),
        (["agent", "--model", "big"], "--model needs --live"),
        (["agent", "--max-cost-usd", "5"], "--max-cost-usd needs --live"),
        (["task", "--max-tokens", "5"], "--max-tokens needs --live"),
        (["agent", "--agent-bin", "nop=a", "--agent-bin", "nop=b"], "two programs are named for nop"),
        (["agent", "--live"], "needs --agents"),
        (["agent", "--live", "--agents", "nop", "--max-tokens", "1,000"], "no cap can hold"),
        (["agent", "--max-cost-usd", "nan"], "not a number above 0"),
        (["agent", "--jobs", "0"], "from 1 to 256"),
        (["agent", "--readable", "missing"], "does not exist"),
        (["core", "--jobs", "2"], "no chosen scenario has an agent step"),
    ],
)
def test_bad_flags_are_refused_before_anything_runs(tmp_path, words, message):
    ran = in_folder(tmp_path, "run", *words)
    assert ran.code == 2
    assert message in ran.err
    assert not ran.results.exists()


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"command": ["my agent --go"]}, "no shell splits"),
        ({"command": ["sh", "{promt}"]}, "did you mean 'prompt'"),
        ({"command": ["{bin}"]}, "needs the key `bin` or `package`"),
        ({"command": ["sh"], "adapter": "nowhere:Thing"}, "nowhere"),
        ({"command": ["sh"], "home_files": {"../x": ""}}, "escapes HOME"),
        ({"command": ["sh", "{model}"]}, "names none"),
    ],
)
def test_a_bad_entry_is_refused_with_its_line(tmp_path, entry, message):
    data = declare(tmp_path, agents={"own": entry})
    ran = in_folder(tmp_path, "run", "agent", "--data", data, "--agent", "own", "--no-sandbox")
    assert ran.code == 2
    assert message in ran.err
    assert "agents.toml:" in ran.err


def test_a_command_holds_the_prompt_as_text_and_only_named_variables(tmp_path, monkeypatch):
    entry = {
        "command": ["sh", "{prompt}"],
        "scripted": {"env": {"URL": "{url}"}},
        "live": {"keys": ["OWN_KEY"]},
    }
    places = {"work": tmp_path, "home": tmp_path, "data_dir": declare(tmp_path, agents={"own": entry})}
    monkeypatch.setenv("OWN_KEY", "made-up-key")
    monkeypatch.setenv("OTHER", "made-up-other")
    scripted = build_agent_command("own", f"{HOSTILE} {{home}}", url="http://127.0.0.1:1", **places)
    assert scripted.argv == ["sh", f"{HOSTILE} {{home}}"]
    assert scripted.env["URL"] == "http://127.0.0.1:1"
    assert "made-up" not in json.dumps(scripted.env)
    live = build_agent_command("own", "Go.", live=True, **places)
    assert live.env["OWN_KEY"] == "made-up-key"
    assert not {"OTHER", "URL"} & live.env.keys()
    assert "made-up" not in repr(live)
    with pytest.raises(InputError, match="too long for an argument"):
        build_agent_command("own", "x" * 200_000, live=True, **places)
