import hashlib
import os

import pytest

from oakbench.documents.files import walk
from tests.support import bench, cli, git, write
from tests.tools import subject_program, tool

ODD_NAMES = [
    "sp ace",
    "é",
    "e\u0301",
    "-dash",
    'q"uote',
    "back\\slash",
    "tab\tname",
    "new\nline",
    "star*",
    "{brace}",
    "x.log",
]
WITH_HISTORY = ["--scenarios", "project_history"]


@pytest.fixture
def source(tmp_path):
    folder = tmp_path / "my project"
    for number in range(12):
        write(folder / f"f{number}.txt", "".join(f"line {line} of {number}\n" for line in range(20)))
    for name in [*ODD_NAMES, os.fsdecode(b"bad\xff"), "nested/.hg/store", "nested/kept", "run.sh"]:
        write(folder / name, "x\n")
    write(folder / "empty", "")
    write(folder / ".gitignore", "*.log\n")
    write(folder / ".gitattributes", "*.txt text eol=crlf\n")
    (folder / "run.sh").chmod(0o755)
    (folder / "link").symlink_to("f0.txt")
    (folder / "out").symlink_to("../../nowhere")
    git(folder, "init")
    git(folder, "add", "--all", "--force")
    git(folder, "update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},module")
    git(folder, "commit", "-m", "first")
    write(folder / "untracked", "x\n")
    return folder


def bench_repo(source, folder, *words, **options):
    return bench(folder, "--repo", source, *words, **{"scenarios": "project"} | options)


def timestamps(folder):
    return {name: (status.st_mtime_ns, status.st_ctime_ns) for name, status in walk(folder)}


@pytest.mark.parametrize("subject", ["git", "oak_installed", "jj"])
def test_odd_files_are_stored_or_listed_as_excluded_and_the_source_is_unchanged(subject, source, tmp_path):
    subject_program(subject)
    before = timestamps(source)
    ran = bench_repo(source, tmp_path, subjects=subject)
    assert {(row["status"], row["detail"]) for row in ran.rows} == {("ok", None)}
    assert timestamps(source) == before
    assert not os.listdir(tmp_path / "work")
    (facts,) = ran.manifest["fixtures"].values()
    excluded = {path for paths in facts["excluded"].values() for path in paths}
    assert {"module", "nested/.hg", ".gitignore"} <= excluded
    assert not {"x.log", "link", "empty", "é"} & excluded
    assert facts["files"] + len(excluded) == len(git(source, "ls-files").splitlines())
    assert facts["revision"] == git(source, "rev-parse", "HEAD").strip()
    assert "leaves out module, nested/.hg: a nested repository" in ran.out


def add_history(source):
    for number in range(8):
        write(source / "f1.txt", "".join(f"line {line} in version{number}\n" for line in range(20)))
        git(source, "commit", "-m", f"Rewrite number {number}", "f1.txt")
    git(source, "tag", "-am", "A release", "v1", "HEAD~2")
    git(source, "branch", "side", "HEAD~3")


def unproved(ran):
    reasons = {(row["operation"], row["detail"] or row["skip_reason"]) for row in ran.rows}
    return {(name, why) for name, why in reasons if why and not why.startswith("capability_gap:")}


@pytest.mark.slow
def test_the_history_refs_and_ignore_rules_are_kept_and_the_source_is_unchanged(source, tmp_path):
    add_history(source)
    before = timestamps(source)
    ran = bench_repo(source, tmp_path, "--keep-workdirs", scenarios=None)
    assert {row["status"] for row in ran.rows} == {"ok"}
    assert timestamps(source) == before
    assert ran.rows[0]["scenario"].startswith("project_history@")
    (checkout,) = (tmp_path / "work").glob("*/*/work")
    for ref in ("v1", "side"):
        assert git(checkout, "rev-list", ref) == git(source, "rev-list", ref)
    assert (checkout / ".gitignore").read_text().startswith("*.log\n")
    assert "leaves out module, nested/.hg/store: a nested repository" in ran.out
    assert cli("run", "core", "--resume", "--results", ran.results).code == 0


@pytest.mark.slow
def test_a_system_that_cannot_import_the_history_is_skipped_with_the_reason(source, tmp_path):
    subject_program("jj")
    ran = bench_repo(source, tmp_path, subjects="git,jj", scenarios=None)
    (reason,) = {row["skip_reason"] for row in ran.by_operation("jj").values()}
    assert ran.code == 0 and reason.startswith("import_failed:") and "UTF-8" in reason


@pytest.mark.slow
def test_a_shallow_clone_is_measured_with_the_history_that_it_has(source, tmp_path):
    add_history(source)
    git(tmp_path, "clone", "--depth=4", source.as_uri(), "shallow")
    ran = bench_repo(tmp_path / "shallow", tmp_path, scenarios=None)
    assert unproved(ran) == set() and "with its 5 commits" in ran.out
    git(tmp_path / "shallow", "fetch", "--deepen=1")
    deeper = bench_repo(tmp_path / "shallow", tmp_path / "deeper", scenarios=None)
    assert "with its 6 commits" in deeper.out and deeper.rows[0]["scenario"] != ran.rows[0]["scenario"]


@pytest.mark.slow
def test_a_new_repository_with_odd_refs_and_an_allow_list_is_proved_on_each_system(tmp_path):
    subject_program("jj"), subject_program("fossil")
    write((folder := tmp_path / "new") / ".gitignore", "*\n")
    for number in range(12):
        write(folder / f"f{number}.txt", "".join(f"line {line} of {number}\n" for line in range(20)))
    git(folder, "init", "--initial-branch=trunk2")
    git(folder, "add", "--all", "--force")
    git(folder, "commit", "-m", "first")
    add_history(folder)
    git(folder, "branch", "dependabot/npm/@babel/core#1")
    git(folder, "update-ref", "refs/remotes/up/trunk2", "HEAD~1")
    ran = bench_repo(folder, tmp_path, "--keep-workdirs", subjects="git,jj,fossil", scenarios=None)
    assert {(name, why.partition(":")[0]) for name, why in unproved(ran)} == {
        ("tree.clean", "not_in_history"),
        ("file.rename", "not_in_history"),
    }
    (checkout,) = (tmp_path / "work").glob("*/*.git/work")
    assert git(checkout, "rev-parse", "up/trunk2") == git(folder, "rev-parse", "HEAD~1")


@pytest.mark.slow
@pytest.mark.parametrize(("lane", "words"), [("workflow", []), ("contention", ["--workers", 2])])
def test_other_lanes_run_on_the_history(lane, words, source, tmp_path):
    add_history(source)
    ran = bench_repo(source, tmp_path, *words, lane=lane, scenarios=None)
    assert (ran.code, unproved(ran)) == (0, set())
    assert "with its 10 commits" in ran.out


@pytest.mark.slow
def test_the_scenarios_name_depends_on_the_revision_and_the_seed(source, tmp_path):
    first = bench_repo(source, tmp_path / "a")
    git(source, "add", "untracked")
    git(source, "commit", "-m", "second")
    assert cli("parity", first.path, bench_repo(source, tmp_path / "b", "--revision", "HEAD~").path).code == 0
    others = (
        bench_repo(source, tmp_path / "c"),
        bench_repo(source, tmp_path / "d", "--revision", "HEAD~", "--seed", 1),
    )
    assert len({run.rows[0]["scenario"] for run in (first, *others)}) == 3
    resumed = cli("run", "core", "--resume", "--results", first.results)
    assert (resumed.code, len(first.rows)) == (0, 11)


@pytest.mark.parametrize("scenario", ["project", "project_history"])
def test_lfs_files_are_measured_with_their_real_bytes_or_listed_as_excluded(scenario, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{os.path.dirname(tool('git-lfs'))}:{os.environ['PATH']}")
    source = write(tmp_path / "source/notes.txt", "a line of text\n" * 20).parent
    git(source, "init")
    git(source, "lfs", "install", "--local")
    git(source, "lfs", "track", "*.bin")
    held, absent = b"\0" * 50_000, b"\1" * 60_000
    (source / "held.bin").write_bytes(held)
    (source / "absent.bin").write_bytes(absent)
    git(source, "add", "--all")
    git(source, "commit", "-m", "first")
    next((source / ".git/lfs").rglob(hashlib.sha256(absent).hexdigest())).unlink()
    ran = bench_repo(source, tmp_path, "--keep-workdirs", scenarios=scenario)
    (checkout,) = (tmp_path / "work").glob("*/*/work")
    assert ran.code == 0
    assert {path.name: path.read_bytes() for path in checkout.glob("*.bin")} == {"held.bin": held}
    assert "has 1 from Git LFS" in ran.out
    assert "leaves out absent.bin: a Git LFS file that the repository does not hold" in ran.out


@pytest.mark.slow
def test_bad_sources_are_refused(source, tmp_path):
    write(source / "far/away", "only here\n")
    git(source, "add", "far")
    git(source, "commit", "-m", "far")
    git(source, "config", "uploadpack.allowFilter", "true")
    git(tmp_path, "clone", "--filter=blob:none", "--sparse", source.as_uri(), "partial")
    (source / "more").mkdir()
    git(tmp_path, "init", "empty")
    for path, words, message in [
        (tmp_path / "empty", WITH_HISTORY, "it has no commits"),
        (source, ["--bin", "git@2.43.0=/usr/bin/git"], "names a release"),
        (source / "more", WITH_HISTORY, "name the top of the repository"),
        (tmp_path / "partial", WITH_HISTORY, "it is a partial clone; to measure its files"),
        (source, [*WITH_HISTORY, "--revision", "nothing"], "cannot read nothing"),
        (source / "more", [], "name the top of the repository"),
        (tmp_path / "partial", [], "missing blob"),
        (tmp_path / "absent", [], "is not a folder"),
        (tmp_path, [], "not a git repository"),
        (source, ["--revision", "nothing"], "cannot read nothing"),
        (source, ["--scenarios", "few_large_binaries"], "needs binaries"),
    ]:
        ran = bench_repo(path, tmp_path, *words)
        assert ran.code == 2
        assert message in ran.err
