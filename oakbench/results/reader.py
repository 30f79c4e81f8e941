"""Defines the layout of a results folder, reads and writes its manifests, and streams its rows."""

import codecs
import io
import json
import math
import os
import secrets
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from functools import partial
from itertools import pairwise
from operator import itemgetter
from pathlib import Path
from typing import Any

from oakbench.documents.files import write_atomically
from oakbench.documents.formats import encoding_of, read_text
from oakbench.documents.loading import read_schema
from oakbench.documents.strict_json import parse_line
from oakbench.errors import InputError, unknown
from oakbench.rows import Row
from oakbench.rows.contracts import ROW_VERSION, Contract, bundled_contracts

ROWS = "rows.jsonl"
MANIFEST = "manifest.json"
LATEST = "latest.jsonl"
MANIFEST_VERSION = 1
HISTORY_PURPOSE = "history"
_MANIFEST_BYTES = 50_000_000
_MAX_LINE_BYTES = 16_000_000
_BUFFER_BYTES = 1 << 20
_BRACE = ord("{")
LARGE_BYTES = 20_000_000
"""Reading a file of this size in several processes is worth the cost of starting them."""
_MOST_PARTS = 8
_BLANK = b" \t\r\n\x1a"
_REQUIRED_FIELDS = {
    **dict.fromkeys(("lane", "scenario", "track", "subject", "subject_kind", "operation", "status"), str),
    "round": int,
    "warmup": bool,
}
_REQUIRED_TYPES = (int, *_REQUIRED_FIELDS.values())
_required_values = itemgetter("schema_version", *_REQUIRED_FIELDS)
_STATUSES = frozenset(read_schema("row")["properties"]["status"]["enum"])
Line = tuple[int, int, Row]
"""A line's number, the byte offset of its end in a UTF-8 file, and its row."""
ParallelMap = Callable[[Callable[[Any], Any], Sequence[Any]], list[Any]]
"""Calls a function on each item, in forked processes, and returns the results in order."""


def new_run_id() -> str:
    """Return an id that sorts by start time, and is unique even among runs that start together."""
    return f"{datetime.now(UTC):%Y%m%dT%H%M%S.%f}Z-{secrets.token_hex(2)}"


def read_manifest(run_dir: Path) -> dict[str, Any]:
    path = run_dir / MANIFEST
    try:
        manifest = json.loads(read_text(path, _MANIFEST_BYTES))
    except json.JSONDecodeError as error:
        raise InputError(f"{path}:{error.lineno}: not valid JSON: {error.msg}") from error
    version = manifest.get("schema_version") if isinstance(manifest, dict) else None
    if not isinstance(version, int):
        raise InputError(f"{path}: not an oakbench manifest: it has no schema_version")
    if version > MANIFEST_VERSION:
        raise InputError(f"{path}: format {version} is newer than this oakbench reads; upgrade oakbench")
    return dict(manifest)


def write_manifest(run_dir: Path, manifest: dict[str, Any]) -> None:
    write_atomically(run_dir / MANIFEST, json.dumps(manifest, indent=2) + "\n")


def runs_newest_first(results_dir: Path) -> Iterator[Path]:
    manifests = results_dir.glob(f"[0-9]*T*Z-*/{MANIFEST}")
    return (manifest.parent for manifest in sorted(manifests, reverse=True))


def history_runs(results_dir: Path, series: str) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Yield the finished runs that `history` made of one series, oldest first, each with its settings."""
    for run_dir in reversed(list(runs_newest_first(results_dir))):
        manifest = read_manifest(run_dir)
        settings = manifest.get("settings")
        is_history = isinstance(settings, dict) and settings.get("purpose") == HISTORY_PURPOSE
        if is_history and manifest.get("complete") and manifest["settings"].get("series") == series:
            yield run_dir, manifest["settings"]


def require_own_latest(results_dir: Path) -> None:
    """Refuse a folder whose latest.jsonl is somebody's file, which a new run would replace."""
    latest = results_dir / LATEST
    if latest.exists() and not latest.is_symlink():
        raise InputError(f"{latest}: oakbench did not make this file; move it, or choose another --results")


def require_usable(results_dir: Path) -> None:
    """Refuse a folder that could not take a run, before any work is done and without making it."""
    folder = next(each for each in (results_dir, *results_dir.parents) if os.path.lexists(each))
    if not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
        raise InputError(f"{results_dir}: cannot write results there; choose another --results")
    require_own_latest(results_dir)


def point_latest(run_dir: Path) -> None:
    """Make latest.jsonl a relative link to this run's rows, unless it already points to a later run."""
    latest = run_dir.parent / LATEST
    if latest.is_symlink() and latest.exists() and latest.readlink().parts[0] > run_dir.name:
        return
    draft = run_dir / f".{LATEST}"
    draft.unlink(missing_ok=True)
    draft.symlink_to(Path(run_dir.name, ROWS))
    draft.replace(latest)


def rows_file(path: Path) -> Path:
    """Return the path of the rows, given a rows file, a run's folder or a results folder."""
    if not path.is_dir():
        return path
    for name in (ROWS, LATEST):
        if (path / name).exists():
            return path / name
    raise InputError(f"{path}: holds neither {ROWS} nor {LATEST}; name a rows file or a run's folder")


class RowsFile:
    """The rows of a stored run. A truncated last line adds a warning, and other damage raises InputError."""

    def __init__(self, path: Path) -> None:
        self.path = rows_file(path)
        self.warnings: list[str] = []
        self._start, self._stop = 0, math.inf

    @property
    def is_large(self) -> bool:
        return self.path.is_file() and self.path.stat().st_size >= LARGE_BYTES

    def parts(self) -> "list[RowsFile]":
        """Split a large file between its lines, one part for each core. Each numbers its lines from 1."""
        size, count = self.path.stat().st_size, min(os.cpu_count() or 1, _MOST_PARTS)
        cuts = [0]
        with self.path.open("rb") as file:
            if not encoding_of(file.read(4)).startswith("utf-8"):
                return [self]
            for number in range(1, count):
                file.seek(size * number // count)
                if file.readline(_MAX_LINE_BYTES).endswith(b"\n"):
                    cuts.append(file.tell())
        parts = []
        for span in pairwise(sorted({*cuts, size})):
            parts.append(part := RowsFile(self.path))
            part._start, part._stop = span
        return parts

    @property
    def sources(self) -> tuple[Path, Path]:
        """The paths of the rows file and its manifest."""
        return self.path, self.path.resolve().with_name(MANIFEST)

    def __iter__(self) -> Iterator[Row]:
        return map(itemgetter(2), self.lines())

    def lines(self) -> Iterator[Line]:
        self.warnings.clear()
        end, stop, error_line = self._start, self._stop, 0
        parse_error: str | None = None
        try:
            with io.BufferedReader(io.FileIO(self.path), _BUFFER_BYTES) as file:
                if end:
                    file.seek(end)
                for number, raw in enumerate(_utf8_lines(file), 1):
                    if end >= stop:
                        break
                    end += len(raw)
                    if len(raw) > _MAX_LINE_BYTES:
                        raise InputError(
                            f"{self.path}:{number}: the line is longer than {_MAX_LINE_BYTES:,} bytes, "
                            "which is the limit for a row"
                        )
                    text = raw if raw[0] == _BRACE else raw.removeprefix(codecs.BOM_UTF8).strip(_BLANK)
                    if not text:
                        continue
                    if parse_error:
                        raise InputError(f"{parse_error}; the file is damaged or is not oakbench rows")
                    try:
                        row = parse_line(text if text[-2:] == b"}\n" else text.rstrip(_BLANK))
                    except (ValueError, RecursionError) as error:
                        parse_error = f"{self.path}:{number}: not valid JSON ({getattr(error, 'msg', error)})"
                        if not text.startswith((b"{", b"\0")):
                            raise InputError(f"{parse_error}; the file is not oakbench rows") from error
                        error_line = number
                    else:
                        yield number, end, self._checked(row, number)
        except OSError as error:
            raise InputError(f"{self.path}: cannot be read: {error.strerror}") from error
        if parse_error:
            self.warnings.append(f"{self.path}:{error_line}: the last line is torn; the rest was read")

    def _checked(self, row: Any, number: int) -> Row:
        try:
            values = _required_values(row)
        except (KeyError, TypeError):
            values = ()
        if (
            (*map(type, values),) == _REQUIRED_TYPES
            and values[0] <= ROW_VERSION
            and row["status"] in _STATUSES
        ):
            return row  # type: ignore[no-any-return]
        raise InputError(f"{self.path}:{number}: {_why_not_a_row(row)}")

    def manifest(self) -> dict[str, Any] | None:
        """Return the run's manifest, or None if the rows are no longer in their run's folder."""
        rows = self.path.resolve()
        present = rows.name == ROWS and (rows.parent / MANIFEST).exists()
        return read_manifest(rows.parent) if present else None

    def contract(self, lane: str) -> Contract:
        if contract := self.find_contract(lane):
            return contract
        raise InputError(f"{self.path}: lane {lane!r} is not bundled; keep {MANIFEST} beside its rows")

    def find_contract(self, lane: str) -> Contract | None:
        """Return the contract in the run's manifest, or else the bundled one for this lane."""
        manifest = self.manifest()
        if manifest is not None and manifest.get("lane") == lane:
            try:
                return Contract.from_json(manifest["contract"])
            except (KeyError, TypeError, AttributeError, ValueError) as error:
                raise InputError(
                    f"{self.path}: the contract in its manifest is damaged ({error!r})"
                ) from error
        return bundled_contracts().get(lane)


def _why_not_a_row(row: Any) -> str:
    version = row.get("schema_version") if isinstance(row, dict) else None
    if type(version) is not int:
        return "not an oakbench row: it has no schema_version"
    if version > ROW_VERSION:
        return f"format {version} is newer than this oakbench reads ({ROW_VERSION}); upgrade oakbench"
    if wrong := [key for key, kind in _REQUIRED_FIELDS.items() if type(row.get(key)) is not kind]:
        return f"the row's {wrong[0]!r} is missing or has the wrong type"
    return unknown("status", row["status"], _STATUSES)


def _utf8_lines(file: "io.BufferedReader[Any]") -> Iterator[bytes]:
    """Yield lines as UTF-8. Their length is limited, so that an unrelated file cannot exhaust memory."""
    encoding = encoding_of(file.peek(4)[:4])
    if encoding.startswith("utf-8"):
        return iter(partial(file.readline, _MAX_LINE_BYTES + 1), b"")
    text = io.TextIOWrapper(file, encoding, errors="replace")
    return iter(lambda: text.readline(_MAX_LINE_BYTES + 1).encode(), b"")
