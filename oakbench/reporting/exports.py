"""Converts stored rows to the formats of other tools. Each writer yields its text in pieces."""

import csv
import io
import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from statistics import fmean, median, stdev
from typing import Any, NamedTuple
from urllib.parse import quote

from oakbench.documents.loading import read_schema
from oakbench.documents.units import plural, printable
from oakbench.errors import InputError, pick
from oakbench.reporting.cells import Cell
from oakbench.reporting.samples import Group, Samples
from oakbench.rows.metrics import TIME, Metric

_AGENT_PARAMETERS = ("solver", "agent", "model", "instruction_level", "contended")
_FORMULA_STARTS = ("=", "+", "-", "@")
_PIECE_CHARACTERS = 1 << 16
_HYPERFINE_MEANS = {"user": "cpu_user_ms", "system": "cpu_system_ms"}
_NS_PER_MS = 1_000_000


class Series(NamedTuple):
    """The values of one operation of one subject, under one set of conditions."""

    group: Group
    subject: str
    operation: str
    cell: Cell

    @property
    def parameters(self) -> dict[str, str]:
        conditions = self.group.conditions
        return {
            "lane": conditions.lane,
            "profile": str(conditions.profile),
            "scenario": conditions.scenario,
            "track": conditions.track,
            **{name: str(value) for name in _AGENT_PARAMETERS if (value := getattr(conditions, name))},
            "operation": self.operation,
            "subject": self.subject,
        }

    @property
    def name(self) -> str:
        return "/".join(self.parameters.values())


class Export:
    """The series and metrics that a writer exports. It leaves out nulls, and counts them."""

    def __init__(self, samples: Samples, metrics: Sequence[str] | None) -> None:
        self.samples = samples
        contracts = [group.contract for group in samples.groups.values()]
        self.known = {name: metric for contract in contracts for name, metric in contract.metrics.items()}
        self.chosen = [pick("metric", name, self.known) for name in metrics or ()]
        self.nulls: Counter[str] = Counter()
        self.keeps_every_row = False

    @property
    def metrics(self) -> list[Metric]:
        """The metrics that the user chose, or else all that these rows hold."""
        if self.chosen:
            return self.chosen
        cells = [cell for *_, cell in self.samples.cells()]
        return [m for m in self.known.values() if not m.on_request or any(cell.values(m) for cell in cells)]

    def series(self) -> list[Series]:
        found = [Series(*each) for each in self.samples.cells() if each[-1].rows]
        if len({series.name for series in found}) < len(found):
            raise InputError(
                f"{self.samples.file.path}: holds one scenario from several machines or versions, which this "
                "format would pool; export each run by itself, or use --format csv"
            )
        return found

    def values(self, series: Series, metric: Metric) -> dict[int, float]:
        values = series.cell.values(metric)
        self.nulls[metric.name] += len(series.cell.rounds) - len(values)
        return values

    def left_out(self) -> Iterator[str]:
        """Yield messages about what was not exported. Call this after the writer has finished."""
        if nulls := +self.nulls:
            each = ", ".join(f"{name} {count:,}" for name, count in nulls.items())
            yield f"{plural(nulls.total(), 'null')} left out: {each}"
        statuses = self.samples.statuses
        if not self.keeps_every_row and (rows := statuses.total() - statuses["ok"] + self.samples.warmups):
            yield f"{plural(rows, 'row')} left out, as not ok or as warm-ups"


def _csv_cell(value: Any) -> Any:
    """Convert a value for CSV. A leading apostrophe keeps a spreadsheet from running text as a formula."""
    if isinstance(value, list | dict | bool):
        value = json.dumps(value, ensure_ascii=False)
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text


def write_csv(export: Export) -> Iterator[str]:
    """Write one line for each row, whatever its status. A null becomes an empty cell."""
    export.keeps_every_row = True
    fields = [name for name in read_schema("row")["properties"] if name != "measurement_source"]
    metrics = export.metrics
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow(map(_csv_cell, [*fields, *(metric.name for metric in metrics)]))
    for row in export.samples.file:
        values = [metric.value(row) for metric in metrics]
        export.nulls.update(m.name for m, value in zip(metrics, values, strict=True) if value is None)
        writer.writerow(map(_csv_cell, [*map(row.get, fields), *values]))
        if buffer.tell() > _PIECE_CHARACTERS:
            yield buffer.getvalue()
            buffer.seek(0)
            buffer.truncate()
    yield buffer.getvalue()


def _hyperfine_result(export: Export, series: Series) -> dict[str, Any] | None:
    def seconds(name: str) -> list[float]:
        return [ms / 1000 for ms in export.values(series, export.known[name]).values()]

    if not (times := seconds(TIME)):
        return None
    peaks = export.values(series, export.known["peak_rss_bytes"]).values()
    return {
        "command": series.name,
        "mean": fmean(times),
        "stddev": stdev(times) if len(times) > 1 else None,
        "median": median(times),
        **{key: fmean(values) for key, name in _HYPERFINE_MEANS.items() if (values := seconds(name))},
        "min": min(times),
        "max": max(times),
        "times": times,
        **({"memory_usage_byte": [int(peak) for peak in peaks]} if len(peaks) == len(times) else {}),
        "exit_codes": [series.cell.returncode] * len(times),
        "parameters": series.parameters,
    }


def write_hyperfine(export: Export) -> Iterator[str]:
    """Write the format of hyperfine's --export-json, which has times in seconds."""
    if export.chosen:
        raise InputError("hyperfine's format has fixed fields; drop --metrics")
    results = [result for series in export.series() if (result := _hyperfine_result(export, series))]
    yield json.dumps({"results": results}, indent=2) + "\n"


def _go_escape(text: str) -> str:
    """Escape text for Go, where a space ends a name, `/` and `=` divide it, and a final `-8` counts CPUs."""
    word = quote(text, safe="@", errors="backslashreplace")
    head, dash, tail = word.rpartition("-")
    return f"{head}%2D{tail}" if dash and tail.isdecimal() else word


def _go_unit(metric: Metric) -> str:
    if metric.name == TIME:
        return "ns/op"
    stem = _go_escape(metric.name.removesuffix(f"_{metric.unit}"))
    return {"ms": f"{stem}-ns/op", "bytes": f"{stem}-B/op"}.get(metric.unit, f"{_go_escape(metric.name)}/op")


def write_go(export: Export) -> Iterator[str]:
    """Write Go's benchmark format, which `benchstat -col /subject FILE` reads."""
    metrics, all_series = export.metrics, export.series()
    for metric in metrics:
        yield f"Unit {_go_unit(metric)} better={metric.better}{'' if metric.noisy else ' assume=exact'}\n"
    units = [(_go_unit(metric), _NS_PER_MS if metric.unit == "ms" else 1) for metric in metrics]
    group = None
    for series in all_series:
        if series.group is not group:
            group = series.group
            yield "\n"
            for key, value in group.conditions.named().items():
                yield f"{key.replace('_', '-')}: {_go_escape(str(value))}\n"
        name = (
            f"BenchmarkOakbench/operation={_go_escape(series.operation)}/subject={_go_escape(series.subject)}"
        )
        columns = [export.values(series, metric) for metric in metrics]
        for number in sorted(series.cell.rounds):
            fields = [
                f"{values[number] * scale:.15g} {unit}"
                for values, (unit, scale) in zip(columns, units, strict=True)
                if number in values
            ]
            if fields:
                yield f"{name} 1 {' '.join(fields)}\n"


def write_bencher(export: Export) -> Iterator[str]:
    """Write the Bencher Metric Format: the median of each metric, with its smallest and largest sample."""
    benchmarks: dict[str, dict[str, dict[str, float]]] = {}
    metrics = export.metrics
    for series in export.series():
        for metric in metrics:
            # Bencher's built-in measure of time is `latency`, in nanoseconds.
            measure, scale = (
                ("latency", _NS_PER_MS) if metric.name == TIME else (metric.name.replace("_", "-"), 1)
            )
            if values := [value * scale for value in export.values(series, metric).values()]:
                benchmarks.setdefault(series.name, {})[measure] = {
                    "value": median(values),
                    "lower_value": min(values),
                    "upper_value": max(values),
                }
    yield json.dumps(benchmarks, indent=2) + "\n"


def write_github_action(export: Export) -> Iterator[str]:
    """Write github-action-benchmark's customSmallerIsBetter or customBiggerIsBetter format."""
    metrics = export.chosen or [export.known[TIME]]
    if len({metric.better for metric in metrics}) > 1:
        raise InputError("one github-action-benchmark file has one better direction; split --metrics in two")
    entries = []
    for series in export.series():
        for metric in metrics:
            if values := list(export.values(series, metric).values()):
                middle = median(values)
                entries.append(
                    {
                        "name": f"{series.name}/{metric.name}",
                        "unit": metric.unit,
                        "value": middle,
                        "range": f"± {median(abs(value - middle) for value in values):.3g}",
                        "extra": f"median and median deviation of {plural(len(values), 'round')}",
                    }
                )
    yield json.dumps(entries, indent=2) + "\n"


WRITERS: Mapping[str, Callable[[Export], Iterable[str]]] = {
    "csv": write_csv,
    "hyperfine": write_hyperfine,
    "go": write_go,
    "bencher": write_bencher,
    "github-action-benchmark": write_github_action,
}
