"""Loads the lanes and their profiles from config/lanes/*.yaml."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from oakbench.command_semantics import DEFAULT_TRACK
from oakbench.documents.data_folders import DataFolders
from oakbench.documents.loading import Place
from oakbench.errors import InputError, pick, unknown
from oakbench.execution.timed import BACKGROUND_WAIT_S
from oakbench.rows.contracts import Contract, lane_settings
from oakbench.runner.plan import declared_name, variant_name
from oakbench.scenarios.loading import with_sizes
from oakbench.scenarios.steps import ANY_KIND, ParallelStep, Scenario

DEFAULT_PROFILE = "micro"
MAX_WORKERS = 256


@dataclass(frozen=True, slots=True)
class Profile:
    name: str
    scenarios: Mapping[str, Mapping[str, int]]
    """For each scenario that the profile runs, the fixture sizes that override the scenario's."""
    rounds: int
    place: Place
    description: str = ""
    tracks: tuple[str, ...] = (DEFAULT_TRACK,)
    warmup: bool = False
    repeats: int = 1
    screened: Mapping[str, Collection[str]] = field(default_factory=dict)
    settle: bool = True
    timeout_s: float = 120
    background_wait_s: float = BACKGROUND_WAIT_S
    workers: tuple[int, ...] = (2,)
    instruction_levels: tuple[str, ...] = ("zero-shot",)
    agent_timeout_s: float = 600
    benchmark: str | None = None

    def is_screened(self, kind: str, scenario: str, operation: str) -> bool:
        listed = {*self.screened.get(ANY_KIND, ()), *self.screened.get(kind, ())}
        name = declared_name(scenario)
        return not listed.isdisjoint((name, operation, f"{name}/{operation}"))


@dataclass(frozen=True, slots=True)
class Lane:
    name: str
    description: str
    scenarios: Mapping[str, Scenario]
    profiles: Mapping[str, Profile]
    contract: Contract
    ungated: Mapping[str, Collection[str]]
    """For each operation, the metrics that a gate does not judge."""
    repo_scenario: str | None

    def sized(self, name: str, profile: Profile) -> Scenario:
        """Return a scenario at the profile's sizes, or at its own if the profile does not list it."""
        scenario = pick("scenario", declared_name(name), self.scenarios)
        sizes: Mapping[str, Any] = profile.scenarios.get(scenario.name, {})
        scenario = replace(scenario, fixture=replace(scenario.fixture, **sizes))
        if name == scenario.name:
            return scenario
        if not scenario.has(ParallelStep):
            raise InputError(f"{name}: {scenario.name} has no parallel step, so it has no workers")
        return replace(
            scenario, name=name, workers=worker_count(name.removeprefix(variant_name(scenario.name, "")))
        )

    def variants(self, name: str, workers: Collection[int]) -> list[str]:
        """Return the names to run: one per worker count, such as `name@8`, if there is a parallel step."""
        is_parallel = name in self.scenarios and self.scenarios[name].has(ParallelStep)
        return [variant_name(name, count) for count in workers] if is_parallel else [name]


def worker_count(text: str) -> int:
    if not re.fullmatch(r"[1-9][0-9]{0,3}", text) or int(text) > MAX_WORKERS:
        raise InputError(f"{text!r} is not a number of workers from 1 to {MAX_WORKERS}")
    return int(text)


def load_lanes(
    folders: DataFolders,
    contracts: Mapping[str, Contract],
    scenarios: Mapping[str, Mapping[str, Scenario]],
    tracks: Collection[str],
) -> dict[str, Lane]:
    documents = folders.load_folder("config/lanes", "lane")
    lanes = {}
    for name, settings in lane_settings(folders).items():
        files = [document for stem, document in documents if stem == name]
        usable: dict[str, Scenario] = {}
        others, place = settings.get("scenarios_from", ((), files[-1].place))
        for other in (*others, name):
            if other not in scenarios:
                raise place.error(unknown("lane", other, scenarios))
            usable |= scenarios[other]
        profiles = {
            key: _profile(key, entry, document.place.at("profiles", key), usable, tracks)
            for document in files
            for key, entry in document.data.get("profiles", {}).items()
        }
        if DEFAULT_PROFILE not in profiles:
            raise files[-1].place.error(f"every lane needs a profile named {DEFAULT_PROFILE}", "profiles")
        description = settings["description"][0] if "description" in settings else ""
        ungated, place = settings.get("ungated", ({}, place))
        _check_ungated(ungated, place, usable, contracts[name])
        for_repo, place = settings.get("repo_scenario", (None, place))
        if for_repo is not None and for_repo not in usable:
            raise place.error(unknown("scenario", for_repo, usable))
        lanes[name] = Lane(name, description, usable, profiles, contracts[name], ungated, for_repo)
    return lanes


def _check_ungated(
    ungated: Mapping[str, list[str]], place: Place, scenarios: Mapping[str, Scenario], contract: Contract
) -> None:
    recorded = {name for scenario in scenarios.values() for name in scenario.row_names}
    for operation, metrics in ungated.items():
        if operation not in recorded:
            raise place.error(unknown("operation", operation, recorded), operation)
        for metric in metrics:
            if metric not in contract.metrics:
                raise place.at(operation).error(unknown("metric", metric, contract.metrics))


def _profile(
    name: str,
    entry: Mapping[str, Any],
    place: Place,
    scenarios: Mapping[str, Scenario],
    tracks: Collection[str],
) -> Profile:
    if ("scenarios" in entry) == ("benchmark" in entry):
        raise place.error("a profile needs the key `scenarios`, or else `benchmark`")
    for scenario in entry.get("scenarios", ()):
        if scenario not in scenarios:
            raise place.at("scenarios").error(unknown("scenario", scenario, scenarios), scenario)
        with_sizes(
            scenarios[scenario].fixture, entry["scenarios"][scenario] or {}, place.at("scenarios", scenario)
        )
    rows = [
        (scenario, row) for scenario in entry.get("scenarios", ()) for row in scenarios[scenario].row_names
    ]
    known = {name for scenario, row in rows for name in (scenario, row, f"{scenario}/{row}")}
    for kind, listed in entry.get("screened", {}).items():
        for row in sorted(set(listed) - known):
            raise place.at("screened", kind).error(unknown("operation", row, known))
    for track in entry.get("tracks", ()):
        if track not in tracks:
            raise place.at("tracks").error(unknown("track", track, tracks))
    options: dict[str, Any] = {
        key: tuple(value) if isinstance(value, list) else value for key, value in entry.items()
    }
    options["scenarios"] = {scenario: sizes or {} for scenario, sizes in entry.get("scenarios", {}).items()}
    return Profile(name=name, place=place, **options)
