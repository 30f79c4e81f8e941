import json

import pytest

from tests.support import OPERATIONS, bench, cli, write
from tests.tools import subject_program

SUBJECTS = ["git", "git_current", "oak_installed", "jj", "hg", "fossil"]
BOTH_TRACKS = ("--track", "agent-default,core-equivalent")
SMALL_PROFILE = """
profiles:
  small:
    rounds: 1
    settle: false
    scenarios:
      tiny_text: {files: 20}
      many_small_files: {files: 60}
      wide_dirty_tree: {files: 40}
      few_large_binaries: {files: 2, file_bytes: 1_100_000}
      many_large_binaries: {files: 4, file_bytes: 100_000}
      deep_history: {commits: 4}
"""


@pytest.mark.slow
@pytest.mark.parametrize("subject", SUBJECTS)
def test_every_scenario_passes_its_oracles_on_both_tracks(subject, tmp_path):
    subject_program(subject)
    write(tmp_path / "data/config/lanes/core.yaml", SMALL_PROFILE)
    # Mercurial is slow to start, so it runs only one scenario of binaries and one of text.
    scenarios, trials = ("few_large_binaries,deep_history", 4) if subject == "hg" else (None, 12)
    ran = bench(
        tmp_path, "--data", "data", "--profile", "small", *BOTH_TRACKS, subjects=subject, scenarios=scenarios
    )
    assert [(r["scenario"], r["operation"], r["detail"]) for r in ran.rows if r["status"] != "ok"] == []
    assert ran.code == 0
    assert [row["operation"] for row in ran.rows] == OPERATIONS * trials
    for row in ran.rows:
        assert row["wall_ms"] > 0
        assert row["peak_rss_bytes"] > 0
        assert row["oracle_depth"] == "full"
        assert (row["store_bytes"] is not None) == row["operation"].startswith(("snapshot", "restore"))
        if row["track"] == "core-equivalent" and not row["compatibility_note"]:
            assert row["information_recall"] in (None, 1), (row["scenario"], row["operation"])


@pytest.mark.slow
@pytest.mark.parametrize("subject", SUBJECTS)
def test_two_runs_of_the_same_code_have_no_drift(subject, tmp_path):
    subject_program(subject)
    folders = tmp_path / "a", tmp_path / "a much longer name, with é"
    runs = [bench(folder, *BOTH_TRACKS, "--seed", len(folder.name), subjects=subject) for folder in folders]
    parity = cli("parity", *(run.path for run in runs))
    assert (parity.code, parity.out) == (0, "PARITY: zero drift in 22 rows\n")


@pytest.mark.parametrize(("subject", "calls"), [("git", ["add", "commit"]), ("oak_installed", ["commit"])])
def test_a_snapshot_records_each_call(subject, calls, tmp_path):
    subject_program(subject)
    snapshot = bench(tmp_path, subjects=subject).by_operation()["snapshot.dirty"]
    assert [command[:2] for command in snapshot["commands"]] == [["{bin}", call] for call in calls]
    assert snapshot["tool_calls"] == len(calls)


def test_oaks_summary_diff_has_a_compatibility_note_and_low_recall(tmp_path):
    subject_program("oak_installed")
    ran = bench(tmp_path, subjects="oak_installed")
    diff = ran.by_operation()["diff.dirty"]
    assert diff["information_recall"] < 0.5
    assert diff["compatibility_note"] in ran.details


def test_the_users_own_configuration_does_not_leak(tmp_path, monkeypatch):
    clean = bench(tmp_path / "clean")
    write(tmp_path / "home/.config/git/ignore", "*.py\n")
    write(tmp_path / "home/.gitconfig", "[status]\nshort = true\n")
    for name, value in {"HOME": "home", "XDG_CONFIG_HOME": "home/.config", "GIT_DIR": "nowhere"}.items():
        monkeypatch.setenv(name, str(tmp_path / value))
    monkeypatch.setenv("LANGUAGE", "de")
    assert cli("parity", clean.path, bench(tmp_path / "leaky").path).code == 0


def test_rows_hold_no_path_of_the_machine(stored):
    assert str(stored.results.parent) not in json.dumps(stored.rows)
    assert subject_program("git") not in json.dumps(stored.rows)
