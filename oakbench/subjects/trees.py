"""Hashes, merges, updates and copies the source trees in which revisions are built."""

import filecmp
import hashlib
import os
import shutil
import stat
from collections.abc import Collection, Sequence
from pathlib import Path

from oakbench.documents.files import remove_tree, sha256_of, walk
from oakbench.environment import base_env
from oakbench.execution import run_timed

_INTERMEDIATE_SUFFIXES = (".o", ".a", ".rlib", ".rmeta", ".pyc")
_INTERMEDIATE_FOLDERS = {"incremental", ".fingerprint"}


def file_names(folder: Path) -> list[str]:
    return sorted(name for name, status in walk(folder) if not stat.S_ISDIR(status.st_mode))


def tree_digest(folder: Path) -> str:
    """Hash the names, the bytes and the executable bits of a folder's files."""
    digest = hashlib.sha256()
    for name in file_names(folder):
        path = folder / name
        content = (
            f"link {os.readlink(path)}" if path.is_symlink() else f"{_is_executable(path)} {sha256_of(path)}"
        )
        digest.update(os.fsencode(f"{name}\0{content}\0"))
    return digest.hexdigest()


def _is_executable(path: Path) -> bool:
    return bool(path.stat().st_mode & stat.S_IXUSR)


def changed_files(tree: Path, earlier: Collection[str], source: Path) -> list[str]:
    """Return the files that `update_tree` would add, replace or delete."""
    names = file_names(source)
    deleted = set(earlier).difference(names)
    return [*sorted(deleted), *(name for name in names if not _is_same(source / name, tree / name))]


def update_tree(tree: Path, earlier: Collection[str], source: Path, keep_times: bool = False) -> list[str]:
    """Replace the `earlier` files of `tree` with those of `source`, and return the new names.

    A file that is the same keeps its time, and the others get the present time, so that a build tool redoes
    exactly what has changed. With `keep_times` they get their times in `source`. What a build has added
    stays.
    """
    names = file_names(source)
    for name in set(earlier).difference(names):
        if (path := tree / name).parent.resolve() == tree.resolve() / Path(name).parent:
            remove_path(path)
            for folder in Path(name).parents[:-1]:
                if (tree / folder).is_dir() and not os.listdir(tree / folder):
                    (tree / folder).rmdir()
    for name, status in walk(source):
        new, old = source / name, tree / name
        if stat.S_ISDIR(status.st_mode):
            if old.is_symlink() or not old.is_dir():
                old.unlink(missing_ok=True)
                old.mkdir()
        elif not _is_same(new, old):
            remove_path(old)
            (shutil.copy2 if keep_times else shutil.copy)(new, old, follow_symlinks=False)
    return names


def remove_path(path: Path) -> None:
    if path.is_dir():
        remove_tree(path)
    elif os.path.lexists(path):
        path.unlink()


def _is_same(new: Path, old: Path) -> bool:
    if new.is_symlink() or old.is_symlink():
        return new.is_symlink() and old.is_symlink() and os.readlink(new) == os.readlink(old)
    filecmp.clear_cache()  # it would trust a size and a time
    return (
        old.is_file() and _is_executable(new) == _is_executable(old) and filecmp.cmp(new, old, shallow=False)
    )


def apply_changes(tree: Path, old: Path, new: Path) -> list[str]:
    """Merge the changes from `old` to `new` into `tree`. Return the conflicts, which stay as they are."""
    folders, conflicts = (tree, old, new), []
    names = [set(file_names(folder)) for folder in folders]

    def is_same(name: str, one: int, other: int) -> bool:
        present = [name in names[side] for side in (one, other)]
        return _is_same(folders[one] / name, folders[other] / name) if all(present) else not any(present)

    for name in sorted(names[1] | names[2], key=lambda name: (name in names[2], name)):  # deletions first
        if is_same(name, 1, 2) or is_same(name, 0, 2):
            continue
        path, versions = tree / name, [folder / name for folder in folders]
        is_below_a_file = any(str(parent) in names[0] for parent in Path(name).parents)
        if is_same(name, 0, 1) and not is_below_a_file:
            remove_path(path)
            names[0].discard(name)
            if name in names[2]:
                path.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(new / name, path, follow_symlinks=False)
        elif all(name in each for each in names) and (text := _merged_text(versions)) is not None:
            path.write_bytes(text)
        else:
            conflicts.append(name)
    return conflicts


def _merged_text(versions: Sequence[Path]) -> bytes | None:
    if any(version.is_symlink() for version in versions):
        return None
    merged = run_timed(["diff3", "-m", "-E", *versions], cwd="/", env=base_env(), timeout_s=60)
    return None if merged.returncode or merged.stdout_bytes > len(merged.stdout) else merged.stdout


def relocate_tree(tree: Path, copy: Path, keep: Collection[str]) -> None:
    """Copy a built tree without its intermediate files, apart from those in `keep`.

    Scripts and binaries often hold the path at which they were built, and would run the files of a later
    build. That path is replaced, which works in a binary because both paths are equally long.
    """
    old, new = os.fsencode(tree), os.fsencode(copy)
    assert len(old) == len(new)
    copies: dict[int, Path] = {}
    copy.mkdir()
    for name, status in walk(tree):
        source, target = tree / name, copy / name
        is_intermediate = name.endswith(_INTERMEDIATE_SUFFIXES) or _INTERMEDIATE_FOLDERS & set(
            name.split("/")[:-1]
        )
        if stat.S_ISDIR(status.st_mode):
            target.mkdir()
        elif is_intermediate and name not in keep:
            continue
        elif stat.S_ISLNK(status.st_mode):
            os.symlink(os.readlink(os.fsencode(source)).replace(old, new), target)
        elif status.st_ino in copies:
            target.hardlink_to(copies[status.st_ino])
        elif stat.S_ISREG(status.st_mode):
            target.write_bytes(source.read_bytes().replace(old, new))
            shutil.copystat(source, target)
            copies[status.st_ino] = target
