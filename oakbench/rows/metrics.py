"""Loads the metric definitions in config/metrics.toml, and totals a model's token usage and its price."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from oakbench.documents.data_folders import DataFolders
from oakbench.documents.loading import read_schema
from oakbench.errors import unknown

TIME = "wall_ms"
"""The default metric."""
PEAK_MEMORY = "peak_rss_bytes"
TOKEN_FIELDS = ("model_input_tokens", "cache_read_tokens", "cache_write_tokens", "model_output_tokens")
_MILLION = 1_000_000


@dataclass(frozen=True, slots=True)
class Metric:
    name: str
    description: str
    unit: str
    better: str
    noisy: bool
    margin: float
    sum_of: tuple[str, ...] = ()
    on_request: bool = False
    leads: bool = False

    def value(self, row: Mapping[str, Any]) -> float | None:
        """Return this metric's value in a row, or None if it or any part of its sum was not measured."""
        if not self.sum_of:
            stored: float | None = row.get(self.name)
            return stored
        parts = [part for name in self.sum_of if (part := row.get(name)) is not None]
        return sum(parts) if len(parts) == len(self.sum_of) else None

    def samples(self, row: Mapping[str, Any]) -> list[float]:
        """Return the metric's value in each of the calls that a row stands for. Empty if it is null."""
        if self.value(row) is None:
            return []
        varied, calls = row.get("samples", {}), row.get("repeats", 1)
        parts = (varied.get(name) or [row[name]] * calls for name in self.sum_of or (self.name,))
        return [sum(values) for values in zip(*parts, strict=True)]


def load_metrics(folders: DataFolders) -> dict[str, Metric]:
    entries = folders.entries("config/metrics.toml", "metrics", "metrics")
    stored = [name for name, (entry, _) in entries.items() if "sum_of" not in entry]
    metrics = {}
    for name, (entry, place) in entries.items():
        if name in read_schema("row")["properties"]:
            raise place.error(f"{name!r} is already a row field that is no metric; choose another name")
        for part in entry.get("sum_of", ()):
            if part not in stored:
                raise place.at("sum_of").error(unknown("stored metric", part, stored))
        metrics[name] = Metric(
            name=name,
            description=entry["description"],
            unit=entry["unit"],
            better=entry["better"],
            noisy=entry["class"] == "noisy",
            margin=entry["margin"],
            sum_of=tuple(entry.get("sum_of", ())),
            on_request=entry.get("on_request", False),
            leads=entry.get("leads", False),
        )
    return metrics


def total_tokens(figures: Mapping[str, float | None]) -> float | None:
    """Return the total of a model's token counts, or None if one is missing."""
    counts = _token_counts(figures)
    return sum(counts.values()) if counts else None


def token_cost(figures: Mapping[str, float | None], prices: Mapping[str, float] | None) -> float | None:
    """Return the cost of a model's tokens, or None if it is unknown. `prices` are per million tokens."""
    counts = _token_counts(figures)
    if not counts or not prices:
        return None
    return round(sum(count * prices[name] for name, count in counts.items()) / _MILLION, 8)


def _token_counts(figures: Mapping[str, float | None]) -> dict[str, float] | None:
    """Return the token counts, or None if one is missing.

    The cache's counts may be missing, because a source that does not report them includes them in its input.
    """
    counts = {name: count for name in TOKEN_FIELDS if (count := figures.get(name)) is not None}
    return counts if counts.keys() >= {"model_input_tokens", "model_output_tokens"} else None
