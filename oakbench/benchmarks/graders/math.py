"""The `math` grader: the output and the answer must be the same value, according to math-verify."""

import re
from collections.abc import Mapping
from functools import lru_cache
from importlib.util import find_spec
from typing import Any

from oakbench.benchmarks.environment import BrokenVerifierError
from oakbench.benchmarks.graders import formulas, wording
from oakbench.benchmarks.graders.number import Number, boxed_answers, read_number
from oakbench.documents.loading import Place
from oakbench.execution.untimed import HelperError, HelperProcess, HelperTimeoutError

TIMEOUT_S = 20.0

# The package's own time limits use SIGALRM, which works only in a main thread, and trials run in others.
_HELPER = HelperProcess("oakbench.benchmarks.graders.math_process")
_LAST_CHARACTERS = 10_000
_DELIMITED = re.compile(
    r"\$\$(.+?)\$\$|\\\[(.+?)\\\]|\\\((.+?)\\\)|(?<!\\)\$([^$\n]*?[^$\s\\])\$(?!\d)", re.S
)
_ANSWER_LABEL = re.compile(r".*(?:\banswer(?: is)?\**:|\banswer is|####)[*\s]*+", re.I | re.S)
_BRACED_WORDS = re.compile(r"\\(?:text[a-z]*|mbox|mathrm|operatorname|begin|end)\s*\{[^{}]*\}")
_END_OF_ANSWER = re.compile(r"\n\n|\.\s|,? (?:because|since|which)\b")
_JOINER = re.compile(r",? ?(?:and|or|,) ?")
_SPACE = re.compile(r"[^\S\n]")
_PI = re.compile(r"\u03c0|(?<![\\A-Za-z])pi(?![A-Za-z])")
_ROOT = re.compile(r"\u221a(?:\(([^()]*)\)|([\d.]+|[a-z]))")
_ONLY_WORDS = re.compile(r"[A-Za-z]{4,}(?: [A-Za-z]+)*")
_UNIT_AT_END = re.compile(
    r"(?<=\S)(?:(?>(?:\s|\\[ ,;])*)\\(?:text[a-z]*|mbox|mathrm)\s*+\{(?P<text>[^{}\d]++)\}"
    r"| (?P<word>[a-z]{2,}))"
    r"(?:\^\{?\d\}?)?$"
)
_VARIABLE = re.compile(r"(?<![\\A-Za-z])[A-Za-z](?![A-Za-z])")
_MAX_DIGITS = 1000


def check(entry: Mapping[str, Any], place: Place) -> None:
    if not find_spec("math_verify"):
        raise place.error(
            "the math grader needs the extra `math`: pip install '.[math]' in oakbench's folder"
        )


def matches(entry: Mapping[str, Any], truth: Any, output: str | None) -> bool:
    """Return whether the output passes. One that cannot be compared within the time limit fails."""
    wanted = _final_answer(str(truth), strict=True) if type(truth) in (str, int, float) else ""
    found = _final_answer(output or "", strict=False)
    wanted_number, found_number = _as_number(wanted), _as_number(found)
    if wanted_number is None and _VARIABLE.search(_BRACED_WORDS.sub("", wanted)) and _VARIABLE.search(found):
        found_number = None  # beside a ground truth with variables, the `m` of `2 m` is no unit
    wanted, found = _latex(wanted, wanted_number), _latex(found, found_number)
    try:
        if not wanted or not _is_readable(wanted):
            raise BrokenVerifierError(f"the ground truth {str(truth)[-40:]!r} cannot be read as mathematics")
        if wanted_number and found_number and found_number.has_other_unit_than(wanted_number):
            return False
        try:
            return bool(found and _HELPER.call("are_equal", wanted, found, timeout_s=TIMEOUT_S))
        except HelperTimeoutError:
            return False
    except HelperError as error:
        raise BrokenVerifierError(str(error)) from error


def reference(entry: Mapping[str, Any], truth: Any) -> str | None:
    return None if truth is None else str(truth)


@lru_cache(maxsize=4096)
def _is_readable(latex: str) -> bool:
    return bool(_HELPER.call("is_readable", latex, timeout_s=TIMEOUT_S))


def _final_answer(text: str, strict: bool) -> str:
    """Return the part of the text that is its final answer, or "" if it gives none.

    The package's own search would read a bare `5\\sqrt{7}` as 5, and `5 3/4` as 3.
    """
    text = _SPACE.sub(" ", text)
    boxed = boxed_answers(text)
    answer = _unboxed(text[-_LAST_CHARACTERS:], strict) if boxed is None else ", ".join(boxed)
    return answer.strip().removesuffix(".")


def _as_number(answer: str) -> Number | None:
    """Return the answer if it is a plain number. Percentages and `x = 5` are left to the package."""
    number = None if "%" in answer or "=" in answer else read_number(answer, strict=True)
    if number and max(abs(number.top.adjusted()), abs(number.bottom.adjusted())) < _MAX_DIGITS:
        return number
    return None


def _latex(answer: str, number: Number | None) -> str:
    """Return the answer as LaTeX, without a unit at its end. LaTeX has no `1e3` or `5 3/4`."""
    if number:
        return f"{number.top:f}" if number.bottom == 1 else rf"\frac{{{number.top:f}}}{{{number.bottom:f}}}"
    if _ONLY_WORDS.fullmatch(answer):
        return rf"\text{{{answer}}}"
    return _ROOT.sub(r"\\sqrt{\1\2}", _PI.sub(r"\\pi ", _without_unit(answer)))


def _without_unit(answer: str) -> str:
    """Drop a known unit from the end, or a `\\text{}` whose words would leave a number as it is."""
    if not (unit := _UNIT_AT_END.search(answer)):
        return answer
    if unit["text"]:
        number = read_number(f"1 {unit['text']}", strict=True)
        is_unit = number is not None and number.top == 1
    else:
        is_unit = wording.is_unit(unit["word"]) and "$" not in answer  # `$5 mm` is millions
    return answer[: unit.start()] if is_unit else answer


def _unboxed(text: str, strict: bool) -> str:
    """Return what follows a label such as `Answer:`, or the last formula, or a bare answer whole."""
    if label := _ANSWER_LABEL.match(text):
        text = _END_OF_ANSWER.split(text[label.end() :])[0]
    text = text.strip().removesuffix(".").strip("*`")
    delimited = list(_DELIMITED.finditer(text))
    if delimited and not any(map(str.isdecimal, text[delimited[-1].end() :])):
        return _last_list(text, delimited)
    is_bare = " " not in text or not formulas.has_words(_BRACED_WORDS.sub("", text))
    if is_bare or _ONLY_WORDS.fullmatch(text):
        return text
    if number := read_number(text, strict):
        value = f"{number.top}" if number.bottom == 1 else f"{number.top}/{number.bottom}"
        return f"{value}%" if text.endswith("%") else f"{value} {number.unit or ''}"
    formula = formulas.last_formula(text)
    if not formula or label or formula.after.strip() or read_number(formula.text):
        return text
    return text if wording.is_changed_by_words(formula, strict) else formula.text


def _last_list(text: str, delimited: list[re.Match[str]]) -> str:
    """Return the last formula with those that commas, `and` or `or` join to it, unless words change them."""
    first = len(delimited) - 1
    while first and _JOINER.fullmatch(text, delimited[first - 1].end(), delimited[first].start()):
        first -= 1
    listed = ", ".join(_right_side(found[found.lastindex or 0]) for found in delimited[first:])
    before = text[: delimited[first].start()].rpartition("\n")[2]
    formula = formulas.Formula(f" {listed} ", before, text[delimited[-1].end() :].lstrip(" "))
    return "" if before.endswith("-") or wording.is_changed_by_words(formula, strict=False) else listed


def _right_side(formula: str) -> str:
    """Return the end of a chain of equalities. A single equation is kept, since it may be the answer."""
    return formula.rpartition("=")[2] if formula.count("=") > 1 else formula
