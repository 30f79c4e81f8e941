"""A report as one HTML file that needs no network and no script."""

import math
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from oakbench import __version__
from oakbench.reporting import success_text, text
from oakbench.reporting.comparison import Answer, Sheet, lines_of
from oakbench.reporting.report import Report, Result, Section
from oakbench.units import amount, plural, printable

__all__: list[str] = []

_LISTED = 200
_DRAWN_SECTIONS = 200
_TONES = {Answer.BETTER: "win", Answer.WORSE: "loss", Answer.EQUIVALENT: "level", Answer.SAME: "level"}
_REACHES = (1.25, 1.5, 2, 4, 9, 16, 25, 100, 400, 2_500, 10_000)


@dataclass(frozen=True, slots=True)
class _Axis:
    """Logarithmic and symmetric, so that a loss is drawn as large as the same win."""

    reach: float

    @classmethod
    def of(cls, sheet: Sheet) -> "_Axis":
        ratios = [m.ratio for line in sheet.lines.values() for m in line.values() if m.ratio]
        values = [value for r in ratios for value in (r.estimate, r.low, r.high) if value]
        needed = max((max(value, 1 / value) for value in values), default=1)
        return cls(next((reach for reach in _REACHES if reach >= needed), _REACHES[-1]))

    def at(self, ratio: float) -> float:
        """In per cent of the plot's width."""
        share = math.log(ratio) / math.log(self.reach) if ratio > 0 else -1
        return round(50 + 48 * max(-1, min(share, 1)), 2)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        ratios = [self.reach**power for power in (-1, -0.5, 0, 0.5, 1)]
        return [(self.at(ratio), f"{ratio:,.0f}x" if ratio >= 100 else f"{ratio:.3g}x") for ratio in ratios]


def _tone(answer: Answer | None) -> str:
    return _TONES.get(answer, "open") if answer else "base"


def _by_tone(results: Sequence[Result]) -> dict[str, list[Result]]:
    ranked = sorted(results, key=lambda r: -r.measure.ratio.size if r.measure.ratio else -math.inf)
    return {
        tone: [r for r in ranked if _tone(r.measure.answer) == tone]
        for tone in ("win", "loss", "level", "open")
    }


def _samples(section: Section, sheet: Sheet) -> Iterator[tuple[str, str, list[float], list[float]]]:
    """Each operation's values in the order of rounds, and their places on a strip from 0 to the largest."""
    for operation, line in lines_of(section.layout, sheet.metric):
        at_home = {label: section.layout.at_home(values, sheet.metric) for label, values in line.items()}
        shown = {label: list(values.values())[:_LISTED] for label, values in at_home.items() if values}
        top = max(map(max, shown.values()), default=1) or 1
        for label, values in shown.items():
            yield operation, label, values, [round(2 + 96 * value / top, 1) for value in values]


def _flat(data: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in data.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}.")
        elif value is not None:
            yield prefix + key, ", ".join(map(str, value)) if isinstance(value, list) else str(value)


def _plain(value: Any) -> Any:
    """Escaping leaves control characters and direction marks alone."""
    return printable(value) if type(value) is str else value


def render(report: Report) -> Iterator[str]:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_plain,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"amount": amount, "plural": plural, "tone": _tone, "shell": shlex.join}
    environment.globals |= {
        "text": text,
        "success_text": success_text,
        "axis_of": _Axis.of,
        "by_tone": _by_tone,
        "samples": _samples,
        "flat": _flat,
    }
    return environment.get_template("report.html").generate(
        report=report, Answer=Answer, version=__version__, listed=_LISTED, drawn=_DRAWN_SECTIONS
    )
