"""Configures and runs a Harbor job for a benchmark's tasks.

The run's solvers become Harbor agents. With `--env sandbox`, each task's files are prepared once, and each
trial gets a sandbox around a copy of them.
"""

import json
import os
import re
import stat
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import oakbench
from oakbench.agent_workflow.command import user_variables
from oakbench.agent_workflow.project.run import check_scripts
from oakbench.agent_workflow.sandbox.bubblewrap import Sandbox
from oakbench.agent_workflow.sandbox.task_sandbox import FinishedCommand, TaskSandboxError
from oakbench.agent_workflow.setup import AgentVariant, is_metered
from oakbench.agent_workflow.solvers import NOP, PIPELINE, REFERENCE, TASK_LANE
from oakbench.benchmarks import Task
from oakbench.benchmarks.placement import open_task_sandbox, stood_in, why_skipped
from oakbench.benchmarks.task import SOURCE
from oakbench.benchmarks.task_set import (
    TaskSet,
    TaskSettings,
    environment_of,
    ground_truth_paths,
    load_task_set,
    revision_of,
)
from oakbench.catalog import load_catalog
from oakbench.documents.cache import cache_dir
from oakbench.documents.files import walk
from oakbench.documents.formats import encoding_of
from oakbench.environment import base_env
from oakbench.errors import InputError, LaunchError, OakbenchError
from oakbench.execution import machine
from oakbench.execution.long_running import run_watched
from oakbench.harbor_bridge import bundle
from oakbench.harbor_bridge.inside import GIVEN
from oakbench.harbor_bridge.job_files import ORACLE, JobInfo, SolverIdentity, TaskInfo, has_started
from oakbench.pipelines.graph import readable_folders
from oakbench.rows import SCRIPTED
from oakbench.runner.setup import Options, read_settings
from oakbench.scenarios.lanes import DEFAULT_PROFILE

SANDBOX = "sandbox"
_ENVIRONMENT_CLASS = "oakbench.harbor_bridge.inside.environment:SandboxEnvironment"
_JOB_TIMEOUT_S = 14 * 24 * 3600
_EXCERPT = 300
_AGENT_CLASS = "oakbench.harbor_bridge.inside.agent:PipelineAgent"


class HarborCommand(NamedTuple):
    """The command that starts Harbor. It is valid only while the scratch folder exists."""

    words: list[str]
    env: dict[str, str]


class HarborJob:
    """A job to run. The constructor raises InputError for bad settings, before anything is written."""

    def __init__(self, options: Options, env: str, scripts: Sequence[Path]) -> None:
        settings, data = read_settings(TaskSettings, options), options.get("data")
        self._settings, self._env, self._on_host = settings, env, env == SANDBOX
        for name in settings.solver or ():
            if name not in (REFERENCE, NOP) and not name.startswith(PIPELINE):
                raise InputError(f"--solver {name}: in Harbor it is {REFERENCE}, {NOP} or {PIPELINE}NAME")
        if not self._on_host and (settings.tools or settings.host_stands_in or settings.readable):
            raise InputError(f"--tools, --readable and --host-stands-in do not apply to --env {env}")
        catalog = load_catalog(data)
        self._program, lane = catalog.packages["harbor"].executable, catalog.lanes[TASK_LANE]
        if not catalog.packages["harbor"].find():
            raise InputError(f"Harbor is not installed ({catalog.packages['harbor'].install_command})")
        profile = lane.profiles[DEFAULT_PROFILE]
        self.task_set = load_task_set(settings, data, catalog, profile, self._on_host)
        self.task_set.agent_setup.require_keys()
        self._folders = {each.task.task_id: _folder_of(each.task) for each in self.task_set.tasks.values()}
        self._agents = HarborAgents(self.task_set, settings, data, scripts, self._on_host)

    def _configuration(self, job: Path, scratch: Path) -> dict[str, Any]:
        task_set, entries = self.task_set, {}
        agent_files = (path for build in task_set.agent_setup.builds.values() for path in build.files)
        sandbox = task_set.agent_setup.sandbox.reading(agent_files).hiding([job.parent, scratch])
        for scenario in task_set.tasks.values():
            task, env = scenario.task, environment_of(scenario.task)
            entries[task.task_id] = TaskInfo(
                scenario.split,
                stood_in(task_set.host, env),
                env.reference is not None,
                _build_image(task_set, sandbox, task, scratch / "images") if self._on_host else None,
                env.verifier.reward_name if env.verifier else None,
            )
        solver_ids = [
            SolverIdentity(str(variant.solver), variant.agent, variant.model)
            for variant in task_set.agent_setup.variants
        ]
        job.mkdir(parents=True, exist_ok=True)
        job_info = JobInfo(
            task_set.benchmark.name, revision_of(task_set.benchmark), machine.describe(), solver_ids, entries
        )
        job_info.store(job)
        withheld = [*ground_truth_paths(task_set.benchmark), *self._folders.values(), job.parents[1]]
        timeout = {"override_timeout_sec": self._settings.agent_timeout}
        return {
            "job_name": job.name,
            "jobs_dir": str(job.parent),
            "n_concurrent_trials": task_set.agent_setup.jobs,
            "quiet": True,
            "environment": self._environment(scratch),
            "agents": [agent | timeout for agent in self._agents.agents(scratch / "bundle", withheld)],
            "tasks": [
                {"path": str(self._folders[name])} for name, info in entries.items() if not info.refused
            ],
        }

    def _environment(self, scratch: Path) -> dict[str, Any]:
        if self._on_host:
            return {"import_path": _ENVIRONMENT_CLASS, "kwargs": {"images": str(scratch / "images")}}
        return {"import_path" if ":" in self._env else "type": self._env}

    def prepare(self, job: Path, scratch: Path) -> HarborCommand | None:
        """Write the job's files and return Harbor's command, or None if every task is skipped."""
        config = self._configuration(job, scratch)
        if not config["tasks"]:
            return None
        (scratch / "job.json").write_text(json.dumps(config), encoding="utf-8")
        # Only the package is linked, because the folder around it may hold libraries that are not Harbor's.
        (scratch / "python").mkdir()
        (scratch / "python/oakbench").symlink_to(Path(oakbench.__file__).resolve().parent)
        # Finding a container engine and signing in to it needs the user's own environment variables.
        env = base_env(scratch) | self._agents.variables if self._on_host else dict(os.environ)
        paths = [str(scratch / "python"), *filter(None, [env.get("PYTHONPATH")])]
        env |= {"HARBOR_TELEMETRY": "0", "PYTHONPATH": os.pathsep.join(paths), "COLUMNS": "200"}
        return HarborCommand([str(self._program), "run", "--config", str(scratch / "job.json")], env)

    def run(self, job: Path, scratch: Path) -> str | None:
        """Run Harbor. Return a description of its failure, if it failed after a trial had begun."""
        if (command := self.prepare(job, scratch)) is None:
            return None
        outputs = job / "harbor-stdout.txt", job / "harbor-stderr.txt"
        ran = FinishedCommand(
            run_watched(command.words, scratch, command.env, _JOB_TIMEOUT_S, outputs, lambda: False), *outputs
        )
        failure = f"Harbor exited {ran.result.returncode}: {_error_excerpt(ran)} (see {job})"
        if not has_started(job):
            raise OakbenchError(f"no trial began: {failure}")
        return failure if ran.result.returncode != 0 else None


def _folder_of(task: Task) -> Path:
    folder = Path(str(task.metadata.get(SOURCE)))
    if not os.path.isfile(folder / "task.toml"):
        raise InputError(f"{task.task_id} is not a Harbor task folder; use `oakbench benchmark run`")
    for path in filter(Path.is_file, (folder / "task.toml", folder / "instruction.md")):
        # One such file would end Harbor's whole job.
        encoding = encoding_of(path.read_bytes()[:4])
        if encoding != "utf-8" and (path.suffix == ".toml" or encoding != "utf-8-sig"):
            raise InputError(f"{path}:1: Harbor cannot read it; save it as UTF-8 with no byte order mark")
    return folder.resolve()


def _error_excerpt(ran: FinishedCommand) -> str:
    """Return the end of Harbor's output, without the boxes that it draws around errors."""
    text = ran.output(ran.stderr) or ran.output()
    last_box = re.sub(r"[^\n]*│ [│╭╰][^\n]*\n", "\f", text).rpartition("\f")[2]
    return " ".join(re.sub("[─-╿]", " ", last_box).split())[-_EXCERPT:]


class HarborAgents:
    """Turns a run's solvers into the agents of a Harbor job.

    With `on_host`, an agent uses this machine's CLI. Otherwise the task's image must have the CLI.
    """

    def __init__(
        self,
        task_set: TaskSet,
        settings: TaskSettings,
        data: str | None,
        scripts: Sequence[Path],
        on_host: bool,
    ) -> None:
        self._task_set, self._settings, self._scripts, self._on_host = task_set, settings, scripts, on_host
        self._data = data
        self._pipelines = {name: each.pipeline for name, each in task_set.solvers.items() if each.pipeline}
        self._variants = [
            variant for variant in task_set.agent_setup.variants if variant.solver in self._pipelines
        ]
        agent_variants = [variant for variant in self._variants if variant.agent]
        self._paid_trials = len(agent_variants) * len(task_set.tasks)
        check_scripts(scripts, agent_variants)
        host_variants = agent_variants if on_host else []
        for variant in host_variants:
            if variant.build.skip_reason:
                raise InputError(f"{variant.agent}: {variant.build.skip_reason}")
            if settings.live and variant.build.agent.supports_scripted_model:
                raise InputError(
                    "--live needs the network, which Harbor's trials lack in our sandbox; "
                    "pass --env docker, or use `oakbench benchmark run`"
                )
        exposed = any(variant.build.agent.live.keys or not on_host for variant in agent_variants)
        if settings.live and exposed and not settings.allow_network:
            raise InputError(
                "in Harbor, a --live agent shares the task's environment with your key, and has that "
                "environment's network; pass --allow-network to accept that, or use `oakbench benchmark run`"
            )

    @property
    def variables(self) -> dict[str, str]:
        """The user's environment variables that may reach a task's environment."""
        return {
            name: value for variant in self._variants for name, value in self._variables_for(variant).items()
        }

    def _variables_for(self, variant: AgentVariant) -> dict[str, str]:
        agent = variant.build.agent
        cache = {"OAKBENCH_CACHE": str(cache_dir())} if self._on_host and agent.tool_packages else {}
        return cache | (user_variables(agent.live) if self._settings.live and variant.agent else {})

    def agents(self, folder: Path, withheld: Collection[Path]) -> Iterator[dict[str, Any]]:
        """Yield each agent's configuration. If a pipeline needs the bundle, it is packed in `folder`."""
        yield {"name": ORACLE}
        if NOP in self._task_set.solvers:
            yield {"name": NOP}
        revision = self._variants and bundle.pack(folder, dict(self._user_files()), withheld)
        for variant in self._variants:
            arguments = {
                "bundle": str(folder),
                "revision": revision,
                "words": list(self._arguments(variant)),
                "variables": list(self._variables_for(variant)),
                "player": [variant.solver, variant.agent, variant.model],
            }
            yield {"import_path": _AGENT_CLASS, "kwargs": arguments}

    def _user_files(self) -> Iterator[tuple[str, Path]]:
        """Yield the user's files for the bundle. Full paths are kept, so that relative ones still work."""
        for pipeline in self._pipelines.values():
            base = [pipeline.folder / pipeline.extends] if pipeline.extends else []
            for path in (*readable_folders(pipeline.folder), *base):
                yield f"pipelines{os.path.normpath(path)}", path
        yield from ((f"scripts/{number}", script) for number, script in enumerate(self._scripts))
        if self._agents_file:
            yield "data/config/agents.toml", self._agents_file

    @property
    def _agents_file(self) -> Path | None:
        path = self._data and Path(self._data, "config/agents.toml")
        return path if path and path.is_file() else None

    def _arguments(self, variant: AgentVariant) -> Iterator[str]:
        settings = self._settings
        yield f"{GIVEN}/pipelines{self._pipelines[str(variant.solver)].file}"
        if self._agents_file:
            yield f"--data={GIVEN}/data"
        if not variant.agent:
            return
        yield f"--agents={variant.agent}"
        agent = variant.build.agent
        if agent.package or agent.bin:
            in_image = agent.bin or self._task_set.agent_setup.catalog.packages[str(agent.package)].program
            yield f"--agent-bin={variant.agent}={variant.build.program if self._on_host else in_image}"
        if variant.model == SCRIPTED:
            yield from (f"--script={GIVEN}/scripts/{number}" for number in range(len(self._scripts)))
        if settings.live:
            yield "--live"
        if settings.allow_network:
            yield "--allow-network"
        if settings.model and variant.model not in (None, SCRIPTED) and agent.live.uses("model"):
            yield f"--model={variant.agent}={variant.model}"
        # No trial knows what the others spend, so each gets an equal share of a cap.
        if settings.max_cost_usd:
            yield f"--max-cost-usd={settings.max_cost_usd / self._paid_trials:.10f}"
        if (max_tokens := self._task_set.agent_setup.max_tokens) and is_metered(agent):
            yield f"--max-tokens={max(max_tokens // self._paid_trials, 1)}"


def _build_image(task_set: TaskSet, sandbox: Sandbox, task: Task, images: Path) -> str | None:
    """Prepare the task's files and write its image.json. Return the reason if the task is skipped."""
    folder = images / task.task_id
    folder.mkdir(parents=True)
    try:
        reason = why_skipped(task_set.host, environment_of(task), sandboxed=True)
        image = {"refused": reason} if reason else _describe_image(task_set, sandbox, task, folder)
    except (TaskSandboxError, LaunchError) as error:
        image = {"refused": f"reference_fails: the environment cannot be made here: {error}"}
    (folder / "image.json").write_text(json.dumps(image), encoding="utf-8")
    return image.get("refused")


def _describe_image(task_set: TaskSet, sandbox: Sandbox, task: Task, folder: Path) -> dict[str, Any]:
    env = environment_of(task)
    task_sandbox = open_task_sandbox(sandbox, task_set.host, env, folder)
    for build in task_set.agent_setup.builds.values():
        for name, tool in build.tools.items():
            if not (link := folder / "bin" / name).is_symlink():
                link.symlink_to(tool)
    task_sandbox.run_setup_steps(env.setup)
    (task_sandbox.root / "logs/verifier").mkdir(exist_ok=True)
    (empty := folder / "empty").mkdir()
    task_sandbox.sandbox.rooted(empty).prefix({})
    mount_points = list(walk(empty))
    return {
        "root": str(task_sandbox.root),
        "prefix": task_sandbox.sandbox.prefix({}),
        "workdir": str(task_sandbox.sandbox.inside(task_sandbox.work)),
        "variables": task_sandbox.env(Path("/root")),
        "folders": [name for name, status in mount_points if stat.S_ISDIR(status.st_mode)],
        "files": [name for name, status in mount_points if stat.S_ISREG(status.st_mode)],
    }
