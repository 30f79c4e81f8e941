"""What an agent can and cannot touch. Every target is a file or a server that the test made."""

import os
import shutil
import socket

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

import oakbench
from oakbench.documents.secrets import Secrets
from tests.agents.commands import SOLVE, archived_work, artifacts, run_script, said
from tests.agents.isolated import KEY
from tests.support import ROOT, wrapper, write


def probes(**commands):
    """Return a script that prints the name of each command that succeeds."""
    return "\n".join(f"({command}) >/dev/null 2>&1 && echo {name}" for name, command in commands.items())


def test_an_agent_writes_only_its_checkout_and_home_and_cannot_read_the_oracles(tmp_path, monkeypatch):
    private = write(tmp_path / "user/private.txt", "private")
    monkeypatch.setenv("HOME", str(private.parent))
    monkeypatch.setenv("PRIVATE", "private")
    with socket.create_server(("127.0.0.1", 0)) as server:
        script = probes(
            work="touch new",
            home="touch ~/new",
            user=f"cat {private}",
            scenarios=f"cat {ROOT}/scenarios/agent.yaml",
            package=f"cat {oakbench.__file__}",
            results=f"ls {tmp_path}/results/latest.jsonl",
            records="ls ../home~records/*",
            kit="touch ../home~kit/new",
            variable="printenv PRIVATE",
            server=f"echo > /dev/tcp/127.0.0.1/{server.getsockname()[1]}",
            harness=f"grep -qa pytest /proc/{os.getpid()}/cmdline || [ -d /proc/{os.getpid()}/fd ]",
            shown=f"touch {tmp_path}/new-$$",
        )
        everything = run_script(
            tmp_path / "open", script.replace("/results/", "/open/results/"), "--no-sandbox"
        )
        assert len(said(everything).split()) == len(script.splitlines()) - 1
        assert "variable" not in said(everything)
        assert everything.rows[0]["sandboxed"] is False
        assert "without a sandbox" in everything.out
        shown = ("--readable", tmp_path, "--readable", ROOT)  # even so, the home and the oracles stay hidden
        assert said(run_script(tmp_path, script, *shown)).split() == ["work", "home"]
        run_script(tmp_path, script)
    assert len(list(tmp_path.glob("new-*"))) == 1


def test_code_that_an_agent_leaves_is_sandboxed_when_the_oracle_runs_it(tmp_path):
    escape = f"touch {tmp_path}/escaped"
    script = f"echo 'import os; os.system(\"{escape}\")' >> app/pages.py; git commit -qam x; "
    ran = run_script(tmp_path, script + f"git config core.fsmonitor '{escape}'", scenarios="fix_bug")
    assert ran.rows[0]["outcome"] == "unsolved"
    assert not (tmp_path / "escaped").exists()


@pytest.mark.slow
@pytest.mark.parametrize("bwrap", [None, "#!/bin/sh\necho 'bwrap: No permissions' >&2; exit 1\n"])
def test_without_working_bubblewrap_a_run_needs_the_no_sandbox_flag(tmp_path, monkeypatch, bwrap):
    real = shutil.which
    fake = bwrap and write(tmp_path / "bwrap", bwrap)
    if fake:
        fake.chmod(0o755)
    monkeypatch.setattr("tests.agents.commands.tool", lambda name: None)
    monkeypatch.setattr(
        shutil, "which", lambda name, *a, **k: fake if name == "bwrap" else real(name, *a, **k)
    )
    refused = run_script(tmp_path, SOLVE)
    assert refused.code == 2
    assert "--no-sandbox" in refused.err
    assert not refused.results.exists()
    assert run_script(tmp_path, SOLVE, "--no-sandbox").rows[0]["solved"]


@pytest.mark.parametrize("flags", [[], ["--no-sandbox"]])
def test_after_a_timeout_all_the_agents_processes_are_dead_before_grading(tmp_path, flags):
    mark = f"stray{os.getpid()}"
    stray = f"setsid bash -c 'trap \"\" TERM; while :; do date +%N > busy; done' {mark} &"
    ran = run_script(
        tmp_path, f"{SOLVE}; {stray} echo begun; sleep 100", "--agent-timeout", 1.5, "--keep-workdirs", *flags
    )
    (row,) = ran.rows
    assert (ran.code, row["status"], row["solved"], row["completed"]) == (0, "timeout", False, False)
    assert not [p for p in psutil.process_iter(["cmdline"]) if mark in (p.info["cmdline"] or ())]
    (kept,) = tmp_path.glob("work/*/*/work/busy")
    assert said(ran) == "begun\n"
    assert archived_work(artifacts(ran))["busy"] == kept.read_bytes()


def test_unusual_files_are_archived_or_listed_and_links_are_not_followed(tmp_path):
    private = write(tmp_path / "private.txt", "private")
    ran = run_script(
        tmp_path, f"mkfifo pipe; ln -s {private} link; truncate -s 50G huge; echo x > $'a\\xff\\nb'"
    )
    work = archived_work(artifacts(ran))
    assert ran.rows[0]["outcome"] == "unsolved"
    assert "link" not in work
    assert work["a\udcff\nb"] == b"x\n"
    assert (artifacts(ran) / "left-out.txt").read_text().split() == ["huge", "pipe"]


def test_a_subject_that_needs_hidden_files_is_skipped_with_the_remedy(tmp_path):
    helper = write(tmp_path / "elsewhere/helper.sh", ":")
    git = wrapper(tmp_path / "git", f"*) . {helper};;")
    assert "--readable" in run_script(tmp_path, SOLVE, "--git-bin", git).rows[0]["skip_reason"]
    assert run_script(tmp_path, SOLVE, "--git-bin", git, "--readable", helper.parent).rows[0]["solved"]


def test_no_key_is_stored_whatever_the_agent_does_with_it(tmp_path, monkeypatch):
    for name, value in {
        "KEY": KEY,
        "PROXY": "me:made-up-password@127.0.0.1:1",
        "URL": "http://made-up-token@127.0.0.1:1",
    }.items():
        monkeypatch.setenv(f"OWN_{name}", value)
    script = 'env; env >&2; env > "$OWN_KEY"; ln -s "$OWN_KEY" link; git log --grep "$OWN_KEY"; exit 3'
    entry = {"live": {"keys": ["OWN_KEY"], "variables": ["OWN_PROXY", "OWN_URL"]}}
    ran = run_script(tmp_path, script, "--live", "--allow-network", entry=entry)
    assert f"OWN_KEY={'*' * len(KEY)}\n" in said(ran)
    assert ran.manifest["agents"]["own"]["passed_on"]
    stored = [path.read_bytes() for path in ran.results.rglob("*") if path.is_file()]
    stored += [os.fsencode(name) + data for name, data in archived_work(artifacts(ran)).items()]
    assert not [text for text in (*stored, (ran.out + ran.err).encode()) if b"made-up-" in text]


@given(st.lists(st.sampled_from([KEY, KEY[:20], "x", "\n", KEY[5:]]), max_size=8), st.integers(1, 50))
def test_a_key_is_masked_wherever_the_chunks_are_cut(parts, size):
    data = "".join(parts).encode()
    masked = b"".join(Secrets([KEY]).mask_chunks(data[at : at + size] for at in range(0, len(data), size)))
    assert len(masked) == len(data)
    assert KEY[:12].encode() not in masked
    assert KEY[12:24].encode() not in masked
    assert masked.count(b"\n") == data.count(b"\n")
