"""Turns an entry of agents.toml into the command, environment and files that start the agent.

It also reads the user's proxy and certificate settings, in either letter case.
"""

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from oakbench.catalog import Catalog, load_catalog
from oakbench.catalog.agents import Agent, Mode
from oakbench.documents import placeholders
from oakbench.documents.paths import StrPath, absolute
from oakbench.environment import base_env, find_program
from oakbench.errors import InputError, pick
from oakbench.vcs.server import LOOPBACK

_LONGEST_ARGUMENT_BYTES = 128 * 1024 - 1  # Linux's limit for one argument
PROXY_VARIABLES = ("HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY", "NO_PROXY")
CERTIFICATE_VARIABLES = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS"),
    *("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "CODEX_CA_CERTIFICATE"),
)


@dataclass(frozen=True, slots=True)
class AgentCommand:
    """Write `home_files` below HOME, then run `argv` with exactly `env`, and with `stdin` as its input."""

    argv: list[str]
    env: dict[str, str] = field(repr=False)
    home_files: dict[str, str] = field(repr=False)
    stdin: str | None


def build_agent_command(
    agent: str | Agent,
    prompt: str,
    *,
    work: StrPath,
    home: StrPath,
    url: str | None = None,
    live: bool = False,
    model: str | None = None,
    data_dir: StrPath | None = None,
    _values: Mapping[str, str] | None = None,
    _env: Mapping[str, str] | None = None,
    _passed: Mapping[str, str] | None = None,
) -> AgentCommand:
    """Return the command that starts an agent, against the scripted server at `url` or with `live`.

    Only a live command gets anything from this process's environment: the variables that its entry names,
    with the real key, and the proxy and certificate settings. A live bundled agent needs `model`.
    Starts nothing and writes nothing. Raises InputError for an agent that is unknown or not installed.
    """
    values = {"python": sys.executable, "work": str(absolute(work)), "home": str(absolute(home))}
    if isinstance(agent, str):
        catalog = load_catalog(data_dir)
        agent = pick("agent", agent, catalog.agents)
        values["bin"] = str(program_of(agent, catalog))
    mode, given = agent.mode(live), _values or {}
    passed = _passed if _passed is not None else (user_variables(mode) | network_variables() if live else {})
    home_files = {"prompt.md": prompt} if mode.uses("prompt_file") and "prompt_file" not in given else {}
    values |= {"prompt": prompt, "prompt_file": f"{values['home']}/prompt.md", **mode.defaults}
    values |= {name: passed[name] for name in mode.defaults.keys() & passed.keys()} | dict(given)
    for name, value in (("url", url), ("model", model or mode.model), ("reference", given.get("reference"))):
        if value is not None:
            values[name] = value
        elif mode.uses(name):
            raise InputError(f"the agent {agent.name} needs a {name}, and none was given")
    if "model" in values:
        values["model_id"] = values["model"].split("/", 1)[-1]
    budget_arguments = mode.budget_arguments if "budget_usd" in values else ()
    argv = placeholders.expand((*mode.command, *budget_arguments), values)
    if max(len(os.fsencode(word)) for word in argv) > _LONGEST_ARGUMENT_BYTES:
        raise agent.place.error("the prompt is too long for an argument; use `stdin` or {prompt_file}")
    own = {name: placeholders.fill(text, values) for name, text in mode.env.items()}
    home_files |= {path: placeholders.fill(text, values) for path, text in mode.home_files.items()}
    env = {**(_env or base_env(values["home"])), **passed, **own}
    return AgentCommand(argv, env, home_files, prompt if agent.stdin else None)


def user_variables(mode: Mode) -> dict[str, str]:
    """Return the user's values of the keys and variables that the entry names."""
    return {name: os.environ[name] for name in (*mode.keys, *mode.variables) if os.environ.get(name)}


def live_variables(mode: Mode, gateway_variables: Mapping[str, str], network: bool) -> dict[str, str]:
    """Return what a live agent gets of the user's environment, with the gateway's dummies and addresses.

    Only an agent that has the network gets the proxy settings, or a key that the gateway cannot add.
    """
    withheld = set(mode.keys) - set(mode.keys_without_endpoint if network else ())
    own = {k: v for k, v in user_variables(mode).items() if k not in withheld and not is_network_setting(k)}
    return {**own, **(network_variables() if network else {}), **gateway_variables}


def program_of(agent: Agent, catalog: Catalog) -> Path:
    """Return the agent's program, or raise InputError.

    A bundled agent is always the pinned copy, never one that happens to be on PATH.
    """
    package = catalog.packages[agent.package] if agent.package and not agent.bin else None
    named = agent.bin or (str(package.executable) if package else agent.offline.command[0])
    is_script = (
        agent.bin and agent.offline.command[0] != "{bin}"
    )  # an interpreter runs it, so it need only be readable
    if found := find_program(
        placeholders.fill(named, {"python": sys.executable}), mode=os.R_OK if is_script else os.X_OK
    ):
        return found
    if package:
        remedy = package.suggested_command(f"oakbench agent install {agent.name}")
    elif "/" in named:
        remedy = f"{named} is not {'a readable' if is_script else 'an executable'} file"
    else:
        remedy = f"{named} is not on PATH"
    raise InputError(f"the agent {agent.name} is not installed ({remedy})")


def network_setting(name: str) -> str:
    """Return the value of a proxy or certificate variable. The lower-case one wins, as it does for curl."""
    return os.environ.get(name.lower()) or os.environ.get(name, "")


def is_network_setting(name: str) -> bool:
    return name.upper() in (*PROXY_VARIABLES, *CERTIFICATE_VARIABLES)


def certificates() -> dict[str, list[Path]]:
    """Return the files and folders of trusted certificates, by the variable that names them."""
    return {
        name: [Path(part).absolute() for part in value.split(os.pathsep) if part]
        for name in CERTIFICATE_VARIABLES
        if (value := network_setting(name))
    }


def network_variables() -> dict[str, str]:
    """Return the settings for a program that has the network. Its loopback traffic skips the proxy."""
    proxies = {name: value for name in PROXY_VARIABLES if (value := network_setting(name))}
    if proxies and proxies.get("NO_PROXY") != "*":
        proxies["NO_PROXY"] = ",".join(filter(None, (proxies.get("NO_PROXY"), LOOPBACK)))
    return {
        **proxies,
        **{name.lower(): value for name, value in proxies.items()},
        **{name: os.pathsep.join(map(str, paths)) for name, paths in certificates().items()},
    }
