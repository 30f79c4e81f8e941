"""Each lint code, planted in a pipeline that is otherwise clean."""

import os
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from oakbench.errors import InputError
from oakbench.pipelines import load_pipeline
from oakbench.pipelines.reading import Code
from tests.pipelines.support import codes, faults, fork, gate, join, make, uses
from tests.support import ROOT, cli, write

PIPELINE = """\
meta: {name: legacybench, description: Fix a bug in legacy code and prove it.}
start: study
nodes:
  study:   {type: command, run: [sh, -c, "ls -R > notes.txt"], writes: [notes.txt]}
  builder: {type: agent, prompt: builder.md, reads: [notes.txt]}
  verify:  {type: gate, run: [make, test], max_reloops: 3}
  land:    {type: operation, operation: snapshot.dirty}
edges:
  - {from: study, to: builder}
  - {from: builder, to: verify}
  - {from: verify, to: land, when: proceed}
  - {from: verify, to: builder, when: reloop}
"""
CASES = """\
- gates: {verify: [reloop, proceed]}
  path: [study, builder, verify, builder, verify, land]
"""
FILES = {"pipeline.yaml": PIPELINE, "cases.yaml": CASES, "README.md": "About.", "builder.md": "Fix it."}
LAST = "when: reloop}\n"


def example(folder, *changes):
    for name, text in FILES.items():
        for old, new in changes:
            text = text.replace(old, new, 1)
        write(folder / name, text)
    return folder


def test_the_example_is_clean_and_every_node_has_a_timeout(tmp_path):
    assert faults(example(tmp_path)) == []
    assert {node.timeout_s for node in load_pipeline(tmp_path).nodes.values()} == {600}
    example(tmp_path, ("start:", "timeout_s: 9\nstart:"), ("max_reloops: 3", "timeout_s: 2"))
    assert [node.timeout_s for node in load_pipeline(tmp_path).nodes.values()] == [9, 9, 2, 9]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("pipeline.yaml", ("pipeline.yaml", 1, "P101")),
        ("README.md", ("README.md", 1, "P102")),
        ("cases.yaml", ("cases.yaml", 1, "P103")),
        ("builder.md", ("pipeline.yaml", 5, "P104")),
    ],
)
def test_a_missing_file_or_a_pipe_in_its_place_is_a_fault(tmp_path, name, expected):
    (example(tmp_path) / name).unlink()
    assert faults(tmp_path) == [expected]
    os.mkfifo(tmp_path / name)
    assert faults(tmp_path) == [expected]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("Fix it.", " ", "5 P104"),
        ("  land: ", "\tland: ", "7 P201"),
        ("  land: ", "  study: ", "7 P201"),
        (PIPELINE, "- a list", "1 P201"),
        ("start:", "extends: nowhere.yaml\nstart:", "2 P201"),
        ("start:", "extends: pipeline.yaml\nstart:", "2 P201"),
        (PIPELINE.split("\n")[0], "meta: text", "1 P301"),
        (PIPELINE.split("\n")[0], "#", "1 P301"),
        ("name: legacybench, ", "", "1 P302"),
        ("Fix a bug in legacy code and prove it.", "' '", "1 P303"),
        (PIPELINE[PIPELINE.index("edges:") :], "", "1 P401"),
        ("max_reloops: 3", "max_reloop: 3, timeout: 1", "6 P402, 6 P402"),
        ("max_reloops: 3", "max_reloops: -1", "6 P402"),
        ("max_reloops: 3", "timeout_s: 0", "6 P402"),
        ("type: gate", "type: gait", "6 P402"),
        ("when: proceed", "when: passed", "11 P402"),
        ("start:", "schema_version: 2\nstart:", "2 P402"),
        ("start: study", "start: studdy", "2 P501"),
        (LAST, LAST + "  - {from: ghost, to: land}\n", "13 P502"),
        (LAST, LAST + "  - {from: land, to: ghost}\n", "13 P503"),
        ("edges:", "  island: {type: command, run: [ls]}\nedges:", "8 P504"),
        (", writes: [notes.txt]", "", "5 P506"),
        (LAST, LAST + "  - {from: land, to: study}\n", "13 P601"),
        (LAST, LAST + "  - {from: verify, to: study, when: halt}\n", "13 P601"),
        (LAST, LAST + "  - {from: study, to: land}\n", "13 P602"),
        (LAST, LAST + "  - {from: verify, to: study, when: reloop}\n", "13 P602"),
        ("to: builder}", "to: builder, when: proceed}", "9 P603"),
        (", when: proceed", "", "11 P604"),
        (" run: [make, test],", "", "6 P608"),
        ("[make, test]", "[]", "6 P608"),
        ("[make, test]", "[make test]", "6 P608"),
        ("[make, test]", "[bash, '{pipeline}/gone.sh']", "6 P608"),
        ("snapshot.dirty", "snapshot.dirt", "7 P609"),
        ("snapshot.dirty", "branch.create", "7 P609"),
        ("[make, test]", "['{pyton}', '{work']", "6 P610, 6 P610"),
        ("writes: [notes.txt]", "writes: [notes.txt, ../out]", "4 P611"),
        ("writes: [notes.txt]", "writes: [notes.txt, out/, '*.py']", "4 P611, 4 P611"),
        ("[make, test]", "[bash, '{pipeline}/..']", "6 P611"),
        ("[make, test]", "['{pipeline}/README.md']", "6 P608"),
        ("start:", "extends: /base.yaml\nstart:", "2 P201"),
        ("builder.md", "/etc/hostname", "5 P611"),
        (CASES, "[]", "1 P701"),
        ("{verify: [", "{builder: [", "1 P701"),
        ("verify, land]", "land]", "2 P702"),
        ("[reloop, proceed]", "[reloop]", "1 P702"),
        ("[reloop, proceed]", "[halt, proceed]", "1 P702"),
        ("  path:", "  ending: halted\n  path:", "2 P702"),
    ],
    ids=lambda text: text[:24],
)
def test_one_fault_has_its_own_code_and_line(tmp_path, old, new, expected):
    assert ", ".join(f"{line} {code}" for _, line, code in faults(example(tmp_path, (old, new)))) == expected


SPLIT = {"f": fork("a", "b"), "j": join("a", "b")}


@pytest.mark.parametrize(
    ("edges", "nodes", "code"),
    [
        ("a b, b a", {}, "P505"),
        ("a a", {}, "P505"),
        ("f", {"f": fork("a", "j"), "j": join("a", "f")}, "P605 P606"),
        ("f", {"f": fork("a", "b"), "j": join("a", "b", "ghost")}, "P508"),
        ("f, j z", {"f": fork("a", "b"), "j": join("a")}, "P605"),
        ("f", {"f": fork("a", "b")}, "P605"),
        ("f", {"f": fork("a", "b"), "j": join("a"), "k": join("b")}, "P605"),
        ("f, a c, b c", {"f": fork("a", "b"), "j": join("c")}, "P605"),
        ("f, b f reloop", SPLIT | {"b": gate()}, "P605"),
        ("f, j g, g a reloop", SPLIT | {"g": gate()}, "P605"),
        ("f, b c proceed, b j halt", SPLIT | {"b": gate()}, "P605"),
        ("f z", SPLIT, "P602"),
        ("a j", {"j": join("a")}, "P606"),
        ("g f proceed, g j halt", SPLIT | {"g": gate(), "j": join("a", "b", "g")}, "P606"),
        ("f, b j", SPLIT | {"j": join("a")}, "P606"),
        ("f", SPLIT | {"a": uses(writes="x"), "b": uses(writes="./x")}, "P607"),
        ("a g, g b reloop, b a", {"a": uses(reads="x"), "b": uses(writes="x"), "g": gate()}, "P506"),
        ("g a proceed, g b halt, a b", {"a": uses(writes="x"), "b": uses(reads="x"), "g": gate()}, "P506"),
        ("a", {"a": uses("x", "x")}, "P506"),
    ],
)
def test_a_faulty_graph_gets_the_expected_codes(tmp_path, edges, nodes, code):
    assert codes(make(tmp_path, edges, **nodes)) - {"P702"} == set(code.split())


def test_a_read_from_another_branch_is_refused_and_one_after_the_join_is_not(tmp_path):
    written = SPLIT | {"a": uses(writes="x")}
    assert codes(make(tmp_path, "f", "f a b j", **written, b=uses(reads="x"))) == {"P506", "P607"}
    assert not codes(make(tmp_path, "f, j z", "f a b j z", **written, z=uses(reads="x")))


def test_a_fork_target_must_exist_and_a_join_needs_a_source(tmp_path):
    path = make(tmp_path, "f", **SPLIT) / "pipeline.yaml"
    path.write_text(path.read_text().replace('"targets": [', '"targets": ["ghost",'))
    assert codes(tmp_path) == {"P507"}
    assert codes(make(tmp_path, "a j", j=join())) == {"P402"}


def test_every_fault_is_reported_at_once_and_loading_lists_them(tmp_path):
    example(
        tmp_path,
        ("name: legacybench, ", ""),
        ("writes:", "wrote:"),
        ("snapshot.dirty", "commit"),
        (LAST, LAST + "  - {from: land, to: land}\n  - {from: a, to: b}\n"),
    )
    (tmp_path / "README.md").unlink()
    expected = {"P102", "P302", "P402", "P502", "P503", "P505", "P506", "P609"}
    assert codes(tmp_path) == expected
    with pytest.raises(InputError) as error:
        load_pipeline(tmp_path)
    assert set(re.findall(r"P\d{3}", str(error.value))) >= expected


def test_a_fault_in_a_base_file_is_reported_there_unless_its_node_is_replaced(tmp_path):
    write(tmp_path / "_shared/base.yaml", PIPELINE.replace("snapshot.dirty", "commit"))
    own = "meta: {name: mine, description: Mine.}\nextends: ../_shared/base.yaml\n"
    assert faults(example(tmp_path / "mine", (PIPELINE, own))) == [("base.yaml", 7, "P609")]
    example(tmp_path / "mine", (PIPELINE, own + "nodes: {land: {type: command, run: [ls]}}"))
    assert faults(tmp_path) == []
    assert load_pipeline(tmp_path / "mine").nodes["land"].run == ("ls",)


def test_a_linked_pipeline_finds_its_base_and_helpers_beside_its_real_folder(tmp_path):
    write(
        tmp_path / "real/_shared/base.yaml", PIPELINE.replace("make, test", "sh, '{pipeline}/../_shared/x'")
    )
    write(tmp_path / "real/_shared/x", "true")
    own = "meta: {name: mine, description: Mine.}\nextends: ../_shared/base.yaml\n"
    (tmp_path / "link").symlink_to(example(tmp_path / "real/mine", (PIPELINE, own)))
    assert faults(tmp_path / "link") == []


def test_linting_a_folder_with_no_pipeline_is_an_error(tmp_path):
    (tmp_path / "empty").mkdir()
    for name, words in (("./gone", "no such folder"), ("gone", "no folder"), ("empty", "holds no pipeline")):
        ran = cli("pipeline", "lint", name)
        assert ran.code == 2
        assert words in ran.err
        assert not ran.out


@pytest.mark.slow
def test_a_data_folder_is_linted_however_it_is_named(tmp_path):
    example(tmp_path / "data/scenarios/pipelines/mine", ("start: study", "start: x"))
    for words in (["data"], ["data/scenarios/pipelines"], ["--data", "data"], ["mine", "--data", "data"]):
        ran = cli("pipeline", "lint", *words)
        assert ran.code == 1
        assert "pipeline.yaml:2: P501" in ran.out
    ran = cli("lint", "--data", "data")
    assert ran.code == 1
    assert "pipeline.yaml:2: P501" in ran.out


WORDS = list(re.finditer(r"\[[^]]*\]|\{[^{}]*\}|[\w.]+", PIPELINE + CASES))
JUNK = ["null", "7", "[]", "{}", "[[a]]", "{a: [b]}", "''", "fork", "join", "sources", "x" * 300, "*a", "\0"]


@pytest.mark.slow
@given(st.sampled_from(WORDS), st.sampled_from(JUNK))
def test_a_corrupted_pipeline_gives_faults_and_no_traceback(tmp_path, word, junk):
    text = word.string[: word.start()] + junk + word.string[word.end() :]
    cut = len(PIPELINE) + (len(junk) - len(word[0])) * (word.start() < len(PIPELINE))
    faults(example(tmp_path, (PIPELINE, text[:cut]), (CASES, text[cut:])))


def test_every_code_is_documented_and_tested():
    guide = (ROOT / "docs/pipelines.md").read_text(encoding="utf-8")
    assert re.findall(r"^\| (P\d{3}) ", guide, re.M) == list(Code)
    assert set(re.findall(r"P\d{3}", Path(__file__).read_text(encoding="utf-8"))) == set(Code)
