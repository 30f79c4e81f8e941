import re
import tomllib

import pytest
import tomli_w

from oakbench.catalog import load_catalog
from oakbench.subjects.discovery import find_build
from tests.support import ROOT, bench, cli, row, write_rows
from tests.tools import subject_program

RIVALS = ["git_fsmonitor", "git_tuned", "git_durable", "git_lfs", "jj_watchman", "hg_chg"]


@pytest.mark.parametrize("subject", RIVALS)
def test_a_rival_passes_every_oracle(subject, tmp_path):
    subject_program(subject)
    # Use the default work directory, because tmp_path is too long for the daemons' socket paths.
    ran = cli("run", "core", "--subjects", subject, "--scenarios", "few_large_binaries", "--runs", 1)
    ran.results = tmp_path / "results"
    assert {(row["status"], row["detail"], row["skip_reason"]) for row in ran.rows} == {("ok", None, None)}
    has_daemon = subject in ("git_fsmonitor", "jj_watchman", "hg_chg")
    assert {row["daemon_cpu_ms"] is not None for row in ran.rows} == {has_daemon}
    assert ("leaves out that of a daemon" in ran.said) == has_daemon
    assert "flushed to disk" in (details := ran.details) and "maintenance" in details


@pytest.mark.parametrize("subject", RIVALS)
def test_each_proof_fails_without_its_setting(subject, tmp_path):
    subject_program(subject)
    entry = tomllib.loads((ROOT / "config/subjects.toml").read_text())["subjects"][subject]
    entry = entry | {"home_files": {}} | ({"bin": subject_program("hg")} if subject == "hg_chg" else {})
    for index in range(len(entry["proofs"])):
        add_files = {"command": ["sh", "-c", '"$0" add -A', "{bin}"], "otherwise": "set-up"}
        earlier = [add_files] if index else []
        stock = entry | {"proofs": [*earlier, entry["proofs"][index]]}
        (tmp_path / "stock.toml").write_text(tomli_w.dumps({"subjects": {"stock": stock}}))
        catalog = load_catalog(config=tmp_path / "stock.toml")
        build = find_build(catalog.subjects["stock"], catalog)
        assert (build.program, build.skip_reason) == (
            None,
            f"not_effective: {entry['proofs'][index]['otherwise']}",
        )


def test_git_lfs_skips_scenarios_that_need_a_server(tmp_path):
    subject_program("git_lfs")
    ran = bench(tmp_path, lane="mount", subjects="git_lfs", scenarios="full_clone")
    assert {row["skip_reason"] for row in ran.rows} == {"capability_gap:git:remote"}


def test_reports_show_the_best_git_beside_stock_git(tmp_path):
    times = {"git": (10, 10), "git_tuned": (5, 20), "jj": (8, 8)}
    rows = [
        row(subject=name, subject_kind=name.split("_")[0], operation=operation, wall_ms=ms, round=number)
        for name, both in times.items()
        for operation, ms in zip("ab", both, strict=True)
        for number in range(1, 13)
    ]
    path = write_rows(tmp_path / "rows.jsonl", rows)
    best = cli("report", path, "-v").said.partition("against the best git")[2]
    assert best.startswith(" Time the best is best git git change")
    assert re.search(r" a git_tuned 5.00 ms 10.0 ms [^a]* b git ", best)
    assert cli("report", path, "--format=json").json["best"][0]["subject_by_operation"] == {
        "a": "git_tuned",
        "b": "git",
    }
    assert "(git_tuned)" in cli("report", path, "--format=html").out
