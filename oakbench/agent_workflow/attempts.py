"""Runs an agent's trial with retries, stores finished trials for resuming, and tracks a run's spending."""

import itertools
import json
import math
import threading
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import NamedTuple

from oakbench.agent_workflow.archive import secrets_of
from oakbench.agent_workflow.sandbox.bubblewrap import Sandbox
from oakbench.agent_workflow.setup import AgentSetup, AgentVariant
from oakbench.documents.files import safe_file_name
from oakbench.documents.secrets import Secrets
from oakbench.errors import RunStoppedError
from oakbench.rows import API_ERROR, INFRA_ERROR, Row
from oakbench.runner.outcome import Outcome
from oakbench.runner.plan import Round
from oakbench.runner.setup import RunContext
from oakbench.subjects.discovery import Build

_SPENDING_FILE = "spending.jsonl"
_ROUNDING_USD = 1e-9
_OUTCOME_FILE = "outcome.json"
_GOAL_FIELDS = ("validators_ok", "expected_change_ok", "vcs_state_ok")


class Spend(NamedTuple):
    tokens: int
    cost_usd: float | None


class Spending:
    """What a live run has spent over all tries of all trials, and whether that is within its caps.

    Each change is appended to a file, so that a resumed run does not start from 0.
    """

    def __init__(self, run_dir: Path, max_cost_usd: float | None, max_tokens: int | None) -> None:
        self._path, self._lock = run_dir / _SPENDING_FILE, threading.Lock()
        self.start_over(max_cost_usd, max_tokens)
        if not self._path.exists():
            return
        for line in self._path.read_bytes().split(b"\n"):
            try:
                entry = json.loads(line)
                self._replace(entry["try"], Spend(entry["tokens"], entry["cost_usd"]))
            except (ValueError, KeyError, TypeError):
                continue  # a kill cut this line short, so the try's previous line is used

    def start_over(self, max_cost_usd: float | None, max_tokens: int | None) -> None:
        """Forget all tries, and set new caps."""
        self._max_cost_usd, self._max_tokens = max_cost_usd or math.inf, max_tokens or math.inf
        self._tries: dict[str, Spend] = {}
        self._remark, self._tokens, self._costs = "", 0, dict[str, float]()

    def _replace(self, name: str, spend: Spend) -> None:
        self._tokens += spend.tokens - self._tries.get(name, Spend(0, None)).tokens
        self._tries[name] = spend
        if spend.cost_usd is None:
            self._costs.pop(name, None)
        else:
            self._costs[name] = spend.cost_usd

    def note(self, name: str, spend: Spend) -> None:
        """Record what the try `name` has spent so far, in place of its earlier figure."""
        with self._lock:
            if self._tries.get(name, Spend(0, None)) != spend:
                self._replace(name, spend)
                with self._path.open("a", encoding="utf-8") as file:
                    file.write("\n" + json.dumps({"schema_version": 1, "try": name, **spend._asdict()}))

    def record_unknown(self, name: str, known: Spend) -> None:
        """Record a try whose tokens or cost cannot be read, as having spent all that the cap had left."""
        self.note(name, known)
        left_tokens = self._max_tokens - self.total.tokens
        tokens = known.tokens or (int(left_tokens) if 0 < left_tokens < math.inf else 0)
        left_usd = self.left_usd if known.cost_usd is None else None
        if (counted := Spend(tokens, left_usd if left_usd and left_usd > 0 else known.cost_usd)) != known:
            self._remark = f"; what {name} spent is unknown (see [prices]), and counts as all that was left"
            self.note(name, counted)

    def reserve(self, name: str, shares: int) -> tuple[float | None, int | None]:
        """Set aside one of `shares` equal parts of the remaining budget for a round on a cluster worker.

        Returns its cost and tokens. They count as spent until `note` is called with the same name.
        """
        left_usd, left_tokens = self.left_usd, self._max_tokens - self.total.tokens
        cost = left_usd and left_usd / shares
        tokens = math.ceil(left_tokens / shares) if math.isfinite(left_tokens) else None
        if cost or tokens:
            self.note(name, Spend(0 if tokens is None else tokens, cost))
        return cost, tokens

    @property
    def total(self) -> Spend:
        with self._lock:
            return Spend(self._tokens, sum(self._costs.values()) if self._costs else None)

    @property
    def left_usd(self) -> float | None:
        spent = self.total.cost_usd
        left = self._max_cost_usd if spent is None else self._max_cost_usd - spent
        return left if math.isfinite(left) else None

    def reached_cap(self) -> str | None:
        """Return which cap is reached, or None."""
        tokens, left = self.total.tokens, self.left_usd
        if tokens >= self._max_tokens:
            return f"--max-tokens {self._max_tokens} is reached"
        if left is not None and left <= _ROUNDING_USD:
            return f"--max-cost-usd {self._max_cost_usd:g} is reached"
        return None

    def require_budget(self) -> None:
        """Raise RunStoppedError if a cap is reached."""
        if why := self.reached_cap():
            raise RunStoppedError(f"{why}; {self}; resume with a higher cap")

    def __str__(self) -> str:
        tokens, cost = self.total
        return f"{tokens:,} tokens{'' if cost is None else f' and ${cost:.4f}'} count as spent{self._remark}"


@dataclass(frozen=True, slots=True)
class AgentAttempt:
    """One try of an agent's trial."""

    run_context: "AgentRunContext"
    variant: AgentVariant
    name: str
    """The path of its folder, relative to the run's folder."""
    abandoned: threading.Event | None = None
    needs_network: bool = False
    """Whether its task asks for more network than the model's API."""
    row_fields: Row = field(default_factory=dict)
    """The fields that its sessions add to the trial's row. All sessions of a pipeline share them."""

    @property
    def folder(self) -> Path:
        return self.run_context.run_dir / self.name

    @property
    def secrets(self) -> Secrets:
        setup = self.run_context.agent_setup
        if setup.chat and self.variant.is_chat:
            return setup.chat.secrets
        return secrets_of(self.variant.build.agent.live) if setup.live else Secrets()

    def is_stopped(self) -> bool:
        return self.run_context.stopping.is_set() or bool(self.abandoned and self.abandoned.is_set())


class AgentRunContext:
    """The state that all agent trials of a run share. Any thread may use it."""

    def __init__(self, agent_setup: AgentSetup, context: RunContext) -> None:
        self.agent_setup, self.run_dir, self.stopping = agent_setup, context.run_dir, context.stopping
        self.spending = Spending(self.run_dir, agent_setup.settings.max_cost_usd, agent_setup.max_tokens)
        self._contended = context.contended
        self._hidden, self._sandboxes = (self.run_dir.parent, context.workdir), dict[str, Sandbox]()

    def sandbox_for(self, subject: Build) -> Sandbox:
        if subject.name not in self._sandboxes:
            self._sandboxes[subject.name] = self.agent_setup.sandbox_for(subject).hiding(self._hidden)
        return self._sandboxes[subject.name]

    def conditions(self, variant: AgentVariant) -> Row:
        """Return the row fields that say which agent ran, and under what conditions."""
        sandboxed = {} if variant.is_chat else {"sandboxed": self.agent_setup.sandbox.bwrap is not None}
        return {
            "agent": variant.agent,
            "agent_version": variant.build.version,
            "model": variant.model,
            **sandboxed,
            "contended": self._contended,
            **({"network": self.network(variant)} if self.agent_setup.live else {}),
        }

    def network(self, variant: AgentVariant, needed: bool = False) -> str:
        """Return what a live agent can reach: all, model or none."""
        if variant.is_chat:
            return "model"
        if self.agent_setup.sandbox.bwrap is None or needed or self.agent_setup.settings.allow_network:
            return "all"
        return "model" if variant.acts and variant.build.agent.live.endpoints else "none"

    def fields(self, variant: AgentVariant) -> Row:
        """Return the row fields that every trial of the variant has, even a skipped one."""
        own = (
            {"instruction_level": variant.level, **dict.fromkeys(_GOAL_FIELDS)}
            if variant.level
            else {"solver": variant.solver}
        )
        return (
            self.conditions(variant)
            | own
            | dict.fromkeys(("outcome", "solved", "completed", "tool_output_truncated"))
        )

    def run_with_retries(
        self,
        variant: AgentVariant,
        round_: Round,
        scenario: str,
        subject: str,
        try_once: Callable[[AgentAttempt], Outcome],
        needs_network: bool = False,
    ) -> Outcome:
        """Run a trial, and run it again from the start after a failure that is not the agent's."""
        parts = (*variant.names, subject, round_.track, str(round_.number))
        trial_folder = Path("trials", safe_file_name(scenario), safe_file_name("+".join(parts)))
        if finished := _stored_outcome(self.run_dir / trial_folder / _OUTCOME_FILE):
            return finished
        names = (str(trial_folder / f"try{number}") for number in itertools.count(1))
        for tries in range(1, self.agent_setup.tries + 1):
            if self.stopping.is_set():
                raise RunStoppedError("the trials were stopped")
            self.spending.require_budget()
            name = next(n for n in names if not (self.run_dir / n).exists())
            outcome = try_once(attempt := AgentAttempt(self, variant, name, needs_network=needs_network))
            if outcome.status == "skipped":
                return outcome
            # A try has no outcome of its own if it failed before the agent ran.
            outcome.extra = {"outcome": INFRA_ERROR, **outcome.extra, "tries": tries}
            outcome.extra |= attempt.row_fields
            outcome.extra["contended"] = self._contended  # --jobs may differ in a resumed run
            if outcome.extra["outcome"] not in (API_ERROR, INFRA_ERROR):
                stored = {"schema_version": 1, **asdict(outcome), "counted": []}
                del stored["output"], stored["output_digests"]
                (self.run_dir / trial_folder).mkdir(parents=True, exist_ok=True)
                (self.run_dir / trial_folder / _OUTCOME_FILE).write_text(json.dumps(stored), encoding="utf-8")
                break
        return outcome


def _stored_outcome(path: Path) -> Outcome | None:
    """Return the outcome of a trial that finished in an interrupted round, to avoid paying for it twice."""
    try:
        stored = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return None
    return Outcome(
        **{key: value for key, value in stored.items() if key not in ("schema_version", "counted")}
    )
