"""Untimed checks that a command behaves well when a program, and not a person, reads its output."""

import shutil
import signal
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from oakbench.documents import placeholders
from oakbench.documents.placeholders import Command
from oakbench.environment import find_program
from oakbench.execution import TimedResult
from oakbench.scenarios.steps import OperationStep
from oakbench.subjects.checkout import Checkout
from oakbench.vcs.oracles.checkout_oracle import CheckoutOracle
from oakbench.vcs.oracles.scanner import Scanner
from oakbench.vcs.oracles.tree import ExpectedRepository

_PAGERS = ("less", "more", "pager")
_FAKE_PAGER = '#!/bin/sh\n: >"${0%/*}/paged"\nexec cat\n'
_SPARE_S, _TIMEOUT_FACTOR = 2, 20
_PRINTS_STORED_BYTES = ("file", "stored_file", "object_bytes")


def checks(
    oracle: CheckoutOracle,
    step: OperationStep,
    command: Command,
    values: Mapping[str, str],
    results: Sequence[TimedResult],
) -> dict[str, bool]:
    """Return each check's result. All but the first need more runs, so a step must ask for them."""
    streams = [result.stderr for result in results]
    streams += (result.stdout for result in results if step.oracle not in _PRINTS_STORED_BYTES)
    found = {"no_escape_codes": not any(b"\x1b" in stream for stream in streams)}
    if step.pipe:
        found |= _rerun_checks(oracle.checkout, command, values, results[-1])
        if step.oracle == "diff":
            found |= _patch_applies(oracle.checkout, results[-1].stdout, oracle.truth)
        oracle.require_untouched()
    return found


def _rerun_checks(
    checkout: Checkout, command: Command, values: Mapping[str, str], usual: TimedResult
) -> dict[str, bool]:
    """Run the command twice more: into a closed pipe, then with a silent stdin and fake pagers."""
    timeout_s = min(checkout.timeout_s, _SPARE_S + _TIMEOUT_FACTOR * usual.wall_ms / 1000)
    checkout = replace(checkout, timeout_s=timeout_s)
    closed = replace(checkout, odd_pipe="closed stdout").run(command, False, **values)
    with tempfile.TemporaryDirectory(dir=checkout.home) as folder:
        for name in _PAGERS:
            Path(folder, name).write_text(_FAKE_PAGER)
            Path(folder, name).chmod(0o755)
        pager_env = {"PAGER": f"{folder}/pager", "PATH": f"{folder}:{checkout.env['PATH']}"}
        literal = {name: placeholders.literal(text) for name, text in pager_env.items()}
        with_pagers = replace(checkout, odd_pipe="silent stdin", variables={**checkout.variables, **literal})
        again = with_pagers.run(command, False, **values)
        paged = Path(folder, "paged").exists()
    crashed = closed.timed_out or (closed.returncode < 0 and closed.returncode != -signal.SIGPIPE)
    broke = not again.timed_out and again.returncode != usual.returncode
    return {
        "no_pager": not paged,
        "no_prompt": not again.timed_out,
        "survives_closed_pipe": not crashed and not broke and closed.stderr_bytes <= usual.stderr_bytes,
    }


def _patch_applies(checkout: Checkout, patch: bytes, truth: ExpectedRepository) -> dict[str, bool]:
    """Check that `patch -R` turns the edited text files into the stored ones, if that can be tried."""
    paths = [path for path, change in truth.changes.items() if change == "modified" and truth.lines.get(path)]
    if not paths or not find_program("patch"):
        return {}
    with tempfile.TemporaryDirectory(dir=checkout.home) as folder:
        tree = Path(folder, "tree")
        for path in truth.changes.keys() & truth.files.keys():
            (tree / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(checkout.work / path, tree / path, follow_symlinks=False)
        Path(folder, "patch").write_bytes(patch)
        command = ("patch", "-R", "-p1", "--force", "--fuzz=0", "--silent", "-i", "../patch")
        result = replace(checkout, cwd=tree).run(command, False)
        undone = Scanner(tree, ()).scan()
    same = all(path in undone and undone[path].digest == truth.head.stored[path].digest for path in paths)
    return {"patch_applies": result.returncode == 0 and same}
