"""Loads all the data files, and checks them against each other."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from oakbench.catalog.agents import Agent, Prices, load_agents, load_prices
from oakbench.command_semantics import Semantics, load_semantics
from oakbench.documents.data_folders import DataFolders
from oakbench.documents.paths import StrPath
from oakbench.errors import InputError, unknown
from oakbench.rows.contracts import load_contracts
from oakbench.rows.metrics import Metric, load_metrics
from oakbench.runner.workdir import require_writable
from oakbench.scenarios.lanes import Lane, load_lanes
from oakbench.scenarios.loading import KnownNames, load_scenarios
from oakbench.subject_kinds import SubjectKind, load_kinds
from oakbench.subjects import Subject, read_subjects
from oakbench.subjects.packages import Package, load_packages


@dataclass(frozen=True, slots=True)
class Catalog:
    folders: DataFolders
    semantics: Semantics
    metrics: Mapping[str, Metric]
    kinds: Mapping[str, SubjectKind]
    packages: Mapping[str, Package]
    subjects: Mapping[str, Subject]
    lanes: Mapping[str, Lane]
    agents: Mapping[str, Agent]
    prices: Mapping[str, Prices]

    def repository_around(self, path: Path) -> tuple[Path, SubjectKind] | None:
        """Return the root and kind of the nearest repository that contains `path`, if there is one."""
        real = path.resolve()
        folders = (real, *real.parents)
        return next(
            ((at, kind) for at in folders for kind in self.kinds.values() if kind.has_repository_at(at)), None
        )

    def check_workdir(self, workdir: Path) -> None:
        """Refuse a work directory in which trials could not run, or could commit to a repository."""
        if around := self.repository_around(workdir):
            raise InputError(
                f"the work directory {workdir} is inside the {around[1].description} repository {around[0]}, "
                "which a subject could commit into; choose a --workdir outside it"
            )
        require_writable(workdir)


def load_catalog(data_dir: StrPath | None = None, config: StrPath | None = None) -> Catalog:
    folders = DataFolders.open(data_dir)
    semantics = load_semantics(folders)
    metrics = load_metrics(folders)
    kinds = load_kinds(folders, semantics)
    packages = load_packages(folders)
    for kind in kinds.values():
        if missing := [tool for tool in kind.tools if tool not in packages]:
            raise kind.place.at("tools").error(unknown("package", missing[0], packages))
    contracts = load_contracts(folders)
    bundled_metrics = load_metrics(DataFolders.open())
    own_metrics = [
        name for name, metric in metrics.items() if name not in bundled_metrics and not metric.sum_of
    ]
    metadata = {entry for kind in kinds.values() for entry in kind.metadata}
    servers = {name for kind in kinds.values() for name in kind.servers}
    scenarios = load_scenarios(
        folders, KnownNames(semantics, contracts, own_metrics, metadata, servers, kinds)
    )
    return Catalog(
        folders=folders,
        semantics=semantics,
        metrics=metrics,
        kinds=kinds,
        packages=packages,
        subjects=read_subjects(folders, config, kinds, packages),
        lanes=load_lanes(folders, contracts, scenarios, semantics.tracks),
        agents=load_agents(folders, packages),
        prices=load_prices(folders),
    )
