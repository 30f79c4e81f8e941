"""Renders a report in each format. The text comes in pieces, so a large report needs little memory."""

import json
import math
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from oakbench import __version__
from oakbench.documents.units import amount, format_ratio, plural, printable
from oakbench.reporting import text
from oakbench.reporting.comparison import TOTAL, Conclusion, MetricTable, values_by_operation
from oakbench.reporting.markup import as_markdown, as_terminal
from oakbench.reporting.report import RECALL, LocatedComparison, Report, Section
from oakbench.reporting.success import SubjectSuccess, Success
from oakbench.reporting.trial_pages import TrialPages

if TYPE_CHECKING:
    import jinja2

REPORT_VERSION = 1
_MAX_LISTED = 200
_MAX_DRAWN_SECTIONS = 200
_TONES = {
    Conclusion.BETTER: "win",
    Conclusion.WORSE: "loss",
    Conclusion.EQUIVALENT: "level",
    Conclusion.SAME: "level",
}
_AXIS_LIMITS = (1.25, 1.5, 2, 4, 9, 16, 25, 100, 400, 2_500, 10_000)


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
        **({RECALL: section.recall(operation, subject)} if metric.unit == "tokens" else {}),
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


def render_json(report: Report) -> Iterator[str]:
    head = {
        "schema_version": REPORT_VERSION,
        "run_ids": [run_id for source in report.sources for run_id in source.run_ids],
        "summary": list(text.summary(report)),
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


def template(name: str) -> "jinja2.Template":
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_printable_value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"amount": amount, "plural": plural, "tone": _tone, "shell": shlex.join}
    environment.globals |= {
        "text": text,
        "axis_of": _Axis.of,
        "by_tone": _by_tone,
        "raw_samples": _raw_samples,
        "flatten": _flatten,
    }
    environment.filters["ratio"] = format_ratio
    return environment.get_template(name)


def render_html(report: Report) -> Iterator[str]:
    """Render the report as one HTML file that needs no network and no script."""
    return template("report.html").generate(
        report=report,
        pages=TrialPages.of(report.sources),
        Conclusion=Conclusion,
        version=__version__,
        listed=_MAX_LISTED,
        drawn=_MAX_DRAWN_SECTIONS,
    )


@dataclass(frozen=True, slots=True)
class _Axis:
    """A plot's axis of ratios. It is logarithmic and symmetric, so a loss looks as large as an equal win."""

    limit: float

    @classmethod
    def of(cls, table: MetricTable) -> "_Axis":
        ratios = [m.ratio for line in table.lines.values() for m in line.values() if m.ratio]
        values = [value for r in ratios for value in (r.estimate, r.low, r.high) if value]
        needed = max((max(value, 1 / value) for value in values), default=1)
        return cls(next((limit for limit in _AXIS_LIMITS if limit >= needed), _AXIS_LIMITS[-1]))

    def at(self, ratio: float) -> float:
        """Return the position of a ratio, in per cent of the plot's width."""
        share = math.log(ratio) / math.log(self.limit) if ratio > 0 else -1
        return round(50 + 48 * max(-1, min(share, 1)), 2)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        ratios = [self.limit**power for power in (-1, -0.5, 0, 0.5, 1)]
        return [(self.at(ratio), f"{ratio:,.0f}x" if ratio >= 100 else f"{ratio:.3g}x") for ratio in ratios]


def _tone(conclusion: Conclusion | None) -> str:
    """Return the CSS class for a conclusion."""
    return _TONES.get(conclusion, "open") if conclusion else "base"


def _by_tone(results: Sequence[LocatedComparison]) -> dict[str, list[LocatedComparison]]:
    """Group the comparisons by CSS class, with the largest differences first."""
    ranked = sorted(results, key=lambda r: -r.measure.ratio.size if r.measure.ratio else -math.inf)
    return {
        tone: [r for r in ranked if _tone(r.measure.conclusion) == tone]
        for tone in ("win", "loss", "level", "open")
    }


def _raw_samples(section: Section, table: MetricTable) -> Iterator[tuple[str, str, list[float], list[float]]]:
    """Yield each operation's values in the order of rounds, with their positions from 0 to the largest."""
    for operation, line in values_by_operation(section.layout, table.metric):
        on_main_machine = {
            label: section.layout.on_main_machine(values, table.metric) for label, values in line.items()
        }
        shown = {
            label: list(values.values())[:_MAX_LISTED] for label, values in on_main_machine.items() if values
        }
        top = max(map(max, shown.values()), default=1) or 1
        for label, values in shown.items():
            yield operation, label, values, [round(2 + 96 * value / top, 1) for value in values]


def _flatten(data: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in data.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        elif value is not None:
            yield prefix + key, ", ".join(map(str, value)) if isinstance(value, list) else str(value)


def _printable_value(value: Any) -> Any:
    """Make a string printable, since HTML escaping leaves control characters and direction marks in it."""
    return printable(value) if type(value) is str else value


FORMATS: Mapping[str, Callable[[Report], Iterable[str]]] = {
    "table": lambda report: (as_terminal(text.blocks(report)), "\n"),
    "markdown": lambda report: (as_markdown(text.blocks(report)), "\n"),
    "json": render_json,
    "html": render_html,
}
