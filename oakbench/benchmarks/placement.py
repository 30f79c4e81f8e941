"""Decides where a task runs: in the sandbox with the host's programs, in its own image, or nowhere."""

import contextlib
import logging
import tempfile
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from oakbench.agent_workflow.sandbox.bubblewrap import Sandbox
from oakbench.agent_workflow.sandbox.engine import Engine, ImageError, StoredImage, find_engine
from oakbench.agent_workflow.sandbox.image_sandbox import why_no_network
from oakbench.agent_workflow.sandbox.task_sandbox import ALWAYS, NEVER, Host, TaskSandbox, TaskSandboxError
from oakbench.benchmarks.environment import Environment, EnvironmentBuild, Image
from oakbench.documents.files import remove_tree
from oakbench.environment import find_program
from oakbench.subjects.packages import conda_create

_log = logging.getLogger(__name__)
_images: dict[Image, StoredImage | str] = {}
"""Each image that this process has asked for, or why it could not be had."""
_image_locks: defaultdict[Image, threading.Lock] = defaultdict(threading.Lock)


def why_skipped(host: Host, env: Environment, sandboxed: bool) -> str | None:
    """Return why this machine cannot run a task, or None if it can."""
    reason = _why_not_on_host(host, env, sandboxed)
    if not (sandboxed and _wants_image(host, env)):
        return reason
    if (problem := _why_no_image(env)) is None:
        return None
    if host.containers == ALWAYS:
        return f"needs_container: its image cannot be used, because {problem}"
    return reason and f"{reason}; its image cannot be used, because {problem}"


def uses_image(host: Host, env: Environment) -> bool:
    """Return whether the task's image is to be built or pulled. That may still fail."""
    return _wants_image(host, env) and _why_no_image(env) is None


def _wants_image(host: Host, env: Environment) -> bool:
    if env.image is None or host.containers == NEVER:
        return False
    is_better = env.image.is_preferred and not (host.tools or host.stands_in)
    return host.containers == ALWAYS or is_better or _why_not_on_host(host, env, True) is not None


def _why_no_image(env: Environment) -> str | None:
    assert env.image is not None
    if env.image.unsupported:
        return env.image.unsupported
    if isinstance(engine := find_engine(), str):
        return engine
    return why_no_network() if env.image.solver.network or env.image.verifier.network else None


def _why_not_on_host(host: Host, env: Environment, sandboxed: bool) -> str | None:
    if env.lacks:
        return f"needs_container: {env.lacks}"
    if not sandboxed and (env.verifier or any(isinstance(step, str) for step in env.setup)):
        return "needs_container: its commands expect a root of their own, which --no-sandbox does not give"
    if env.installs and not host.stands_in:
        first = " ".join(env.installs[0].split())[:100]
        need = f"it needs the image {first[5:]}" if first.startswith("FROM ") else f"it installs `{first}`"
        return f"needs_container: {need}; if this machine has that, pass --host-stands-in"
    if _build_for(host, env):
        return None
    absent = [name for name in env.tools if not (find_program(name, host.path) or find_program(name))]
    remedy = "--tools DIR" + (", or micromamba to build its environment" if env.build else "")
    return f"not_installed: it needs {', '.join(absent)} ({remedy})" if absent else None


def _build_for(host: Host, env: Environment) -> EnvironmentBuild | None:
    """Return the task's build, unless the user provides the tools or this machine cannot build."""
    return env.build if env.build and not (host.tools or host.stands_in) and conda_create(Path()) else None


def stood_in(host: Host, env: Environment) -> list[str]:
    """Return what a container would have installed, and the host stands in for if the task runs there."""
    build = _build_for(host, env)
    return [*(env.installs if host.stands_in else ()), *(build.left_out if build else ())]


def _stored_image(host: Host, env: Environment, is_stopped: Callable[[], bool]) -> StoredImage | None:
    """Return the image that the task runs in, or None if it runs on the host. Raises TaskSandboxError."""
    if not ((image := env.image) and uses_image(host, env) and isinstance(engine := find_engine(), Engine)):
        return None
    is_needed = host.containers == ALWAYS or _why_not_on_host(host, env, True) is not None
    with _image_locks[image]:
        if image not in _images:
            _images[image] = _pull_or_build(engine, image, is_stopped)
            if isinstance(_images[image], str) and not is_needed:
                _log.info(f"a task runs without its image: {_images[image]}")
    if not isinstance(stored := _images[image], str):
        return stored
    if is_needed:
        raise TaskSandboxError(stored)
    return None


def _pull_or_build(engine: Engine, image: Image, is_stopped: Callable[[], bool]) -> StoredImage | str:
    try:
        if image.name:
            try:
                return engine.pull(image.name, is_stopped)
            except ImageError as error:
                if not image.context:
                    raise
                _log.info(f"{error}; its Dockerfile is used instead")
        assert image.context is not None
        return engine.build(image.context, image.build_timeout_s, is_stopped)
    except ImageError as error:
        return str(error)


def open_task_sandbox(
    sandbox: Sandbox,
    host: Host,
    env: Environment,
    scratch: Path,
    is_stopped: Callable[[], bool] = lambda: False,
) -> TaskSandbox:
    """Make a sandbox with a task's working folder, tools, variables and limits. Raises TaskSandboxError."""
    if sandbox.bwrap and (stored := _stored_image(host, env, is_stopped)) and (image := env.image):
        opened = TaskSandbox.open_image(sandbox, stored, scratch, image.workdir, image.solver, image.verifier)
        variables = {**stored.variables, **image.variables}
        return replace(opened, variables=variables, limits=env.limits, is_stopped=is_stopped)
    built = build.build() if (build := _build_for(host, env)) else None
    host = replace(host, tools=(str(built.programs),)) if built else host
    empty = TaskSandbox.open(sandbox, host, scratch, workdir=env.workdir, tools=env.tools)
    empty.put({".": built.files} if built else {})
    return replace(empty, variables=env.variables, limits=env.limits, is_stopped=is_stopped)


def with_stored_image(env: Environment, image_id: str | None) -> Environment:
    """Return a copy that uses the image of an earlier trial, if the engine still has that."""
    if env.image and image_id and isinstance(engine := find_engine(), Engine) and engine.find(image_id):
        return replace(env, image=replace(env.image, name=image_id))
    return env


def set_up(task_sandbox: TaskSandbox, env: Environment) -> None:
    """Lay out the task's files, and run its set-up. Raises TaskSandboxError."""
    if task_sandbox.image_files and env.image:
        task_sandbox.run_setup_steps(env.image.setup)
        task_sandbox.run_entrypoint()
    else:
        task_sandbox.run_setup_steps(env.setup)


@contextlib.contextmanager
def temporary_sandbox(sandbox: Sandbox, host: Host, env: Environment) -> Iterator[TaskSandbox]:
    """Open an empty sandbox for a task outside any trial, and delete it afterwards."""
    scratch = Path(tempfile.mkdtemp(prefix="oakbench-")).resolve()
    try:
        yield open_task_sandbox(sandbox, host, env, scratch)
    finally:
        remove_tree(scratch)
