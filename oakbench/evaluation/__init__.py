"""Grades and compares answers that were produced outside oakbench. See docs/evaluating.md."""

from oakbench.benchmarks.answers import Answer
from oakbench.evaluation.scores import Evaluation, evaluate

__all__ = ["Answer", "Evaluation", "evaluate"]
