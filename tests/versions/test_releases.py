"""The oldest and newest releases that each kind claims.

`make releases` installs those that come as binaries. Those that take many minutes to build from a crate are
tested once `make releases ARGS="jj_oldest jj_newest oak_oldest"` has installed them.
"""

import shutil
from pathlib import Path

import pytest

from oakbench.catalog import load_catalog
from oakbench.subjects.packages import is_installed
from tests.history.small import faults, run_small
from tests.support import bench
from tests.tools import require

DATA = Path(__file__).with_name("data")
RELEASES = {
    name: package
    for name, package in load_catalog(DATA).packages.items()
    if not package.bundled and (package.default or is_installed(package))
}
SERVER = {"isolated_parallel_tasks", "merge_conflict", "clone_edit_push_pull"}
GAPS = {
    "git_oldest": SERVER,
    "jj_oldest": SERVER | {"history_archaeology"},
    "jj_before_tracking": {"history_archaeology"},
    "oak_oldest": SERVER,
}
"""The recipes that need a server or an operation that the kind declares only for later releases."""


@pytest.mark.parametrize("name", RELEASES)
@pytest.mark.parametrize(
    ("lane", "scenarios"),
    [("core", "tiny_text"), ("workflow", "history_archaeology,merge_conflict,recovery,clone_edit_push_pull")],
)
def test_a_release_passes_every_oracle_or_has_a_declared_gap(name, lane, scenarios, tmp_path):
    require(is_installed(RELEASES[name]), name)
    ran = bench(tmp_path, "--data", DATA, lane=lane, subjects=name, scenarios=scenarios)
    assert [(r["scenario"], r["operation"], r["detail"]) for r in ran.rows if r["detail"]] == []
    skipped = [row for row in ran.rows if row["status"] == "skipped"]
    assert all(row["skip_reason"].startswith("capability_gap:") for row in skipped)
    assert {row["scenario"] for row in skipped} == GAPS.get(name, set()) & set(scenarios.split(","))


@pytest.mark.parametrize("name", RELEASES)
def test_a_release_imports_a_history_and_works_on_it(name, tmp_path):
    require(is_installed(RELEASES[name]), name)
    shutil.copytree(DATA, tmp_path / "data")
    # Mercurial is slow to start, so it runs only the scenario with the most to go wrong.
    ran = run_small(tmp_path, subjects=name, scenarios="diverged_branches" if "hg" in name else None)
    assert faults(ran) == []
    assert any(row["status"] == "ok" for row in ran.rows)
