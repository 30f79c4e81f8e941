"""The GitHub action: its lint, and its shell steps run on a shallow clone."""

import os
import re
import shutil
import subprocess
import sys

import pytest
from ruamel.yaml import YAML

from tests.comparisons.projects import LOUDER, Project, lane_flags
from tests.support import ROOT, git, write
from tests.tools import tool

ACTION = YAML(typ="safe").load(ROOT / "action.yml")


def test_actionlint_accepts_the_guides_workflow_and_the_actions_steps(tmp_path):
    """actionlint reads only an action's inputs and outputs, so its steps are also checked as a workflow."""
    (guide,) = re.findall(r"^```yaml\n(.*?)^```", (ROOT / "docs/gate.md").read_text(), re.M | re.S)
    git(tmp_path, "init", "-q"), shutil.copy(ROOT / "action.yml", tmp_path)
    write(tmp_path / ".github/workflows/guide.yml", re.sub(r"\S+/oakbench@\S+", "./", guide))
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    job = {"runs-on": "ubuntu-latest", "steps": ACTION["runs"]["steps"]}
    workflow = {"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"steps": job}}
    YAML().dump(workflow, tmp_path / ".github/workflows/steps.yml")
    linted = subprocess.run([tool("actionlint")], cwd=tmp_path, capture_output=True, text=True)
    assert (linted.returncode, linted.stdout) == (0, "")


def run_steps(folder, inputs):
    """Run the shell steps after the installation as GitHub would. Return the exit code and the summary."""
    home = folder / "home"
    write(home / "venv/bin/oakbench", f'#!/bin/sh\nexec {sys.executable} -m oakbench "$@"\n').chmod(0o755)
    values = {f"inputs.{name}": inputs.get(name, each["default"]) for name, each in ACTION["inputs"].items()}
    values["steps.install.outputs.home"] = str(home)
    for step in (step for step in ACTION["runs"]["steps"] if "run" in step and step.get("id") != "install"):
        env = {
            name: re.sub(r"\$\{\{ (.*?) \}\}", lambda m: values[m[1]], text)
            for name, text in step["env"].items()
        }
        output, summary = write(folder / "output", ""), write(folder / "summary", "")
        env = {**os.environ, **env, "GITHUB_OUTPUT": str(output), "GITHUB_STEP_SUMMARY": str(summary)}
        if code := subprocess.run(["bash", "-eo", "pipefail", "-c", step["run"]], env=env).returncode:
            break
        for name, value in (line.split("=") for line in output.read_text().splitlines()):
            values[f"steps.{step['id']}.outputs.{name}"] = value
    return code, summary.read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cases", "build", "code", "words"),
    [
        (LOUDER, "", 1, "## REGRESSED"),
        ("", "", 3, "## INCONCLUSIVE"),
        ("", "echo '<b>error'; exit 1", 4, "\n      <b>error\n"),
    ],
)
def test_the_job_fails_unless_the_gate_passes_and_the_summary_says_why(cases, build, code, words, tmp_path):
    project = Project(tmp_path)
    git(project.path, "checkout", "-qb", "topic"), project.set_build(build)
    head = project.commit("The change", cases)
    git(project.path, "checkout", "-q", "main")
    base = project.commit("What others merged meanwhile", LOUDER)
    git(tmp_path, "clone", "-q", "--depth=1", f"file://{project.path}", "checkout")
    (tmp_path / "no-counters").mkdir()  # counting is tested elsewhere, and is slow
    for name in ("valgrind", "strace", "perf"):
        write(tmp_path / "no-counters" / name, "#!/bin/sh\nexit 1\n").chmod(0o755)
    args = " ".join(map(str, [*lane_flags(tmp_path), "--runs=4", "--guardrail=none"]))
    inputs = {
        "source": "checkout",
        "base": base,
        "head": head,
        "build": "sh build.sh",
        "artifact": "git",
        "args": args,
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", f"{tmp_path / 'no-counters'}:{os.environ['PATH']}")
        found, summary = run_steps(tmp_path, inputs)
    assert found == code and words in summary
