"""Renders a report as one HTML file that needs no network and no script."""

import marshal
import math
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from oakbench import __version__
from oakbench.documents.cache import remembered
from oakbench.documents.units import amount, format_ratio, plural, printable
from oakbench.reporting import choosing, notes, picture, success_text, text, wording
from oakbench.reporting.comparison import MetricTable, values_by_operation
from oakbench.reporting.headlines import headlines
from oakbench.reporting.problems import problem_lines
from oakbench.reporting.report import RECALL, Report, Section
from oakbench.reporting.trial_pages import TrialPages

if TYPE_CHECKING:
    import jinja2

_MAX_LISTED = 200
_MAX_DRAWN_SECTIONS = 200
_AXIS_LIMITS = (1.25, 1.5, 2, 4, 9, 16, 25, 100, 400, 2_500, 10_000)


def template(name: str) -> "jinja2.Template":
    import jinja2

    class CachingLoader(jinja2.FileSystemLoader):
        """Reuses compiled templates, since compiling takes a tenth of a short run's time."""

        def load(self, environment: jinja2.Environment, name: str, globals: Any = None) -> jinja2.Template:
            source = self.get_source(environment, name)[0]
            inputs = f"{jinja2.__version__}{Path(__file__).read_text(encoding='utf-8')}{source}"
            code = remembered(name, inputs, lambda: marshal.dumps(environment.compile(source, name)))
            return environment.template_class.from_code(environment, marshal.loads(code), globals)

    environment = jinja2.Environment(
        loader=CachingLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_printable_value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "amount": amount,
        "capitalised": wording.capitalised,
        "plural": plural,
        "ratio": format_ratio,
        "sentence": wording.sentence,
        "shell": shlex.join,
        "tone": picture.tone,
    }
    environment.globals |= {
        "axis_of": _Axis.of,
        "flatten": _flatten,
        "notes": notes,
        "picture": picture,
        "problem_lines": problem_lines,
        "raw_samples": _raw_samples,
        "RECALL": RECALL,
        "success_text": success_text,
        "choosing": choosing,
        "headlines": headlines,
        "text": text,
        "version": __version__,
        "wording": wording,
    }
    return environment.get_template(name)


def render_html(report: Report) -> Iterator[str]:
    return template("report.html").generate(
        report=report, pages=TrialPages.of(report.sources), listed=_MAX_LISTED, drawn=_MAX_DRAWN_SECTIONS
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
