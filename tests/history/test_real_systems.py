"""Every operation on an imported history, on each real system."""

import subprocess

import pytest

from tests.history.small import faults, run_small
from tests.support import bench, cli, write
from tests.tools import subject_program

EVERY_SYSTEM = {"log.count", "log.walk", "diff.range", "status.clean", "snapshot.dirty"}
MOST_SYSTEMS = EVERY_SYSTEM | {"file.blame", "diff.paths", "branch.merge", "file.rename", "store.gc"}
MUST_RUN = {
    "jj": MOST_SYSTEMS - {"store.gc"} | {"branch.rebase", "remote.fetch", "clone.shallow"},
    "hg": MOST_SYSTEMS - {"store.gc"} | {"clone.checkout", "branch.rebase", "tree.clean", "remote.fetch"},
    "fossil": MOST_SYSTEMS | {"tree.clean", "clone.checkout"},
    "oak_installed": EVERY_SYSTEM - {"log.count", "log.walk"},
}


@pytest.mark.slow
@pytest.mark.parametrize("subject", ["git", "git_current", *MUST_RUN])
def test_every_operation_is_proved_or_is_a_declared_gap(subject, tmp_path):
    subject_program(subject)
    ran = run_small(tmp_path, subjects=subject)
    assert (ran.code, faults(ran)) == (0, [])
    assert not any(row["pipe_faults"] for row in ran.rows)
    proved = {row["operation"] for row in ran.rows if row["status"] == "ok" and row["oracle_passed"]}
    assert proved >= MUST_RUN.get(subject, {row["operation"] for row in ran.rows})


@pytest.mark.slow
def test_a_run_on_a_cached_import_has_no_drift_from_the_run_that_made_it(tmp_path, own_cache):
    runs = [run_small(tmp_path / name, scenarios="file_history,many_refs") for name in ("cold", "warm")]
    assert ["importing history into git" in run.err for run in runs] == [True, False]
    assert cli("parity", *(run.path for run in runs)).code == 0


@pytest.mark.slow
def test_a_replay_script_copies_the_import_and_undoes_what_the_trial_undid(tmp_path):
    ran = run_small(tmp_path, scenarios="diverged_branches")
    script = cli("replay", ran.results).out
    commands = sum(row["tool_calls"] for row in ran.rows)
    done = subprocess.run(["sh", "-c", script], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout.count(", exit 0, ")) == (0, commands), done.stderr


@pytest.mark.slow
def test_a_search_is_not_expected_to_find_a_commit_that_only_moved_the_text(tmp_path):
    shape = "store: packed, commits: 2, moved_files: 2"
    fixture = f"{{version: 1, content: text, files: 2, file_bytes: 900, {shape}}}"
    scenario = f"scenarios: {{moved: {{description: x, fixture: {fixture}, steps: [operation: log.search]}}}}"
    data = write(tmp_path / "data/scenarios/core.yaml", scenario).parents[1]
    assert [row["status"] for row in bench(tmp_path, "--data", data, scenarios="moved").rows] == ["ok"]
