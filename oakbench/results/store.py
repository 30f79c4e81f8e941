"""Writes one run's rows, a whole round at a time."""

import contextlib
import fcntl
import json
import os
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

from oakbench import __version__
from oakbench.errors import InputError, RunStoppedError, pick
from oakbench.results import reader
from oakbench.results.reader import RowsFile
from oakbench.rows import Row, RowChecker
from oakbench.rows.contracts import Contract, bundled_contracts

_REPLACED = "replaced.jsonl"


class ResultsStore:
    """One new run in `results_dir`. Every write is checked against the lane's contract.

    Use it as a context manager, or call `close`. The manifest says `complete` only after `finish`.
    """

    def __init__(
        self,
        results_dir: str | os.PathLike[str],
        lane: str = "core",
        *,
        _contract: Contract | None = None,
        _provenance: Mapping[str, Any] | None = None,
        _run_id: str | None = None,
        _latest: bool = True,
    ) -> None:
        contract = _contract or pick("lane", lane, bundled_contracts())
        self._checker = RowChecker(contract)
        self.run_id = _run_id or reader.new_run_id()
        self.run_dir = Path(results_dir).absolute() / self.run_id
        self.rows_path = self.run_dir / reader.ROWS
        reader.require_own_latest(self.run_dir.parent)
        try:
            self._open(contract, _provenance or {})
            if _latest:
                reader.point_latest(self.run_dir)
        except BlockingIOError:
            self.close()
            raise InputError(f"{self.run_dir}: this run is still going; wait for it, or stop it") from None
        except OSError as error:
            raise InputError(
                f"{results_dir}: cannot write results there ({error.strerror}); choose another --results"
            ) from error

    def _open(self, contract: Contract, provenance: Mapping[str, Any]) -> None:
        self.run_dir.mkdir(parents=True, exist_ok=True)
        self._file = self.rows_path.open("ab", buffering=0)
        fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if not os.path.samestat(os.fstat(self._file.fileno()), self.rows_path.stat()):
            raise BlockingIOError  # the run that held the lock has just replaced the file
        if (self.run_dir / reader.MANIFEST).exists():
            self._manifest = reader.read_manifest(self.run_dir)
        else:
            (self.run_dir / ".gitignore").write_text("*\n", encoding="utf-8")
            self._manifest = {
                "schema_version": reader.MANIFEST_VERSION,
                "run_id": self.run_id,
                "lane": contract.lane,
                "complete": False,
                "started_at": _now(),
                "oakbench_version": __version__,
                **provenance,
                "contract": contract.to_json(),
            }
            reader.write_manifest(self.run_dir, self._manifest)

    def append(self, row: Mapping[str, Any]) -> None:
        """Store one row, or raise ContractError."""
        self.append_round([row])

    def append_round(self, rows: Iterable[Mapping[str, Any]]) -> None:
        """Store all of these rows durably, or none of them."""
        data = memoryview(b"".join(map(self._checked_line, rows)))
        size_before = os.fstat(self._file.fileno()).st_size
        try:
            while data:
                data = data[self._file.write(data) :]
            os.fsync(self._file.fileno())
        except BaseException as error:
            with contextlib.suppress(OSError):
                self._file.truncate(size_before)
            if isinstance(error, OSError):
                raise RunStoppedError(f"{self.rows_path}: {error.strerror}") from error
            raise

    def _checked_line(self, row: Mapping[str, Any]) -> bytes:
        self._checker.check(row)
        return _line(row)

    def _replace_rows(self, replacement: Callable[[Row], Row | None]) -> None:
        """Rewrite the file atomically, replacing each row for which `replacement` returns a new one.

        The rows that were replaced are appended to replaced.jsonl.
        """
        draft = self.rows_path.with_suffix(".new")
        try:
            with contextlib.ExitStack() as on_error, (self.run_dir / _REPLACED).open("ab") as replaced:
                draft.unlink(missing_ok=True)
                on_error.callback(draft.unlink, missing_ok=True)
                locked = on_error.enter_context(draft.open("ab", buffering=0))
                fcntl.flock(locked, fcntl.LOCK_EX)
                with draft.open("ab") as file:
                    for row in RowsFile(self.rows_path):
                        if new := replacement(row):
                            replaced.write(_line(row))
                        file.write(self._checked_line(new) if new else _line(row))
                replaced.flush()
                os.fsync(locked.fileno())
                draft.replace(self.rows_path)
                on_error.pop_all()
        except OSError as error:
            raise RunStoppedError(f"{self.rows_path}: {error.strerror}") from error
        self._file.close()
        self._file = locked

    def _record_worker(self, name: str, facts: Mapping[str, Any]) -> None:
        if (workers := self._manifest.setdefault("workers", {})).get(name) != facts:
            workers[name] = facts
            reader.write_manifest(self.run_dir, self._manifest)

    def finish(self) -> None:
        """Mark the run complete."""
        if not self._manifest["complete"]:
            self._manifest |= {"complete": True, "finished_at": _now()}
            reader.write_manifest(self.run_dir, self._manifest)

    def close(self) -> None:
        self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def truncate_rows(store: ResultsStore, size: int) -> Path | None:
    """Truncate the rows file to `size` bytes, and make sure that it ends in a newline.

    Return the file that the removed text was moved to, or None if there was no such text.
    """
    unfinished = store.run_dir / "unfinished.txt"
    with store.rows_path.open("r+b") as file:
        file.seek(size)
        if tail := file.read().strip():
            with unfinished.open("ab") as aside:
                aside.write(tail + b"\n")
        file.truncate(size)
        file.seek(max(size - 1, 0))
        if file.read(1) not in (b"\n", b""):
            file.write(b"\n")
    return unfinished if tail else None


def _line(row: Mapping[str, Any]) -> bytes:
    return json.dumps(dict(row), separators=(",", ":")).encode() + b"\n"


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
