"""The plain words that reports show in place of the stored names of operations, scenarios and metrics.

They come from the data files. A manifest keeps those of its run, so a report needs no data folder.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cache
from pathlib import PurePath
from typing import Any

from oakbench.documents import placeholders
from oakbench.documents.data_folders import DataFolders
from oakbench.documents.units import size
from oakbench.rows.contracts import lane_settings

LABEL_PLACEHOLDERS = ("files", "file_bytes", "commits", "branches", "tags", "ignored", "workers", "repo")
"""What a scenario's label may hold. `repo` is the name of the folder that --repo gave."""
_OF_ANY_REPOSITORY = {"workers", "repo"}


@dataclass(frozen=True, slots=True)
class Labels:
    """A name that has no label is shown as it is."""

    operations: Mapping[str, str] = field(default_factory=dict)
    """By operation, or by `SCENARIO/ROW` where a scenario has its own words for a row."""
    scenarios: Mapping[str, str] = field(default_factory=dict)
    tracks: Mapping[str, str] = field(default_factory=dict)
    metrics: Mapping[str, str] = field(default_factory=dict)
    summary_metrics: Sequence[str] = ()
    """The metrics that the lane's summary shows. If there are none, it shows the leading one."""

    def operation(self, name: str, scenario: str = "") -> str:
        own = self.operations.get(f"{scenario.partition('@')[0]}/{name}")
        return own or self.operations.get(name, name)

    def scenario(self, name: str) -> str:
        return self.scenarios.get(name, name)

    def track(self, name: str) -> str:
        return self.tracks.get(name, name)

    def metric(self, name: str) -> str:
        return self.metrics.get(name, name)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_data(cls, folders: DataFolders, lane: str, fixtures: Mapping[str, Any]) -> "Labels":
        """`fixtures` has the recipe of each scenario of the run, as its manifest does."""
        semantics = "config/command_semantics.json", "command_semantics"
        operations = _labels_of(folders.entries(*semantics, "operations"))
        files = sorted(folders.load_folder("scenarios", "scenarios"), key=lambda each: each[0] == lane)
        entries = {name: e for _, document in files for name, e in document.data.get("scenarios", {}).items()}
        scenarios = {}
        for name, recipe in fixtures.items():
            entry = entries.get(declared := name.partition("@")[0], {})
            operations |= {f"{declared}/{row}": text for row, text in entry.get("labels", {}).items()}
            if label := _scenario_label(name, entry.get("label"), recipe if isinstance(recipe, dict) else {}):
                scenarios[name] = label
        settings = lane_settings(folders).get(lane, {})
        return cls(
            operations,
            scenarios,
            {name: str(text) for name, (text, _) in folders.entries(*semantics, "track_labels").items()},
            _labels_of(folders.entries("config/metrics.toml", "metrics", "metrics")),
            tuple(settings["summary_metrics"][0]) if "summary_metrics" in settings else (),
        )

    @classmethod
    def of_run(cls, manifest: Mapping[str, Any] | None, lane: str, scenarios: Sequence[str]) -> "Labels":
        """Return the labels in a run's manifest, or the bundled ones if it has none."""
        manifest = manifest if manifest and manifest.get("lane") == lane else {}
        if isinstance(stored := manifest.get("labels"), dict):
            listed = stored.get("summary_metrics")
            return cls(
                **{
                    name: _texts(stored.get(name))
                    for name in ("operations", "scenarios", "tracks", "metrics")
                },
                summary_metrics=tuple(map(str, listed)) if isinstance(listed, list) else (),
            )
        recipes = manifest["fixtures"] if isinstance(manifest.get("fixtures"), dict) else {}
        return cls.from_data(DataFolders.open(), lane, {name: recipes.get(name) for name in scenarios})


@cache
def bundled_labels() -> Labels:
    """Return the labels that depend on no lane and no scenario."""
    return Labels.from_data(DataFolders.open(), "", {})


def _labels_of(entries: Mapping[str, tuple[Mapping[str, Any], object]]) -> dict[str, str]:
    return {name: entry["label"] for name, (entry, _) in entries.items() if "label" in entry}


def _texts(table: object) -> dict[str, str]:
    return {k: v for k, v in table.items() if isinstance(v, str)} if isinstance(table, dict) else {}


def _scenario_label(name: str, template: str | None, recipe: Mapping[str, Any]) -> str | None:
    """Fill in a scenario's label. Return None if it would say something that is not known to be true."""
    values = {key: f"{value:,}" for key, value in recipe.items() if type(value) is int}
    if "file_bytes" in values:
        values["file_bytes"] = re.sub(r"\.0+ ", " ", size(recipe["file_bytes"]))
    if workers := re.search(r"@([0-9]{1,4})(?:@|$)", name):
        values["workers"] = workers[1]
    needed = placeholders.names_in(template or "")
    if "repo" in recipe:
        values["repo"] = PurePath(str(recipe["repo"])).name
        if "repo" not in needed:  # its sizes describe a generated fixture, which the repository replaced
            keeps_label = template and needed <= _OF_ANY_REPOSITORY & values.keys()
            work = placeholders.fill(template, values) if template and keeps_label else name.partition("@")[0]
            return f"{work}, in {values['repo']}"
    return placeholders.fill(template, values) if template and needed <= values.keys() else None
