"""Building the revisions of --source, and naming them wherever a subject is accepted."""

import hashlib
import os
import shlex
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from oakbench.catalog import load_catalog
from oakbench.errors import InputError
from oakbench.subjects import reads, trees
from oakbench.subjects.building import Builder, BuildError, BuildSettings
from oakbench.subjects.revisions import WORKING_TREE, SourceRepository
from tests.comparisons.projects import BUILD, LOUDER, Project, lane_flags
from tests.support import bench, cli, git, wrapper, write
from tests.tools import subject_program


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def build(project, name, command="sh build.sh", artifact="git"):
    builder = Builder(BuildSettings(str(project.path), command, artifact), load_catalog())
    return builder.build(builder.source.revision(name))


def test_a_build_is_cached_by_its_files_its_command_and_its_flags(project, monkeypatch):
    first = build(project, "main")
    git(project.path, "commit", "-q", "--allow-empty", "-m", "The same files")
    assert build(project, "main").program == build(project, WORKING_TREE).program == first.program
    assert project.builds == 1 and not build(project, WORKING_TREE).source["modified"]
    build(project, "main", "sh ./build.sh")
    monkeypatch.setenv("CFLAGS", "-O0")
    build(project, "main")
    assert project.builds == 3


def test_a_second_revision_rebuilds_only_what_changed_and_each_keeps_its_own_files(project):
    rules = "%.out: %.in\n\techo $@ >> $(LOG); cp $< $@\ngit: a.out b.out\n\techo cat $(CURDIR)/a.out > git\n"
    rules += "\tchmod +x git\n"
    for name, text in (("Makefile", rules), ("a.in", "one"), ("b.in", "same")):
        write(project.path / name, text)
    old, log = project.commit("Old"), project.path.with_name("made")
    write(project.path / "a.in", "two")
    builds = [build(project, name, f"make LOG={log}") for name in (old, project.commit("New"))]
    assert log.read_text().split() == ["a.out", "b.out", "a.out"]
    assert [subprocess.check_output(["sh", each.program]) for each in builds] == [b"one", b"two"]


PROGRAM = {
    "Makefile": "FLAGS = -DSIZE=1\ngit: a.o b.o\n\tcc -o $@ $^\n%.o: %.c\n\tcc $(FLAGS) -c $<\n",
    "a.c": '#include "n.h"\nint b(void);\nint main(void) { return SIZE + N + b(); }\n',
    "b.c": '#include "n.h"\nint b(void) { return N +\n#include "number.txt"\n; }\n',
    "n.h": "#define N 1\n",
    "number.txt": "1\n",
}


@pytest.mark.slow
@pytest.mark.parametrize("has_access_times", [True, False])
@pytest.mark.parametrize(
    ("edits", "code"),
    [
        ({"Makefile": ("=1", "=11")}, 14),
        ({"n.h": ("1", "11"), "a.c": ("int b", "int  b")}, 24),
        ({"number.txt": ("1", "11")}, 14),
    ],
)
def test_a_change_that_the_makefile_does_not_track_still_reaches_the_program(
    project, edits, code, has_access_times, monkeypatch
):
    if not has_access_times:
        monkeypatch.setattr(reads, "records_reads", lambda _: False)
    for name, text in PROGRAM.items():
        write(project.path / name, text)
    old = project.commit("Old")
    for name, edit in edits.items():
        write(project.path / name, PROGRAM[name].replace(*edit))
    programs = [build(project, name, "make").program for name in (old, project.commit("New"))]
    assert [subprocess.call(each) for each in programs] == [4, code]


def test_an_out_of_date_generated_file_does_not_hide_an_edit(project):
    write(project.path / "Makefile", "git: made\n\tinstall made git\nmade: source\n\tcp source made\n")
    write(project.path / "source", "old"), project.commit("Old"), build(project, "main", "make")
    os.utime(write(project.path / "made", "older"), (1, 1))
    for text in ("edited", "edited again"):
        write(project.path / "source", text)
        assert build(project, WORKING_TREE, "make").program.read_text() == text
    write(project.path / "unrelated", "")
    assert build(project, WORKING_TREE, "make").program.read_text() == "edited again"


def test_a_commit_gets_the_large_files_that_its_repository_holds(project):
    digest = hashlib.sha256(b"the content").hexdigest()
    write(project.path / ".git/lfs/objects" / digest[:2] / digest[2:4] / digest, "the content")
    write(project.path / ".gitattributes", "*.big filter=lfs\n")
    pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:{}\nsize 11\n"
    (
        write(project.path / "-a b.big", pointer.format(digest)),
        write(project.path / "absent.big", pointer.format("0" * 64)),
    )
    tree = build(project, project.commit("Large")).tree
    assert (tree / "-a b.big").read_text() == "the content"
    assert (tree / "absent.big").read_text() == pointer.format("0" * 64)


def test_the_working_tree_has_edits_and_new_files_but_nothing_ignored_or_compiled(
    project, tmp_path, monkeypatch
):
    monkeypatch.setenv("HOME", str(tmp_path)), monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    write(tmp_path / ".config/git/ignore", "*.mine\n")
    for name in ("new file", "git", "secret.mine", os.fsdecode(b"caf\xe9")):
        write(project.path / name, "stale")
    (project.path / "old.o").write_bytes(b"\x7fELF")
    (project.path / "notes/Start").unlink()
    wrapper(project.path / "git.in", LOUDER)
    before, built = project.state(), build(project, WORKING_TREE)
    names = {".gitignore", "build.sh", "git", "git.in", "new file", os.fsdecode(b"caf\xe9")}
    assert set(trees.file_names(built.tree)) == names and LOUDER in built.program.read_text()
    assert built.source["modified"] and project.state() == before


def test_a_build_that_makes_no_program_does_not_get_the_last_one(project):
    build(project, "main")
    project.set_build("exit 0")
    with pytest.raises(BuildError, match="made no git"):
        build(project, WORKING_TREE)


def test_a_build_that_trips_over_an_earlier_one_is_made_again_from_nothing(project):
    project.set_build("mkdir only-once")
    assert all(build(project, project.commit(name)).program.exists() for name in "ab")


def test_a_build_cannot_reach_the_users_repository_from_a_hook(project, monkeypatch):
    project.set_build("git tag made-by-the-build || true")
    project.commit("Tags")
    monkeypatch.setenv("GIT_DIR", str(project.path / ".git"))
    build(project, "main")
    assert not git(project.path, "tag")


ENTRIES = st.dictionaries(
    st.sampled_from(["a", "a/b", "a/b/c", "d"]), st.sampled_from(["1", "2", "x", "link"])
)


@given(st.lists(ENTRIES, min_size=2, max_size=3))
def test_an_updated_tree_holds_exactly_the_new_files_and_never_writes_through_a_link(versions):
    with tempfile.TemporaryDirectory() as folder:
        tree, outside, names = Path(folder, "tree"), Path(folder, "outside"), []
        tree.mkdir(), write(outside / "b", "mine")
        for number, entries in enumerate(versions):
            (source := Path(folder, str(number))).mkdir()
            for name, text in entries.items():
                if not any(str(parent) in entries for parent in Path(name).parents):
                    path = write(source / name, text)
                    path.chmod(0o755 if text == "x" else 0o644)
                    if text == "link":
                        path.unlink(), path.symlink_to(outside)
            names = trees.update_tree(tree, names, source)
            assert trees.tree_digest(tree) == trees.tree_digest(source)
        assert os.listdir(outside) == ["b"] and (outside / "b").read_text() == "mine"


def test_the_default_baseline_is_the_newest_merge_base_with_the_main_branch(project):
    git(project.path, "checkout", "-qb", "topic")
    git(project.path, "update-ref", "refs/remotes/origin/main", fork := project.commit("Pushed by others"))
    project.commit("Mine")
    source = SourceRepository(str(project.path), load_catalog())
    assert source.fork_point(source.head).id == fork
    git(project.path, "branch", "-D", "main"), git(project.path, "branch", "-rD", "origin/main")
    with pytest.raises(InputError, match="name the --baseline"):
        source.fork_point(source.head)


@pytest.mark.slow
def test_a_source_in_mercurial_is_read_too(tmp_path):
    def hg(*words):
        subprocess.run(
            [subject_program("hg"), "--config", "ui.username=test", *words], cwd=folder, check=True
        )

    folder = write(tmp_path / "project/file", "one").parent
    hg("init"), hg("commit", "-qAm", "One"), hg("branch", "-q", "topic"), hg("commit", "-m", "Two")
    write(folder / "file", "edited")
    source = SourceRepository(str(folder), load_catalog())
    old, working = source.fork_point(source.head), source.revision(WORKING_TREE)
    assert (old.subject, source.depth(source.head)) == ("One", 2)
    assert source.line(old, working) == [old.id, source.head.id, WORKING_TREE]
    for revision, text in ((old, "one"), (working, "edited")):
        source.export(revision, files := tmp_path / text, None)
        assert {path.name: path.read_text() for path in files.iterdir()} == {"file": text}


@pytest.mark.slow
def test_the_gate_judges_the_working_tree_and_its_last_command_finds_the_commit(
    project, tmp_path, monkeypatch
):
    git(project.path, "checkout", "-qb", "topic")
    culprit = project.commit("Say more", LOUDER)
    write(project.path / "uncommitted", "")
    monkeypatch.chdir(project.path)
    before = project.state()
    ran = cli("devloop", "--source", ".", *BUILD, *lane_flags(tmp_path), "--guardrail=none", "--runs", 4)
    assert (
        ran.code == 1 and f"against {project.start[:10]}" in ran.out and "with uncommitted changes" in ran.out
    )
    bisect = ran.out.splitlines()[-1]
    assert "--bad working-tree" in bisect
    assert cli(*shlex.split(bisect)[1:], "--format", "json").json["culprit"] == culprit
    assert project.state() == before


def test_a_failed_build_shows_the_end_of_its_log(project):
    project.set_build("seq 100; echo 'walk.c:1: error' >&2; exit 2")
    ran = cli("devloop", "--source", project.path, *BUILD)
    assert ran.code == 4 and ran.err.endswith("  100\n  walk.c:1: error\n") and "\n  5\n" not in ran.err


@pytest.mark.slow
def test_a_run_takes_paths_and_revisions_as_subjects(project, tmp_path):
    git(project.path, "branch", "user@host/topic")
    wrapper(tmp_path / "own/git", "")
    ran = bench(tmp_path, "--source", project.path, *BUILD, subjects="git,own/git,user@host/topic")
    assert (
        ran.code == 0 and ran.manifest["subjects"]["user@host/topic"]["source"]["revision"] == project.start
    )
    assert {(row["subject"], row["subject_kind"]) for row in ran.rows} >= {("own/git", "git")}
    assert cli("replay", ran.results, "--subject", "user@host/topic").code == 0


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--source", "project", "--candidate", "mian", *BUILD], "has no revision 'mian'"),
        (["--source", "project", "--candidate=--all", *BUILD], "has no revision"),
        (["--source", "project", "--operations", "log.cuont", *BUILD], "did you mean 'log.count'"),
        (["--source", "project/notes", *BUILD], "name the top of the repository"),
        (["--source", "project"], "give --build CMD and --artifact PATH"),
        (["--source", "project", "--build", "make"], "--build needs --artifact"),
        (["--source", "project", "--build", "make", "--artifact", "../git"], "within the source tree"),
        (["--baseline", "main", "--candidate", "git"], "add --source"),
        (["--build", "make"], "without --source"),
    ],
)
def test_bad_usage_is_refused_before_any_build(words, message, project):
    ran = cli("devloop", *words)
    assert (ran.code, project.builds) == (2, 0) and message in ran.err


def test_a_dry_run_names_the_revisions_and_builds_nothing(project):
    ran = cli("devloop", "--source", project.path, *BUILD, "--dry-run")
    assert (ran.code, project.builds) == (0, 0) and project.start[:10] in ran.out
