"""Makes source histories in the cache: from a recipe, from the user's repository, or from another."""

import contextlib
import json
import logging
import re
import shutil
import tempfile
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path
from typing import Any

import pygit2
from pygit2.enums import FileMode
from pygit2.references import References

from oakbench.catalog import Catalog
from oakbench.documents.files import remove_tree
from oakbench.errors import InputError
from oakbench.fixtures import content, history
from oakbench.fixtures.history import MAIN_BRANCH, HistoryRecipe
from oakbench.fixtures.project import LFS_MISSING, NESTED, lfs_digest, lfs_file
from oakbench.runner.setup import text_digest
from oakbench.subjects.cache import cached, digest_of
from oakbench.subjects.checkout import Checkout, CommandError
from oakbench.subjects.discovery import released_program
from oakbench.vcs.repositories import choosing
from oakbench.vcs.repositories.source import CHOICES_NAME, STORE_NAME, SourceHistory

TIMEOUT_S = 4 * 3600
_OWN_BRANCH = "oakbench-main"
_UPSTREAM_COMMITS = 3
_LONGEST_WAIT_S = 10
_FILES_ONLY = "to measure its files without their history, add --scenarios project"
_log = logging.getLogger(__name__)


class NoSourceProgramError(InputError):
    """No program that can make a source repository is installed."""


class Sources:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._kind = next(kind for kind in catalog.kinds.values() if "load_stream" in kind.queries)
        self._program: Path | None = None

    @property
    def program(self) -> Path:
        """A released build of the system whose format the sources have. Importers may need it too."""
        self._program = self._program or released_program(self._kind, self._catalog)
        if self._program is None:
            raise NoSourceProgramError(
                f"a repository with history is prepared with {self._kind.description}, which is not "
                f"installed (oakbench subject install {self._kind.name})"
            )
        return self._program

    @contextlib.contextmanager
    def _checkout(self, folder: Path) -> Iterator[Checkout]:
        with tempfile.TemporaryDirectory(prefix="oakbench-") as home:
            yield Checkout(self._kind, self.program, {}, folder, Path(home), TIMEOUT_S)

    def generated(self, recipe: HistoryRecipe) -> SourceHistory:
        def build(entry: Path) -> None:
            _log.info("generating history to measure on, which is then cached")
            with (stream := entry / "stream").open("wb") as file:
                file.writelines(recipe.stream())
            with self._checkout(entry / STORE_NAME) as checkout:
                checkout.make_folders()
                try:
                    checkout.query("load_stream", source=str(stream), branch=MAIN_BRANCH)
                except CommandError as error:
                    raise InputError(f"cannot generate a repository: {error}") from error
            stream.unlink()
            _finish(entry, {})

        shape = asdict(replace(recipe, version=0, store="", ignored=0))
        return SourceHistory(cached(digest_of(shape, _code_digest()), build))

    def copied(self, path: str, revision: str | None, kinds: Collection[str]) -> SourceHistory:
        """Copy the branches and tags of the user's repository, which is only read."""
        if not Path(path).is_dir():
            raise InputError(f"--repo: {path} is not a folder")
        known = self._catalog.kinds
        stores = sorted({name for kind in known.values() for name in kind.metadata})
        rules = {rule: why for name in sorted(kinds) for rule, why in known[name].cannot_store.items()}
        with self._checkout(Path(path)) as original:
            try:
                commit_id = original.query("resolve", id=revision or "HEAD")
                refs, lfs = original.query("source_refs"), Path(path, original.query("lfs_objects"))
                branch = ""
                with contextlib.suppress(CommandError):  # HEAD may name a branch that does not exist
                    branch = original.query("current_branch")
                if original.query("is_partial"):  # copying it could download into the user's repository
                    raise self.unreadable(path, revision, f"it is a partial clone; {_FILES_ONLY}")
            except CommandError as error:
                raise self.unreadable(path, revision, str(error)) from error

        def build(entry: Path) -> None:
            _log.info(f"copying the history of {path}, which is then cached")
            with self._checkout(entry / STORE_NAME) as checkout:
                checkout.make_folders()
                try:
                    checkout.query("copy_history", source=path, id=commit_id)
                    _set_refs(pygit2.Repository(str(checkout.work)), commit_id, branch)
                except (CommandError, pygit2.GitError) as error:
                    raise self.unreadable(path, revision, f"{error}; {_FILES_ONLY}") from error
            facts = self._adapt_head(SourceHistory(entry), stores, rules, lfs)
            _finish(entry, {"repo": path, "revision": commit_id, **facts})

        fetched = sorted(each.name for each in lfs.glob("*/*/*"))
        inputs = path, commit_id, branch, refs, stores, {rule.pattern: why for rule, why in rules.items()}
        return SourceHistory(cached(digest_of(inputs, fetched, _code_digest()), build))

    def unreadable(self, path: str, revision: str | None, problem: str) -> InputError:
        around = self._catalog.repository_around(Path(path))
        if around and around[0] != Path(path).resolve():
            problem = f"it is a subfolder; name the top of the repository, {around[0]}"
        elif revision is None and "single revision" in problem:
            problem = "it has no commits on its current branch"
        return InputError(f"--repo: cannot read {revision or 'HEAD'} of {path}: {problem}")

    def _adapt_head(
        self, source: SourceHistory, stores: Collection[str], rules: Mapping[re.Pattern[str], str], lfs: Path
    ) -> dict[str, Any]:
        """Add a commit if the newest tree has LFS pointers, or anything that some subject cannot store."""
        edits: dict[str, tuple[bytes, int] | None] = {}
        excluded: dict[str, list[str]] = {}
        for path, each in sorted(source.files(source.head), key=lambda file: file[0]):
            is_rule_file = any(rule.search(path) for rule in self._kind.cannot_store)
            reason = None if is_rule_file else next((why for r, why in rules.items() if r.search(path)), None)
            if each.filemode == FileMode.COMMIT or any(part in stores for part in path.lower().split("/")):
                reason = NESTED
            elif not reason and (digest := lfs_digest(source.blob(each.id))):
                if real := lfs_file(lfs, digest):
                    edits[path] = real.read_bytes(), each.filemode or FileMode.BLOB
                else:
                    reason = LFS_MISSING
            if reason:
                edits[path] = None
                excluded.setdefault(reason, []).append(path)
        if edits:
            message = "Hold only files that every system can store"
            source.repository.head.set_target(choosing.add_commit(source, source.head, message, edits))
        from_lfs = sum(edit is not None for edit in edits.values())
        return {"excluded": excluded, **({"lfs_files": from_lfs} if from_lfs else {})}


def later_state(source: SourceHistory) -> SourceHistory:
    """Return the same repository after others have pushed to it, and deleted its stale branches."""

    def build(entry: Path) -> None:
        shutil.copytree(source.path, entry / STORE_NAME)
        shutil.copyfile(source.entry / CHOICES_NAME, entry / CHOICES_NAME)
        later, tip = SourceHistory(entry), source.head
        for number in range(1, _UPSTREAM_COMMITS + 1):
            edit = {f"oakbench-upstream-{number}.txt": (b"Pushed by someone else\n", FileMode.BLOB)}
            tip = choosing.add_commit(later, tip, f"Upstream change {number}", edit)
            later.repository.references.create(f"refs/heads/oakbench-new-{number}", tip, force=True)
        later.repository.head.set_target(tip)
        for name in source.choices.stale_branches:
            later.repository.references.delete(f"refs/heads/{name}")

    return SourceHistory(cached(digest_of("later", content_digest(source), _code_digest()), build))


def content_digest(source: SourceHistory) -> str:
    """Identify a source by its refs and by its packs, whose layout an import may inherit."""
    packs = sorted((path.name, path.stat().st_size) for path in source.path.glob("objects/pack/*.pack"))
    return digest_of(source.head, source.branches, source.tags, packs)


def _set_refs(repository: pygit2.Repository, commit_id: str, branch: str) -> None:
    """Turn remote-tracking branches into branches, and check out a branch at the chosen commit."""
    references = repository.references
    for name in [name for name in references if name.startswith("refs/remotes/")]:
        full, target = name.removeprefix("refs/remotes/"), references[name].target
        references.delete(name)
        if not name.endswith("/HEAD"):
            _add_branch(references, [full.partition("/")[2] or full, full], target)
    name = f"refs/heads/{branch}"
    if not branch or name not in references or str(references[name].target) != commit_id:
        references.create(name := f"refs/heads/{_OWN_BRANCH}", commit_id, force=True)
    repository.set_head(name)


def _add_branch(references: References, names: Sequence[str], target: pygit2.Oid | str) -> None:
    """Add a branch under the first of `names` that is free, unless one of them is at `target` already."""
    for name in (f"refs/heads/{name}" for name in names):
        if name in references and references[name].target == target:
            return
        with contextlib.suppress(ValueError, OSError, pygit2.GitError):  # the name is taken
            references.create(name, target)
            return


def _finish(entry: Path, facts: Mapping[str, Any]) -> None:
    source = SourceHistory(entry)
    sizes = [len(source.blob(each.id)) for _, each in source.files(source.head)]
    facts = {**facts, "files": len(sizes), "bytes": sum(sizes), "commits": len(source.ancestors(source.head))}
    facts |= {"branches": len(source.branches), "tags": len(source.tags)}
    facts["store_bytes"] = sum(path.stat().st_size for path in source.path.glob("objects/pack/*.pack"))
    (entry / CHOICES_NAME).write_text(json.dumps(asdict(choosing.choose(source, facts))))
    remove_tree(source.path / "logs")
    # The added commits are a few seconds later than the newest, and Fossil refuses a parent in the future.
    newest = max(source.commit(tip).commit_time for tip in SourceHistory(entry).branches.values())
    if 0 < (ahead_s := newest + 1 - time.time()) < _LONGEST_WAIT_S:
        time.sleep(ahead_s)


@cache
def _code_digest() -> str:
    """A cached source is stale once the code that makes sources has changed."""
    files = [Path(str(name)) for name in (content.__file__, history.__file__, choosing.__file__, __file__)]
    return text_digest((path.name, path) for path in files)
