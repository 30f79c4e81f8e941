"""Generated histories, their cache, and the checkpoint that lets a trial repeat a step."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oakbench.documents.files import walk
from oakbench.errors import InputError
from oakbench.fixtures.history import HistoryRecipe
from oakbench.subjects import cache
from oakbench.vcs.checkpoint import Checkpoint
from tests.support import git, write


@settings(max_examples=15)
@given(
    commits=st.integers(1, 60),
    files=st.integers(1, 20),
    merge_every=st.sampled_from([0, 6, 10]),
    rename_every=st.sampled_from([0, 1, 7]),
    branches=st.integers(0, 9),
    tags=st.integers(0, 9),
)
def test_a_generated_history_has_the_sizes_of_its_recipe(**sizes):
    recipe = HistoryRecipe(version=1, content="text", file_bytes=300, **sizes)
    with tempfile.TemporaryDirectory() as folder:
        git(folder, "init", "--bare")
        subprocess.run(
            ["git", "fast-import", "--quiet"], cwd=folder, input=b"".join(recipe.stream()), check=True
        )

        def count(*words):
            return len(git(folder, *words).splitlines())

        assert count("rev-list", "main") == recipe.commits
        assert count("ls-tree", "-r", "main") == recipe.files + 2  # and the rules and the CI script
        assert (count("branch"), count("tag")) == (recipe.branches + 1, recipe.tags)
        if recipe.merge_every and recipe.commits > 30 and recipe.files > 3:
            assert count("rev-list", "--merges", "main") > 0


def fill(entry):
    (entry / "data").write_bytes(os.urandom(400_000))


def as_if_in_a_later_run():
    while cache._in_use:
        cache._in_use.popitem()[1].close()


def test_the_cache_evicts_what_was_used_least_recently_and_never_what_is_in_use(own_cache, monkeypatch):
    monkeypatch.setenv(cache.REPOSITORIES.limit_variable, "0.001")

    def kept():
        return sorted(entry.name for entry in own_cache.iterdir() if entry.is_dir())

    for age, name in enumerate("ba", 1):
        os.utime(cache.cached(name, fill) / "size", (1000 - age, 1000 - age))
    as_if_in_a_later_run()
    cache.cached("a", lambda entry: pytest.fail("it was built again"))
    as_if_in_a_later_run()
    cache.cached("c", fill)
    assert kept() == ["a", "c"]
    cache.cached("d", fill), cache.cached("e", fill)
    assert kept() == ["c", "d", "e"]


def test_an_entry_that_was_left_unfinished_is_built_again(own_cache):
    write(own_cache / "a/half", "")
    assert sorted(os.listdir(cache.cached("a", fill))) == ["data", "listing", "size"]
    with pytest.raises(ZeroDivisionError):
        cache.cached("b", lambda entry: 1 / 0)
    assert not (own_cache / "b").exists()


def test_a_damaged_entry_is_built_again_and_a_folder_that_is_no_entry_is_left_alone(own_cache):
    mine = write(own_cache / "my-project/notes", "mine")
    (cache.cached("a", fill) / "data").write_text("cut short")
    assert (cache.cached("a", fill) / "data").stat().st_size == 400_000
    assert mine.read_text() == "mine"


@pytest.mark.parametrize("limit", ["ten", "-1", "nan"])
def test_a_limit_that_is_no_size_is_refused(limit, own_cache, monkeypatch):
    monkeypatch.setenv(cache.REPOSITORIES.limit_variable, limit)
    with pytest.raises(InputError, match="not a number of gigabytes"):
        cache.cached("a", fill)


CHANGES = st.lists(
    st.tuples(
        st.sampled_from(["write", "remove", "link", "chmod"]), st.sampled_from(["a", "a/b", "a/b/c", "d"])
    ),
    max_size=6,
)


def change(folder, changes, text):
    for action, name in changes:
        path = folder / name
        for parent in reversed(path.relative_to(folder).parents[:-1]):
            if (folder / parent).is_symlink() or (folder / parent).is_file():
                (folder / parent).unlink()
            (folder / parent).mkdir(exist_ok=True)
        is_file = path.is_file() and not path.is_symlink()
        if action == "chmod" and is_file:
            path.chmod(0o755)
        elif not (action == "write" and is_file):
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
        if action == "write":
            path.write_text(text)
        elif action == "link":
            path.symlink_to(text)


def state(folder):
    def facts(path, status):
        content = os.readlink(path) if path.is_symlink() else path.read_text()
        return status.st_mode, status.st_mtime_ns, content

    return {name: (folder / name).is_dir() or facts(folder / name, status) for name, status in walk(folder)}


@given(CHANGES, CHANGES, CHANGES)
def test_a_checkpoint_restores_contents_modes_and_times_however_quick_the_changes(first, second, third):
    with tempfile.TemporaryDirectory() as folder:
        (root := Path(folder, "root")).mkdir()
        checkpoint = Checkpoint(root, (), Path(folder, "saved"))
        change(root, first, "one")
        checkpoint.move_here()
        saved = state(root)
        for changes, text in ((second, "two"), (third, "six")):
            change(root, changes, text)
            checkpoint.restore(checkpoint.changes())
            assert state(root) == saved
