"""Stores an evaluation as a run of the task lane, with a row for each sample."""

import json
from pathlib import Path

from oakbench.agent_workflow.running import SolverResult
from oakbench.agent_workflow.solvers import TASK_LANE
from oakbench.benchmarks import grading
from oakbench.benchmarks.task_set import TASK_ROW, revision_of
from oakbench.benchmarks.trials import TASK_METRICS, task_fields
from oakbench.catalog import Catalog
from oakbench.command_semantics import DEFAULT_TRACK
from oakbench.evaluation.scores import Evaluation, GradedSample
from oakbench.reporting.trials import GRADED_ANSWERS
from oakbench.results import ResultsStore, artifacts
from oakbench.rows import Row
from oakbench.runner.outcome import Outcome
from oakbench.runner.plan import Round
from oakbench.runner.rounds import make_row
from oakbench.scenarios.lanes import DEFAULT_PROFILE

_ROWS_IN_A_WRITE = 2000


def store_evaluation(evaluation: Evaluation, results_dir: Path, catalog: Catalog) -> Path:
    """Return the path of the rows. Each line of `answers.jsonl` beside them has the texts of one row."""
    benchmark, contract = evaluation.benchmark, catalog.lanes[TASK_LANE].contract
    unmeasured = dict.fromkeys(contract.metrics_of(TASK_METRICS), "the answer was made elsewhere")
    provenance = {"settings": {"purpose": "grade", "benchmark": benchmark.name, "k": evaluation.k}}

    def row_of(solver: str, sample: GradedSample) -> Row:
        graded, outcome = sample.trajectory, Outcome(TASK_ROW, ran=True, unmeasured=unmeasured)
        if sample.cost_usd is not None:
            outcome.metrics["cost_usd"], outcome.sources["cost_usd"] = sample.cost_usd, "the answers file"
        outcome = grading.graded_outcome(SolverResult(outcome), grading.grade_of(benchmark, graded))
        split, category = evaluation.splits[graded.task_id], benchmark.category_of(graded.task)
        fields = {
            "contract_version": catalog.semantics.contract_version,
            "subject_kind": GRADED_ANSWERS,
            "subject_version": None,
            **task_fields(benchmark.name, revision_of(benchmark), graded.task_id, split, [], category),
            "solver": solver,
            **dict.fromkeys(("agent", "agent_version", "model")),
        }
        round_ = Round(graded.task_id, DEFAULT_TRACK, sample.number, (GRADED_ANSWERS,))
        return make_row(
            store.run_id, contract, DEFAULT_PROFILE, round_, GRADED_ANSWERS, fields, outcome, TASK_METRICS
        )

    with ResultsStore(results_dir, TASK_LANE, _contract=contract, _provenance=provenance) as store:
        with (store.run_dir / artifacts.ANSWERS).open("w", encoding="utf-8") as file:
            for solver, samples in evaluation.samples.items():
                for number, graded, _ in samples:
                    place = {
                        "schema_version": 1,
                        "task_id": graded.task_id,
                        "solver": solver,
                        "round": number,
                    }
                    texts = {"question": graded.task.question, "output": graded.output}
                    expected = grading.expected_output(benchmark, graded.task)
                    file.write(json.dumps({**place, **texts, "expected": expected}) + "\n")
        for solver, samples in evaluation.samples.items():
            for start in range(0, len(samples), _ROWS_IN_A_WRITE):
                store.append_round(row_of(solver, each) for each in samples[start : start + _ROWS_IN_A_WRITE])
        store.finish()
    return store.rows_path
