"""The progress bar of a run, and the handling of a run that is stopped early."""

import contextlib
import shlex
import signal
import sys
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, NoReturn

from tqdm import tqdm

from oakbench.cli.output import inform
from oakbench.documents.units import plural
from oakbench.errors import RunStoppedError

if TYPE_CHECKING:
    from oakbench.trial_kinds import AnyRun

tqdm.monitor_interval = 0  # its monitor thread would wake during timed commands


def bar(total: float | None, initial: float = 0, unit: str = "round") -> "tqdm[NoReturn]":
    """Return a progress bar that is drawn on stderr, and only if that is a terminal."""
    return tqdm(total=total, initial=initial, unit=unit, file=sys.stderr, disable=None, leave=False)


@contextlib.contextmanager
def stop_signals() -> Iterator[None]:
    """Treat SIGTERM and SIGHUP like Ctrl-C, so that they also clean up. Under nohup, SIGHUP stays ignored."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        numbers.append(signal.SIGHUP)
    before = {number: signal.signal(number, signal.default_int_handler) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextlib.contextmanager
def resumable(run: "AnyRun") -> Iterator[None]:
    """If the block is stopped, print how many rounds were kept and the command that resumes the run."""
    try:
        yield
    except (KeyboardInterrupt, RunStoppedError):
        results = str(run.store.run_dir.parent)
        command = ["oakbench", "run", run.setup.settings.lane, "--resume", "--results", results]
        if run.setup.options().get("live"):
            command.append("--live")
        inform(f"{plural(len(run.finished), 'finished round')} kept in {run.store.rows_path}")
        inform(f"to go on: {shlex.join(command)}")
        raise
