"""The examples of docs/benchmark-files.md."""

import json
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from oakbench.benchmarks import graders
from tests.benchmarks.making import grade, register
from tests.support import ROOT, in_folder, write

PAGE = (ROOT / "docs/benchmark-files.md").read_text(encoding="utf-8")
BLOCKS = re.findall(r"^```(\w+)\n(.*?)^```", PAGE, re.M | re.S)
BLOCK_BY_LANGUAGE = dict(BLOCKS)

sandboxed = pytest.mark.usefixtures("bubblewrap")


@pytest.fixture(autouse=True)
def _write_example_files(tmp_path):
    for _, text in BLOCKS:
        if named := re.match(r"# (\S+)\n", text):
            write(tmp_path / named[1], text[named.end() :])


@sandboxed
def test_the_guides_first_commands_print_what_it_shows():
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    ran = subprocess.run(
        ["bash", "-e", "-c", BLOCK_BY_LANGUAGE["sh"]], env=env, capture_output=True, text=True, check=True
    )
    assert json.loads(ran.stdout.splitlines()[-1]) == json.loads(BLOCK_BY_LANGUAGE["json"])


@sandboxed
@pytest.mark.parametrize(("name", "count"), [("capitals", 3), ("filters", 1), ("stockroom", 4)])
def test_the_guides_benchmarks_are_valid(name, count, tmp_path):
    ran = in_folder(tmp_path, "benchmark", "validate", name, "--split", "all")
    assert ran.code == 0
    assert f"{count} of {count} task" in ran.out
    assert "partial" in ran.out


def test_the_guides_subclass_is_found_by_its_entry_point(tmp_path, monkeypatch):
    ((group, points),) = tomllib.loads(BLOCK_BY_LANGUAGE["toml"])["project"]["entry-points"].items()
    register(monkeypatch, tmp_path, f"squares = {points['squares']}", group)
    assert grade("squares", {"n3": "9", "n4": "15"}).json["score"] == 1 / 7
    dry = in_folder(tmp_path, "benchmark", "validate", "squares", "--dry-run")
    assert (dry.code, dry.out) == (0, "squares: 7 tasks would be graded, with no trial\n")
    live = in_folder(tmp_path, "benchmark", "validate", "squares", "--live")
    assert live.code == 2
    assert "--live does not apply to validation" in live.err


def test_the_guides_numbers_are_read_as_shown():
    rows = re.findall(r"^\| `(.*)` \| (-?[\d.]+) \|$", PAGE, re.M)
    assert [graders.matches({"type": "number"}, value, text) for text, value in rows] == [True] * 12
