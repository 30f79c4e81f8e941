"""A lane's row contract: the keys that its rows hold, and which of them may differ between runs."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from functools import cache
from typing import Any

from oakbench.documents.data_folders import DataFolders
from oakbench.documents.loading import Place, read_schema
from oakbench.errors import unknown
from oakbench.rows.metrics import TIME, Metric, load_metrics

ROW_VERSION: int = read_schema("row")["properties"]["schema_version"]["const"]
COMMON_KEYS: tuple[str, ...] = tuple(read_schema("row")["required"])
RUN_SPECIFIC_KEYS = frozenset(
    key for key, field in read_schema("row")["properties"].items() if field.get("x-run-specific")
)
_GATED_BY_DEFAULT = (
    *(TIME, "total_cpu_ms", "peak_rss_bytes", "store_bytes", "tool_calls", "stdout_bytes", "stderr_bytes"),
    *("output_tokens", "information_recall", "pipe_faults", "instructions", "history_snapshots"),
)


@dataclass(frozen=True, slots=True)
class Contract:
    lane: str
    required_keys: tuple[str, ...]
    metrics: Mapping[str, Metric]
    gated_metrics: tuple[str, ...]
    noisy_in_lane: Mapping[str, str]
    noisy_by_kind: Mapping[str, Mapping[str, str]]
    of_commands: bool = False
    """Whether its subjects are a user's own commands, and not version control systems."""

    @property
    def stored_metrics(self) -> list[str]:
        return [name for name, metric in self.metrics.items() if not metric.sum_of]

    def metrics_of(self, requested: Iterable[str]) -> list[str]:
        """Return the metrics that a row holds. An on-request metric must be required or in `requested`."""
        wanted = {*self.required_keys, *requested}
        return [name for name in self.stored_metrics if name in wanted or not self.metrics[name].on_request]

    def noisy_metrics(self, kind: str) -> frozenset[str]:
        """Return the metrics that may differ between two runs of the same code, for a subject kind."""
        by_class = (name for name, metric in self.metrics.items() if metric.noisy)
        return frozenset((*by_class, *self.noisy_in_lane, *self.noisy_by_kind.get(kind, ())))

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Contract":
        return cls(
            lane=data["lane"],
            required_keys=tuple(data["required_keys"]),
            metrics={
                name: Metric(**{**fields, "sum_of": tuple(fields["sum_of"])})
                for name, fields in data["metrics"].items()
            },
            gated_metrics=tuple(data["gated_metrics"]),
            noisy_in_lane=dict(data["noisy_in_lane"]),
            noisy_by_kind={kind: dict(reasons) for kind, reasons in data["noisy_by_kind"].items()},
            of_commands=bool(data.get("of_commands")),
        )


def lane_settings(folders: DataFolders) -> dict[str, dict[str, tuple[Any, Place]]]:
    """Return each lane's top-level settings and their locations. The user's override the bundled ones."""
    lanes: dict[str, dict[str, tuple[Any, Place]]] = {}
    for name, document in folders.load_folder("config/lanes", "lane"):
        lanes.setdefault(name, {}).update(
            {key: (value, document.place.at(key)) for key, value in document.data.items()}
        )
    return lanes


def load_contracts(folders: DataFolders) -> dict[str, Contract]:
    metrics = load_metrics(folders)
    stored = [name for name, metric in metrics.items() if not metric.sum_of]

    def checked(names: Any, place: Place, known: list[str]) -> Any:
        for name in names:
            if name not in known:
                raise place.error(unknown("metric", name, known))
        return names

    by_kind: dict[str, dict[str, str]] = {}
    for kind, document in folders.load_folder("config/subject_kinds", "subject_kind"):
        inherited = {} if "version_probe" in document.data else by_kind.get(kind, {})
        own = checked(document.data.get("noisy_metrics", {}), document.place.at("noisy_metrics"), stored)
        by_kind[kind] = inherited | own
    contracts = {}
    for lane, settings in lane_settings(folders).items():
        required, gated, noisy = (
            checked(*settings[key], known) if key in settings else dict[str, str]()
            for key, known in (
                ("required_keys", [*stored, *read_schema("row")["properties"]]),
                ("gated_metrics", list(metrics)),
                ("noisy_metrics", stored),
            )
        )
        if "summary_metrics" in settings:
            checked(*settings["summary_metrics"], list(metrics))
        contracts[lane] = Contract(
            lane=lane,
            required_keys=tuple(dict.fromkeys((*COMMON_KEYS, *required))),
            metrics=metrics,
            gated_metrics=tuple(gated) if "gated_metrics" in settings else _GATED_BY_DEFAULT,
            noisy_in_lane=noisy,
            noisy_by_kind={kind: reasons for kind, reasons in by_kind.items() if reasons},
        )
    return contracts


@cache
def bundled_contracts() -> Mapping[str, Contract]:
    return load_contracts(DataFolders.open())
