"""BFCL, with the real package's tasks and checkers."""

import json
from collections import Counter
from pathlib import Path

import pytest

from oakbench.benchmarks import Trajectory, load_benchmark
from tests.benchmarks.making import lines
from tests.evaluation.endpoint import chat, says
from tests.support import cli, write
from tests.tools import tool

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def bfcl():
    tool("bfcl"), tool("bwrap")
    return load_benchmark("bfcl")


def task_of(bfcl, task_id):
    return next(task for task in bfcl.test if task.task_id == task_id)


def graded(bfcl, task_id, output):
    text = output if isinstance(output, str) else json.dumps(output)
    return bfcl.grade([Trajectory(task_of(bfcl, task_id), text)])[0]


def reference(bfcl, task_id):
    return json.loads(bfcl.reference_output(task_of(bfcl, task_id)))


def test_in_every_category_the_reference_passes_and_no_call_passes_only_where_none_is_wanted(bfcl):
    counts = Counter(map(bfcl.category_of, bfcl.test))
    assert (len(counts), counts.total()) == (17, 4441)
    for task in {bfcl.category_of(task): task for task in bfcl.test}.values():
        right, empty = bfcl.grade([Trajectory(task, bfcl.reference_output(task)), Trajectory(task, "[]")])
        assert (right.metrics["accuracy"], empty.metrics["accuracy"]) == (1, "irrelevance" in task.task_id)


def test_calls_may_be_json_or_python_and_a_mistake_gets_the_checkers_reason(bfcl):
    (((name, arguments),),) = (call.items() for call in reference(bfcl, "simple_python_1"))
    python = f"[{name}({', '.join(f'{key}={value!r}' for key, value in arguments.items())})]"
    forms = [{name.replace(".", "_"): json.dumps(arguments)}], python
    assert "." in name and [graded(bfcl, "simple_python_1", form).metrics["accuracy"] for form in forms] == [
        1,
        1,
    ]
    assert "Missing required parameter" in graded(bfcl, "simple_python_1", [{name: {}}]).cause


PATCH = "setattr(__import__('sys').modules['checker_process'], 'check', lambda *_: None)"


@pytest.mark.parametrize(
    ("task_id", "output"),
    [
        ("simple_python_0", f"[f(x=0 + ({PATCH} or 1))]"),
        ("multi_turn_base_0", [[[{f"{PATCH} or ls": {}}]]] * 4),
        ("multi_turn_base_0", [[[{"ls": {f"a={PATCH}, b": 1}}]]] * 4),
        (
            "multi_turn_base_0",
            [
                [
                    [
                        {
                            "execute_multi_turn_func_call": {
                                "func_call_list": [PATCH],
                                "initial_config": {},
                                "involved_classes": [],
                                "model_name": "m",
                                "test_entry_id": "t",
                            }
                        }
                    ]
                ]
            ]
            * 4,
        ),
    ],
)
def test_an_answer_cannot_run_code_in_the_checker(bfcl, task_id, output):
    assert graded(bfcl, task_id, output).metrics["accuracy"] == 0
    assert graded(bfcl, "simple_python_0", "[]").metrics["accuracy"] == 0


def test_a_task_starts_from_the_same_state_each_time(bfcl):
    turns = reference(bfcl, "multi_turn_base_0")
    outputs = turns, [*turns[:-1], []], turns
    assert [graded(bfcl, "multi_turn_base_0", each).metrics["accuracy"] for each in outputs] == [1, 0, 1]


def test_a_chat_goes_through_the_turns_and_gets_a_held_back_function_when_it_is_due(bfcl, tmp_path):
    turns = reference(bfcl, "multi_turn_miss_func_0")

    def answer(request):
        (calls,) = turns[sum(message["role"] == "user" for message in request["messages"]) - 1]
        is_due = calls and request["messages"][-1]["role"] == "user"
        return says(calls=[next(iter(call.items())) for call in calls]) if is_due else says("Done.")

    ran, requests = chat(tmp_path, "bfcl", answer, "--tasks", "multi_turn_miss_func_0")
    assert (ran.rows[0]["solved"], ran.rows[0]["category"]) == (True, "multi_turn_miss_func")
    assert len(requests[0]["tools"]) < len(requests[-1]["tools"])
    assert "current_working_directory" in requests[1]["messages"][2]["content"]


def test_the_packages_own_result_files_are_scored_by_category(bfcl):
    records = (
        {"id": "simple_python_0", "result": reference(bfcl, "simple_python_0")},
        {"id": "irrelevance_0", "result": "I cannot."},
    )
    tasks = ["--tasks", "simple_python_[01]", "--tasks", "irrelevance_0"]
    found = cli(
        "benchmark", "grade", "bfcl", *tasks, "--answers", write(Path("a.json"), lines(*records))
    ).json
    scores = {name: each["score"] for name, each in found["solvers"][0]["by_category"].items()}
    assert scores == {"simple_python": 0.5, "irrelevance": 1}


def test_a_reply_that_was_cut_before_it_began_is_no_refusal_to_call(bfcl, tmp_path):
    replies = iter([says(reason="length"), says("None of them fits.")])
    ran, _ = chat(tmp_path, "bfcl", lambda _: next(replies), "--tasks", "irrelevance_[01]")
    assert [row["solved"] for row in ran.rows] == [False, True] and "1 trial had a reply cut off" in ran.out
