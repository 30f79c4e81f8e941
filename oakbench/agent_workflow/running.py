"""Runs an agent, measures it, and classifies a failure as the agent's, the API's or the machine's."""

import math
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from oakbench.agent_workflow.attempts import AgentAttempt, Spend
from oakbench.agent_workflow.gateway.calls import MAX_SESSION_WAIT_S, Traffic
from oakbench.agent_workflow.sandbox.bubblewrap import Sandbox
from oakbench.agent_workflow.session import SHIM_METRICS, AgentInput, AgentSession, run_session
from oakbench.agent_workflow.setup import AgentVariant
from oakbench.documents import untrusted
from oakbench.errors import LaunchError, RunStoppedError
from oakbench.execution.limits import LimitEnforcer
from oakbench.results.artifacts import STREAM
from oakbench.rows import API_ERROR, INFRA_ERROR, SCRIPTED, UNSOLVED, Row
from oakbench.rows.metrics import TOKEN_FIELDS, token_cost, total_tokens
from oakbench.runner.outcome import Outcome
from oakbench.stream_adapters.api_errors import ApiError, Cause, classify
from oakbench.stream_adapters.facts import COST, MODEL_CALLS
from oakbench.stream_adapters.transcript import SpendSoFar, Transcript
from oakbench.tokens import TOKENIZER, count_tokens

if TYPE_CHECKING:
    from oakbench.agent_workflow.gateway.server import Gateway

_STREAM_METRICS = (
    *("model_calls", "agent_tool_calls", "failed_tool_calls", *TOKEN_FIELDS, "cost_usd"),
    *("tool_output_bytes", "tool_output_seen_bytes", "unknown_events", "unreadable_lines"),
)
AGENT_METRICS = (*_STREAM_METRICS, "prompt_tokens", *SHIM_METRICS)
TIMEOUT = "timeout"
LONGEST_ANSWER_BYTES = 10_000_000
_STATUSES = {"solved": "ok", UNSOLVED: "invalid", TIMEOUT: "timeout"}
_NOT_STARTED_CODES = (126, 127)
_SLOWEST_ANSWER_S = 180
_FIRST_SIGNAL_CODE = 128
_EXCERPT_LENGTH = 300
_REMEDIES = {
    Cause.ACCOUNT: "check the key and its credit",
    Cause.CONFIGURATION: "check the API's address and its settings, and your proxy and certificate settings",
    Cause.MODEL: "check --model, the API's address, and that the key may use this model",
}
_TIME_TO_EXIT_S = 5
"""How long a CLI gets to exit after the gateway has stopped. A CLI that is killed reports no cost."""
_GATEWAY_SOURCE = "the API's replies, at the gateway"


@dataclass(slots=True)
class SolverResult:
    """What a solver spent and how it ended, before anything is graded."""

    outcome: Outcome
    cut: str | None = None
    """TIMEOUT, or the error that ended it and is not its own fault. The outcome's detail says more."""
    miscount: str | None = None
    """How the counts in its stream differ from what the scripted server served."""
    final_message: bytes | None = None
    """The model's last message, or the stdout of a command that has no adapter."""

    def judged(self, solved: bool, fault: str) -> Outcome:
        """Return the outcome with its grade. `fault` says what is wrong if the task is not solved."""
        verdict = self.cut or ("solved" if solved else UNSOLVED)
        outcome = replace(self.outcome, status=_STATUSES.get(verdict, "failed"))
        outcome.extra = outcome.extra | {
            "outcome": verdict,
            "solved": solved if verdict in _STATUSES else None,
        }
        if not self.cut:
            outcome.detail = None if solved else "; ".join(filter(None, (fault, outcome.detail)))
        return outcome.end("invalid", self.miscount) if self.miscount and outcome.status == "ok" else outcome


def run_agent(name: str, attempt: AgentAttempt, sandbox: Sandbox, agent_input: AgentInput) -> SolverResult:
    """Run one session of the agent, with the model, budget and network that the run's settings give it.

    Raises RunStoppedError after an error that would fail every trial.
    """
    setup, model = attempt.run_context.agent_setup, attempt.variant.model
    left_usd = attempt.run_context.spending.left_usd if setup.live else None
    agent_input = replace(
        agent_input,
        live=setup.live,
        network=setup.live and (attempt.needs_network or bool(setup.settings.allow_network)),
        model=None if model == SCRIPTED else model,
        budget_usd=left_usd and left_usd / setup.jobs,
    )
    monitor = AgentMonitor(attempt, agent_input)
    session = monitor.run(sandbox)
    result, account, server = session.result, session.account, session.server
    outcome = _measure(name, attempt, agent_input, session)
    solver_result = SolverResult(outcome, final_message=_final_message(session, attempt.folder))
    error = _final_error(session, agent_input.model)
    api_message = session.secrets.mask_text(error.message) if error else ""
    gave_up_waiting = result.timed_out or (session.traffic and not outcome.extra["completed"])
    if agent_input.live:
        stop_if_fatal(error, api_message, str(attempt.variant.agent))
    if error and error.cause == Cause.CONTEXT_FULL and _has_worked(session):
        outcome.extra["context_full"], outcome.detail = True, f"the agent filled its context: {api_message}"
        solver_result.cut = TIMEOUT if result.timed_out else None
    elif error:
        solver_result.cut, outcome.detail = API_ERROR, f"the API failed: {api_message}"
    elif gave_up_waiting and monitor.silent_s > min(agent_input.timeout_s / 2, _SLOWEST_ANSWER_S):
        solver_result.cut, outcome.detail = (
            API_ERROR,
            f"the API gave no answer for the last {monitor.silent_s:.0f} s",
        )
    elif result.timed_out:
        solver_result.cut, outcome.detail = TIMEOUT, f"it was killed after {agent_input.timeout_s:g} s"
    elif attempt.variant.acts and _failed_to_start(session):
        solver_result.cut, outcome.detail = INFRA_ERROR, _describe_exit(session)
    elif result.returncode:
        outcome.detail = _describe_exit(session)
    elif server and account:
        faults = server.mismatches(account.figures)
        if not server.saw(agent_input.prompt):
            faults.append("the prompt did not reach the model as written")
        solver_result.miscount = f"against the scripted server, {'; '.join(faults)}" if faults else None
    add_to_trial(attempt.row_fields, outcome.extra)
    return solver_result


def stop_if_fatal(error: ApiError | None, masked_message: str, solver: str) -> None:
    """Raise RunStoppedError for an error that would fail every trial."""
    if error and error.cause in _REMEDIES:
        raise RunStoppedError(f"the API failed for {solver}: {masked_message}; {_REMEDIES[error.cause]}")


def solve_within_limits(
    solve: Callable[[], SolverResult], enforcer: LimitEnforcer, attempt: AgentAttempt, name: str
) -> SolverResult:
    """Call `solve`. If the solver exceeded a limit, that is its failure, and any other cause is dropped.

    `enforcer.exceeded` then says which limit it was.
    """
    try:
        solver_result = solve()
    except (OSError, LaunchError, RunStoppedError):  # a full disk stops the capture of its output
        if not enforcer.deleted_files or attempt.is_stopped():
            raise
        solver_result = SolverResult(Outcome(name, extra={"artifacts": attempt.name}))
    if enforcer.exceeded:
        solver_result.cut = solver_result.miscount = solver_result.outcome.detail = None
    return solver_result


def add_to_trial(trial: Row, session: Row) -> None:
    """Merge the row fields of one session into those of its trial, which may have several sessions."""
    for name in session.keys() & {"failed_model_calls", "backoff_ms"}:
        trial[name] = session[name] + trial.setdefault(name, 0)
    if "model_reported" in session:
        named = (row["model_reported"] for row in (trial, session) if "model_reported" in row)
        trial["model_reported"] = ", ".join(dict.fromkeys(", ".join(named).split(", ")))
    trial |= {name: session[name] for name in ("context_full", "network") if name in session}


class AgentMonitor:
    """Polls a running agent, records what it spends, and stops it at a cap or at its time limit."""

    def __init__(self, attempt: AgentAttempt, agent_input: AgentInput) -> None:
        self._attempt, self._agent_input, self._spending = attempt, agent_input, attempt.run_context.spending
        self._gateway = self._open_gateway()
        self._stopped = False
        self._awaited: float | None = None
        self._started = self._since = time.monotonic()
        self._kill_at = math.inf
        self.silent_s = 0.0
        """How long the API had left a call unanswered when the agent was last polled."""

    def _open_gateway(self) -> "Gateway | None":
        mode = self._attempt.variant.build.agent.live
        if not (self._agent_input.live and mode.endpoints):
            return None
        from oakbench.agent_workflow.gateway.server import Gateway  # only a live run loads the HTTP client

        return Gateway(mode, self._agent_input.model, api_has_answered=self._spending.total.tokens > 0)

    def run(self, sandbox: Sandbox) -> AgentSession:
        """Run the session.

        Raises RunStoppedError if a cap cuts it short, so that the trial is not counted as a failure and runs
        again when the run is resumed.
        """
        attempt, agent_input, share_usd = self._attempt, self._agent_input, self._agent_input.budget_usd
        self._spending.require_budget()
        if self._gateway:  # `_poll` enforces the time limit, less the time spent backing off
            agent_input = replace(agent_input, timeout_s=agent_input.timeout_s + MAX_SESSION_WAIT_S)
        session = run_session(
            attempt.variant.build, sandbox, agent_input, attempt.folder, self._poll, self._gateway
        )
        spend = self._record_spend(session.spent)
        unknown = spend and (spend.cost_usd is None if spend.tokens else _usage_is_unreadable(session))
        if spend and unknown and attempt.run_context.agent_setup.has_chosen_cap:
            self._spending.record_unknown(attempt.name, spend)
        cost = spend and spend.cost_usd
        used_its_share = (
            share_usd and cost and cost >= share_usd and not (session.account and session.account.completed)
        )
        if (self._stopped and session.result.timed_out) or used_its_share:
            self._spending.require_budget()
            raise RunStoppedError(f"{attempt.name} was stopped, or used its share of --max-cost-usd")
        return session

    def _poll(self, transcript: Transcript | None) -> bool:
        """Return whether to kill the agent now."""
        self._record_spend(transcript.spent_so_far() if transcript else None)
        self._stopped |= self._attempt.is_stopped() or self._spending.reached_cap() is not None
        now = time.monotonic()
        if self._gateway is None:
            awaited = transcript.progress_while_waiting() if transcript else None
            if awaited is None or awaited != self._awaited:
                self._awaited, self._since = awaited, now
            self.silent_s = now - self._since
            return self._stopped
        traffic = self._gateway.traffic()
        if traffic.stopped_by:
            self._kill_at = min(self._kill_at, now + _TIME_TO_EXIT_S)
        if self._stopped or now >= self._kill_at:
            self._gateway.abort()
            return True
        self.silent_s = traffic.silent_s(now)
        return now - self._started - traffic.waited_s > self._agent_input.timeout_s

    def _record_spend(self, from_stream: SpendSoFar | None) -> Spend | None:
        """Record the larger of what the gateway and the stream have counted."""
        counts = [from_stream.tokens] if from_stream else []
        if self._gateway:
            counts.append(self._gateway.traffic().tokens_for_caps())
        if not (counts and self._agent_input.live):
            return None
        tokens = max(counts, key=lambda each: sum(each.values()))
        listed_cost = token_cost(tokens, self._attempt.variant.prices)
        cost = from_stream.cost_usd if from_stream and from_stream.cost_usd else listed_cost
        if from_stream and cost and listed_cost and sum(tokens.values()) > sum(from_stream.tokens.values()):
            cost = max(cost, listed_cost)
        self._spending.note(self._attempt.name, spend := Spend(sum(tokens.values()), cost or None))
        return spend


def _usage_is_unreadable(session: AgentSession) -> bool:
    """Return whether a session that showed no tokens should have, which suggests a new stream format."""
    api_failed = session.account and session.account.api_failure
    return bool(session.result.stdout_bytes) and not (
        session.traffic or api_failed or session.result.timed_out
    )


def _describe_exit(session: AgentSession) -> str:
    excerpt = " ".join(session.stderr_tail.split())[-_EXCERPT_LENGTH:]
    if session.account and (unreadable := session.account.figures["unreadable_lines"]):
        excerpt += f" ({unreadable} lines of its stream are unreadable)"
    return f"the agent's program exited {session.result.returncode}: {excerpt}".rstrip(": ")


def _final_error(session: AgentSession, model: str | None) -> ApiError | None:
    """Return the API error that ended the session. The stream is used if no call passed the gateway."""
    account, traffic, result = session.account, session.traffic, session.result
    reported = account and (account.api_failure or account.context_full)
    stream_error = classify(None, reported) if reported else None
    if not (traffic and traffic.calls):
        return stream_error
    if _was_interrupted(session) and not traffic.stopped_by:
        # The last call may have been made by one of the agent's commands, so only an outage excuses it.
        last = traffic.calls[-1].error
        return last if last and last.cause in (Cause.TEMPORARY, Cause.CONTEXT_FULL) else None
    completed = account.completed if account else result.returncode == 0
    if error := traffic.final_error(model, completed, cli_blames_api=bool(account and account.api_failure)):
        return error
    # A CLI may decide that the context is full without sending a call.
    return stream_error if account and account.context_full else None


def _was_interrupted(session: AgentSession) -> bool:
    """Return whether the agent was killed, by the harness or by its own commands, and so did not give up."""
    result, account = session.result, session.account
    by_signal = not 0 <= result.returncode < _FIRST_SIGNAL_CODE and not (account and account.api_failure)
    return result.timed_out or (
        _has_worked(session) and (by_signal or bool(account and account.ended_in_tool))
    )


def _has_worked(session: AgentSession) -> bool:
    """Return whether the model answered at least once."""
    if session.traffic and session.traffic.calls:
        return bool(session.traffic.answered)
    if session.server:
        return session.server.served()[MODEL_CALLS] > 0
    if session.account and session.account.model_has_worked:
        return True
    return bool(session.spent and any(session.spent.tokens.values()))


def _failed_to_start(session: AgentSession) -> bool:
    """Return whether the program did not start, or a CLI ended before its model did anything.

    A later death is the agent's own failure, because the model's commands can kill the CLI.
    """
    code, account = session.result.returncode, session.account
    if account is None:
        idle = not (session.result.stdout_bytes or any(session.shim.counts.values()) or _has_worked(session))
        return idle and (code in _NOT_STARTED_CODES or session.stderr_tail.startswith("bwrap: "))
    return not (account.completed or _has_worked(session))


def _final_message(session: AgentSession, folder: Path) -> bytes | None:
    if session.account is None:
        return untrusted.read(folder, folder / STREAM, LONGEST_ANSWER_BYTES)
    text = session.account.final_message
    return session.secrets.mask(text.encode(errors="replace")) if text else None


def _measure(name: str, attempt: AgentAttempt, agent_input: AgentInput, session: AgentSession) -> Outcome:
    variant, account, result = attempt.variant, session.account, session.result
    outcome = Outcome(name, commands=[list(variant.build.agent.mode(agent_input.live).command)])
    outcome.add_costs([result], os.fsencode(agent_input.work.parent))
    del outcome.metrics["tool_calls"]
    reason = "an agent's are counted apart: agent_tool_calls, vcs_calls and the model's tokens"
    outcome.unmeasured |= dict.fromkeys(("tool_calls", "command_tokens", "output_tokens"), reason)
    outcome.metrics |= {"prompt_tokens": count_tokens(agent_input.prompt), **session.shim.counts}
    outcome.sources |= {"prompt_tokens": TOKENIZER, **dict.fromkeys(SHIM_METRICS, "the shim on its PATH")}
    if account is None:
        outcome.unmeasured |= dict.fromkeys(_STREAM_METRICS, "the agent has no adapter")
    else:
        outcome.metrics |= {key: value for key, value in account.figures.items() if value is not None}
        outcome.unmeasured |= account.reasons
        outcome.sources |= account.sources
    outcome.extra = {
        "completed": not result.timed_out and (account.completed if account else result.returncode == 0),
        "tool_output_truncated": account and account.tool_output_truncated,
        "vcs_commands": [list(map(session.secrets.mask_text, words)) for words in session.shim.commands],
        "artifacts": attempt.name,
    }
    if agent_input.live:
        outcome.extra["network"] = attempt.run_context.network(variant, agent_input.network)
    _add_usage(outcome, variant, session)
    return outcome


def _add_usage(outcome: Outcome, variant: AgentVariant, session: AgentSession) -> None:
    """Add the model calls, tokens and cost to the outcome.

    The gateway's figures are preferred to the stream's, because they include the calls that a CLI does not
    list.
    """
    if session.traffic and session.traffic.is_metered:
        _use_gateway_figures(outcome, session.traffic, session)
    if variant.model == SCRIPTED:
        outcome.metrics.pop(COST, None)
        outcome.unmeasured[COST] = "the scripted model has no price"
    elif COST not in outcome.metrics and (cost := token_cost(outcome.metrics, variant.prices)) is not None:
        outcome.metrics[COST], outcome.sources[COST] = cost, "its tokens at the listed prices"
    if variant.model != SCRIPTED and (model := _model_that_answered(session)):
        outcome.extra["model_reported"] = session.secrets.mask_text(model)
    if session.traffic:
        outcome.extra["failed_model_calls"] = sum(call.error is not None for call in session.traffic.calls)
        outcome.extra["backoff_ms"] = round(max(session.traffic.waited_s, 0) * 1000)


def _use_gateway_figures(outcome: Outcome, traffic: Traffic, session: AgentSession) -> None:
    """Replace the stream's calls and tokens. The CLI's own cost is kept only if it counted every token."""
    figures, reasons = traffic.figures()
    total, counted = total_tokens(figures), session.spent
    cli_cost = counted.cost_usd if counted and session.account and session.account.knows_prices else None
    if total == 0:
        outcome.metrics[COST], outcome.sources[COST] = 0, "no call was answered"
    elif counted and cli_cost and total and sum(counted.tokens.values()) >= total:
        outcome.metrics[COST], outcome.sources[COST] = cli_cost, "the CLI's stream, which counts every token"
    elif outcome.metrics.pop(COST, None) is not None:
        outcome.unmeasured[COST] = "the CLI's cost leaves out some calls; list the model in [prices]"
    for name in (MODEL_CALLS, *TOKEN_FIELDS):
        outcome.metrics.pop(name, None)
    outcome.metrics |= figures
    outcome.sources |= dict.fromkeys(figures, _GATEWAY_SOURCE)
    outcome.unmeasured |= reasons


def _model_that_answered(session: AgentSession) -> str | None:
    if session.traffic and session.traffic.is_metered:
        return session.traffic.models()
    return session.account.model if session.account else None
