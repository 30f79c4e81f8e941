import json
from pathlib import Path

import pytest

from oakbench.benchmarks import load_benchmark
from oakbench.benchmarks.validation import lint_benchmarks
from oakbench.calibration import tasks
from oakbench.documents.data_folders import DataFolders
from tests.benchmarks.making import declare, grade, lines, task
from tests.support import cli, write


def test_wrong_and_missing_answers_count_and_null_ones_are_shown():
    folder = declare([task("right"), task("wrong"), task("missing"), task("unusable", "n/a")])
    ran = grade(folder, {"right": 1, "wrong": "2", "unusable": "1"})
    counts = {key: ran.json[key] for key in ("passed", "total", "score", "missing", "null")}
    assert ran.code == 1
    assert counts == {"passed": 1, "total": 3, "score": 1 / 3, "missing": 1, "null": 1}
    assert "tasks:4: the ground truth 'n/a' holds no number" in ran.json["null_reasons"]["unusable"]
    assert grade(folder, {}, "--tasks", "un*").json["score"] is None
    chosen = grade(folder, {"right": "1", "wrong": "2"}, "--tasks", "right")
    assert (chosen.code, chosen.json["score"], chosen.json["unselected"]) == (0, 1, 1)


@pytest.mark.parametrize(
    ("second", "words"),
    [
        ({"task_id": "frosty", "output": ""}, "a.jsonl:2: unknown task_id 'frosty' (did you mean 'frost'?)"),
        ({"task_id": "frost", "answer": ""}, "a.jsonl:2: no field 'output'"),
    ],
)
def test_a_bad_answer_is_named_with_its_line(second, words):
    write(Path("a.jsonl"), lines({"task_id": "tank", "output": "12"}, second))
    ran = cli("benchmark", "grade", "arithmetic", "--answers", "a.jsonl")
    assert (ran.code, ran.out) == (2, "")
    assert words in ran.err


def test_answers_may_be_a_table():
    Path("a.csv").write_text("Results\nTask ID;Output\ntank;12\nprint-run;11,250\n", encoding="utf-16")
    assert cli("benchmark", "grade", "arithmetic", "--answers", "a.csv").json["passed"] == 2


@pytest.mark.parametrize(
    ("table", "pattern"), [("task_id,output\na,  x", "^  x"), ("task_id, output\na, x", "^x")]
)
def test_an_answer_in_a_table_keeps_its_indent(table, pattern):
    folder = declare([task(answer=pattern)], grader="type: regex")
    assert cli("benchmark", "grade", folder, "--answers", write(Path("a.csv"), table)).json["passed"] == 1


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["arithmetik"], "did you mean 'arithmetic'"),
        (["./absent"], "no such folder"),
        (["arithmetic", "--dataset", "."], "names no public dataset"),
        (["humaneval", "--dataset", "."], "HumanEval.jsonl.gz does not exist"),
        (["stockroom"], "grades a solver's work"),
    ],
)
def test_grade_rejects_an_unknown_or_ungradable_benchmark(words, message):
    ran = grade(words[0], {}, *words[1:])
    assert ran.code == 2
    assert message in ran.err


def test_a_folder_is_never_mistaken_for_the_benchmark_of_its_name():
    declare([task()], folder="arithmetic")
    assert "write ./arithmetic" in grade("arithmetic", {}).err
    assert grade("./arithmetic", {}).json["total"] == 1


def test_a_dataset_replaces_the_source_and_may_replace_the_grader():
    public = "{name: N, url: U, source: {type: csv, revision: v2, file: all.csv}, grader: {type: exact}}"
    folder = declare([task()], more=f"smoke_task: a\ndataset: {public}")
    write(Path("copy/all.csv"), "id,question,answer\nz,Who?,Ines\n")
    assert grade(folder, {"z": "Ines"}, "--dataset", "copy").json["passed"] == 1
    metadata = load_benchmark(folder, dataset="copy").metadata
    assert [metadata[key] for key in ("revision", "smoke_task", "dataset")] == [
        "v2",
        "z",
        {"name": "N", "url": "U"},
    ]


@pytest.mark.slow
def test_a_shortened_grading_calibration_gives_a_figure_but_no_verdict(monkeypatch):
    monkeypatch.setattr(tasks, "_CASES", dict([*tasks._CASES.items()][-1:]))
    (figure,) = cli("calibrate", "grading", "--effort", "0.01%", "--format", "json").json["figures"]
    assert "10 tasks" in figure["what"]
    assert figure["measured"]
    assert figure["met"] is None


def test_benchmark_new_never_overwrites_a_folder():
    assert cli("benchmark", "new", "007", "--data", "data").code == 0
    path = write(Path("data/scenarios/benchmarks/007/test.jsonl"), lines(task()))
    assert cli("benchmark", "new", path.parent).code == 2
    assert grade("007", {"a": "1"}, "--data", "data").json["score"] == 1
    assert "is not a name" in cli("benchmark", "new", "a: b").err
    assert not Path("a: b").exists()


def test_lint_finds_the_faults_of_each_benchmark():
    home, source = "data/scenarios/benchmarks", "type: jsonl, file: tasks, fields: {reference: best}"
    declare([task(best="2"), task("b", "none", best="")], source, more="smoke_task: c", folder=f"{home}/x")
    declare([task()], grader="type: regex, pattern: '('", folder=f"{home}/y")
    declare([task()], more="environment: {files: .}", folder=f"{home}/z")
    expected = [
        "smoke_task 'c'",
        "tasks:1: a: its reference output scores 0",
        "tasks:2: b: the ground truth 'none'",
        "benchmark.yaml:4: grader: '(' is not a regular expression",
        "the solver would be given",
    ]
    found = list(lint_benchmarks(DataFolders((Path("data"),))))
    assert all(words in line for words, line in zip(expected, found, strict=True)), found


def test_a_row_number_may_be_saved_with_a_decimal_point():
    folder = declare([{"question": "x", "answer": 4}])
    answers = write(Path("a.csv"), "task_id,output\n1.0,4\n")
    assert cli("benchmark", "grade", folder, "--answers", answers).json["passed"] == 1


PREDICTIONS = [
    {"instance_id": "a", "model_name_or_path": "some-model", "model_patch": "1"},
    {"instance_id": "b", "model_name_or_path": "some-model", "model_patch": None},
]


@pytest.mark.parametrize(
    "saved",
    [lines(*PREDICTIONS), json.dumps(PREDICTIONS), json.dumps({p["instance_id"]: p for p in PREDICTIONS})],
    ids=["lines", "array", "object"],
)
def test_swebench_predictions_are_read_in_each_of_their_forms(saved):
    folder = declare([task("a"), task("b")])
    result = cli("benchmark", "grade", folder, "--answers", write(Path("preds.json"), saved)).json
    assert (result["passed"], result["missing"]) == (1, 1)
