"""Renders a report in each format. The text comes in pieces, so a large report needs little memory."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict
from typing import Any

from oakbench.reporting import summary, text
from oakbench.reporting.comparison import TOTAL, Conclusion
from oakbench.reporting.markup import as_markdown, as_terminal
from oakbench.reporting.page import render_html
from oakbench.reporting.report import RECALL, LocatedComparison, Report
from oakbench.reporting.success import SubjectSuccess, Success

REPORT_VERSION = 1


def _comparison_json(result: LocatedComparison) -> dict[str, Any]:
    section, operation, subject, metric, measure, base = result
    ratio, cell = measure.ratio, section.layout.columns[subject].get(operation)
    return {
        **section.layout.conditions.named(),
        "table": section.layout.title,
        "paired": section.layout.paired,
        "operation": operation,
        "is_total": operation == TOTAL or bool(cell and cell.remarks.is_total),
        "metric": metric.name,
        "unit": metric.unit,
        "subject": subject,
        "baseline": section.baseline,
        "median": measure.median,
        "baseline_median": base.median if base else None,
        "rounds": measure.rounds,
        "left_out": cell.left_out if cell else None,
        "pairs": measure.pairs,
        "ratio": ratio.estimate if ratio else None,
        "low": ratio.low if ratio else None,
        "high": ratio.high if ratio else None,
        "p_value": measure.p_value,
        "answer": measure.conclusion,
        "rounds_needed": measure.rounds_needed,
        "understated": measure.understated,
        "varies": measure.varies,
        "compatibility_note": cell.note if cell else None,
        **({RECALL: section.median(RECALL, operation, subject)} if metric.unit == "tokens" else {}),
    }


def _success_json(success: Success, result: SubjectSuccess) -> dict[str, Any]:
    fields, against = asdict(result), result.against
    del fields["repeated"]
    estimates = {name: getattr(against, name, None) for name in ("difference", "score_difference")}
    differences = {name: each and each._asdict() for name, each in estimates.items()}
    return {
        **success.cohort._asdict(),
        **fields,
        "baseline": success.subjects[0].subject,
        "rate": result.rate and result.rate._asdict(),
        "score": result.score and result.score._asdict(),
        "pass_at_k": {k: each.any._asdict() for k, each in result.repeated.items()},
        "pass_hat_k": {k: each.all._asdict() for k, each in result.repeated.items()},
        "by_category": {name: each._asdict() for name, each in result.by_category.items()},
        "against": against and fields["against"] | differences,
    }


def _tallies(report: Report) -> Iterator[str]:
    """Say how often each conclusion was reached. Wins and losses are always given, even if they are 0."""
    for (subject, baseline), results in report.comparisons_by_pair().items():
        counts = Counter(result.measure.conclusion for result in results)
        tally = ", ".join(
            f"{conclusion.words(results[0].metric)} in {counts[conclusion]:,}"
            for conclusion in Conclusion
            if counts[conclusion] or conclusion in (Conclusion.BETTER, Conclusion.WORSE)
        )
        yield f"{subject} against {baseline}: {tally}"


def render_json(report: Report) -> Iterator[str]:
    head = {
        "schema_version": REPORT_VERSION,
        "run_ids": [run_id for source in report.sources for run_id in source.run_ids],
        "summary": list(_tallies(report)),
        "warnings": report.warnings,
        "rows": report.statuses,
        "warmup_rows": sum(source.warmups for source in report.sources),
        "problems": [asdict(problem) for problem in report.problems],
        "confidence": report.confidence,
        "noise_floors": [
            {"table": section.layout.title, "metric": name, **asdict(table.noise)}
            for section in report.sections
            for name, table in section.tables.items()
            if table.noise
        ],
        "losses": [
            loss._asdict() | {"ratio": asdict(loss.ratio) if loss.ratio else None}
            for loss in (report.losses(report.subject) if report.subject else ())
        ],
        "best": [
            {"table": section.layout.title, "of": section.baseline, "subject_by_operation": section.winners}
            for section in report.best
        ],
        "agents": [_success_json(each, result) for each in report.successes for result in each.subjects],
        "manifests": report.manifests(),
    }
    yield json.dumps(head, indent=2).removesuffix("\n}") + ',\n  "comparisons": ['
    results = (result for metric in report.metrics for result in report.results(metric.name, totals=True))
    for index, result in enumerate(results):
        yield f"{',' if index else ''}\n    {json.dumps(_comparison_json(result))}"
    yield "\n  ]\n}\n"


def render_table(report: Report, verbose: bool) -> str:
    """Render the summary for a terminal, or with `verbose`, every table."""
    return as_terminal(text.blocks(report) if verbose else summary.blocks(report))


FORMATS: Mapping[str, Callable[[Report], Iterable[str]]] = {
    "markdown": lambda report: (as_markdown(text.blocks(report)), "\n"),
    "json": render_json,
    "html": render_html,
}
