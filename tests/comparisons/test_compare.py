"""`oakbench compare`. The answers here rest on gross differences, never on this machine's noise."""

import os
import signal
import stat

import pytest
from hypothesis import given
from hypothesis import strategies as st

from oakbench.comparisons.parameters import listed_values
from tests.support import HOSTILE, alive, cli, git, read_rows, start, wait_for, write
from tests.tools import tool


def rows():
    return read_rows("results/latest.jsonl")


def times(report):
    return {c["subject"]: c for c in report["comparisons"] if c["metric"] == "wall_ms"}


def test_it_stops_when_it_knows_and_its_json_is_the_report_of_its_rows():
    ran = cli("compare", "sleep 0.001", "sleep 0.03", "--format", "json", "--max-runs", 60)
    slower = times(ran.json)["sleep 0.03"]
    assert (ran.code, slower["answer"], slower["baseline"]) == (0, "worse", "sleep 0.001")
    assert 1 < slower["low"] < slower["ratio"] < slower["high"] and 10 <= slower["pairs"] < 60
    assert ran.json == cli("report", "results", "--format", "json").json
    orders = [row["subject"] for row in rows() if row["position"] == 0][:10]
    assert orders.count("sleep 0.03") == 5


def test_the_table_has_time_cpu_and_memory_and_says_that_nothing_checked_the_work():
    ran = cli("compare", "sleep 0.03", "true", "-r", 8)
    assert all(words in ran.out for words in ("time", "CPU", "peak memory", "faster than `sleep 0.03`"))
    assert "Nothing checked the work" in ran.out and len(ran.out.splitlines()) <= 12
    assert {(row["oracle_passed"], row["unchecked"]) for row in rows()} == {(None, True)}
    assert "proved" not in cli("report", "results", "--format", "html").out


@pytest.mark.parametrize(
    ("command", "flags", "reason"),
    [
        ("exit 3", [], "exited 3"),
        ("no-such-program", [], "not found"),
        ("./no-such-program", [], "no such executable"),
        ("echo >> n; test $(wc -l < n) -lt 4 && echo a", [], "exited 1"),
        ("sleep 9", ["--timeout", "0.2"], "killed after 0.2 s"),
        ("echo b", ["--same-output"], "in line 1: 'b', and not 'a'"),
        ("echo b", ["--check", "grep -q a"], "--check `grep -q a` exited 1"),
        ("echo a; true", ["-p", "true", "-p", "false", "-p", "true"], "--prepare `false` exited 1"),
    ],
)
def test_a_command_that_ever_fails_is_never_ranked(command, flags, reason):
    ran = cli("compare", "echo a", command, "printf 'a\\n'", "--runs", 6, "--format", "json", *flags)
    assert ran.code == 1 and set(times(ran.json)) == {"echo a", "printf 'a\\n'"}
    assert reason in ran.json["problems"][0]["reason"] and "is not ranked" in ran.err
    assert command not in times(cli("report", "results", "--format", "json").json)


def test_a_checked_run_says_nothing_of_missing_checks():
    for flags in (["--same-output"], ["--check", "grep -q a"]):
        ran = cli("compare", "echo a", "echo a", "-r", 2, *flags)
        assert ran.code == 0 and "Nothing checked" not in ran.out
        assert {(row["subject"], row["oracle_passed"]) for row in rows()} == {
            ("echo a", True),
            ("echo a (2)", True),
        }


def test_outputs_that_differ_only_far_from_their_start_are_not_the_same():
    ran = cli("compare", "seq 100000", "seq 99999; echo 100001", "--same-output", "-r", 1)
    assert ran.code == 1 and "line 100,000" in ran.said


def test_the_untimed_steps_run_in_order_in_the_users_folder_and_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("MY_SECRET", "hunter2")
    (folder := tmp_path / "there").mkdir()
    steps = [
        w
        for step in ("setup", "prepare", "check", "conclude", "cleanup")
        for w in (f"--{step}", f"echo {step} >> log")
    ]
    before = os.umask(0o077)
    try:
        ran = cli("compare", "echo $MY_SECRET >> log", "--cwd", folder, "-r", 1, "-w", 1, *steps)
    finally:
        os.umask(before)
    each = ["prepare", "hunter2", "check", "conclude"]
    assert ran.code == 0 and (folder / "log").read_text().split() == ["setup", *each, *each, "cleanup"]
    assert stat.S_IMODE((folder / "log").stat().st_mode) == 0o600
    assert not any("hunter2" in path.read_text() for path in tmp_path.glob("results/*/*.json*"))


def test_a_server_that_the_setup_starts_lives_until_the_end(tmp_path):
    ran = cli("compare", "kill -0 $(cat pid)", "--setup", "sleep 60 & echo $! > pid", "-r", 2)
    assert ran.code == 0 and not alive((tmp_path / "pid").read_text())


def test_each_value_of_a_parameter_runs_under_its_own_setup():
    ran = cli("compare", "-L", "n", "a,b", "--setup", "echo {n} > state", "grep -q {n} state", "-r", 4)
    assert ran.code == 0 and {row["subject"] for row in rows()} == {"grep -q a state", "grep -q b state"}


def test_several_commands_are_compared_within_each_value_of_a_parameter():
    ran = cli(
        "compare", "-P", "n", 1, 2, "seq {n}", "seq 1 {n}", "--same-output", "-r", 2, "--format", "json"
    )
    pairs = {name: (c["scenario"], c["baseline"]) for name, c in times(ran.json).items() if c["answer"]}
    assert ran.code == 0 and pairs == {"seq 1 1": ("n = 1", "seq 1"), "seq 1 2": ("n = 2", "seq 2")}


@given(st.lists(st.text("a,\\ "), min_size=1))
def test_a_list_of_values_reads_back_whatever_was_escaped(values):
    assert listed_values(",".join(v.replace("\\", "\\\\").replace(",", "\\,") for v in values)) == values


def test_all_commands_get_a_shell_if_one_needs_it_and_else_none_does():
    cli("compare", "echo 'a|b'", "true", "-r", 1)
    assert sorted(row["commands"] for row in rows()) == [[["echo", "a|b"]], [["true"]]]
    assert "starting sh" in cli("compare", "true", "cd .", "-r", 1).out
    assert {row["commands"][0][0] for row in rows()} == {"sh"}


def test_the_commands_neither_see_nor_delete_the_rows_and_a_repository_stays_clean(tmp_path):
    git(tmp_path, "init", "-q")
    ran = cli("compare", "test ! -e results", "git clean -fdxq -e cache", "-r", 3)
    assert ran.code == 0 and len(rows()) == 6
    assert "results" not in git(tmp_path, "status", "--short")


@pytest.mark.slow
def test_an_interrupted_comparison_keeps_its_rounds_and_runs_the_cleanup(tmp_path):
    process = start("compare", "echo >> log", "sleep 0.05", "-r", 1000, "--cleanup", "touch cleaned")
    wait_for(lambda: (tmp_path / "log").exists() and len((tmp_path / "log").read_text()) > 2)
    process.send_signal(signal.SIGTERM)
    assert process.wait() == 130 and len(rows()) >= 4 and (tmp_path / "cleaned").exists()


def test_a_hostile_name_stays_text():
    for form in ("table", "markdown", "html"):
        ran = cli("compare", "-n", HOSTILE, "true", "-n", "other", "true", "-r", 1, "--format", form)
        assert (
            ran.code == 0
            and "\x1b" not in ran.out
            and (form == "table" or "<script>" not in ran.out.replace("\\<", ""))
        )


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "name the commands"),
        (["echo 'a"], "no closing quotation"),
        (["true", "--cwd", "nowhere"], "is not a folder"),
        (["a", "b", "c", "-p", "x", "-p", "y"], "once for each"),
        (["true", "-L", "n", "1,2"], "no command has {n}"),
        (["a {n}", "-P", "n", "1", "1e9"], "at most 1,000"),
        (["a {n}", "-P", "n", "1", "nan"], "--parameter-scan needs"),
        (["true", "--same-output"], "a second command"),
        (["true", "-r", "3", "--budget", "1"], "fixed number"),
        (["true", "--prepair", "x"], "did you mean '--prepare'"),
        (["true", "--results", "file/x"], "cannot write results"),
    ],
)
def test_bad_usage_is_refused_before_anything_runs(words, message, tmp_path):
    write(tmp_path / "file", "")
    ran = cli("compare", *words)
    assert ran.code == 2 and message in ran.err and not (tmp_path / "results").exists()


@pytest.mark.slow
def test_explain_names_the_function_that_does_the_new_work_and_its_system_call(tmp_path):
    tool("valgrind"), tool("strace")
    source = """
        #include <unistd.h>
        volatile long sink;
        void new_check(void) { for (int i = 0; i < 500; i++) sink += i; access("/", F_OK); }
        void parse_one(int checks) { if (checks) new_check(); }
        int main(int argc, char **argv) { for (int i = 0; i < 300; i++) parse_one(argc > 1); }
        """
    write(tmp_path / "walk.c", source)
    ran = cli(
        "compare",
        "--setup",
        f"{tool('cc')} -g -o walk walk.c",
        "./walk",
        "./walk check",
        "-r",
        1,
        "--explain",
    )
    lines = [line.split() for line in ran.out.splitlines()]
    assert ["parse_one", "walk.c", "new_check", "0", "300"] in [line[:5] for line in lines]
    assert next(line for line in lines if line[1:3] == ["walk.c", "0"])[0] == "new_check"
    assert [int(line[2]) - int(line[1]) for line in lines if line[:1] == ["access"] and "to" in line] == [300]


def test_a_secret_that_a_command_prints_is_neither_shown_nor_stored(tmp_path, monkeypatch):
    monkeypatch.setenv("DEPLOY_TOKEN", "x" * 70 + "hunter2-abcdef")
    monkeypatch.setenv("DATABASE", "postgres://me:hunter2-ghijk@localhost/db")
    commands = ["echo", "echo $DEPLOY_TOKEN", "echo $DATABASE $DEPLOY_TOKEN; false"]
    ran = cli("compare", *commands, "--same-output", "--runs", 1)
    stored = "".join(path.read_text() for path in tmp_path.glob("results/2*/*.json*"))
    assert ran.code == 1 and "postgres://" in stored and "--same-output would" not in ran.out
    assert not any(part in stored + ran.out + ran.err for part in ("hunter2", "xxx"))


def test_a_new_results_folder_is_ignored_by_git_wherever_the_commands_run(tmp_path):
    git(tmp_path, "init", "-q"), (tmp_path / "sub").mkdir()
    assert cli("compare", "true", "--cwd", "sub", "--runs", 1).code == 0
    assert "results" not in git(tmp_path, "status", "--short")
