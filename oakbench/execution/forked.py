"""Calls a function in forked processes, so that reading a large file of rows can use every core."""

import ctypes
import multiprocessing
import os
import signal
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import TypeVar

from oakbench.errors import RunStoppedError

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_PR_SET_PDEATHSIG = 1


def map_in_processes(function: Callable[[_Item], _Result], items: Sequence[_Item]) -> list[_Result]:
    """Return the function's result for each item, in order. The items and the results must be picklable.

    The processes are forked, so `hash` gives the same numbers in all of them.
    """
    workers = min(len(items), os.cpu_count() or 1)
    try:
        with ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _end_with_parent) as pool:
            return list(pool.map(function, items))
    except BrokenProcessPool as error:
        raise RunStoppedError("a process that was reading rows was killed, perhaps for its memory") from error


def _end_with_parent() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
