"""The real CLIs in the whole agent lane: scripted, and under --live with the scripted server as the API."""

import json

import pytest

from oakbench.catalog import load_catalog
from oakbench.rows.metrics import TOKEN_FIELDS, token_cost
from tests.agents.commands import SOLVE, archived_work, artifacts, declare, run_script
from tests.agents.isolated import DATE, KEY, KEYS, run_isolated
from tests.support import ROOT, bench, in_folder, write
from tests.tools import subject_program, tool

CLIS = {"claude": "oak_installed", "codex": "jj", "gemini": "jj", "opencode": "oak_installed"}
MODELS = {
    "claude": "claude-sonnet-4-5",
    "codex": "gpt-5.5",
    "gemini": "gemini-2.5-pro",
    "opencode": "anthropic/claude-sonnet-4-5",
}
TOKENS = ("model_input_tokens", "cache_read_tokens", "model_output_tokens")
PRICES = dict(zip(TOKEN_FIELDS, (2, 0.5, 3, 10), strict=True))
PATCHES = [f"apply_patch <<'E'\n*** Begin Patch\n*** Add File: {n}\n+x\n*** End Patch\nE" for n in range(900)]
"""Commands for which Codex's stream shows no tool call."""
KILL_CLI = """
pid=$PPID
until [[ $(tr '\\0' ' ' < /proc/$pid/cmdline) == *' --model '* && $(< /proc/$pid/comm) != bash ]]; do
    pid=$(sed -n 's/^PPid:\\s*//p' /proc/$pid/status); [ "$pid" -gt 1 ] || exit
done
kill -KILL $pid; sleep 5"""
"""Kills the nearest ancestor that is an agent CLI, inside the sandbox."""
BAD_CALL = """python3 -c '
import os, urllib.request as u
from pathlib import Path
cli = Path("/proc/%s/environ" % os.environ["CLI"]).read_text().split("\\0")
env = dict(pair.split("=", 1) for pair in cli if pair)
key = {"x-api-key": env["ANTHROPIC_API_KEY"]}
u.urlopen(u.Request(env["ANTHROPIC_BASE_URL"] + "/v1/messages", b"{}", key))'"""
"""Sends a call that the API rejects through the gateway, with the dummy key of the process $CLI."""


def live(folder, agent, commands, *words, model=None, **options):
    tool(agent)
    chosen = (
        "--agents",
        agent,
        "--model",
        model or MODELS[agent],
        "--subjects",
        "git",
        "--scenarios",
        "split_change",
    )
    return run_isolated(folder, commands, "run", "agent", "--live", *chosen, *words, **options)


@pytest.mark.parametrize(("agent", "subject"), CLIS.items())
def test_a_cli_plays_the_reference_and_its_own_git_calls_are_not_the_models(tmp_path, agent, subject):
    tool(agent)
    tool("bwrap")
    subject_program(subject)
    words = ("--agents", agent, "--instruction-levels", "full-docs")
    ran = bench(tmp_path, *words, lane="agent", subjects=subject, scenarios="split_change")
    (row,) = ran.rows
    assert (ran.code, row["model"], row["solved"], row["completed"]) == (0, "scripted", True, True), row[
        "detail"
    ]
    assert (row["vcs_calls"], row["agent_tool_calls"], row["model_calls"]) == (3, 3, 4)
    assert (row["other_vcs_calls"], row["unknown_events"], row["cost_usd"]) == (0, 0, None)
    assert row["model_input_tokens"] > row["prompt_tokens"] / 2
    assert f"the agent {agent}:" in ran.details
    assert json.loads((artifacts(ran) / "trajectory.json").read_text())["agent"]["model_name"] == "scripted"


@pytest.mark.parametrize("agent", CLIS)
def test_a_live_agent_holds_no_key_and_is_accounted_through_rate_limits_and_a_lost_reply(tmp_path, agent):
    data = declare(tmp_path, prices={MODELS[name]: PRICES for name in ("codex", "gemini")})
    environments = "cat /proc/*/environ | tr '\\0' '\\n' | grep KEY= | sort -u"
    commands = [f"{environments}; {environments} | rev > ~/keys; cp ~/keys .git/keys", SOLVE]
    commands[0] += "; rg --version > .git/rg"
    faults = [[429, 0, 4], ["disconnect", 1, 1], [500, 2, 4]]
    ran, served = live(tmp_path, agent, commands, "--max-cost-usd", 50, "--data", data, faults=faults)
    (row,) = ran.rows
    assert (ran.code, row["solved"], row["tries"], row["network"]) == (0, True, 1, "model"), row["detail"]
    assert f"live: 1 trial of {agent}" in ran.err.splitlines()[1]
    assert "1 of 1 100%" in ran.said
    assert [row[name] for name in (*TOKENS, "model_calls")] == [served[n] for n in (*TOKENS, "model_calls")]
    assert row["failed_model_calls"] == served["faults"] == 9
    assert row["backoff_ms"] > 0
    assert (row["model"], row["model_reported"]) == (MODELS[agent], MODELS[agent].split("/")[-1] + DATE)
    assert row["cost_usd"] > 0
    assert "total cost" in ran.out
    seen = archived_work(artifacts(ran))[".git/keys"].decode()[::-1]  # reversed, so that it is not masked
    assert "KEY=oakbench-dummy-key" in seen
    assert KEY not in seen
    if agent == "opencode":
        assert load_catalog().packages["ripgrep"].version in archived_work(artifacts(ran))[".git/rg"].decode()


@pytest.mark.parametrize("agent", CLIS)
def test_a_wrong_key_stops_the_run_at_once_with_the_apis_message(tmp_path, agent):
    ran, _ = live(tmp_path, agent, [SOLVE], "--runs", 3, key="made-up-wrong-key")
    assert (ran.code, ran.rows) == (4, [])
    assert "HTTP 401: Incorrect key provided: ****" in ran.err
    (calls,) = ran.results.glob("*/trials/*/*/try*/calls.jsonl")
    assert len(calls.read_text().splitlines()) == 1
    assert not [path for path in ran.results.rglob("*") if path.is_file() and b"made-up" in path.read_bytes()]


@pytest.mark.parametrize("agent", CLIS)
def test_an_unknown_model_stops_the_run_at_once(tmp_path, agent):
    model, body = MODELS[agent] + "-retired", {"error": {"message": "There is no such model."}}
    ran, served = live(tmp_path, agent, [SOLVE], "--runs", 3, model=model, faults=[[404, 0, None, body]])
    assert (ran.code, ran.rows, served["faults"]) == (4, [], 1)
    assert "HTTP 404: There is no such model.; check --model" in ran.err


@pytest.mark.parametrize("agent", CLIS)
def test_an_agent_that_fills_its_context_after_working_is_graded(tmp_path, agent):
    body = {"error": {"type": "exceed_context_size_error", "message": "the request is over n_ctx"}}
    ran, served = live(tmp_path, agent, ["git status", SOLVE], faults=[[400, 1, None, body]])
    (row,) = ran.rows
    assert (ran.code, row["outcome"], row["tries"], row["context_full"]) == (0, "unsolved", 1, True), row
    assert "0 of 1" in ran.out
    assert row["model_input_tokens"] == served["model_input_tokens"] > 0


@pytest.mark.parametrize("agent", CLIS)
def test_an_agent_that_kills_its_own_cli_is_graded(tmp_path, agent):
    ran, _ = live(tmp_path, agent, [KILL_CLI, SOLVE])
    (row,) = ran.rows
    assert (ran.code, row["outcome"], row["solved"], row["tries"]) == (0, "unsolved", False, 1), row["detail"]
    assert "exited 137" in row["detail"]


def test_an_agent_that_makes_a_bad_call_and_then_kills_its_cli_is_graded(tmp_path):
    ran, _ = live(tmp_path, "claude", [KILL_CLI.replace("kill -KILL", f"CLI=$pid {BAD_CALL}; kill -KILL")])
    (row,) = ran.rows
    assert (row["outcome"], row["tries"], row["failed_model_calls"]) == ("unsolved", 1, 1), row["detail"]


@pytest.mark.parametrize("agent", ["codex", "opencode"])
def test_a_played_solution_that_kills_its_cli_is_graded(tmp_path, agent):
    tool(agent)
    task = tmp_path / "tasks/quit"
    write(task / "task.toml", 'version = "1.0"\n')
    write(task / "instruction.md", "Make the file `done`.\n")
    write(task / "solution/solve.sh", "touch /app/done\n")
    write(task / "solution/partial/kill.sh", KILL_CLI)
    write(task / "tests/test.sh", "ls /app/done | wc -l > /logs/verifier/reward.txt\n")
    ran = in_folder(tmp_path, "benchmark", "run", task.parent, "--solver", agent, "--play", "kill")
    (row,) = (row for row in ran.rows if row["solver"] == agent)
    assert (row["outcome"], row["score"], row["tries"]) == ("unsolved", 0, 1), row["detail"]
    assert "exited 137" in row["detail"]


@pytest.mark.parametrize(("lines", "outcome"), [(1, "infra_error"), (9, "unsolved")])
def test_a_killed_cli_is_an_infra_error_only_before_its_model_has_worked(tmp_path, lines, outcome):
    stream = ROOT / "tests/fixtures/agents/codex/mixed/stream.jsonl"
    start = write(tmp_path / "start.jsonl", "".join(stream.read_text().splitlines(keepends=True)[:lines]))
    entry = {"adapter": load_catalog().agents["codex"].adapter, "readable": [str(start)]}
    (row,) = run_script(tmp_path, f"cat {start}; kill -KILL $$", "--retries", 0, entry=entry).rows
    assert row["outcome"] == outcome
    assert "exited 137" in row["detail"]


@pytest.mark.parametrize("agent", CLIS)
def test_an_outage_gets_the_same_diagnosis_with_every_cli(tmp_path, agent):
    ran, served = live(tmp_path, agent, ["true", SOLVE], "--retries", 0, faults=[[503, 1]])
    (row,) = ran.rows
    assert (row["outcome"], row["detail"]) == ("api_error", "the API failed: HTTP 503: scripted fault 503")
    assert (served["faults"], row["model_input_tokens"]) == (9, served["model_input_tokens"])
    assert bool(row["cost_usd"]) == load_catalog().agents[agent].live.reports_cost


@pytest.mark.parametrize(("agent", "model"), [("claude", None), ("opencode", "openai/gpt-5.5")])
def test_a_compaction_is_counted(tmp_path, agent, model):
    body = {
        "error": {"code": "context_length_exceeded", "message": "prompt is too long: 9 tokens > 8 maximum"}
    }
    ran, served = live(
        tmp_path, agent, ["true", "true", "true", SOLVE], model=model, faults=[[400, 3, 1, body]]
    )
    (row,) = ran.rows
    assert "compact" in (artifacts(ran) / "stream.jsonl").read_text()
    assert (row["outcome"], "context_full" in row, served["faults"]) == ("solved", False, 1), row["detail"]
    assert [row[name] for name in (*TOKENS, "model_calls")] == [served[n] for n in (*TOKENS, "model_calls")]


def test_a_cap_kills_the_agent_and_holds_across_resuming(tmp_path):
    ran, served = live(tmp_path, "codex", ["sleep 60", SOLVE], "--max-tokens", 100, "--runs", 5)
    assert (ran.code, ran.rows, served["model_calls"]) == (4, [], 1)
    assert "--max-tokens 100 is reached" in ran.err
    assert len(list(ran.results.glob("*/trials/*/*/try*/work.tar.gz"))) == 1
    assert "say --live again" in in_folder(tmp_path, "run", "agent", "--resume").err
    ran, served = run_isolated(tmp_path, [SOLVE], "run", "agent", "--resume", "--live")
    assert (ran.code, served["model_calls"]) == (4, 0)


def test_a_cost_cap_stops_the_run_and_keeps_what_it_paid_for(tmp_path):
    data = declare(tmp_path, prices={"gpt-5.5": dict.fromkeys(TOKEN_FIELDS, 1)})
    whole, served = live(tmp_path / "a", "codex", [SOLVE], "--data", data)
    cost = whole.rows[0]["cost_usd"]
    assert cost == pytest.approx(sum(served[name] for name in TOKEN_FIELDS) / 1e6)
    ran, served = live(
        tmp_path / "b", "codex", [SOLVE], "--data", data, "--max-cost-usd", 1.2 * cost, "--runs", 9
    )
    assert ran.code == 4
    assert ran.rows[0]["solved"]
    assert served["model_calls"] <= 4


def test_an_api_that_keeps_failing_gives_an_api_error_after_the_last_retry(tmp_path):
    ran, _ = live(tmp_path, "claude", [SOLVE], "--retries", 1, faults=[[400, 1]])
    (row,) = ran.rows
    assert (ran.code, row["outcome"], row["solved"], row["tries"]) == (1, "api_error", None, 2)
    assert "0 of 0" in ran.out
    assert "1 api_error" in ran.out


@pytest.mark.parametrize(
    ("commands", "faults", "outcome"),
    [(["true"], [["hang", 0]], "api_error"), (["sleep 60"], [], "timeout"), (PATCHES, [], "timeout")],
)
def test_a_timeout_is_the_agents_only_if_the_api_was_answering(tmp_path, commands, faults, outcome):
    ran, _ = live(tmp_path, "codex", commands, "--retries", 0, "--agent-timeout", 6, faults=faults)
    assert ran.rows[0]["outcome"] == outcome


def test_a_try_after_an_api_failure_starts_afresh(tmp_path):
    ran, _ = live(tmp_path, "codex", ["test ! -e ~/seen && touch ~/seen && " + SOLVE], faults=[[400, 1, 1]])
    assert (ran.code, ran.rows[0]["outcome"], ran.rows[0]["tries"]) == (0, "solved", 2)


@pytest.mark.parametrize(
    ("keys", "words", "message"),
    [
        ((), ("--model", "m"), "needs OPENAI_API_KEY"),
        (KEYS, (), "codex needs a model; pass --model MODEL"),
        (KEYS, ("--model", "m", "--max-cost-usd", "$1"), "does not report its cost"),
    ],
)
def test_a_live_run_that_cannot_work_is_refused(tmp_path, monkeypatch, keys, words, message):
    for name in KEYS:
        monkeypatch.setenv(name, KEY if name in keys else "")
    ran = in_folder(tmp_path, "run", "agent", "--live", "--agents", "codex", "--dry-run", *words)
    assert ran.code == 2
    assert message in ran.err


def replaying(folder, change=lambda text: text):
    """Return a function that runs an agent which only prints a stored stream of Claude Code."""
    stream = write(
        folder / "stream.jsonl",
        change((ROOT / "tests/fixtures/agents/claude/mixed/stream.jsonl").read_text()),
    )
    entry = {
        "adapter": load_catalog().agents["claude"].adapter,
        "live": {"reports_cost": True},
        "readable": [str(stream)],
    }
    return lambda *words: run_script(folder, f"cat {stream}", "--live", *words, entry=entry, runs=3)


@pytest.mark.parametrize("cap", [("--max-tokens", 1000), ("--max-cost-usd", 0.001)])
def test_usage_on_a_streams_last_line_counts(tmp_path, cap):
    ran = replaying(tmp_path)(*cap)
    assert (ran.code, len(ran.rows)) == (4, 1)
    assert f"and ${ran.rows[0]['cost_usd']:.4f} count" in ran.err


@pytest.mark.parametrize(
    ("cap", "renamed"), [("--max-tokens", "_tokens"), ("--max-cost-usd", "total_cost_usd")]
)
def test_usage_that_cannot_be_read_uses_up_a_cap_even_across_resuming(tmp_path, cap, renamed):
    run = replaying(tmp_path, lambda text: text.replace(renamed, "other").replace("Tokens", "Other"))
    ran = run(cap, 10**9)
    assert ran.code == 4
    assert "spent is unknown" in ran.err
    assert run("--resume").code == 4
    assert len(list(ran.results.glob("*/trials/*/*/try*"))) == 1


def test_tokens_with_a_null_count_have_no_cost():
    tokens = dict.fromkeys(TOKEN_FIELDS, 1_000_000)
    assert (token_cost(tokens, PRICES), token_cost(tokens | {"cache_write_tokens": None}, PRICES)) == (
        15.5,
        12.5,
    )
    assert token_cost(tokens | {"model_input_tokens": None}, PRICES) is None
