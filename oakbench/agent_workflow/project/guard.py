"""Keeps a pipeline from harming the user's project that it works in. See docs/pipelines.md."""

import contextlib
import itertools
import os
import stat
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from oakbench.agent_workflow.project.backup import Backup, is_within
from oakbench.agent_workflow.project.repository_settings import RepositorySettings
from oakbench.agent_workflow.project.rules import FOLDER, load_rules
from oakbench.agent_workflow.project.user_repository import UserRepository
from oakbench.agent_workflow.sandbox.bubblewrap import Sandbox
from oakbench.agent_workflow.solver_context import SolverContext
from oakbench.catalog import Catalog
from oakbench.documents.files import remove_tree
from oakbench.errors import InputError
from oakbench.pipelines.graph import Node, Pipeline
from oakbench.subjects import Subject
from oakbench.subjects.discovery import Build, find_build

_MAX_LISTED = 5
_COMMIT_CHECK_TIMEOUT_S = 60


class ProjectGuard:
    """Call `check` before any work, and walk the pipeline inside `protecting` once the repository exists."""

    def __init__(
        self,
        project: Path,
        pipeline: Pipeline,
        subject: Build,
        others: Mapping[str, Subject],
        catalog: Catalog,
        tell: Callable[[str], None],
    ) -> None:
        """`others` are the known subjects, for a project that two systems share. `tell` informs the user."""
        self._rules = load_rules(catalog)
        if (kind := subject.kind.name) not in self._rules:
            raise InputError(
                f"nothing says how to keep a repository of the kind {kind} safe; add {FOLDER}/{kind}.toml "
                "to --data, or pass --throwaway if the project is a copy"
            )
        self._project, self._pipeline, self._tell = project, pipeline, tell
        self._catalog, self._others = catalog, others
        repository = UserRepository(project, subject, self._rules[kind])
        self._own, self._has_identity = repository.with_users_settings()
        self.subject = self._own.subject
        """The subject with the user's identity and ignore rules, and the real date."""
        self._lock, self._running, self._undo_numbers = threading.Lock(), 0, itertools.count(1)

    def check(self, sandbox: Sandbox) -> None:
        """Raise InputError if the pipeline could mix its work with the user's."""
        repositories = self._repositories()
        if problem := _open_merge(repositories):
            raise InputError(f"{self._project} {problem}; finish or abort it first")
        self._borrowed = [
            (each.folder / line).resolve()
            for each in repositories
            for line in each.lines(each.rules.borrowed)
        ]
        if not self._pipeline.has_operations:
            return
        if self.subject.kind.has_repository_at(self._project):
            self._require_no_changes(sandbox.reading(self._borrowed))
        if not self._has_identity:
            self._tell(f"{self.subject.name} has no identity of yours, so snapshots will name oakbench")

    def _require_no_changes(self, sandbox: Sandbox) -> None:
        """Look from inside the sandbox, as an operation node will, to find what differs only there too."""
        try:
            found = self._own.inside(sandbox).lines(self._own.rules.uncommitted)
        except InputError as error:
            self._own.lines(self._own.rules.uncommitted)  # raises if the sandbox is not the cause
            raise InputError(
                f"the repository needs files outside {self._project}, which the sandbox does not show, as a "
                f"linked worktree, workspace or share does; run the pipeline in a clone of its own ({error})"
            ) from error
        if found:
            inside = (
                str(each.relative_to(self._project))
                for each in sandbox.hidden
                if self._project in each.parents
            )
            hidden = sorted(name for name in inside if any(f" {name}/" in line for line in found))
            hint = f". The sandbox hides {_listed(hidden)}, which must hold no tracked file" if hidden else ""
            raise InputError(
                f"{self._project} has uncommitted changes, which the pipeline would store as its own "
                f"({_listed(found)}); commit, stash or ignore them first{hint}"
            )

    def _repositories(self) -> list[UserRepository]:
        """Return the repository that holds the project, once for each installed system that uses it."""
        if not (around := self._catalog.repository_around(self._project)):
            return []
        found = []
        for name, rules in self._rules.items():
            if self._catalog.kinds[name].has_repository_at(around[0]):
                others = (find_build(s, self._catalog) for s in self._others.values() if s.kind == name)
                builds = [self.subject] if name == self.subject.kind.name else others
                if build := next((each for each in builds if each.program), None):
                    found.append(UserRepository(around[0], build, rules))
        return found

    @contextlib.contextmanager
    def protecting(self, context: SolverContext, backup_dir: Path, run_dir: Path) -> Iterator[SolverContext]:
        """Back the project up, yield the context for the nodes, and put the user's files back afterwards.

        Whatever is undone is kept below `run_dir`. The backup stays in `backup_dir` if restoring fails.
        """
        repositories, self._run_dir = self._repositories(), run_dir
        self._settings = RepositorySettings(
            self._project,
            {name for kind in self._catalog.kinds.values() for name in kind.metadata},
            self._rules.values(),
            [each.folder / line for each in repositories for line in each.lines(each.rules.more_settings)],
            [line for each in repositories for line in each.lines(each.rules.configured_commands)],
        )
        sandbox = self._settings.protecting(context.task_sandbox.sandbox.reading(self._borrowed))
        context = replace(context, task_sandbox=replace(context.task_sandbox, sandbox=sandbox))
        self._sandbox = sandbox
        self._is_committed = self._pipeline.has_operations or (
            bool(repositories) and not any(each.lines(each.rules.uncommitted) for each in repositories)
        )
        visible = self._visible_files(repositories)
        self._watched = list(self._with_history(repositories))
        self._stores = {name for each in self._watched for name in each.subject.kind.metadata}
        self._backup = Backup(self._project, backup_dir, [*sandbox.hidden, run_dir, backup_dir.parent])
        self._classify_files(visible)
        try:
            if self._pipeline.has_operations:
                self._require_working_commits(context)
            yield context
        finally:
            try:
                self._finish()
            except BaseException:
                self._tell(f"the project was not fully restored; its backup is in {backup_dir}")
                raise
            remove_tree(backup_dir)

    def _visible_files(self, repositories: Sequence[UserRepository]) -> set[str] | None:
        """Return the paths that are not ignored, or None if there is no repository to ignore any."""
        if not repositories:
            return None
        top = repositories[0].folder
        prefix = "" if top == self._project else f"{self._project.relative_to(top)}/"
        names = {name for each in repositories for name in each.paths(each.rules.visible_files)}
        if is_within(prefix.rstrip("/"), names) or (prefix and not any(n.startswith(prefix) for n in names)):
            return None  # the surrounding repository knows nothing of the project's files
        return {name.removeprefix(prefix) for name in names if name.startswith(prefix)}

    def _with_history(self, repositories: Sequence[UserRepository]) -> Iterator[UserRepository]:
        """Yield the repositories that nodes can use, each with a record of its history."""
        for repository in repositories:
            if repository.subject.kind.has_repository_at(self._project):
                contained = repository.inside(self._sandbox)
                with contextlib.suppress(InputError):  # its store then counts among the ignored files
                    yield replace(contained, history=tuple(contained.lines(repository.rules.history)))

    def _classify_files(self, visible: set[str] | None) -> None:
        saved = self._backup.saved
        self._working_names = {name for name in saved if not is_within(name, self._stores)}
        files = {name for name in self._working_names if not self._backup.is_folder(name)}
        self._ignored = set() if visible is None else {name for name in files if not is_within(name, visible)}
        self._ignored_folders = _parents_of(self._ignored) - _parents_of(files - self._ignored)
        patterns = [pattern for each in self._rules.values() for pattern in each.kept_files]
        self._kept_files = {name for name in saved if any(each.fullmatch(name) for each in patterns)}

    def _require_working_commits(self, context: SolverContext) -> None:
        """Raise InputError if a hook or filter fails only because it runs in the sandbox."""
        try:
            for name, command in self._own.rules.commit_checks.items():
                result, output = context.within("set-up").run(name, [command], {}, _COMMIT_CHECK_TIMEOUT_S)
                code = result.outcome.process_returncode
                if result.outcome.status == "failed" and self._own.exit_code(command) != code:
                    said = " ".join(output.split())[-300:] or f"it exited {code}"
                    raise InputError(
                        f"the repository's {name} fails in the sandbox, which hides your home and the "
                        f"network ({said}); name the folder of the program that it needs with --tools, or "
                        "drop the pipeline's operation nodes and commit the work yourself"
                    )
        finally:
            if self._own.rules.commit_checks:
                self._backup.restore(self._backup.differences(), self._run_dir / "undone-files" / "set-up")

    def before_node(self, node: Node) -> str | None:
        """Return why the node must not run, if there is a reason. `after_node` must follow in any case."""
        with self._lock:
            self._running += 1
        if node.type != "operation":
            return None
        try:
            if problem := _open_merge(self._watched):
                return f"the repository {problem}, which an earlier node must finish or abort"
            own = self._own.inside(self._sandbox)
            exposed = self._ignored_among(own.paths(own.rules.new_files))
        except InputError as error:
            return str(error)
        if exposed:
            return f"the repository no longer ignores {_listed(exposed)}, which it did when the run began"
        return None

    def after_node(self) -> str | None:
        """Once no node is running, undo any harm to settings and history. Return why the node fails."""
        with self._lock:
            self._running -= 1
            if self._running:
                return None
            number = str(next(self._undo_numbers))
            folder = self._run_dir / "undone-settings" / number
            if changed := self._settings.restore(folder):
                self._report(f"undid changes to hooks or settings: {_listed(changed)}", folder)
            return self._check_history(self._run_dir / "undone-files" / number)

    def _check_history(self, keep_in: Path) -> str | None:
        """Roll the stores back if the node harmed them. Otherwise they are the state to roll back to."""
        backup = self._backup
        if not (changed := backup.differences(self._stores)):
            return None
        damaged = {
            name
            for name in self._kept_files.intersection(changed)
            if not (os.path.lexists(self._project / name) and backup.saved[name].st_mode & stat.S_IWUSR)
        }
        backup.restore(damaged, keep_in)
        if damaged:
            self._report(f"put back files of the repository: {_listed(sorted(damaged))}", keep_in)
        harm = self._harm_to_history()
        changed = backup.differences(self._stores)
        if harm is None:
            backup.update([name for name in changed if name not in damaged])
            return None
        backup.restore(changed, keep_in)
        self._report(f"put the repository back as it was before the node, which {harm}", keep_in)
        return f"it {harm}, so its changes to the repository were undone"

    def _harm_to_history(self) -> str | None:
        for repository in self._watched:
            try:
                now = set(repository.lines(repository.rules.history))
                if lost := [line for line in repository.history if line not in now]:
                    return f"removed or rewrote {_listed(lost)}"
                if stored := self._ignored_among(repository.paths(repository.rules.stored_files)):
                    return f"stored the ignored {_listed(stored)}"
            except InputError as error:
                return f"broke the repository ({error})"
        return None

    def _ignored_among(self, names: Sequence[str]) -> list[str]:
        """Return the files that were ignored when the run began, under this name or before a move."""
        return sorted(
            {n for n in names if n in self._ignored or self._backup.former_name(n) in self._ignored}
        )

    def _finish(self) -> None:
        """Put ignored files back, and keep a copy of any other file that only the backup still holds."""
        backup = self._backup
        differences = backup.differences()
        changed = [name for name in differences if name in self._working_names]
        declared = {path for node in self._pipeline.nodes.values() for path in node.writes}
        added = self._added_to_ignored_folders(differences, declared)
        restored = [name for name in changed if name in self._ignored and name not in declared]
        keep_in = self._run_dir / "undone-files" / "ignored"
        backup.restore({*_parents_of(restored).intersection(changed), *restored, *added}, keep_in)
        if restored:
            self._report(f"put back your ignored files: {_listed(restored)}", keep_in)
        if added:
            self._report(f"removed what was added to your ignored folders: {_listed(added)}", keep_in)
        replaced = [
            name
            for name in changed
            if (name in declared if name in self._ignored else not self._is_committed)
            and not backup.is_folder(name)
        ]
        if replaced:
            backup.export(replaced, folder := self._run_dir / "originals")
            self._tell(f"the pipeline changed or deleted {_listed(replaced)}; your versions are in {folder}")
        with contextlib.suppress(InputError):
            if problem := _open_merge(self._watched):
                self._tell(f"the repository {problem}; finish or abort it")

    def _added_to_ignored_folders(self, differences: Sequence[str], declared: set[str]) -> list[str]:
        """Return new ignored entries of folders such as .venv, where no diff shows code that later runs."""
        new = (name for name in differences if name not in self._backup.saved)
        added = [name for name in new if os.path.dirname(name) in self._ignored_folders]
        if not (added and self._watched):
            return []
        try:
            wanted = declared.union(*(each.paths(each.rules.visible_files) for each in self._watched))
        except InputError as error:
            self._tell(f"left {_listed(added)} in your ignored folders, because {error}")
            wanted = set(added)
        with tempfile.TemporaryDirectory() as discarded:  # some systems take a snapshot to list their files
            self._backup.restore(self._backup.differences(self._stores), Path(discarded))
        wanted |= _parents_of(wanted)
        return [name for name in added if name not in wanted]

    def _report(self, undone: str, kept_in: Path) -> None:
        self._tell(f"{undone}; the changed files are in {kept_in}" if kept_in.exists() else undone)


def _open_merge(repositories: Sequence[UserRepository]) -> str | None:
    found = [line for each in repositories for line in each.lines(each.rules.unfinished)]
    return f"has a merge, a rebase or the like still open ({_listed(found)})" if found else None


def _parents_of(names: Iterable[str]) -> set[str]:
    """Return every folder above these relative paths, except the top one."""
    folders = set(map(os.path.dirname, names))
    return {str(parent) for name in folders for parent in (Path(name), *Path(name).parents)} - {"."}


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MAX_LISTED} more" if len(names) > _MAX_LISTED else ""
    return ", ".join(names[:_MAX_LISTED]) + more
