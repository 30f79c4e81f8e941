"""Builds an instance's Python environment from the swebench package's specification, and caches it."""

import logging
import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from oakbench.agent_workflow.command import certificates, network_variables
from oakbench.agent_workflow.sandbox.bubblewrap import open_sandbox
from oakbench.agent_workflow.sandbox.task_sandbox import TaskSandboxError
from oakbench.benchmarks.environment import BuiltEnvironment
from oakbench.benchmarks.swebench import recorder
from oakbench.benchmarks.swebench.runners import call_harness
from oakbench.documents import untrusted
from oakbench.documents.files import remove_tree
from oakbench.documents.secrets import Secrets
from oakbench.environment import base_env
from oakbench.execution import run_timed
from oakbench.execution.messages import describe_ending
from oakbench.execution.untimed import HelperError
from oakbench.subjects.cache import CacheArea, cached, digest_of
from oakbench.subjects.packages import conda_create
from oakbench.subjects.trees import file_names

AREA = CacheArea("swebench", "OAKBENCH_SWEBENCH_CACHE_GB")
_FORMAT = 1
_TIMEOUT_S = 3600
_VERIFIED_ON = "2024-08-13"
"""The day when SWE-bench Verified was published. Many instances fail with later releases of what they use."""
_CUTOFF_VARIABLE = "PIP_UPLOADED_PRIOR_TO"
_SYSTEM_COMMAND = re.compile(r"\bapt(-get)?\b|\blocale-gen\b|/etc/")
_PIP_SETTINGS = ("~/.config/pip/pip.conf", "~/.pip/pip.conf", "/etc/pip.conf")
_log = logging.getLogger(__name__)

Export = Callable[[str, Path], None]
"""Writes the files of a revision into a folder."""


class InstanceBuild:
    """The environment is built once for an instance, as the harness builds an image for each."""

    def __init__(
        self, fields: Mapping[str, Any], version: str, specs: Mapping[str, Any], export: Export
    ) -> None:
        self._name, self._repo, self._commit = fields["instance_id"], fields["repo"], fields["base_commit"]
        self._setup_commit = str(fields.get("environment_setup_commit") or self._commit)
        self._version, self._specs, self._export = version, specs, export
        created = re.match(r"\d{4}-\d\d-\d\d", str(fields.get("created_at")))
        self._cutoff = os.environ.get(_CUTOFF_VARIABLE, max(_VERIFIED_ON, created[0] if created else ""))
        self._result: BuiltEnvironment | TaskSandboxError | None = None
        self.left_out: Sequence[str] = [
            each for each in specs.get("pre_install", ()) if _SYSTEM_COMMAND.search(each)
        ]

    def build(self) -> BuiltEnvironment:
        """Raises TaskSandboxError, and does not try again after that."""
        if self._result is None:
            try:
                digest = digest_of(
                    _FORMAT, self._repo, self._commit, self._setup_commit, self._specs, self._cutoff
                )
                entry = cached(digest, self._make, AREA)
                self._result = BuiltEnvironment(entry / "python/bin", entry / "added")
            except TaskSandboxError as error:
                self._result = error
        if isinstance(self._result, TaskSandboxError):
            raise self._result
        return self._result

    def _make(self, entry: Path) -> None:
        specs, prefix = self._specs, entry / "python"
        _log.info(f"building the environment of {self._name}, which is then cached")
        scratch = Path(tempfile.mkdtemp(prefix="oakbench-")).resolve()
        try:
            tree, home = (untrusted.make_folder(scratch, scratch / name) for name in ("tree", "home"))
            try:
                self._export(self._commit, tree)
                packages, requirements = self._packages(scratch)
            except (OSError, HelperError) as error:
                raise TaskSandboxError(f"its files cannot be laid out: {error}") from error
            given, create = set(file_names(tree)), conda_create(prefix)
            assert create is not None
            _run("conda", [*create, f"python={specs['python']}", "pip", *packages], os.environ)
            (home / "requirements.txt").write_text(requirements, encoding="utf-8")
            _run_sandboxed("python -m pip install --upgrade pip", prefix, tree, home, "")
            for step in self._steps(bool(requirements.strip())):
                _run_sandboxed(step, prefix, tree, home, self._cutoff)
            (entry / "added").mkdir()
            for name in set(file_names(tree)) - given:
                if not name.startswith("build/") and "__pycache__" not in name:
                    copy = untrusted.prepare_new_file(entry, entry / "added" / name)
                    shutil.copy(tree / name, copy, follow_symlinks=False)
        finally:
            remove_tree(scratch)

    def _packages(self, scratch: Path) -> tuple[list[str], str]:
        """Return the conda packages, and the text of the requirements for pip."""
        listed = self._specs.get("packages", "")
        if listed not in ("requirements.txt", "environment.yml"):
            return shlex.split(listed), ""
        self._export(self._setup_commit, tree := untrusted.make_folder(scratch, scratch / "setup"))
        text = call_harness("listed_packages", self._repo, self._setup_commit, listed, str(tree))
        if listed == "requirements.txt":
            return [], text
        entries = YAML(typ="safe").load(text)["dependencies"]
        names = (each.rpartition("::")[2] for each in entries if isinstance(each, str))
        for_pip = (line for each in entries if isinstance(each, dict) for line in each["pip"])
        return [name for name in names if not re.match(r"python\b(?!-)", name)], "\n".join(for_pip)

    def _steps(self, has_requirements: bool) -> list[str]:
        """The files have no history, so a project that takes its version from a tag is told the version."""
        specs = self._specs
        install = [each for each in specs.get("pre_install", ()) if each not in self.left_out]
        install += [f"export SETUPTOOLS_SCM_PRETEND_VERSION={self._version}.0", specs.get("install", "")]
        return [
            *(['python -m pip install -r "$HOME/requirements.txt"'] if has_requirements else []),
            *(
                [f"python -m pip install {' '.join(specs['pip_packages'])}"]
                if specs.get("pip_packages")
                else []
            ),
            "\n".join(install),
        ]


def _run_sandboxed(script: str, prefix: Path, tree: Path, home: Path, cutoff: str) -> None:
    """Run a step with the network and the user's settings for pip. It can write only these folders.

    pip takes only what was uploaded before `cutoff`. It can do so from its release 26, with Python 3.9.
    """
    pip = {name: value for name, value in os.environ.items() if name.startswith("PIP_")}
    if settings := next(filter(os.path.isfile, map(os.path.expanduser, _PIP_SETTINGS)), None):
        pip.setdefault("PIP_CONFIG_FILE", settings)
    pip = {
        name: value for name, value in pip.items() if name not in ("PIP_REQUIRE_VIRTUALENV", "PIP_CACHE_DIR")
    }
    named = (Path(word) for value in pip.values() for word in value.split() if word.startswith("/"))
    readable = [*named, *(path for paths in certificates().values() for path in paths)]
    sandbox, work = open_sandbox([], is_optional=False).reading(readable), Path(recorder.WORKDIR)
    env = base_env(home) | network_variables() | pip | {_CUTOFF_VARIABLE: cutoff}
    env |= {"PATH": f"{prefix}/bin:{env['PATH']}", "TMPDIR": "/tmp"}
    words = sandbox.prefix({prefix: prefix, home: home, work: tree}, network=True, cwd=work)
    _run(script.splitlines()[-1][:80], [*words, "bash", "-ec", script], env)


def _run(what: str, argv: Sequence[str], env: Mapping[str, str]) -> None:
    result = run_timed(argv, cwd="/", env=env, timeout_s=_TIMEOUT_S, background_wait_s=0, peak_memory=False)
    if result.returncode:
        ending = describe_ending(result, _TIMEOUT_S, {}, Secrets.in_variables(os.environ).mask_text)
        raise TaskSandboxError(f"its environment cannot be built: `{what}` {ending}")
