"""Measures the harness's own time in an evaluation: asking an instant endpoint, and comparing answers."""

import json
import socket
from collections.abc import Iterator
from pathlib import Path

from oakbench.agent_workflow.http_server import Connections, Handler
from oakbench.calibration.context import CalibrationContext, Figure, UnavailableError
from oakbench.documents.units import duration
from oakbench.results.reader import RowsFile

_QUESTIONS, _JOBS = 1319, 16  # as many as GSM8K's test split has
_ASKING_MS, _COMPARING_MS = 30_000, 5_000
_WORKING = "Each of the 3 shelves holds 14 jars, which makes 3 * 14 = 42 jars. " * 4
_REPLY = {
    "model": "instant",
    "choices": [{"message": {"role": "assistant", "content": f"{_WORKING}\n42"}, "finish_reason": "stop"}],
    "usage": {"prompt_tokens": 80, "completion_tokens": 100},
}


class _InstantModel(Handler):
    def do_POST(self) -> None:
        if self.read_body() is not None:
            self.send_head(200, [("Content-Type", "application/json"), ("Transfer-Encoding", "chunked")])
            self.send_chunks(json.dumps(_REPLY).encode(), b"")


def evaluations(context: CalibrationContext) -> Iterator[Figure]:
    count, folder = context.scaled(_QUESTIONS), context.scratch / "gsm8k"
    data = folder / "grade_school_math" / "data"
    _write_lines(data / "train.jsonl", [{"question": _WORKING, "answer": "1"}])
    _write_lines(data / "test.jsonl", [{"question": _WORKING, "answer": f"{_WORKING}\n#### 42"}] * count)
    tasks, is_full = ["gsm8k", "--dataset", str(folder)], count >= _QUESTIONS
    connections, results = Connections(_InstantModel), context.scratch / "asked"
    with socket.create_server(("127.0.0.1", 0), backlog=2 * _JOBS) as listener:
        connections.serve(listener)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        flags = ["--solver=chat", "--live", "--model=instant", f"--base-url={url}", f"--jobs={_JOBS}"]
        try:
            asked = context.python(
                "-m", "oakbench", "benchmark", "run", *tasks, *flags, f"--results={results}"
            )
        finally:
            connections.close()
    if (solved := sum(row["solved"] is True for row in RowsFile(results))) != count:
        raise UnavailableError(f"only {solved:,} of {count:,} right answers passed")
    what, is_met = f"{count:,} questions to an instant endpoint, {_JOBS} at once", asked.wall_ms <= _ASKING_MS
    yield Figure(what, duration(asked.wall_ms), "within 30 s", is_met if is_full else None)

    for name, step in (("a", 2), ("b", 3)):
        outputs = (
            {"task_id": f"test-{n}", "output": f"{_WORKING}{42 + n % step}"} for n in range(1, count + 1)
        )
        _write_lines(folder / f"{name}.jsonl", list(outputs))
    flags = [f"--answers={folder / 'a.jsonl'}", f"--answers={folder / 'b.jsonl'}", f"--results={results}"]
    compared = context.python("-m", "oakbench", "benchmark", "grade", *tasks, *flags)
    what, is_met = f"two files of {count:,} answers, compared and stored", compared.wall_ms <= _COMPARING_MS
    yield Figure(what, duration(compared.wall_ms), "within 5 s", is_met if is_full else None)


def _write_lines(path: Path, records: list[dict[str, str]]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(record) + "\n" for record in records), encoding="utf-8")
