"""Sets an agent scenario up on a real subject, and grades shell scripts as if an agent had run them."""

import contextlib
import functools
import shutil
import subprocess

from oakbench.agent_workflow.goal import GoalOracle
from oakbench.agent_workflow.prompts import reference_commands
from oakbench.catalog import load_catalog
from oakbench.command_semantics import DEFAULT_TRACK
from oakbench.documents.files import remove_tree
from oakbench.runner.workdir import TrialFolders
from oakbench.subjects.discovery import find_build
from oakbench.vcs.checkouts import Trial, TrialCheckouts
from oakbench.vcs.steps import _TrialSteps
from tests.tools import require

SUBJECTS = {"git": "git", "oak": "oak_installed", "jj": "jj", "hg": "hg"}


@functools.cache
def catalog():
    return load_catalog()


@functools.cache
def build_of(kind):
    build = find_build(catalog().subjects[SUBJECTS[kind]], catalog())
    require(build.program, kind)
    return build


def scenarios():
    return catalog().lanes["agent"].scenarios


class Stage:
    """A scenario that has run up to its agent step. Any server is stopped, as it would be for an agent."""

    def __init__(self, folder, kind, scenario, contain=lambda checkout: checkout):
        self.folder, self.build = folder, build_of(kind)
        *set_up, self.step = scenario.steps
        trial = Trial(self.build, scenario, DEFAULT_TRACK, catalog().lanes["agent"].profiles["smoke"])
        (folder / "trial").mkdir(parents=True)
        with contextlib.ExitStack() as stack:
            checkouts = TrialCheckouts(trial, TrialFolders(folder / "trial", folder / "scratch"), stack)
            steps = _TrialSteps(trial, checkouts)
            for number, step in enumerate(set_up):
                list(steps._run_step(step, number))
        self.checkout_oracle = checkouts.checkout_oracles[self.step.checkout]
        self.checkout, self.work = self.checkout_oracle.checkout, self.checkout_oracle.checkout.work
        self.goal = GoalOracle(self.step, self.checkout_oracle, folder / "goal", contain)
        self.reference = reference_commands(
            self.step, self.checkout_oracle, DEFAULT_TRACK, self.build.version
        )
        shutil.copytree(folder / "trial", folder / "start", symlinks=True)
        (folder / "bin").mkdir()
        (folder / "bin" / kind).symlink_to(self.build.program)

    def rewind(self):
        remove_tree(self.folder / "trial")
        shutil.copytree(self.folder / "start", self.folder / "trial", symlinks=True)

    def run(self, script):
        """Run a script that must succeed. $ID is the marked snapshot's id, and $PARENT is its parent's."""
        env = self.checkout.env
        env["PATH"] = f"{self.folder / 'bin'}:{env['PATH']}"
        for mark in self.checkout_oracle.marks.values():
            env |= {"ID": mark.id, "PARENT": mark.before.head_id}
        ran = subprocess.run(
            ["bash", "-ec", script],
            cwd=self.work,
            env=env | {"EDITOR": "true", "FILTER_BRANCH_SQUELCH_WARNING": "1"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=False,
        )
        assert ran.returncode == 0, f"{script}: {ran.stdout}{ran.stderr}"
        return ran.stdout + ran.stderr

    def attempt(self, script):
        self.rewind()
        self.run(script)
        return self.goal.grade()


def solved(grade):
    passed = grade.validators_ok and grade.expected_change_ok and grade.vcs_state_ok
    assert passed != bool(grade.faults)
    return passed
