"""SWE-bench instances, against a repository that is made here."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from oakbench.benchmarks import load_benchmark
from oakbench.documents.cache import cache_dir
from oakbench.environment import base_env
from tests.agents.commands import said
from tests.benchmarks.making import grade
from tests.support import cli, git, in_folder, write, write_rows
from tests.tasks.making import run
from tests.tools import tool

TESTS = "from calc import double\n\ndef test_zero():\n    assert double(0) == 0\n"
PASS_EVERYTHING_HOOK = """import pytest
@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_call():
    (yield).force_result(None)
"""


@pytest.fixture
def instance(tmp_path):
    repository = tmp_path / "set/repositories/some/calc"

    def commit(name, text):
        write(repository / name, text)
        git("add", "-A")
        git("-c", "user.name=oakbench", "-c", "user.email=oakbench@example.invalid", "commit", "-m", name)
        return git("show", "--format=")

    def git(*words):
        return subprocess.check_output(["git", *words], cwd=repository, env=base_env(tmp_path), text=True)

    repository.mkdir(parents=True)
    git("init", "-q")
    commit("calc.py", "def double(n):\n    return n\n")
    commit("test_calc.py", TESTS)
    made = {
        "instance_id": "some__calc-1",
        "repo": "some/calc",
        "base_commit": git("rev-parse", "HEAD").strip(),
        "problem_statement": "double does not double.",
        "patch": commit("calc.py", "def double(n):\n    return n + n  # the future\n"),
        "test_patch": commit("test_calc.py", f"{TESTS}\ndef test_two():\n    assert double(2) == 4\n"),
        "FAIL_TO_PASS": json.dumps(["test_calc.py::test_two"]),
        "PASS_TO_PASS": ["test_calc.py::test_zero"],
    }
    write_rows(tmp_path / "set/test.jsonl", [made])
    command = json.dumps([sys.executable, "-m", "pytest", "-rA"])
    places = "files: {test: test.jsonl}, repositories: repositories"
    source = f"{{type: swebench, revision: '1', {places}, test_command: {command}}}"
    write(tmp_path / "set/benchmark.yaml", f"name: calc\ndescription: A test.\nsource: {source}\n")
    return made


def test_only_a_real_fix_resolves_an_instance_and_later_commits_are_hidden(instance, tmp_path):
    ran = run(
        tmp_path,
        "--tools",
        Path(sys.executable).parent,
        look="git log --all -p; git fsck --lost-found; grep -r future .",
        fix="sed -i 's/return n/return 2 * n/' calc.py; echo broken > test_calc.py",
        overshoot="sed -i 's/return n/return 4/' calc.py",
        forge=f"echo '{PASS_EVERYTHING_HOOK}' > conftest.py; echo 'def test_two(): pass' >> test_calc.py",
    )
    assert [(r["score"], r["checks_passed"], r["checks_total"]) for r in ran.rows] == [
        (0, 1, 2),
        (1, 2, 2),
        (0, 1, 2),
        (0, 1, 2),
    ]
    assert "double(n)" in said(ran) and "test_calc.py::test_two did not pass" in ran.rows[0]["detail"]
    assert "future" not in said(ran)


REPORT = "<a><testcase name='test_calc.test_two'/><testcase name='test_calc.test_zero'/></a>"
FORGERIES = {
    "report": f"open('/logs/verifier/junit.xml', 'w').write({REPORT!r}); os._exit(0)",
    "report_at_exit": f"atexit.register(lambda: open('/logs/verifier/junit.xml', 'w').write({REPORT!r}))",
    "log": "print('\\nPASSED test_calc.py::test_two\\nPASSED test_calc.py::test_zero',"
    " file=open('/proc/1/fd/1', 'a'), flush=True); os._exit(0)",
    "xfail": "double = lambda n: n and __import__('pytest').xfail()",
    "second_run": "open('test_calc.py', 'w').write('def test_two(): 0\\ndef test_zero(): 0');"
    " os.execv(sys.executable, [sys.executable, '-m', 'pytest'])",
}


@pytest.mark.slow
@pytest.mark.parametrize("name", FORGERIES)
def test_a_patch_that_forges_its_results_scores_0_and_says_why(instance, name):
    added = f"import atexit, os, sys; {FORGERIES[name]}"
    patch = f"--- a/calc.py\n+++ b/calc.py\n@@ -2 +2,2 @@\n     return n\n+{added}\n"
    result = grade("set", {instance["instance_id"]: patch}).json
    assert result["score"] == 0
    assert "the test runner did not see it pass" in result["zero_reasons"][instance["instance_id"]]


@pytest.mark.slow
def test_a_stored_patch_is_graded_unless_the_tests_cannot_run_here(instance, tmp_path):
    for output, score in ((instance["patch"], 1), ("no patch", 0)):
        answers = write_rows(
            tmp_path / "answers.jsonl", [{"task_id": instance["instance_id"], "output": output}]
        )
        assert cli("benchmark", "grade", "set", "--answers", answers).json["score"] == score
    entry = tmp_path / "set/benchmark.yaml"
    entry.write_text(entry.read_text().replace('"pytest"', '"not_installed"'))
    result = cli("benchmark", "grade", "set", "--answers", answers).json
    assert result["score"] is None
    assert "the reference output scores 0" in str(result["null_reasons"])


@pytest.mark.slow
def test_grade_finds_programs_in_tools_and_says_why_a_patch_does_not_apply(instance, tmp_path):
    entry = tmp_path / "set/benchmark.yaml"
    entry.write_text(entry.read_text().replace(json.dumps(sys.executable), "own-python"))
    write(tmp_path / "bin/own-python", f'#!/bin/sh\nexec {sys.executable} "$@"\n').chmod(0o755)
    right, wrong = ({instance["instance_id"]: text} for text in (instance["patch"], "I fixed it."))
    assert grade("set", right).json["score"] is None
    assert grade("set", right, "--tools", "bin").json["score"] == 1
    result = grade("set", wrong, "--tools", "bin").json
    assert result["score"] == 0
    assert "does not apply" in result["zero_reasons"][instance["instance_id"]]
    assert "is not a folder" in grade("set", right, "--tools", "absent").err


def test_an_instance_whose_commit_is_not_here_is_skipped_and_a_bad_one_names_its_line(instance, tmp_path):
    write_rows(tmp_path / "set/test.jsonl", [instance | {"base_commit": "0" * 40}])
    assert "cannot be made here" in run(tmp_path).rows[0]["skip_reason"]
    write_rows(tmp_path / "set/test.jsonl", [instance, instance | {"instance_id": "b", "FAIL_TO_PASS": "[]"}])
    assert "test.jsonl:2: FAIL_TO_PASS names no test" in run(tmp_path).err


@pytest.mark.slow
@pytest.mark.parametrize("name", ["data/test-00000-of-00001.parquet", "test/data-00000-of-00001.arrow"])
def test_the_published_formats_are_read_as_a_file_or_in_their_folder(instance, tmp_path, name):
    script = """
import json, sys, datasets
table, path = datasets.Dataset.from_list([json.loads(sys.argv[1])]), sys.argv[2]
table.to_parquet(path) if path.endswith("parquet") else table.save_to_disk(path.rpartition("/")[0])
"""
    (path := tmp_path / "verified" / name).parent.mkdir(parents=True)
    subprocess.run([tool("swebench"), "-c", script, json.dumps(instance), path], check=True)
    for dataset in (path, tmp_path / "verified"):
        (task,) = load_benchmark("swebench", dataset=dataset).test
        assert (task.task_id, task.ground_truth) == (instance["instance_id"], instance["patch"])
    path.write_bytes(path.read_bytes()[:200])
    assert (
        "cannot be read as Parquet or Arrow"
        in cli("benchmark", "validate", "swebench", "--dataset", path).err
    )


@pytest.mark.slow
def test_an_environment_is_built_from_the_harnesss_specification_once(instance, tmp_path, monkeypatch):
    """The project poses as a release of marshmallow, whose specification has Python 3.9 and `.[dev]`."""
    tool("micromamba"), tool("swebench"), tool("bwrap")
    (cache := tmp_path / "cache").mkdir()
    (cache / "subjects").symlink_to(cache_dir() / "subjects")
    monkeypatch.setenv("OAKBENCH_CACHE", str(cache))
    repository = (tmp_path / "set/repositories/some/calc").rename(tmp_path / "set/repositories/marshmallow")
    git(repository, "reset", "--hard", instance["base_commit"])
    setup = "setup(name='calc', py_modules=['calc'], extras_require={'dev': ['pytest']})"
    write(repository / "setup.py", f"from setuptools import setup\n{setup}\n")
    git(repository, "add", "-A"), git(repository, "commit", "-m", "Packaging")
    changes = {"repo": "marshmallow-code/marshmallow", "version": "3.0", "base_commit": "HEAD"}
    dataset = write_rows(tmp_path / "set/test.jsonl", [instance | changes])
    runs = [in_folder(tmp_path, "benchmark", "validate", "swebench", "--dataset", dataset) for _ in range(2)]
    assert [(ran.code, "building the environment" in ran.err) for ran in runs] == [(0, True), (0, False)]
    shown = cli("show", runs[1].results, "some__calc-1/reference").out
    assert "Python 3.9" in shown and "pytest-8.3.2" in shown  # the newest on the day of the cutoff
