import contextlib
import fcntl
import json
import os
import pty
import shlex
import struct
import subprocess
import sys
import termios
import zipfile
from pathlib import Path

import pytest

from oakbench.calibration import gates
from oakbench.cli.dispatch import _COMMANDS
from oakbench.runner.setup import harness_digest
from tests.support import ROOT, cli, read_rows, write
from tests.tools import subject_program, tool

SCRIPTS = {"bench": "run", "row_parity": "parity", "regression_report": "report", "devloop": "devloop"}
BUNDLED = "oakbench/_bundled/"
ONE_ROUND = ["run", "core", "--profile", "micro", "--subjects", "git", "--runs", "1"]


def python(*words, **options):
    return subprocess.run([sys.executable, *map(str, words)], capture_output=True, text=True, **options)


@pytest.mark.parametrize("script", SCRIPTS)
def test_each_script_runs_its_subcommand(script):
    assert python(ROOT / f"scripts/{script}.py", "--help").stdout.startswith(
        f"usage: oakbench {SCRIPTS[script]}"
    )


@pytest.mark.parametrize("command", ["", *_COMMANDS])
def test_help_needs_no_dependency(command):
    done = python("-S", "-m", "oakbench", *command.split(), "--help", cwd=ROOT)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.slow
@pytest.mark.parametrize("command", ["run core --subjects git", "devloop --baseline git --candidate git"])
def test_timing_a_subject_imports_no_agent_pipeline_or_benchmark_code(command, tmp_path):
    script = "import sys; from oakbench.cli import main; main(sys.argv[1:]); print(*sys.modules)"
    one_round = ["--profile", "micro", "--scenarios", "tiny_text", "--runs", "1"]
    done = python("-c", script, *command.split(), *one_round, "--workdir", tmp_path / "work")
    assert done.returncode == 0, done.stderr
    assert {row["status"] for row in read_rows(tmp_path / "results/latest.jsonl")} == {"ok"}
    modules = done.stdout.splitlines()[-1].split()
    imported = {name.split(".")[1] for name in modules if name.startswith("oakbench.")}
    assert "vcs" in imported
    assert imported & {"agent_workflow", "pipelines", "benchmarks", "stream_adapters"} == set()


def test_a_script_without_its_dependencies_says_how_to_get_them():
    done = python("-S", ROOT / "scripts/bench.py", "--profile", "micro")
    assert done.returncode == 2
    assert "make setup" in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.slow
def test_the_wheel_works_in_any_directory(tmp_path):
    python("-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT, check=True)
    (wheel,) = tmp_path.glob("*.whl")
    zipfile.ZipFile(wheel).extractall(site := tmp_path / "site")
    packed = {each.filename: each.external_attr >> 16 & 0o100 for each in zipfile.ZipFile(wheel).infolist()}
    for folder, place in (("oakbench", ""), ("config", BUNDLED), ("scenarios", BUNDLED)):
        for path in (ROOT / folder).rglob("*"):
            if path.is_file() and "__pycache__" not in path.parts:
                assert packed.get(f"{place}{path.relative_to(ROOT)}") == path.stat().st_mode & 0o100, path
    env = os.environ | {"PYTHONPATH": str(site)}
    assert python("-c", "import oakbench; print(oakbench.__file__)", env=env).stdout.startswith(str(site))
    for words in (
        ONE_ROUND,
        ["report", "results", "-o", "r.html"],
        ["replay", "results"],
        ["init", "d"],
        ["lint"],
    ):
        done = python("-m", "oakbench", *words, env=env)
        assert done.returncode == 0, done.stderr
    manifest = json.loads(next(Path("results").glob("*/manifest.json")).read_text())
    assert manifest["harness_digest"] == harness_digest()  # or a cluster would refuse a worker's wheel


@pytest.mark.slow
def test_a_terminal_gets_a_progress_bar_and_a_pipe_does_not():
    main, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 100, 0, 0))
    with subprocess.Popen(
        [sys.executable, "-m", "oakbench", *ONE_ROUND], stdout=subprocess.DEVNULL, stderr=terminal
    ):
        os.close(terminal)
        drawn = b""
        with contextlib.suppress(OSError):
            while chunk := os.read(main, 4096):
                drawn += chunk
    os.close(main)
    assert b"0/1" in drawn
    assert "0/1" not in python("-m", "oakbench", *ONE_ROUND).stderr


def test_list_shows_each_kind_of_data():
    out = cli("list").out
    assert all(word in out for word in ("core large", "deep_history", "oak_main", "jujutsu", "wall_ms"))
    assert cli("list", "subject").code == 2


def test_doctor_shows_versions_and_how_to_install_what_is_missing(tmp_path, monkeypatch):
    (tmp_path / "git").symlink_to(subject_program("git"))
    monkeypatch.setenv("OAKBENCH_CACHE", str(tmp_path / "empty"))
    monkeypatch.setenv("PATH", str(tmp_path))
    ran = cli("doctor")
    assert ran.code == 0
    assert "Noise" in ran.out
    assert subprocess.check_output(["git", "--version"], text=True).split()[2] in ran.out
    assert "oakbench subject install jj" in ran.out
    assert "put chg on PATH" in ran.out
    assert f"data: {ROOT}\n" in ran.out
    assert f"schemas: {ROOT}/oakbench/schemas\n" in ran.out


def test_doctor_goes_on_past_an_agent_that_is_declared_wrongly(tmp_path, monkeypatch):
    agents = """
        [agents.a]
        command = ["sh"]
        adapter = "absent:A"
        [agents.b]
        bin = "./b.py"
        command = ["{python}", "{bin}"]
        """
    write(tmp_path / "data/config/agents.toml", agents)
    monkeypatch.setenv("OAKBENCH_CACHE", str(tmp_path / "empty"))
    monkeypatch.setenv("PATH", str(tmp_path))
    out = cli("doctor", "--data", tmp_path / "data").said
    assert "on PYTHONPATH" in out
    assert "b.py is not a readable file" in out
    assert "Noise" in out


@pytest.mark.parametrize(
    ("words", "near"),
    [("run core --rnus", "--runs"), ("benchmark list --dta", "--data"), ("agent install --dta", "--data")],
)
def test_the_error_for_a_misspelt_flag_suggests_a_flag_of_the_same_action(words, near):
    ran, command = cli(*words.split()), words.removesuffix(" core --rnus").removesuffix(" --dta")
    assert ran.code == 2
    assert f"(did you mean {near!r}?) (see `oakbench {command} --help`)" in ran.err


@pytest.mark.parametrize(
    "words",
    ["lint --data", "report", "run core --resume --results", "subject add x --kind git --bin git --config"],
)
def test_an_inaccessible_path_is_bad_input(words):
    """A name that is too long stands in for a folder without permissions, which would not stop root."""
    ran = cli(*words.split(), "x" * 300)
    assert ran.code == 2
    assert "xxx" in ran.err


def test_a_current_directory_that_is_gone_is_bad_input(tmp_path, monkeypatch):
    (tmp_path / "gone").mkdir()
    monkeypatch.chdir(tmp_path / "gone")
    (tmp_path / "gone").rmdir()
    ran = cli(*ONE_ROUND)
    assert ran.code == 2
    assert "no longer exists" in ran.err


def test_subject_add_prints_a_command_that_compares_the_new_subject(tmp_path):
    cli("init", "my data")
    add = ["subject", "add", "next", "--kind", "git", "--bin", "git", "--data", "my data"]
    words = shlex.split(cli(*add, "--config", "my.toml").out.partition("next: oakbench")[2])
    assert words == ["run", "core", "--subjects", "git,next", "--data", "my data", "--config", "my.toml"]
    assert cli(*words, "--dry-run").code == 0


def test_the_install_hint_for_a_users_own_package_mentions_the_data_flag(tmp_path, monkeypatch):
    write(tmp_path / "d/config/packages.toml", '[packages.p]\nversion = "1.0"\nprogram = "p"\nconda = "p"')
    write(tmp_path / "d/config/subjects.toml", '[subjects.s]\nkind = "git"\npackage = "p"')
    write(tmp_path / "d/config/agents.toml", '[agents.a]\ncommand = ["{bin}"]\npackage = "p"')
    monkeypatch.setenv("OAKBENCH_CACHE", str(tmp_path / "empty"))
    monkeypatch.setenv("PATH", str(tmp_path))
    out = cli("doctor", "--data", "d").out
    for remedy in (
        "subject install p, with the same --data",
        "agent install a, with the same",
        "install jj)",
    ):
        assert remedy in out


def test_installing_a_subject_installs_its_tools(tmp_path, monkeypatch):
    monkeypatch.setenv("OAKBENCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", str(tmp_path))
    ran = cli("subject", "install", "git_lfs")
    assert ran.code == 1
    assert [line.split()[1] for line in ran.err.splitlines()] == ["git", "git-lfs"]


def test_a_failed_install_leaves_nothing_that_looks_installed(tmp_path, monkeypatch):
    failing_cargo = '#!/bin/sh\n/bin/mkdir -p "$6/bin"; /bin/cp /bin/true "$6/bin/oak"; exit 1\n'
    write(tmp_path / "cargo", failing_cargo).chmod(0o755)
    monkeypatch.setenv("OAKBENCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", str(tmp_path))
    ran = cli("subject", "install", "oak_installed")
    assert ran.code == 1
    assert "was not installed" in ran.err
    assert list((tmp_path / "cache/subjects").glob("oak*")) == []


def test_calibration_gives_a_figure_for_each_part(monkeypatch):
    tool("hyperfine")
    tool("time")
    monkeypatch.setattr(gates, "SLOWED", gates.SLOWED[-1:])  # for speed
    ran = cli("calibrate", "quick", "growth", "scale", "gate", "--effort", "0.1%", "--format", "json")
    figures = {figure["what"]: figure for figure in ran.json["figures"]}
    assert [name for name, figure in figures.items() if not figure["measured"]] == []
    assert ran.code == any(figure["met"] is False for figure in figures.values())
    for name in (
        "time of `true` over hyperfine's",
        "report on 1,000 rows",
        "peak memory of the harness with 20 and 50 files",
        "hyperfine, one operation 1.3x: different",
    ):
        assert name in figures
    assert figures["replays, identical: PASS"]["met"] is None


def test_calibration_says_what_it_could_not_measure(tmp_path, monkeypatch):
    monkeypatch.setenv("OAKBENCH_CACHE", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    ran = cli("calibrate", "clock")
    assert ran.code == 4
    assert "oakbench subject install hyperfine" in ran.out
