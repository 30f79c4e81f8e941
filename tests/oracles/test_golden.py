"""Tests each kind's output patterns on the real program and on the samples in tests/fixtures/<kind>/.

UPDATE_GOLDEN=1 writes the samples again from the installed programs.
"""

import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from oakbench.catalog import load_catalog
from oakbench.subjects.checkout import Checkout
from oakbench.vcs.oracles import diffs, logs, reads
from tests.support import ROOT
from tests.tools import subject_program

CATALOG = load_catalog()
CASES = pytest.mark.parametrize(
    ("name", "track"), [(kind, track) for kind in CATALOG.kinds for track in CATALOG.semantics.tracks]
)
READS = ("status.dirty", "diff.dirty", "log.recent")


def golden(name, track, operation):
    return ROOT / "tests/fixtures" / name / f"{track}.{operation}.txt"


def real_outputs(name, track, folder):
    """Return the output of each read after two snapshots and a changed, a deleted and an added file."""
    subject = next(s.name for s in CATALOG.subjects.values() if s.kind == name)
    checkout = Checkout(CATALOG.kinds[name], Path(subject_program(subject)), {}, folder / "w", folder / "h")
    checkout.make_folders()

    def run(operation):
        commands = checkout.kind.command_spec(operation, track, None).commands
        outputs = (checkout.require(each, message="A snapshot", limit="20") for each in commands)
        return b"".join(outputs).decode().replace(str(folder), "/trial")

    run("repo.init")
    for file in ("changed.txt", "gone.txt"):
        (checkout.work / file).write_text("first\nold\nlast\n")
        run("snapshot.dirty")
    (checkout.work / "changed.txt").write_text("first\n12345\nlast\n")
    (checkout.work / "gone.txt").unlink()
    (checkout.work / "fresh.txt").write_text("fresh\n")
    return {operation: run(operation) for operation in READS}


def assert_parsed(name, track, outputs):
    patterns = CATALOG.kinds[name].output
    assert sorted(reads.by_line(outputs["status.dirty"], patterns["status"])) == [
        ("added", "fresh.txt"),
        ("deleted", "gone.txt"),
        ("modified", "changed.txt"),
    ]
    lines = diffs.parse(outputs["diff.dirty"], patterns["diff"])["changed.txt"].counts
    assert lines == {b"old": -1, b"12345": 1} or (not lines and track == "agent-default")
    entries = logs.parse(outputs["log.recent"], CATALOG.kinds[name], (), strict=True)
    assert len({entry.id for entry in entries}) == 2 + CATALOG.kinds[name].init_adds_snapshot
    assert [entry.messages for entry in entries[:2]] == [[] if name == "oak" else ["A snapshot"]] * 2


@CASES
def test_the_patterns_parse_the_real_programs_output(name, track, tmp_path):
    outputs = real_outputs(name, track, tmp_path)
    if os.environ.get("UPDATE_GOLDEN"):
        for operation, text in outputs.items():
            golden(name, track, operation).parent.mkdir(parents=True, exist_ok=True)
            golden(name, track, operation).write_text(text, encoding="utf-8")
    assert_parsed(name, track, outputs)


@CASES
def test_the_patterns_parse_the_golden_sample(name, track):
    assert_parsed(name, track, {op: golden(name, track, op).read_text(encoding="utf-8") for op in READS})


LINES = st.lists(
    st.sampled_from(["-- a/x", "++ b/x", "@@ -1 +1 @@", "diff --git a/y b/y", "", "z"]), max_size=6
)


@given(LINES, LINES)
def test_changed_lines_that_look_like_headers_are_not_parsed_as_headers(old, new):
    head = f"diff --git a/f b/f\n--- a/f\n+++ b/f\n@@ -1,{len(old)} +1,{len(new)} @@\n"
    body = "".join(f"{sign}{line}\n" for sign, lines in (("-", old), ("+", new)) for line in lines)
    found = diffs.parse(head + body, ())
    assert list(found) == ["f"]
    assert all(found["f"].counts[line.encode()] == new.count(line) - old.count(line) for line in old + new)


def test_only_a_whole_path_counts_as_mentioned_and_it_may_be_quoted():
    paths = {"a.py", "src/a.py", "é b.py"}
    assert reads.mentioned('M src/a.py\n?? "\\303\\251 b.py"', paths) == {"src/a.py", "é b.py"}
