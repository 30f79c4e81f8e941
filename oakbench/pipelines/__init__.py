"""Graphs of agents and checks that solve a task. See docs/pipelines.md."""

from oakbench.pipelines.loading import load_pipeline

__all__ = ["load_pipeline"]
