"""Reads the names that --solver takes, and makes an agent variant for each solver."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from oakbench.agent_workflow.setup import AgentSettings, AgentSetup, AgentVariant, find_agent, set_up_agents
from oakbench.catalog import Catalog
from oakbench.catalog.agents import OPENAI, load_endpoint
from oakbench.errors import InputError, pick
from oakbench.pipelines.graph import Pipeline
from oakbench.pipelines.loading import load_pipeline
from oakbench.rows import SCRIPTED
from oakbench.runner.setup import FIXED
from oakbench.scenarios.lanes import Profile

if TYPE_CHECKING:
    from oakbench.agent_workflow.chat_client import ChatClient

REFERENCE, NOP, PARTIAL, PIPELINE = "reference", "nop", "partial:", "pipeline:"
CHAT = "chat"
TASK_LANE = "task"


@dataclass(frozen=True, slots=True, kw_only=True)
class SolverSettings(AgentSettings):
    """Each field holds the flag of the same name."""

    solver: tuple[str, ...] | None = field(default=None, metadata=FIXED)
    host_stands_in: bool | None = field(default=None, metadata=FIXED)
    containers: str | None = field(default=None, metadata=FIXED)
    tools: tuple[str, ...] | None = field(default=None, metadata=FIXED)
    temperature: float | None = field(default=None, metadata=FIXED)
    max_output_tokens: int | None = field(default=None, metadata=FIXED)


@dataclass(frozen=True, slots=True)
class Solver:
    name: str
    """Its name in the rows."""
    agent: str | None = None
    pipeline: Pipeline | None = None
    solution: str | None = None
    """The name of the task's solution that bash runs, if the solver is neither an agent nor a pipeline."""
    chat_model: str | None = None
    """The model that is asked directly."""

    @property
    def needs_agent(self) -> bool:
        return self.pipeline is not None and any(
            node.type == "agent" for node in self.pipeline.nodes.values()
        )


def read_solvers(
    names: Sequence[str], catalog: Catalog, data: str | None, models: Sequence[str] = ()
) -> dict[str, Solver]:
    """`models` are the items of --model. Several for `chat` make a solver each."""
    solvers = [
        solver
        for name in names
        for solver in (
            _chat_solvers(models)
            if name == CHAT and name not in catalog.agents
            else [_solver(name, catalog, data)]
        )
    ]
    if len({solver.name for solver in solvers}) < len(solvers):
        raise InputError("--solver names two pipelines of the same name; rename one in its `meta`")
    return {solver.name: solver for solver in solvers}


def _chat_solvers(items: Sequence[str]) -> list[Solver]:
    own = [item.removeprefix(f"{CHAT}=") for item in items if item.startswith(f"{CHAT}=")]
    models = list(dict.fromkeys(own or (item for item in items if "=" not in item)))
    if not models or not all(models) or SCRIPTED in models:
        raise InputError("--solver chat asks a real model; add --live --model NAME, and its --base-url URL")
    return [Solver(f"{CHAT}:{model}" if len(models) > 1 else CHAT, chat_model=model) for model in models]


def _solver(name: str, catalog: Catalog, data: str | None) -> Solver:
    if name == REFERENCE or name.startswith(PARTIAL):
        return Solver(name, solution=name.removeprefix(PARTIAL))
    if name.startswith(PIPELINE):
        pipeline = load_pipeline(name.removeprefix(PIPELINE), data)
        return Solver(PIPELINE + pipeline.name, pipeline=pipeline)
    pick("solver", name, {**catalog.agents, CHAT: None, f"{PIPELINE}NAME": None})
    return Solver(name, agent=name)


def pipeline_agents(
    solvers: Mapping[str, Solver], named: tuple[str, ...] | None, live: bool, catalog: Catalog
) -> tuple[str, ...]:
    """Return the agents for the pipelines' agent nodes: those `named`, or else the first installed CLI."""
    if not any(solver.needs_agent for solver in solvers.values()):
        if named:
            raise InputError("--agents is for a pipeline's agent nodes; name a bare agent with --solver")
        return ()
    if named is None and live:
        raise InputError("--live spends money, so it needs --agents")
    clis = [agent for agent in catalog.agents.values() if agent.supports_scripted_model]
    return named or (next((a for a in clis if find_agent(a, catalog, None).program), clis[0]).name,)


def reference_variant(catalog: Catalog) -> AgentVariant:
    return AgentVariant(
        find_agent(catalog.agents[REFERENCE], catalog, None), None, SCRIPTED, None, REFERENCE, acts=False
    )


def solver_variants(
    solvers: Mapping[str, Solver], agents: Sequence[str], agent_setup: AgentSetup
) -> Iterator[AgentVariant]:
    """Yield a variant for each solver. A pipeline with an agent node gets one for each of `agents`."""
    by_agent = {variant.agent: replace(variant, level=None) for variant in agent_setup.variants}
    for name, solver in solvers.items():
        if solver.agent or solver.needs_agent:
            yield from (
                replace(by_agent[a], solver=name) for a in ([solver.agent] if solver.agent else agents)
            )
        elif model := solver.chat_model:
            catalog = agent_setup.catalog
            own = replace(reference_variant(catalog), solver=name, is_chat=True)
            yield replace(own, model=model, prices=catalog.prices.get(model))
        else:
            yield replace(
                reference_variant(agent_setup.catalog),
                solver=name,
                model=SCRIPTED if solver.solution else None,
            )


def set_up_solvers(
    chosen: Mapping[str, Solver], settings: SolverSettings, catalog: Catalog, profile: Profile, probe: bool
) -> tuple[AgentSetup, tuple[str, ...]]:
    """Return the agent set-up with the solvers' variants, and the names of the pipelines' agents."""
    agents = pipeline_agents(chosen, settings.agents, bool(settings.live), catalog)
    all_agents = tuple(
        dict.fromkeys([*(solver.agent for solver in chosen.values() if solver.agent), *agents])
    )
    chat_models = [solver.chat_model for solver in chosen.values() if solver.chat_model]
    for_agents = tuple(
        item
        for item in settings.model or ()
        if not chat_models or (not item.startswith(f"{CHAT}=") if "=" in item else all_agents)
    )
    agent_setup = set_up_agents(
        replace(settings, agents=all_agents, model=for_agents or None), catalog, profile, probe
    )
    agent_setup = replace(agent_setup, chat=_chat_client(chat_models, settings, catalog))
    pipelines = {solver.pipeline.name: solver.pipeline for solver in chosen.values() if solver.pipeline}
    return replace(
        agent_setup, variants=tuple(solver_variants(chosen, agents, agent_setup)), pipelines=pipelines
    ), agents


def _chat_client(models: Sequence[str], settings: SolverSettings, catalog: Catalog) -> "ChatClient | None":
    if not models:
        if settings.temperature is not None or settings.max_output_tokens:
            raise InputError("--temperature and --max-output-tokens are for --solver chat")
        return None
    if not settings.live:
        raise InputError("--solver chat asks a real model, which may cost money; add --live")
    if settings.max_cost_usd and (unpriced := [model for model in models if model not in catalog.prices]):
        raise InputError(
            f"--max-cost-usd: an API does not report its cost; add [prices.{unpriced[0]!r}] to the "
            "config/agents.toml of --data, or use --max-tokens"
        )
    from oakbench.agent_workflow.chat_client import ChatClient, Sampling

    sampling = Sampling(settings.temperature, settings.max_output_tokens)
    return ChatClient(load_endpoint(catalog.folders, OPENAI), settings.base_url, sampling)
