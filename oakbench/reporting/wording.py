"""Puts a comparison into words, in the same way for every report."""

import math
from collections.abc import Iterable, Sequence

from oakbench.documents.units import amount, format_ratio
from oakbench.reporting.comparison import Conclusion, Measure
from oakbench.reporting.statistics import NoiseFloor, Ratio
from oakbench.rows.metrics import PEAK_MEMORY, Metric

UNCLEAR = "no clear difference"
DISAGREES = "*"
WHY_MEDIANS_DISAGREE = (
    f"{DISAGREES} The medians suggest otherwise, because the machine's speed varied. The ratio is the better "
    "guide, since it compares only runs of the same round."
)
_WORDS_BY_UNIT = {
    "ms": ("faster", "slower"),
    "commits/s": ("slower", "faster"),
    "bytes": ("smaller", "larger"),
    "share": ("lower", "higher"),
    "USD": ("less", "more"),
}
"""The words for a fall and for a rise."""
_FEWEST_NOISE_PAIRS = 5


def direction(is_rise: bool, name: str, unit: str) -> str:
    """Return the word for a rise or a fall in a metric, such as "slower"."""
    words = ("less", "more") if name == PEAK_MEMORY else _WORDS_BY_UNIT.get(unit, ("fewer", "more"))
    return words[is_rise]


def ratio_words(ratio: Ratio, name: str, unit: str, interval: bool = True) -> str:
    """Describe a ratio by a factor of at least 1, as in "1.35x slower [1.17, 1.41]"."""
    word = direction(ratio.estimate >= 1, name, unit)
    factor = ratio if ratio.estimate >= 1 else ratio.inverse()
    if factor is None:
        return "down to 0"
    if (number := format_ratio(factor.estimate)) == format_ratio(1):
        return f"under 1% {word}"
    words = f"{number}x {word}"
    if not interval or (factor.low is None and factor.high is None):
        return words
    low, high = ("?" if bound is None else format_ratio(bound) for bound in (factor.low, factor.high))
    return f"{words} [{low}, {high}]"


def range_words(ratio: Ratio, name: str, unit: str) -> str | None:
    """Describe an interval that includes 1, as in "3% faster to 12% slower"."""
    if not ratio.low or not ratio.high:
        return None
    ends = ((max(end, 1 / end), direction(end >= 1, name, unit)) for end in (ratio.low, ratio.high))
    return " to ".join(
        f"{factor - 1:.0%} {word}" if factor < 2 else f"{format_ratio(factor)}x {word}"
        for factor, word in ends
    )


def change(measure: Measure, metric: Metric, interval: bool = True) -> str:
    """Describe a subject against its baseline. It is empty for the baseline, and with too few rounds."""
    if measure.conclusion in (Conclusion.BETTER, Conclusion.WORSE):
        if measure.ratio is None:
            return direction(True, metric.name, metric.unit)
        words = ratio_words(measure.ratio, metric.name, metric.unit, interval and not measure.understated)
        return f"at least {words}" if measure.understated else words
    return {
        Conclusion.EQUIVALENT: "about the same",
        Conclusion.SAME: "the same",
        Conclusion.NOT_SHOWN: UNCLEAR if interval else "unclear",
    }.get(measure.conclusion or Conclusion.TOO_FEW, "")


def change_or_value(measure: Measure | None, metric: Metric, interval: bool = True) -> str:
    """Describe the change if it can be judged, and otherwise give the median."""
    if measure is None:
        return "-"
    return change(measure, metric, interval) or amount(measure.median, metric.unit)


def detailed_change(measure: Measure, base: Measure | None, metric: Metric) -> str:
    """Like `change`, for a place that also shows both medians."""
    if measure.conclusion is Conclusion.NOT_SHOWN and measure.ratio:
        return f"unclear: {range_words(measure.ratio, metric.name, metric.unit)}"
    is_shown = measure.conclusion in (Conclusion.BETTER, Conclusion.WORSE)
    disagrees = is_shown and base and medians_disagree(base.median, measure.median, measure.ratio)
    return change(measure, metric) + (f" {DISAGREES}" if disagrees else "")


def medians_disagree(before: float, after: float, ratio: Ratio | None) -> bool:
    """Whether the second median lies on the other side of the first than the ratio says."""
    return bool(ratio and ratio.estimate and math.log(ratio.estimate) * (after - before) < 0)


def noise_words(noise: NoiseFloor | None) -> str | None:
    """Say how far apart two measurements of one thing are, if there are enough pairs to tell."""
    if noise is None or noise.pairs < _FEWEST_NOISE_PAIRS:
        return None
    return f"usually differ by {noise.typical:.0%}, and 9 times in 10 by less than {noise.wide:.0%}"


def listing(names: Iterable[str], most: int | None = None, separator: str = ", ") -> str:
    """Join names as in "a, b and c", or "a, b and 3 more"."""
    shown: Sequence[str] = list(names)
    if most is not None and len(shown) > most:
        shown = [*shown[:most], f"{len(shown) - most:,} more"]
    last = " and " if separator == ", " else separator
    return last.join(filter(None, (separator.join(shown[:-1]), *shown[-1:])))


def said_once(statements: Iterable[tuple[str, str]]) -> list[str]:
    """Take pairs of a subject and a text. Return each text once, after all the subjects that it is about."""
    names: dict[str, dict[str, None]] = {}
    for subject, text in statements:
        names.setdefault(text, {})[subject] = None
    return [f"{listing(subjects)}: {text}" for text, subjects in names.items()]


def sentence(text: str) -> str:
    """End the text with a full stop."""
    return text if text.endswith((".", "!", "?")) else f"{text}."


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]
