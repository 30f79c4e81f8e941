"""Reads the builds of stored runs, and sorts their values into one series for each operation."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from oakbench.errors import InputError, pick
from oakbench.reporting import layout as layouts
from oakbench.reporting.comparison import Values
from oakbench.reporting.samples import Conditions, Samples
from oakbench.results.reader import HISTORY_PURPOSE
from oakbench.rows.metrics import Metric

_SHORT_ID = 10
_RELEASE = re.compile(r".+@([0-9.]+)")


class SeriesBuild(NamedTuple):
    key: str
    """The same in every run that measured this build."""
    label: str
    rank: tuple[Any, ...] = ()
    """Sorts the builds of a series if they all have one, with the same first item."""
    description: str = ""


def ordered(builds: Sequence[SeriesBuild]) -> list[SeriesBuild]:
    """Sort revisions by their depth and releases by their version. Any other mix keeps its order."""
    scales = {build.rank[:1] for build in builds}
    return sorted(builds, key=lambda build: build.rank) if len(scales) == 1 else list(builds)


def release_rank(name: str) -> tuple[Any, ...]:
    found = _RELEASE.fullmatch(name)
    return ("version", *(int(part) for part in found[1].split(".") if part)) if found else ()


class Column(NamedTuple):
    build: SeriesBuild
    point: SeriesBuild | None
    """What it is drawn as, unless it is only the baseline of another subject's series."""
    values: Values


class RunColumns(NamedTuple):
    run_id: str
    stops_early: bool
    columns: list[Column]
    """The first is the run's baseline."""


def gather_columns(
    sources: Sequence[Samples], baseline: str | None, metrics: Sequence[str], warnings: list[str]
) -> dict[tuple[str, Conditions, str, Metric], list[RunColumns]]:
    found: dict[tuple[str, Conditions, str, Metric], list[RunColumns]] = defaultdict(list)
    known: dict[str, Metric] = {}
    for source in sources:
        manifest, run_id = source.file.manifest() or {}, next(iter(source.run_ids), "")
        for layout in layouts.within_run(source, baseline, warnings):
            # A gate's control and guardrail run too seldom to be followed.
            labels = [
                label for label in layout.columns if label not in source.settings.get("early_subjects", ())
            ]
            if len(labels) < 2:
                continue
            subjects = {label: _identify(label, layout.kinds[label], source, manifest) for label in labels}
            first = next(iter(subjects))
            conditions = layout.conditions._replace(machine_id=None)
            for name in dict.fromkeys(each.series for each in subjects.values()):
                members = {
                    label: each for label, each in subjects.items() if label == first or each.series == name
                }
                if len(members) == 1:
                    continue
                for wanted in metrics:
                    metric = known.setdefault(wanted, pick("metric", wanted, layout.contract.metrics))
                    operations = (op for label in members for op in layout.columns[label])
                    for operation in source.settings.get("gated_operations") or dict.fromkeys(operations):
                        columns = [
                            Column(each.build, each.point if each.series == name else None, values)
                            for label, each in members.items()
                            if (cell := layout.columns[label].get(operation))
                            and (values := cell.values(metric))
                        ]
                        if len(columns) > 1:
                            run = RunColumns(run_id, source.stops_early, columns)
                            found[name, conditions, operation, metric].append(run)
    return found


class _Identity(NamedTuple):
    series: str
    build: SeriesBuild
    point: SeriesBuild


def _identify(label: str, kind: str, source: Samples, manifest: Mapping[str, Any]) -> _Identity:
    """The releases or revisions of a system make one series. Any other subject has its own."""
    try:
        settings, run_id = source.settings, next(iter(source.run_ids), "")
        if settings.get("purpose") == HISTORY_PURPOSE:
            entry = settings["builds"][label]
            build = SeriesBuild(entry["key"], label, tuple(entry["rank"]), entry["description"])
            return _Identity(settings["series"], build, build)
        entry = manifest.get("subjects", {}).get(label) or {}
        arms = (arm for group in source.groups.values() for arm in group.arms if arm.subject == label)
        version, origin = next((arm.subject_version for arm in arms), None), entry.get("source") or {}
        facts = [entry.get(key) for key in ("sha256", "home_files", "command")]
        key = json.dumps([kind, version, origin.get("tree"), *facts] if entry else [label, version])
        commit = origin.get("revision") and origin["revision"][:_SHORT_ID] + (
            "+" if origin["modified"] else ""
        )
    except (AttributeError, KeyError, TypeError) as error:
        raise InputError(f"{source.file.path}: its manifest is damaged ({error!r})") from error
    if not (origin.get("tree") or _RELEASE.fullmatch(label)):
        name = f"{commit or version or label} ({run_id[:15]})"
        return _Identity(
            label, SeriesBuild(key, f"{label} {version or ''}".strip()), SeriesBuild(run_id, name)
        )
    build = SeriesBuild(key, commit or label, release_rank(label))
    return _Identity(kind, build, build)
