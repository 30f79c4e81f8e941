"""Benchmarks of graded tasks, declared in files or by a subclass. See docs/benchmark-files.md."""

from oakbench.benchmarks.base import Benchmark
from oakbench.benchmarks.environment import Environment, Solution, Verifier
from oakbench.benchmarks.registry import load_benchmark
from oakbench.benchmarks.task import Task, Trajectory

__all__ = ["Benchmark", "Environment", "Solution", "Task", "Trajectory", "Verifier", "load_benchmark"]
