"""The solver `chat`, through OpenAI's real client, against a mock endpoint."""

import itertools
import time

import pytest

from oakbench.benchmarks import load_benchmark
from tests.agents.isolated import KEY
from tests.benchmarks.making import declare, grade, task
from tests.evaluation.endpoint import chat, endpoint, fails, says
from tests.support import cli, in_folder, write
from tests.tools import tool

pytestmark = pytest.mark.slow


@pytest.fixture
def sums():
    return declare([task("a", "1"), task("b", "2")])


def in_turn(*replies):
    left = itertools.chain(replies, itertools.repeat(replies[-1]))
    return lambda _: next(left)


def test_a_plain_question_needs_no_key_sandbox_or_git_and_its_tokens_are_the_servers(
    tmp_path, sums, monkeypatch
):
    monkeypatch.setenv("PATH", "/nonexistent")
    ran, requests = chat(
        tmp_path, sums, in_turn(says("It is 1."), says("3")), "--runs", 2, "--temperature", 0
    )
    assert ran.code == 0 and [row["solved"] for row in ran.rows] == [True, False, False, False]
    sent = {key: requests[0][key] for key in ("messages", "model", "temperature", "path")}
    assert sent == {
        "messages": [{"role": "user", "content": "How many?"}],
        "model": "m",
        "temperature": 0,
        "path": "/v1/chat/completions",
    }
    figures = (
        "model_calls",
        "model_input_tokens",
        "cache_read_tokens",
        "model_output_tokens",
        "cost_usd",
        "model_reported",
    )
    assert [ran.rows[0][name] for name in figures] == [1, 70, 30, 7, None, "m-1"]
    assert "pass@2" in ran.out and "without a sandbox" not in ran.out
    assert "it answered '3', and '2' was expected" in ran.details


def test_several_models_are_several_solvers(tmp_path, sums):
    ran, _ = chat(
        tmp_path, sums, lambda request: says({"m": "0", "n:7b": "1"}[request["model"]]), "--model", "n:7b"
    )
    assert {row["solver"] for row in ran.rows if row["solved"]} == {
        "chat:n:7b"
    } and "won 1, lost 0" in ran.details


def test_a_rate_limit_is_waited_out_and_a_rejection_is_null_until_it_is_resumed(tmp_path, sums):
    replies = in_turn(fails(429, "Slow down"), says("1"), fails(400, "Not today"))
    ran, _ = chat(tmp_path, sums, replies, "--retries", 0)
    found = [(row["outcome"], row["score"], row["failed_model_calls"]) for row in ran.rows]
    assert (ran.code, found) == (1, [("solved", 1, 1), ("api_error", None, 1)])
    resumed, requests = chat(tmp_path, sums, in_turn(says("2")), "--resume")
    assert (resumed.code, len(requests), [row["solved"] for row in resumed.rows]) == (0, 1, [True, True])


@pytest.mark.parametrize(
    ("reply", "advice"),
    [
        (fails(401, f"Incorrect API key provided: {KEY}"), "check the key"),
        (fails(404, "The model `m` does not exist", code="model_not_found"), "check --model"),
        ((200, "<html>Welcome</html>"), "is no chat completion"),
    ],
)
def test_an_error_that_would_fail_every_trial_stops_the_run_and_shows_no_key(
    tmp_path, sums, reply, advice, monkeypatch
):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    ran, requests = chat(tmp_path, sums, in_turn(reply))
    stored = b"".join(path.read_bytes() for path in ran.results.rglob("*") if path.is_file())
    assert (ran.code, [each["key"] for each in requests]) == (4, [f"Bearer {KEY}"]) and advice in ran.err
    assert KEY not in ran.err and KEY.encode() not in stored


def test_caps_stop_the_run_and_prices_give_the_cost(tmp_path, sums):
    prices = (
        "model_input_tokens = 1000\ncache_read_tokens = 0\ncache_write_tokens = 0\nmodel_output_tokens = 0"
    )
    write(tmp_path / "data/config/agents.toml", f"[prices.m]\n{prices}\n")
    for cap in (["--max-tokens", 50], ["--max-cost-usd", 0.05]):
        ran, requests = chat(tmp_path, sums, in_turn(says("1")), "--data", "data", *cap)
        assert (ran.code, len(requests), [row["cost_usd"] for row in ran.rows]) == (4, 1, [0.07])


def test_a_silent_endpoint_gives_null_and_a_reply_that_was_cut_says_so(tmp_path, sums):
    replies = iter([lambda: time.sleep(2) or says("1"), lambda: says("So", reason="length")])
    ran, _ = chat(tmp_path, sums, lambda _: next(replies)(), "--agent-timeout", 0.5, "--retries", 0)
    assert [row["outcome"] for row in ran.rows] == ["api_error", "unsolved"] and "cut off" in ran.rows[1][
        "detail"
    ]


def test_a_simulator_is_offered_as_a_tool(tmp_path):
    tool("bwrap")
    moves = [("sim", {"words": f"move {move}"}) for move in ("tea dock", "rice south", "tea dock")]
    ran, requests = chat(tmp_path, "stockroom", in_turn(says(calls=moves), says("Done.")), "--split", "dev")
    assert [each["content"] for each in requests[1]["messages"][2:4]] == [
        "tea is under rice",
        "rice is in south",
    ]
    assert (ran.rows[0]["solved"], ran.rows[0]["agent_tool_calls"]) == (True, 3)
    assert (
        'Call of sim\n  {"words": "move tea dock"}\n\nIts output\n  tea is under rice'
        in cli("show", ran.results, "fetch").out
    )


def test_code_is_graded_in_the_sandbox_and_work_on_files_is_skipped(tmp_path):
    tool("bwrap")
    benchmark = load_benchmark("humaneval")
    first = benchmark.test[0]
    replies = in_turn(says(benchmark.reference_output(first)), says("    return None"))
    ran, _ = chat(tmp_path, "humaneval", replies, "--tasks", first.task_id, "--runs", 2)
    again = cli("benchmark", "regrade", ran.results)
    assert again.code == 0 and [row["solved"] for row in ran.rows] == [True, False]
    skipped, requests = chat(tmp_path, "legacybench", replies)
    assert (skipped.code, requests) == (4, []) and "needs_agent" in skipped.rows[0]["skip_reason"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "add --live --model NAME"),
        (["--model", "m"], "add --live"),
        (["--live", "--model", "m"], "needs OPENAI_API_KEY in the environment, or a --base-url"),
        (["--live", "--model", "m", "--base-url", "localhost:8000"], "must be an address"),
        (["--live", "--model", "m", "--base-url", "http://me:hunter2@localhost/v1"], "no login"),
        (["--live", "--model", "m", "--max-cost-usd", "1"], "add [prices.'m']"),
        (["--live", "--model", "m", "--k", "2"], "add --runs 2"),
    ],
)
def test_bad_usage_is_refused(tmp_path, sums, words, message):
    ran = in_folder(tmp_path, "benchmark", "run", sums, "--solver", "chat", *words)
    assert ran.code == 2 and message in ran.err and "hunter2" not in ran.err


def test_a_made_up_key_that_is_also_the_answer_is_masked_only_in_errors(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "123456")
    replies = in_turn(says("123456"), fails(400, "Not for the key 123456"))
    ran, _ = chat(tmp_path, declare([task("a", "123456"), task("b")]), replies, "--retries", 0)
    assert ran.rows[0]["solved"] and ran.rows[1]["detail"].endswith("the key ******")


def test_a_run_is_resumed_past_a_later_grading_and_never_at_another_address_unasked(
    tmp_path, sums, monkeypatch
):
    def run(*words):
        return in_folder(
            tmp_path, "benchmark", "run", sums, "--solver", "chat", "--live", "--model", "m", *words
        )

    with endpoint(in_turn(says("1"))) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        assert run("--max-tokens", 50).code == 4
        grade(sums, {"a": "1"}, "--results", "results")
        monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/other")
        assert "the model's address" in run("--resume", "--max-tokens", 500).err
        assert run("--resume", "--max-tokens", 500, "--base-url", server.url).code == 0
    assert [each["path"] for each in server.requests] == ["/v1/chat/completions"] * 2


def test_an_endpoint_that_rejects_every_call_stops_the_run(tmp_path, sums):
    ran, requests = chat(tmp_path, sums, in_turn(fails(400, "Tools are not enabled")), "--runs", 50)
    assert (ran.code, len(requests)) == (4, 30) and "Tools are not enabled" in ran.err
