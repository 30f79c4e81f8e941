"""The settings of a trial, its checkouts with their oracles, and its server."""

import contextlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from oakbench.environment import Launcher
from oakbench.execution import Daemons
from oakbench.execution.counters import CountingTool
from oakbench.runner.outcome import Outcome
from oakbench.runner.workdir import TrialFolders
from oakbench.scenarios.lanes import Profile
from oakbench.scenarios.steps import CLONES, MAIN, UPSTREAM_FOLDER, AgentStep, OperationStep, Scenario
from oakbench.subject_kinds import CommandSpec, ServerSpec
from oakbench.subjects.checkout import Checkout
from oakbench.subjects.discovery import Build
from oakbench.vcs.checkpoint import Checkpoint
from oakbench.vcs.oracles.checkout_oracle import CheckoutOracle
from oakbench.vcs.oracles.remote_oracle import RemoteOracle
from oakbench.vcs.server import Server, serving

if TYPE_CHECKING:
    from oakbench.vcs.oracles.imported_oracle import ImportedOracle
    from oakbench.vcs.repositories.library import PreparedRepository


@dataclass(frozen=True, slots=True)
class Trial:
    build: Build
    scenario: Scenario
    track: str
    profile: Profile
    deferred: bool = False
    """Its snapshots are restored only at its end, and not also after each step."""
    counter: CountingTool | None = None
    rtt_ms: float = 0
    metrics: frozenset[str] = frozenset()
    """The metrics that its rows hold."""
    run_agent_step: "Callable[[AgentStep, Trial, TrialCheckouts], Outcome] | None" = None
    """Carries out the scenario's agent step, if it has one."""
    prepared: "PreparedRepository | None" = None
    """The repository that it starts from, if its scenario's history is imported."""
    repeats: Mapping[str, int] = field(default_factory=dict)
    """How often it makes the call of each row, where that is more than once."""


class TrialCheckouts:
    def __init__(self, trial: Trial, folders: TrialFolders, stack: contextlib.ExitStack) -> None:
        build, profile, fixture = trial.build, trial.profile, trial.scenario.fixture
        assert build.program is not None
        self._trial, self._folders, self._stack = trial, folders, stack
        launcher = None
        if build.kind.name not in build.kind.tools:  # as for chg, which must find the real hg
            launcher = Launcher.write(folders.root / "path.bin", build.kind.name, build.program)
        main = Checkout(
            kind=trial.prepared.repository.trusting(build.kind) if trial.prepared else build.kind,
            program=build.program,
            variables=build.subject.env,
            work=folders.root / MAIN,
            home=folders.root / "home",
            timeout_s=profile.timeout_s * (trial.counter.slowdown if trial.counter else 1),
            background_wait_s=profile.background_wait_s,
            daemons=stack.enter_context(Daemons(*build.kind.daemons)),
            launcher=launcher,
        )
        main.make_folders()
        self.checkout_oracles: dict[str, CheckoutOracle] = {}
        self.imported_oracle: ImportedOracle | None = None
        self._checkpoint = Checkpoint(folders.root, ("home", "path.bin"), folders.scratch / "saved~")
        self._store_has_changed = False
        if trial.prepared:
            self._copy_repository(main, trial.prepared)
        else:
            fixture.write(main.work)
            if fixture.ignored and build.kind.ignore_rules:
                fixture.write_ignored(main.work, build.kind.ignore_rules)
            self._add_oracle(MAIN, main)
        self.server: Server | None = None
        self.remote_oracle = RemoteOracle(main, folders.scratch / "server.clone", fixture)

    def _copy_repository(self, main: Checkout, prepared: "PreparedRepository") -> None:
        from oakbench.vcs.oracles.imported_oracle import ImportedOracle  # libgit2 is slow to load

        self._checkpoint.copy_in(prepared.repository.work, MAIN)
        if prepared.upstream:
            self._checkpoint.copy_in(prepared.upstream.work, UPSTREAM_FOLDER)
        if not prepared.fixture.bare and (main.kind.daemons or not main.kind.trusts_mtime):
            main.query("refresh")  # the copies have new inodes, which the first command would pay for
            self._checkpoint.move_here()
        oracle = self._add_oracle(MAIN, main)
        self.imported_oracle = ImportedOracle(
            oracle, prepared.repository, prepared.upstream, prepared.fixture.store, self.scratch
        )

    def checkpoint_here(self) -> Checkpoint:
        """Save the trial's present state, and return the checkpoint that can restore it."""
        self._note_changes(self._checkpoint.move_here())
        return self._checkpoint

    def holds_only_the_import(self) -> bool:
        """Whether the store is still, byte for byte, the import that was verified when it was cached."""
        if not self.imported_oracle or len(self.checkout_oracles) > 1:
            return False
        self._note_changes(self._checkpoint.changes())
        return not self._store_has_changed

    def _note_changes(self, paths: Iterable[str]) -> None:
        kind = self._trial.build.kind
        stored = (path.partition("/")[2] for path in paths)
        self._store_has_changed |= any(
            path.partition("/")[0] in kind.metadata and path not in kind.file_cache for path in stored
        )

    @property
    def scratch(self) -> Path:
        return self._folders.scratch

    def stop_processes(self) -> None:
        """Stop the server and the daemons. They run outside the sandbox, where an agent could misuse them."""
        self._stack.close()
        self.server = None

    def serve(self, command_spec: ServerSpec, port: int | None) -> None:
        trial, root = self._trial, self._folders.root
        main = self.checkout_oracles[MAIN].checkout
        checkout = replace(main, work=root / "server.store", home=root / "server.home", daemons=None)
        self.server = self._stack.enter_context(serving(checkout, command_spec, port, trial.rtt_ms))
        self.remote_oracle.url = self.server.direct_url

    def make(self, step: OperationStep, command_spec: CommandSpec) -> tuple[Checkout, CheckoutOracle]:
        """Make an empty checkout for a step. Return where the step's commands run, and the new oracle.

        A clone has a HOME of its own, as on another machine, and its commands start there.
        """
        source, name, root = self.checkout_oracles[step.checkout].checkout, str(step.into), self._folders.root
        mounts_in = str(root) if step.oracle == "lazy" else None
        daemons = self._stack.enter_context(
            Daemons(*source.kind.daemons, *command_spec.daemons, _mounts_in=mounts_in)
        )
        home = root / f"home.{name}" if step.oracle in CLONES else source.home
        made = replace(source, work=root / name, home=home, daemons=daemons)
        made.make_folders()
        return replace(made, cwd=home if step.oracle in CLONES else source.work), self._add_oracle(name, made)

    def _add_oracle(self, name: str, checkout: Checkout) -> CheckoutOracle:
        trial, scratch = self._trial, self._folders.scratch / name
        self.checkout_oracles[name] = CheckoutOracle(checkout, trial.build.version, scratch, trial.deferred)
        return self.checkout_oracles[name]
