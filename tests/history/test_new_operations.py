"""A user adds operations with data files alone, and the general oracles prove them."""

import json

import pytest

from tests.support import in_folder, own_lane, run_own, wrapper, write
from tests.tools import subject_program

STORED = ["{operation: repo.init, record: false}", "{operation: snapshot.initial, record: false}"]
NOTE = "edit: {write: {note.txt: 'one'}}"


def declare(folder, oracle, command):
    """Declare the operation `mine.op`, and add its command to the bundled git."""
    forms = [{"commands": [["{bin}", *command]]}]
    write(folder / "data/config/subject_kinds/git.json", json.dumps({"operations": {"mine.op": forms}}))
    operation = {"description": "A test.", "oracle": oracle}
    write(folder / "data/config/command_semantics.json", json.dumps({"operations": {"mine.op": operation}}))


def outcome(ran):
    assert ran.code != 2, ran.err
    return ran.rows[-1]["status"], ran.rows[-1]["detail"] or ran.rows[-1]["skip_reason"]


@pytest.mark.parametrize(
    ("oracle", "expect", "right", "wrong", "reason"),
    [
        (
            "tree",
            "{remove: [note.txt]}",
            ["rm", "note.txt"],
            ["rm", "--cached", "note.txt"],
            "extra note.txt",
        ),
        ("facts", "{prints: ['{id}']}", ["rev-parse", "HEAD"], ["rev-parse", "HEAD:"], "does not say"),
        ("facts", "{prints: ['{commits}']}", ["rev-list", "--count", "HEAD"], ["count-objects"], "say '1'"),
        (
            "facts",
            "{prints: [src], never_prints: [note.txt]}",
            ["ls-files", "src"],
            ["ls-files"],
            "says 'note.txt'",
        ),
    ],
)
def test_a_general_oracle_accepts_the_right_command_and_no_other(
    oracle, expect, right, wrong, reason, tmp_path
):
    found = []
    for folder, command in ((tmp_path / "right", right), (tmp_path / "wrong", wrong)):
        declare(folder, oracle, command)
        found.append(outcome(run_own(folder, [NOTE, *STORED, f"{{operation: mine.op, expect: {expect}}}"])))
    assert found[0] == ("ok", None)
    assert found[1][0] == "invalid" and reason in found[1][1]


@pytest.mark.slow
def test_two_builds_must_print_the_same_and_one_build_alone_proves_nothing(tmp_path):
    declare(tmp_path, "same_output", ["shortlog", "HEAD"])
    steps = [*STORED, "{operation: mine.op, expect: {same_output: true}}"]
    assert outcome(run_own(tmp_path, steps))[1].startswith("needs_two_builds")
    own_lane(tmp_path / "data", steps, lane="gated_metrics: [tool_calls]")
    for cases, broken in (("", []), ("shortlog*) echo more;;", ["invalid"])):
        arms = ["--baseline", "git", "--candidate", wrapper(tmp_path / "new", cases), "--runs", 1]
        ran = in_folder(tmp_path, "devloop", "--data", "data", "--lanes", "mine", *arms, "--format", "json")
        assert [fault["status"] for fault in ran.json["broken"]] == broken


def test_an_exec_can_be_untimed_and_have_a_command_for_each_kind(tmp_path):
    subject_program("jj"), subject_program("fossil")
    steps = [
        *STORED,
        "{exec: [touch, made], record: false}",
        "{exec: {git: ['{bin}', status], jj: ['{bin}', status]}, name: own, expect: {prints: [made]}}",
    ]
    rows = run_own(tmp_path, steps, subjects="git,jj,fossil").rows
    assert {(row["subject"], row["operation"], row["skip_reason"] or row["status"]) for row in rows} == {
        ("git", "own", "ok"),
        ("jj", "own", "ok"),
        ("fossil", "own", "capability_gap:fossil:own"),
    }


def test_a_step_with_a_general_oracle_and_nothing_to_expect_is_refused(tmp_path):
    declare(tmp_path, "facts", ["status"])
    ran = run_own(tmp_path, [*STORED, "operation: mine.op"])
    assert ran.code == 2 and "expect" in ran.err


@pytest.mark.parametrize(
    ("expect", "reason"),
    [("prints: ['{commits}']", "does not say '1'"), ("never_prints: ['{base}']", "has no value")],
)
def test_a_fact_is_no_part_of_a_longer_number_and_needs_a_value(expect, reason, tmp_path):
    step = f"{{exec: [echo, took 1.1 ms], name: own, expect: {{{expect}}}}}"
    status, detail = outcome(run_own(tmp_path, [*STORED, step]))
    assert status == "invalid" and reason in detail
