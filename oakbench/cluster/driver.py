"""Distributes a run's rounds to the workers whose setup matches the driver's, and collects their rows."""

import contextlib
import json
import math
import secrets
import time
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from oakbench.agent_workflow.attempts import Spend
from oakbench.cluster import artifact_transfer
from oakbench.cluster.dask_client import DaskClient, SlotReply, Worker
from oakbench.errors import RunStoppedError
from oakbench.rows import Row
from oakbench.runner.plan import Round
from oakbench.runner.workdir import choose_workdir
from oakbench.trial_kinds import AnyRun, solver_trials

_WORKER_WAIT_S = 60
_POLL_INTERVAL_S = 1
_CLOSE_WAIT_S = 5
_MAX_LOSSES_PER_ROUND = 3


@dataclass(slots=True)
class _RemoteSlot:
    """The driver's record of a worker slot, which runs one round at a time."""

    token: str
    worker: Worker
    host: str | None = None
    """None until the driver has accepted the slot."""
    round: Round | None = None
    reservation: str = ""
    """The name under which its round's share of the spending cap is reserved."""
    reply: SlotReply = field(default_factory=dict)
    """The round's reply, which is held until all of its artifacts have arrived."""


class Driver:
    def __init__(self, client: DaskClient, run: AnyRun, warn: Callable[[str], None]) -> None:
        self._client, self._run, self._warn = client, run, warn
        self._provenance = json.loads(json.dumps(run.setup.provenance()))
        self._options = run.setup.options()
        if run.setup.workdir == choose_workdir(None):  # each worker then uses its own default
            self._options["workdir"] = None
        solvers = solver_trials(run.setup)
        self._spending = solvers.run_context.spending if solvers else None
        self._untimed_scenarios = solvers.variants if solvers else {}
        self._slots: dict[str, _RemoteSlot] = {}
        self._known_workers: dict[str, str | None] = {}
        """The address of each known worker, with the reason if it was refused."""
        self._filesystems: dict[str, str | None] = {}
        """The filesystem type of the work directories on each accepted machine."""
        self._queue: deque[Round] = deque()
        """The rounds that wait for a slot: the next one of the plan, and those whose worker was lost."""
        self._losses: Counter[Round] = Counter()
        self._no_workers_since: float | None = None
        self._stop_reason: str | None = None

    def rounds(self, rounds: Iterable[Round]) -> Generator[tuple[Round, list[Row]], None, None]:
        """Yield each round with its rows as it finishes. Only the running rounds are held in memory."""
        planned, last_poll = iter(rounds), -math.inf
        try:
            while self._assign_rounds(planned):
                if (now := time.monotonic()) - last_poll >= _POLL_INTERVAL_S:
                    last_poll = now
                    self._poll_workers()
                    self._require_workers(now)
                if received := self._client.receive(_POLL_INTERVAL_S):
                    token, reply = received
                    yield from self._handle_reply(self._slots[token], reply)
            if self._stop_reason:
                raise RunStoppedError(self._stop_reason)
        finally:
            with contextlib.suppress(RunStoppedError):
                self._close_idle_slots()

    def _close_idle_slots(self) -> None:
        """Ask the idle slots to clean up, and wait briefly. The others clean up when the client closes."""
        idle = {slot.token for slot in self._free_slots()}
        for token in idle:
            self._client.send(self._slots[token].worker, "close", token)
        deadline = time.monotonic() + _CLOSE_WAIT_S
        while idle and (left_s := deadline - time.monotonic()) > 0:
            if received := self._client.receive(left_s):
                idle.discard(received[0])

    def _free_slots(self) -> list[_RemoteSlot]:
        return [slot for slot in self._slots.values() if slot.host and not slot.round]

    def _assign_rounds(self, planned: Iterator[Round]) -> bool:
        """Assign rounds to the free slots, and return whether any work is left.

        After an error no round is assigned, so only the running ones count as work.
        """
        spending = self._spending
        free = self._free_slots()
        while not self._stop_reason and (self._queue or self._queue_next_round(planned)):
            round_ = self._queue[0]
            if (slot := next((each for each in free if self._can_run(each, round_)), None)) is None:
                return True
            if spending and (reason := spending.reached_cap()):
                if not any(each.round for each in self._slots.values()):
                    self._stop_reason = f"{reason}; {spending}"
                break
            slot.reservation = f"round {secrets.token_hex(8)}"
            # Slots that are not accepted yet get a share of the cap too.
            shares = sum(each.round is None for each in self._slots.values())
            allowance = spending.reserve(slot.reservation, shares) if spending else (None, None)
            slot.round = self._queue.popleft()
            free.remove(slot)
            fields = round_.scenario, round_.track, round_.number, round_.order
            self._client.send(slot.worker, "run", slot.token, fields, allowance)
        return any(slot.round for slot in self._slots.values())

    def _queue_next_round(self, planned: Iterator[Round]) -> bool:
        """Queue the next round of the plan, and return whether there was one."""
        if (round_ := next(planned, None)) is not None:
            self._queue.append(round_)
        return round_ is not None

    def _can_run(self, slot: _RemoteSlot, round_: Round) -> bool:
        """Return whether the slot may run the round now. A timed round must be alone on its host."""
        running = [each.round for each in self._slots.values() if each.round and each.host == slot.host]
        return not running or all(each.scenario in self._untimed_scenarios for each in (round_, *running))

    def _poll_workers(self) -> None:
        """Drop the workers that have gone, and ask each new worker to open its slots."""
        workers = {worker.address: worker for worker in self._client.workers()}
        for address in self._known_workers.keys() - workers.keys():
            self._handle_lost_worker(address)
        jobs = self._run.setup.jobs
        for worker in workers.values():
            if worker.address in self._known_workers:
                continue
            self._known_workers[worker.address] = None
            for _ in range(min(worker.threads, jobs)):
                slot = _RemoteSlot(secrets.token_hex(8), worker)
                self._slots[slot.token] = slot
                self._client.send(worker, "open", slot.token, self._run.store.run_id, self._options)

    def _require_workers(self, now: float) -> None:
        """Stop the run if every worker was refused, or if there has been no worker for too long."""
        if self._slots:
            self._no_workers_since = None
        elif self._known_workers and not self._filesystems:
            raise RunStoppedError("every worker was refused")
        elif self._no_workers_since is None:
            self._no_workers_since = now
            self._warn(f"waiting up to {_WORKER_WAIT_S} s for a worker")
        elif now - self._no_workers_since > _WORKER_WAIT_S:
            raise RunStoppedError(f"no worker came in {_WORKER_WAIT_S} s; start one with `dask worker`")

    def _remove_slots(self, address: str) -> list[_RemoteSlot]:
        slots = [slot for slot in self._slots.values() if slot.worker.address == address]
        for slot in slots:
            self._client.release_slot(self._slots.pop(slot.token).token)
        return slots

    def _handle_lost_worker(self, address: str) -> None:
        """Queue a lost worker's rounds again. The next poll treats a worker at that address as a new one."""
        del self._known_workers[address]
        for slot in self._remove_slots(address):
            if round_ := slot.round:
                which = f"round {round_.number} of {round_.scenario}"
                self._warn(f"the worker {slot.worker.name} was lost in {which}")
                self._queue.append(round_)
                self._losses[round_] += 1
                if self._losses[round_] >= _MAX_LOSSES_PER_ROUND:
                    self._stop_reason = f"{_MAX_LOSSES_PER_ROUND} workers were lost in {which}"

    def _handle_reply(self, slot: _RemoteSlot, reply: SlotReply | None) -> Iterator[tuple[Round, list[Row]]]:
        if reply is None:
            self._handle_lost_worker(slot.worker.address)
        elif (round_ := slot.round) is None:
            self._accept_or_refuse(slot, reply)
        elif (rows := self._collect(slot, reply)) is not None:
            yield round_, rows

    def _collect(self, slot: _RemoteSlot, reply: SlotReply) -> list[Row] | None:
        """Store a batch of artifacts. Return the round's rows once all have arrived, unless it failed."""
        folder = f"workers/{slot.token}"
        try:
            artifact_transfer.store_pieces(reply.pop("pieces", []), self._run.store.run_dir / folder)
        except OSError as error:
            raise RunStoppedError(f"{self._run.store.run_dir / folder}: {error.strerror}") from error
        more, slot.reply = reply.pop("more", False), slot.reply | reply
        if more:
            self._client.send(slot.worker, "next_artifacts", slot.token)
            return None
        reply, slot.round, slot.reply = slot.reply, None, {}
        if self._spending and "spent" in reply:
            self._spending.note(slot.reservation, Spend(*reply["spent"]))
        if "error" in reply:
            self._stop_reason = self._stop_reason or f"on the worker {slot.worker.name}: {reply['error']}"
            return None
        rows: list[Row] = json.loads(reply["rows"])
        for row in rows:
            row["worker"] = slot.worker.name
            if "artifacts" in row:
                row["artifacts"] = f"{folder}/{row['artifacts']}"
        return rows

    def _accept_or_refuse(self, slot: _RemoteSlot, reply: SlotReply) -> None:
        """Accept a newly opened slot, or refuse it if its setup failed or differs from the driver's."""
        theirs, worker = json.loads(reply.get("provenance", "null")), slot.worker
        if reason := reply.get("error") or self._reason_to_refuse(theirs):
            if not self._known_workers[worker.address]:
                self._warn(f"the worker {worker.name} is refused: {reason}")
            self._known_workers[worker.address] = reason
            self._client.release_slot(self._slots.pop(slot.token).token)
            return
        slot.host = reply["host"]
        self._filesystems[theirs["machine"]["id"]] = theirs["filesystem"]["type"]
        facts = {key: theirs[key] for key in ("machine", "filesystem")}
        self._run.store._record_worker(worker.name, facts | {"workdir": theirs["settings"]["workdir"]})

    def _reason_to_refuse(self, theirs: Mapping[str, Any]) -> str | None:
        if differences := " and ".join(self._run.setup.differences(self._provenance, theirs)):
            return f"it differs in {differences}"
        kind = theirs["filesystem"]["type"]
        # Reports pool the times of one machine, so its workers must use the same type of filesystem.
        if (usual := self._filesystems.get(theirs["machine"]["id"], kind)) != kind:
            return f"its work directory is on {kind}, and that of another worker of its machine on {usual}"
        return None
