"""Each bundled pipeline solves its benchmark's task, with a real agent CLI on the scripted model."""

import re
import shlex
import subprocess
import tarfile

import pytest

from tests.agents.commands import artifacts
from tests.support import ROOT, cli, in_folder, write
from tests.tools import subject_program, tool

NAMES = sorted(path.name for path in (ROOT / "scenarios/pipelines").glob("[!_]*"))
ONCE = ["study", "builder", "verify", "land"]
HALF = ("--play", "half")


def solve(folder, name, *words):
    tool("bwrap"), tool("codex")
    ran = in_folder(
        folder, "benchmark", "run", name, "--solver", f"pipeline:{name}", "--agents", "codex", *words
    )
    assert ran.code == 0 or words == HALF, ran.err
    (index,) = (index for index, row in enumerate(ran.rows) if row.get("path"))
    return ran.rows[index], artifacts(ran, index)


def test_bundled_pipelines_lint_clean_and_are_named_as_their_folders():
    assert cli("pipeline", "lint").out == f"0 lint errors in {len(NAMES)} pipelines\n"
    assert all(cli("pipeline", "show", name).out.startswith(f"{name}: ") for name in NAMES)


@pytest.mark.parametrize("name", NAMES)
def test_each_task_distinguishes_the_reference_from_a_partial_solution(tmp_path, name):
    tool("bwrap")
    ran = in_folder(tmp_path, "benchmark", "validate", name)
    assert ran.code == 0, ran
    assert "1 of 1 task valid" in ran.out, ran
    assert "partial 1" in ran.out, ran


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("swebench", ONCE),
        ("featurebench", ONCE),
        ("programbench", ["study", "builder", "verify", "reviewer", "approve", "land"]),
    ],
)
def test_a_bundled_pipeline_solves_its_task(tmp_path, name, path):
    row, _ = solve(tmp_path, name)
    assert (row["solved"], row["path"], row["ending"]) == (True, path, "finished")


def test_a_reloop_carries_the_gates_output_and_only_the_fix_is_committed(tmp_path):
    row, stored = solve(tmp_path, "legacybench", "--play", "half,reference")
    assert (row["solved"], row["path"], row["ending"]) == (True, ONCE[:3] + ONCE[1:], "finished")
    first, second = ((stored / f"builder.{visit}/prompt.md").read_text() for visit in (1, 2))
    assert "LAYOUT.txt" in first
    assert "This is legacy code" in first
    assert "AC0002 -2.75" in second
    assert "AC0002" not in first
    with tarfile.open(stored / "work.tar.gz") as archive:
        archive.extractall(tmp_path / "left", filter="tar")
    (work,) = (path.parent for path in (tmp_path / "left").rglob("settle.py"))
    landed = [subject_program("git"), "-C", work, "show", "--name-only", "--format=%s"]
    assert subprocess.check_output(landed, text=True).split() == ["Solve", "the", "task", "settle.py"]
    assert not (work / ".oakbench-notes").exists()


@pytest.mark.parametrize(("play", "solved"), [("reference", True), ("half", False)])
def test_the_score_comes_from_the_verifier_and_not_the_gate(tmp_path, play, solved):
    row, _ = solve(tmp_path, "terminalbench", "--play", play)
    assert (row["solved"], row["path"], row["ending"]) == (solved, ONCE, "finished")


def test_the_guides_example_runs(tmp_path):
    tool("bwrap"), tool("codex")
    guide = (ROOT / "docs/pipelines.md").read_text(encoding="utf-8")
    for text in re.findall(r"^```(?:yaml|markdown)\n(.*?)^```", guide, re.M | re.S):
        write(tmp_path / "mine/scenarios/pipelines/careful" / text.split()[1], text)
    lint, show, run, _live = (shlex.split(line) for line in re.findall(r"^oakbench (.*)", guide, re.M))
    assert cli(*lint).code == cli(*show).code == 0
    (row,) = (row for row in in_folder(tmp_path, *run).rows if row.get("path"))
    assert row["solved"]
    assert f"path: [{', '.join(row['path'])}]" in guide
    assert row["path"].count("builder") == 2
