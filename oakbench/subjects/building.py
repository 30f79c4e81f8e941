"""Builds revisions outside the user's checkout, incrementally, and caches each by its files and recipe."""

import contextlib
import fcntl
import logging
import os
import re
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

from oakbench.documents import placeholders
from oakbench.documents.files import read_tail, remove_tree
from oakbench.documents.placeholders import Command
from oakbench.environment import find_program, user_umask
from oakbench.errors import InputError, OakbenchError, RunStoppedError
from oakbench.execution import run_timed
from oakbench.execution.messages import describe_ending
from oakbench.subjects import reads, trees
from oakbench.subjects.cache import BUILDS, cached, digest_of
from oakbench.subjects.discovery import SubjectCatalog
from oakbench.subjects.incremental import LastBuild, names_read
from oakbench.subjects.revisions import WORKING_TREE, Revision, SourceRepository

_FORMAT = 2
"""Raise it when the layout of a cached build changes."""
_TREE, _INSTALLED = "tree", "installed"
_IDLE, _LAST_BUILD, _LOG = "idle", "files.json", "build.log"
_SUBMODULE_LISTS = (".gitmodules", ".hgsub")
_TIMEOUT_S = 6 * 3600
_LOG_LINES, _LOG_BYTES = 25, 20_000
_WORK_FOLDERS_KEPT = 4
_COMPILERS = (("cc", "--version"), ("c++", "--version"), ("rustc", "--version"), ("go", "version"))
_BUILD_VARIABLES = re.compile(
    r"CC|CXX|LD|LDLIBS|(C|CPP|CXX|LD|GO|\w*RUST)FLAGS|CPATH|LIBRARY_PATH|PKG_CONFIG_PATH|CMAKE_\w+|DEVELOPER"
    r"|(NO|USE|WITH)_(?!COLOR|PROXY)\w+|RUSTC|RUSTUP_TOOLCHAIN|CARGO_(PROFILE|BUILD|TARGET)_\w+|GO(ARCH|AMD64)"
)
"""The variables that commonly change what a build makes."""
_REPOSITORY_VARIABLES = (
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_OBJECT_DIRECTORY",
)
"""In a hook, these would lead a build's own git commands to the user's repository."""
_log = logging.getLogger(__name__)


class BuildError(OakbenchError):
    """A revision does not build. The error's notes hold the end of the log."""

    def __init__(self, revision: Revision, problem: str, log: Path) -> None:
        lines = read_tail(log, _LOG_BYTES).decode(errors="replace").splitlines()[-_LOG_LINES:]
        self.summary = f"the build of {revision.short_id} {problem}"
        super().__init__(f"{self.summary}. {log} ends:" if lines else self.summary)
        for line in lines:
            self.add_note(f"  {line.expandtabs()}")


@dataclass(frozen=True, slots=True)
class BuildSettings:
    """Each field holds the flag of the same name."""

    source: str | None = None
    build: str | None = None
    artifact: str | None = None


@dataclass(frozen=True, slots=True)
class _Recipe:
    commands: tuple[Command, ...]
    program: str | None
    """Its path within the cached build."""
    kind: str | None = None
    """The kind whose commands these are. They install the program; a user's own leave it in the tree."""


@dataclass(frozen=True, slots=True)
class BuiltRevision:
    revision: Revision
    tree: Path | None
    """The files with what the build added, unless it installed its program."""
    program: Path | None
    kind: str | None
    source: dict[str, Any]
    """The `source` entry of a manifest."""


class Builder:
    def __init__(self, settings: BuildSettings, catalog: SubjectCatalog, needs_program: bool = True) -> None:
        assert settings.source is not None
        self.settings, self._catalog, self._needs_program = settings, catalog, needs_program
        self.source = SourceRepository(settings.source, catalog)
        self.artifact = settings.artifact and str(PurePosixPath(settings.artifact))
        if self.artifact and (
            self.artifact.startswith(("/", "~")) or {"..", "."} & set(self.artifact.split("/"))
        ):
            raise InputError("--artifact is a path within the source tree, such as target/release/program")
        if settings.build and needs_program and not settings.artifact:
            raise InputError("--build needs --artifact, the path of the program that it makes")
        self._built: dict[str, BuiltRevision] = {}

    def build(self, revision: Revision) -> BuiltRevision:
        """Return the cached build, which is made if need be. Raise BuildError if that fails."""
        if revision.id not in self._built:
            with tempfile.TemporaryDirectory(prefix="oakbench-") as scratch:
                files = Path(scratch, _TREE)
                self.source.export(revision, files, self.artifact if self.settings.build else None)
                recipe, digest = self._recipe_for(files, revision), trees.tree_digest(files)
                entry = cached(
                    digest_of(self._recipe_digest(recipe), digest),
                    lambda entry: self._make(revision, files, recipe, entry),
                    BUILDS,
                )
                source = {
                    "path": str(self.source.root),
                    "revision": self.source.commit_of(revision.id),
                    "modified": revision.id == WORKING_TREE and digest != self._head_digest(Path(scratch)),
                    "tree": digest,
                    "build": self.settings.build,
                    "artifact": self.artifact,
                }
            tree, program = None if recipe.kind else entry / _TREE, recipe.program
            self._built[revision.id] = BuiltRevision(
                revision, tree, entry / program if program else None, recipe.kind, source
            )
        return self._built[revision.id]

    def _head_digest(self, scratch: Path) -> str:
        self.source.export(self.source.head, scratch / "head", None)
        return trees.tree_digest(scratch / "head")

    def _recipe_for(self, files: Path, revision: Revision) -> _Recipe:
        command = self.settings.build
        if command or self.artifact:
            commands = (("sh", "-c", placeholders.literal(command)),) if command else ()
            return _Recipe(commands, self.artifact and f"{_TREE}/{self.artifact}")
        for kind in self._catalog.kinds.values():
            if kind.build and kind.build.is_source(files):
                return _Recipe(kind.build.commands, f"{_INSTALLED}/{kind.build.program}", kind.name)
        if not self._needs_program:
            return _Recipe((), None)
        known = ", ".join(kind.description for kind in self._catalog.kinds.values() if kind.build)
        raise InputError(
            f"{self.source.root} at {revision.short_id} is not the source of a system whose build oakbench "
            f"knows ({known}); give --build CMD and --artifact PATH"
        )

    def _recipe_digest(self, recipe: _Recipe) -> str:
        """Two builds are comparable only if the compilers and their flags were the same too."""
        commands = [placeholders.expand(words, {"python": _python()}) for words in recipe.commands]
        variables = {name: value for name, value in os.environ.items() if _BUILD_VARIABLES.fullmatch(name)}
        return digest_of(_FORMAT, commands, recipe.program, commands and [variables, self._compilers])

    @cached_property
    def _compilers(self) -> list[bytes]:
        found = (words for words in _COMPILERS if find_program(words[0]))
        return [run_timed(words, cwd="/", env=os.environ, timeout_s=60).stdout for words in found]

    def _make(self, revision: Revision, files: Path, recipe: _Recipe, entry: Path) -> None:
        with _work_folder(digest_of(self.source.root, self._recipe_digest(recipe))) as work:
            remove_tree(work / _TREE)  # a build was killed there, and may have left half-written files
            started, say = time.monotonic(), _log.info if recipe.commands else _log.debug
            say(f"building {revision}; the log is {work / _LOG}")
            is_made = False
            if (work / _IDLE).exists():
                problem = self._try_build(files, recipe, work, entry, LastBuild.load(work / _LAST_BUILD))
                if not (is_made := problem is None):
                    say(f"starting from a clean folder, since {problem}")
            if not is_made and (problem := self._try_build(files, recipe, work, entry, None)):
                error = BuildError(revision, problem, work / _LOG)
                if any((files / name).exists() for name in _SUBMODULE_LISTS):
                    error.add_note("This source has submodules, whose files a build does not get.")
                raise error
            say(f"built {revision.short_id} in {time.monotonic() - started:.0f} s")

    def _try_build(
        self, files: Path, recipe: _Recipe, work: Path, entry: Path, last: LastBuild | None
    ) -> str | None:
        """Build on top of the `last` build, or else in a clean folder. Return what went wrong.

        A kind's commands are trusted to notice every change, and a user's own are checked.
        """
        tree, idle, changed = work / _TREE, work / _IDLE, list[str]()
        if last is None:
            remove_tree(idle)
            idle.mkdir()
        elif command := self.settings.build:
            changed = trees.changed_files(idle, last.times, files)
            if reason := last.reason_to_start_afresh(idle, changed, command):
                return reason
        idle.rename(tree)
        names = trees.update_tree(tree, last.times if last else (), files, keep_times=last is None)
        times = {name: (tree / name).lstat().st_mtime_ns for name in names}
        if self.artifact and self.artifact not in names:
            trees.remove_path(tree / self.artifact)  # or a build that forgot it would get the last one
        reads.mark_unread(tree / name for name in names)
        problem = _run_recipe(recipe, work, entry, self._needs_program)
        read = names_read(tree, names, assumed=last is None)
        if last and problem:
            problem = f"the incremental build {problem}"
        elif last and (missed := last.missed_change(changed, read)):
            problem = f"the incremental build took no notice of the change to {missed}"
        LastBuild(times, sorted(read.union(last.read if last else ()))).save(work / _LAST_BUILD)
        if not problem and not recipe.kind:
            trees.relocate_tree(tree, entry / _TREE, {*names, str(self.artifact)})
        if problem and self.settings.build:
            remove_tree(tree)  # it may not have read all that a whole build reads
        else:
            tree.rename(idle)  # so that no cached build can reach its files by their old path
        return problem


def _python() -> str:
    return os.path.realpath(sys.executable)


def _run_recipe(recipe: _Recipe, work: Path, entry: Path, must_execute: bool) -> str | None:
    """Run the commands in the user's own environment, and return what went wrong."""
    tree, log = work / _TREE, work / _LOG
    env = {name: value for name, value in os.environ.items() if name not in _REPOSITORY_VARIABLES}
    env |= {"PWD": str(tree), "GIT_CEILING_DIRECTORIES": str(work)}
    log.write_bytes(b"")
    remove_tree(entry / _INSTALLED)
    for command in recipe.commands:
        argv = placeholders.expand(command, {"python": _python(), "dest": str(entry / _INSTALLED)})
        result = run_timed(
            ["sh", "-c", 'exec "$@" >>"$0" 2>&1', log, *argv],
            cwd=tree,
            env=env,
            timeout_s=_TIMEOUT_S,
            background_wait_s=0,
            _umask=user_umask(),
        )
        if result.returncode:
            if b"No space left on device" in read_tail(log, _LOG_BYTES):
                raise RunStoppedError(f"the disk of {work} is full; set OAKBENCH_CACHE to a folder with room")
            return describe_ending(result, _TIMEOUT_S, {})
    if recipe.program:
        program, name = (entry if recipe.kind else work) / recipe.program, recipe.program.partition("/")[2]
        if not program.is_file():
            return f"made no {name}"
        if must_execute and not os.access(program, os.X_OK):
            return f"left {name} without the permission to execute it"
    return None


@contextlib.contextmanager
def _work_folder(digest: str) -> Iterator[Path]:
    """Lock the folder in which one source is built with one recipe, and delete those of older ones.

    Its path is as long as that of a cached build.
    """
    work = BUILDS.folder().with_name("work") / digest
    work.parent.mkdir(parents=True, exist_ok=True)
    with work.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        work.mkdir(exist_ok=True)
        locks = (path for path in work.parent.glob("*.lock") if path.with_suffix("").exists())
        for old in sorted(locks, key=os.path.getmtime)[:-_WORK_FOLDERS_KEPT]:
            with old.open() as other, contextlib.suppress(BlockingIOError):
                fcntl.flock(other, fcntl.LOCK_EX | fcntl.LOCK_NB)
                remove_tree(old.with_suffix(""))
        yield work
