import errno
import json
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from oakbench.catalog import load_catalog
from oakbench.documents import loading
from oakbench.documents.loading import SCHEMAS
from oakbench.errors import InputError
from oakbench.subjects import load_subjects
from tests.support import ROOT, bench, cli, own_lane, run_own, write

INIT = "operation: repo.init"
ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 12))


def assert_refused(ran, *words):
    assert ran.code == 2
    assert ran.out == ""
    assert all(word in ran.err for word in words), ran.err
    assert ran.err.count("\n") == 1
    assert not list(ran.results.glob("*/rows.jsonl"))


@pytest.mark.parametrize(
    ("step", "words"),
    [
        ("{operation: repo.init, expected_returncode: [1]}", "did you mean 'expected_returncodes'"),
        ("{operation: repo.init, operation: repo.init}", "duplicate key"),
        ("operation: repo.int", "did you mean 'repo.init'"),
        ("opperation: repo.init", "did you mean 'operation'"),
        ("edit: {write: {../x: y}}", "escapes the work directory"),
        ("edit: {remove: [/etc/passwd]}", "escapes the work directory"),
        ("edit: {write: {%s: y}}" % ("x" * 300), "limited to 255 bytes"),
        ("edit: {write: {.git/config: y}}", "inside a store"),
        ("{exec: echo hi, name: e}", "expected a list"),
        ("{exec: [echo hi], name: e}", "no shell splits"),
        ("{exec: [echo, '{wrok}'], name: e}", "did you mean 'work'"),
        ("{exec: [sleep, 1], name: e}", "put it in quotes"),
        ("{exec: [touch, x], name: e, changes_tree: true}", "needs a `check`"),
        ("operation: log.recent", "no repository yet"),
        ("!!python/object/apply:os.getcwd []", "constructor"),
    ],
)
def test_the_error_for_a_bad_step_gives_its_file_line_and_fix(step, words, tmp_path):
    assert_refused(run_own(tmp_path, [step, INIT]), "scenarios/mine.yaml:6:", words)


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("lanes/x.yaml", ALIAS_BOMB, "limit of 100,000 values"),
        ("lanes/x.yaml", "a: " + "[" * 5000 + "]" * 5000, "limit of 32 levels"),
        ("lanes/x.yaml", "#" * 1_000_001, "limit of 1,000,000 bytes"),
        ("lanes/x.yaml", "a: &a [*a]", "no finished anchor"),
        ("lanes/x.yaml", "profiles:\n\tmicro: 1", "x.yaml:2: found a tab"),
        ("lanes/x.yaml", "schema_version: 2", "upgrade oakbench"),
        ("lanes/x.yaml", "schema_version: '1'", "expected 1, found '1'"),
        ("subjects.toml", '[subjects.a]\nkind =\xa0"git"', "line 2 has a no-break space"),
        ("lanes/core.yaml", "gated_metrics: [wall_sm]", "did you mean 'wall_ms'"),
        ("subjects.toml", '[subjects.a]\nkind = "gti"', "subjects.toml:2:"),
        ("subjects.toml", '[subjects.a]\nkind = "git"\nkind = "jj"', "subjects.toml:3: duplicate key kind"),
        ("subjects.toml", '[subjects."../a"]\nkind = "git"', "is not a name"),
        ("subject_kinds/x.json", '{\n"version": 1,\n"version": 2}', "x.json:3: duplicate key"),
        ("subject_kinds/x.json", '{\n"version": 1,\n}', "x.json:3: not valid JSON"),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_file_is_refused(name, text, words, tmp_path):
    write(tmp_path / "data/config" / name, text)
    assert_refused(bench(tmp_path, "--data", "data"), words)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--subjects", "gti"], "did you mean 'git'"),
        (["--subjects", "git,git"], "named twice"),
        (["--scenarios", "tiny"], "tiny_text"),
        (["--profile", "mirco"], "did you mean 'micro'"),
        (["--track", "agent"], "agent-default"),
        (["--runs", "0"], "whole number"),
        (["--rusn", "3"], "did you mean '--runs'"),
        (["--bin", "git"], "NAME=PATH"),
        (["--data", "nowhere"], "oakbench init"),
        (["--config", "nowhere.toml"], "cannot be read"),
    ],
)
def test_a_bad_flag_is_refused(words, message, tmp_path):
    assert_refused(bench(tmp_path, *words), message)


def test_a_switch_to_a_branch_that_no_step_creates_is_refused(tmp_path):
    steps = [INIT, "operation: snapshot.initial", "{operation: branch.switch, branch: nowhere}"]
    assert_refused(run_own(tmp_path, steps), "mine.yaml:8:", "no earlier step creates")


def test_a_results_folder_that_cannot_be_written_is_refused(tmp_path):
    write(tmp_path / "results", "a file")
    assert_refused(bench(tmp_path), "choose another --results")


def test_a_work_directory_inside_a_repository_is_refused_even_through_a_link(tmp_path):
    subprocess.run(["git", "init", "repository"], check=True, capture_output=True)
    (tmp_path / "repository/deep").mkdir()
    (tmp_path / "work").symlink_to(tmp_path / "repository/deep")
    assert_refused(bench(tmp_path), "inside the git repository")


def test_a_fixture_larger_than_the_disk_is_refused(tmp_path):
    own_lane(tmp_path / "data", [INIT])
    write(
        tmp_path / "data/config/lanes/mine.yaml",
        "profiles: {micro: {rounds: 1, scenarios: {s: {file_bytes: 1_000_000_000_000_000}}}}",
    )
    assert_refused(
        bench(tmp_path, "--data", "data", lane="mine", scenarios="s"), "mine.yaml:4:", "free some disk"
    )


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize(
    ("name", "schema"),
    [
        ("scenarios/core.yaml", "scenarios"),
        ("config/subjects.toml", "subjects"),
        ("config/subject_kinds/jj.json", "subject_kind"),
    ],
)
def test_data_files_load_in_other_encodings_and_with_crlf(encoding, name, schema, tmp_path):
    copy = tmp_path / f"mön fichier{(ROOT / name).suffix}"
    copy.write_bytes(
        f"\n{(ROOT / name).read_text(encoding='utf-8')}\n\n".replace("\n", "\r\n").encode(encoding)
    )
    assert loading.load(copy, schema).data == loading.load(ROOT / name, schema).data


@pytest.mark.slow
@pytest.mark.parametrize("name", ["scenarios/mine.yaml", "config/lanes/mine.yaml", "config/subjects.toml"])
@given(at=st.integers(0, 400), cut=st.integers(0, 12), text=st.text("{}[]:,-&*!#'\"\n\t= .a0%", max_size=4))
def test_a_corrupted_file_loads_or_gives_an_error_with_its_path(name, at, cut, text, tmp_path):
    data = own_lane(tmp_path / "data", [INIT, "edit: {modify: 50%}", "{exec: [a], name: b}", "check: [c]"])
    write(data / "config/subjects.toml", '[subjects.a]\nkind = "git"\nbin = "git"\nenv = {A = "{home}"}\n')
    good = (data / name).read_text()
    at %= len(good)
    (data / name).write_text(good[:at] + text + good[at + cut :])
    try:
        assert "mine" in load_catalog(data).lanes
    except InputError as error:
        assert str(error).startswith(str(data))


def test_adding_a_subject_keeps_the_file_and_loses_nothing_on_error(tmp_path):
    config = write(tmp_path / "subjects.toml", "# mine\n")
    add = ["subject", "add", "--config", config, "--bin", 'dir/"é" git', "--kind"]
    assert cli(*add, "git", "a").code == 0
    good = config.read_text()
    for kind, name in (("git", "a"), ("gti", "b"), ("git", "b c")):
        assert cli(*add, kind, name).code == 2
    assert config.read_text() == good
    assert good.startswith("# mine\n")
    assert load_subjects(config)["a"].bin == str(tmp_path / 'dir/"é" git')


@pytest.mark.parametrize("path", sorted(SCHEMAS.iterdir()), ids=lambda path: path.stem)
def test_a_schema_describes_each_key_and_rejects_unknown_keys(path):
    def walk(node):
        if isinstance(node, dict):
            for key, schema in node.get("properties", {}).items():
                assert "description" in schema, key
            if "properties" in node and path.stem != "row":
                assert node["additionalProperties"] is False
            # A conditional only narrows keys that are declared beside it.
            others = (v for k, v in node.items() if k not in ("properties", "if", "then", "else"))
            node = [*node.get("properties", {}).values(), *others]
        if isinstance(node, list):
            for child in node:
                walk(child)

    walk(json.loads(path.read_text()))


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        ("file/verdict.md", "file is not a folder"),
        ("absent/verdict.md", "absent does not exist"),
        ("dangling", "absent does not exist"),
        (".", "it is a folder"),
        ("x" * 300, "File name too long"),
        ("/proc/sys/verdict.md", "cannot be written"),
    ],
)
def test_an_unusable_output_path_is_refused_with_its_cause_before_the_gate_runs(output, cause, tmp_path):
    write(tmp_path / "file", "")
    (tmp_path / "dangling").symlink_to("absent/verdict.md")
    ran = cli("devloop", "--baseline", "git", "--candidate", "git", "--output", output)
    assert ran.code == 2
    assert cause in ran.err
    assert not (tmp_path / "results").exists()


def test_an_unwritable_output_folder_is_reported_as_a_permission_error(tmp_path, monkeypatch):
    def deny_permission(path):  # root can write anywhere, so chmod would not cause this error
        raise PermissionError(errno.EACCES, "Permission denied")

    monkeypatch.setattr(Path, "touch", deny_permission)
    ran = cli("devloop", "--baseline", "git", "--candidate", "git", "--output", "verdict.md")
    assert ran.code == 2
    assert f"no permission to write in {tmp_path}" in ran.err
