"""`oakbench show`, the causes of failures, and the diff of a solver's work."""

import os
import re
import shlex
import shutil

import pytest

from oakbench.agent_workflow.changes import StartingFiles
from oakbench.benchmarks.causes import cause_in, missing_program
from oakbench.documents.secrets import Secrets
from tests.support import HOSTILE, bench, cli, write
from tests.tasks.making import SOLVE, TEST, run, task
from tests.tools import tool

NOISY_TEST = f"echo starting; echo FAILED word; echo ending; {TEST}"


@pytest.mark.slow
def test_a_failure_gives_its_cause_and_a_command_that_prints_the_whole_trial(tmp_path):
    task(tmp_path, "-one", test=NOISY_TEST)
    ran = run(tmp_path, good=SOLVE, bad=f"echo {shlex.quote(HOSTILE)} | tee out.txt; rm given.txt")
    (command,) = re.findall(r"with 0 of 1: FAILED word.* See `(.*)`", ran.said)
    shown = cli(*shlex.split(command)[1:]).out
    for part in (
        "Prompt\n  Write the right word",
        "  -given",
        "  +=<script>",
        "Verifier's output\n  starting",
        "  time ",
    ):
        assert part in shown
    assert "\x1b" not in shown and "\u202e" not in shown
    listed = cli("show", ran.results, "--format", "json").json["trials"]
    assert [(each["name"], each["outcome"]) for each in listed] == [
        ("-one/bad/git/1", "unsolved"),
        ("-one/good/git/1", "solved"),
    ]
    assert len(cli("show", "--format", "json", "--", ran.results, "-one").json["trials"]) == 2
    assert "did you mean '-one/bad/git/1'" in cli("show", ran.results, "one/bad/git/1").err
    shutil.rmtree(ran.path.parent / "trials")
    assert "is not beside these rows" in cli(*shlex.split(command)[1:]).out


@pytest.mark.slow
@pytest.mark.parametrize(
    "scripts",
    [
        {"test": "no-such-tool; echo $(($? == 0)) > /logs/verifier/reward.txt"},
        {"test": "set -e; no-such-tool"},
        {"solve": "no-such-tool > out.txt; true"},
        {"docker": "RUN no-such-tool"},
    ],
)
def test_a_task_whose_tool_this_machine_lacks_is_skipped_and_not_faulty(tmp_path, scripts):
    task(tmp_path, **scripts)
    ran = run(tmp_path, action="validate")
    assert ran.code == 4 and "it needs no-such-tool" in ran.out and "0 faulty, 1 skipped" in ran.out


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["codex", "mini-swe-agent"])
def test_an_agents_commands_their_output_and_its_diff_are_shown(tmp_path, agent):
    tool(agent), tool("bwrap")
    ran = bench(tmp_path, "--agents", agent, lane="agent", scenarios="fix_bug")
    shown = cli("show", ran.results, "fix_bug").out
    assert ran.code == 0 and re.search(
        r"Command\n  python3 -B app/test_pages.py\n\nIts output\n(  .*\n)*  passed", shown
    )
    assert "Changes\n  --- app/pages.py" in shown and ".git/" not in shown


def test_a_run_without_trials_is_refused(stored):
    ran = cli("show", stored.results)
    assert ran.code == 2 and "holds no trial" in ran.err


@pytest.mark.parametrize(
    ("line", "program"),
    [
        ("/tests/test.sh: line 4: pytest: command not found", "pytest"),
        ("sh: 1: uv: not found", "uv"),
        ("/usr/bin/env: 'node': No such file or directory", "node"),
        ("/usr/bin/python3: No module named pytest", "pytest"),
        ("sh: 1: ./solution: not found", None),
        ("ModuleNotFoundError: No module named 'solution'", None),
    ],
)
def test_a_missing_program_is_told_from_a_missing_file_of_the_task(line, program):
    assert missing_program(line) == program
    assert (cause_in(["FAILED first\n" + line]) == line) == bool(program)


def test_the_diff_follows_no_link_and_masks_keys(tmp_path):
    root, secret = tmp_path / "root", write(tmp_path / "outside", "not the solver's")
    write(root / "app/same", "1"), write(root / "app/.git/HEAD", "a"), write(root / "app/run", "x\n")
    start = StartingFiles(root, [".git"])
    (root / "app/link").symlink_to(secret), os.mkfifo(root / "app/pipe"), (root / "app/run").chmod(0o755)
    (
        write(root / "app/.git/HEAD", "b"),
        write(root / "etc/key", "hunter2-abc\n"),
        (root / "app/data").write_bytes(b"\0"),
    )
    start.write_diff(tmp_path / "diff", root / "app", Secrets(["hunter2-abc"]))
    assert (tmp_path / "diff").read_text().splitlines() == [
        *("--- /dev/null", "+++ data", "A binary or large file went from 0 to 1 bytes."),
        *("--- /dev/null", "+++ link", "@@ -0,0 +1 @@", f"+a link to {secret}"),
        "run was made executable.",
        *("--- /dev/null", "+++ /etc/key", "@@ -0,0 +1 @@", "+***********"),
    ]
