r"""The `number` grader: the output passes if it gives the same number as the ground truth.

A number is read only if it is a whole answer. So `5\sqrt{7}`, `(1, 9)`, `3:45` and `5 m 30 cm` give no
number, and never their last digits. This module reads the notation, and `wording` the words around it.
"""

import decimal
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import replace
from decimal import Decimal
from typing import Any, NamedTuple

from oakbench.benchmarks.environment import BrokenVerifierError
from oakbench.benchmarks.graders import formulas, wording
from oakbench.benchmarks.graders.formulas import Formula
from oakbench.benchmarks.sources.files import DELIMITER
from oakbench.benchmarks.task import SOURCE, Task
from oakbench.errors import InputError

_EXACT = decimal.Context(prec=decimal.MAX_PREC, Emax=decimal.MAX_EMAX, Emin=decimal.MIN_EMIN)
_ONE = Decimal(1)
_MAX_EXPONENT_DIGITS = 4  # exact arithmetic writes every digit out
_STATED_WITHIN = 400  # characters from the end of a text
_SCALES = {"hundred": 2, "thousand": 3, "lakh": 5, "million": 6, "crore": 7, "billion": 9, "trillion": 12}
_COLOUR = re.compile("\x1b\\[[0-9;]*+m")
_SIGNS = str.maketrans("\u2212\u2013\u2010\u2011\uff0d\u2044\uff1a\uff1d\uff0e", "-----/:=.")
_INVISIBLE = re.compile("[\u200b-\u200f\u2060\ufe0f\ufeff]")
_SPACE = re.compile("[\xa0\u2000-\u200a\u202f\u3000]")
_SUPERSCRIPTS = re.compile("[\u207b]?[\u00b2\u00b3\u00b9\u2070\u2074-\u2079]++")
_VULGAR_FRACTION = re.compile("[\u00bc-\u00be\u2150-\u215e]")
_ARGUMENT = r"\s*+(?:\{\s*+(-?[\d.,]++)\s*+\}|(\d))"
_LATEX = [
    (re.compile(pattern), plain)
    for pattern, plain in (
        (r"\{,\}|,\\!\s*+", ","),
        (r"\\([$%])", r"\1"),
        (r"\^\s*+(?:\\circ|\{\\circ\})|\\degree", "\u00b0"),
        (r"\\(?:text(?:bf|it|rm)?|mbox|math(?:rm|bf))\s*+\{([^{}]*+)\}", r" \1"),
        (r"\\(?:begin|end)\{(?:align|aligned|equation|gather)\*?\}", "\n"),
        (r"\\\\(?=\s*+$)", ""),
        (r"(?<!\\)\\(?:[ ,;:!()\[\]]|(?:left|right|q?quad|displaystyle)(?![a-z]))", " "),
        (rf"(-?)\s*+\\[dt]?frac{_ARGUMENT}{_ARGUMENT}", r"\1 \2\3/\4\5"),
        (r"(?<=-) (?=\d++/)", ""),
    )
]
_MAY_HOLD_A_POWER = re.compile(r"\^|[mt][23]")
_POWERED_UNIT = re.compile(
    r"(?<![A-Za-z\\])([kcdm]?m|s|sec|ft|in|yd|mi|inch(?:es)?|f(?:ee|oo)t|(?:unit|yard|mile)s?|[a-z]*met(?:er|re)s?)"
    r"(?:\s?\^\s?(?:-?[1-4]|\{-?[1-4]\})|(?<=[mt])[23])(?!\.?\d)"
)
_CURRENCY_CODE = re.compile(r"\b(?:USD|EUR|GBP|JPY|CNY|RMB|INR|CHF|CAD|AUD|Rs\.?|(?:US|[ACR])\$)(?=[-\d])")
_PRODUCT = re.compile(r"(?<=\S) \* (?=\S)|(?<=[\w)])\*(?=[\w(])")
_GROUP_MARK = "[,'\u2019 ]"
_GROUPED = (
    rf"[1-9]\d{{0,2}}(?P<mark>{_GROUP_MARK})\d{{3}}(?>(?:(?P=mark)\d{{3}})*)(?!\d)"
    r"|[1-9]\d?(?>(?:,\d\d(?!\d))+),\d{3}"
)
_DECIMAL = rf"(?:(?:{_GROUPED}|\d++)(?:\.\d++)?|\.\d++)(?:[eE][-+]?\d++)?"
_CURRENCY = "[$\u20ac\xa3\xa5\u20b9]"
_NUMBER = re.compile(
    rf"(?:{_CURRENCY} ?)?(?:(?P<minus>-|(?i:negative) )|\+)?(?:{_CURRENCY} ?)?"
    r"(?:(?P<whole>\d++) ++(?=\d++/\d++(?![.,]\d))|)"
    rf"(?P<top>{_DECIMAL})(?: ?/ ?(?P<bottom>{_DECIMAL.replace('mark', 'mark2')}))?"
    r"(?: *+(?:[x*\u00d7\u00b7]|\\times|\\cdot) *+10\^[{(]?(?P<power>[-+]?\d{1,4})[})]?)?"
    rf"(?: *+(?P<scale>(?i:{'|'.join(_SCALES)})))?"
)
_GROUP_MARKS = re.compile(_GROUP_MARK)
_PLAIN = re.compile(r"-?\d++(?:\.\d++)?")
# What may stand beside a number without changing it: punctuation, Markdown, and signs of money and units.
_DECORATION = " \"'`*~#&$,;:"
_BRACKETS = "()[]{}"
_PROSE_CATEGORIES = ("So", "Sc", "Po", "Pi", "Pf", "Ps", "Pe")
_OPERATORS = "\u00b7\u2030\u2031\u2032\u2033"  # in those categories, but mathematics
_CLAUSE_END = re.compile(r"\$?\d[\d.]*+, (?=\$?\d)")
_LABEL = re.compile(r"\W*+(?:final )?(?:answer|result|total)", re.I)
_OR = re.compile(r"(?<=\d)[%$ ]*+[a-z]*?,? ?or(?: [A-Za-z] ?=)?$")
_ALTERNATIVE_BEFORE = re.compile(r"(?:^|\n|\bis|\beither)[ $:]*+(-?[\d./]*\d)[ $]++or$")
_ALTERNATIVE_AFTER = re.compile(r"or[ $]++(-?[\d./]*\d)")
_STATED_ANSWER = re.compile(
    r".*\banswer(?: is\b:?|\**:)[ *$]*+(?P<number>-?\d(?:[\d,./]*\d)?%?)[*$]*+(?: [a-z]++)?"
    r"(?:(?P<reason>,? (?:because|since|which|as|\())|[.!](?=\s))",
    re.I | re.S,
)
_ASSIGNMENT = re.compile(r"\W*+(?:[A-Za-z]\w*+\s*+|[^A-Za-z]*)(?:=|\u2248|\\approx)")
_SWAPPED = str.maketrans(".,", ",.")
_BETWEEN_DIGITS = re.compile(r"(?<=\d)[.,](?=\d)")
_CELL = r"[^\w.,]{{0,3}}(?:{})[^\w.,]{{0,3}}"
_WITH_COMMA = re.compile(
    _CELL.format(r"\d[\d.\s']*,(?:\d\d?|\d{4,})|(?:0|\d{4,}),\d+|\d{1,3}(?:\.\d{3}){2,}")
)
_POINT_OR_THOUSANDS = re.compile(_CELL.format(r"[1-9]\d{0,2}\.\d{3}"))


def matches(entry: Mapping[str, Any], truth: Any, output: str | None) -> bool:
    wanted = _truth_number(truth)
    if output is None or (found := read_number(output)) is None or found.has_other_unit_than(wanted):
        return False
    if found.bottom == wanted.bottom and "tolerance" not in entry:
        return found.top == wanted.top
    with decimal.localcontext(_EXACT):
        gap = abs(found.top * wanted.bottom - wanted.top * found.bottom)
        return gap <= Decimal(str(entry.get("tolerance", "0"))) * found.bottom * wanted.bottom


def reference(entry: Mapping[str, Any], truth: Any) -> str | None:
    return None if truth is None else str(truth)


class Number(NamedTuple):
    """The quotient of `top` and `bottom`, which is above 0, and the unit that followed it."""

    top: Decimal
    bottom: Decimal
    unit: str | None = None

    def has_other_unit_than(self, other: "Number") -> bool:
        return bool(self.unit and other.unit and self.unit != other.unit)


def _truth_number(truth: Any) -> Number:
    text = str(truth)
    if type(truth) not in (str, int, float) or not any(map(str.isnumeric, text)):
        raise BrokenVerifierError(f"the ground truth {text[-40:]!r} holds no number")
    if (number := read_number(text, strict=True)) is None:
        raise BrokenVerifierError(
            f"the ground truth {text[-40:]!r} is not one number; write it like -1234.5, or use `math`"
        )
    return number


def read_number(text: str, strict: bool = False) -> Number | None:
    """Return the number in the last box, or else the last number. None if that is part of something larger.

    With `strict`, and always in a box, notation that could mean something else, such as `(3)`, `5!` or
    `3m`, is no number either.
    """
    if _PLAIN.fullmatch(text):
        return Number(Decimal(text), _ONE)
    if "\x1b" in text:
        text = _COLOUR.sub("", text)
    if "\\" in text and (boxed := boxed_answers(text)) is not None:
        numbers = [_last_number(each, strict=True) for each in boxed]
        last = numbers.pop() if numbers else None
        return last if last and all(_is_same(last, other) for other in numbers) else None
    ending = text[-_STATED_WITHIN:]
    stated = _STATED_ANSWER.match(ending) if "answer" in ending.lower() else None
    if stated and stated["reason"]:
        return _last_number(stated[0][: stated.start("reason")], strict)
    number = _last_number(text, strict)
    if stated and number and not _is_same(number, _last_number(stated["number"], strict)):
        return None  # the text states one answer and ends in another number
    return number


def boxed_answers(text: str) -> list[str] | None:
    """Return what the last boxes hold: nothing if their surroundings change it, and None without a box."""
    if (box := formulas.last_box(text)) is None:
        return None
    before, after = (_as_plain_text(side).strip(" ${}%") for side in (box.before, box.after))
    if not box.contents or wording.is_denied_by(before):
        return []
    if alternative := _ALTERNATIVE_BEFORE.search(before) or _ALTERNATIVE_AFTER.match(after):
        return [alternative[1], *box.contents]
    return [] if wording.is_marked_number_changed(before, after) else box.contents


def _last_number(text: str, strict: bool) -> Number | None:
    formula = formulas.last_formula(_as_plain_text(formulas.around_last_digit(text)))
    if formula is None or _is_part_of_notation(formula):
        return None
    is_bare = strict and not formulas.has_words(formula.before)
    if is_bare and _is_equation(formula):
        return None
    found = _NUMBER.fullmatch(_stripped(formula.text) if is_bare else _in_prose(formula))
    if not (number := found and _value(found)):
        return None
    if _restates(formula, number):
        formula = formula._replace(before="", earlier_lines="")
    if wording.is_changed_by_words(formula, strict):
        return None
    return number._replace(unit=wording.unit_after(formula))


def _as_plain_text(text: str) -> str:
    """Rewrite LaTeX and Unicode notation as plain text, and drop the exponents of units."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text)  # so that the e of a decomposed é is not read as a symbol
        text = _SPACE.sub(" ", _INVISIBLE.sub("", text))
        text = _SUPERSCRIPTS.sub(lambda found: "^" + unicodedata.normalize("NFKC", found[0]), text)
        text = _VULGAR_FRACTION.sub(lambda found: " " + unicodedata.normalize("NFKC", found[0]), text)
        text = text.translate(_SIGNS)
    text = text.replace("\t", " ").replace("\r", " ")
    if "\\" in text or "{," in text:
        for pattern, plain in _LATEX:
            text = pattern.sub(plain, text)
    if _MAY_HOLD_A_POWER.search(text):
        text = _POWERED_UNIT.sub(r"\1", text)
    return _CURRENCY_CODE.sub("$", _PRODUCT.sub("\u00d7", text) if "*" in text else text)


def _is_part_of_notation(formula: Formula) -> bool:
    """Return whether the digits belong to a name (`CO2`), a call (`gcd(4)`), `0.3...` or a bare `5!`."""
    letter = formula.before[-1:]
    if letter.isascii() and letter.isalpha() and formula.text.lstrip("-+({_")[:1].isdecimal():
        return True
    if formula.after.startswith("..") or formula.text.rstrip().endswith("\u2026"):
        return "." in formula.text
    has_mark = "!" in formula.text or formula.after.startswith("!")
    return has_mark and ("!$" in formula.text or not formula.before.strip())


def _restates(formula: Formula, number: Number) -> bool:
    """Return whether the number before an `or` is the same, as in `3/4 or 0.75` and `0.6 or 60%`."""
    earlier = formula.before[-60:]
    if "or" not in earlier or not (joiner := _OR.search(earlier)):
        return False
    if _is_percent(formula):
        number = Number(number.top, _EXACT.scaleb(number.bottom, 2))
    return _is_same(number, _last_number(earlier[: joiner.start()], strict=False))


def _is_same(number: Number, other: Number | None) -> bool:
    if other is None:
        return False
    return _EXACT.multiply(number.top, other.bottom) == _EXACT.multiply(other.top, number.bottom)


def _is_percent(formula: Formula) -> bool:
    return "%" in formula.text and "%" not in formula.before[-6:]


def _is_equation(formula: Formula) -> bool:
    """Return whether the number is one side of an equation such as `x + y = 5`. `x = 5` is not one."""
    if formula.after.startswith("=") or formula.after.rstrip() == "!":
        return True
    is_right_side = formula.before.endswith(("=", "\u2248", "\\approx"))
    return is_right_side and not _ASSIGNMENT.fullmatch(formula.before)


def _stripped(text: str, more: str = "") -> str:
    """Return the text without the decoration on its two sides."""
    either_side = _DECORATION + more
    if not text.isascii():
        symbols = (c for c in set(text) if not c.isascii() and unicodedata.category(c) in _PROSE_CATEGORIES)
        either_side += "".join(c for c in symbols if c not in _OPERATORS)
    return text.lstrip(either_side).rstrip(f"{either_side}.%{'!?' if more else ''}")


def _in_prose(formula: Formula) -> str:
    """Return the formula without the punctuation that a sentence puts around a number."""
    text, before = formula.text, formula.before
    if formula.after[:1].isalpha():
        text = text.removesuffix("-").rstrip().removesuffix("/")  # a 5-year plan, $5/hour
        if clause := _CLAUSE_END.match(text.lstrip()):  # In 2020, 7 people
            text = text.lstrip()[clause.end() :]
    is_dash = _LABEL.fullmatch(before) if before else formula.after[:1].isalpha()  # and no minus sign
    if is_dash and text.lstrip().startswith("- "):
        text = text.lstrip().removeprefix("- ")
    return _stripped(text, _BRACKETS + "_")


def _value(found: re.Match[str]) -> Number | None:
    if _PLAIN.fullmatch(found[0]):
        return Number(Decimal(found[0]), _ONE)
    parts = [_GROUP_MARKS.sub("", part).lower() for part in (found["top"], found["bottom"] or "1")]
    if any(len(part.partition("e")[2].lstrip("+-0")) > _MAX_EXPONENT_DIGITS for part in parts):
        return None
    top, bottom = map(Decimal, parts)
    if not bottom or (found["whole"] and top >= bottom):
        return None
    if found["whole"]:
        top = _EXACT.fma(Decimal(found["whole"]), bottom, top)
    top = _EXACT.scaleb(top, int(found["power"] or 0) + _SCALES.get(str(found["scale"]).lower(), 0))
    return Number(top.copy_negate() if found["minus"] else top, bottom)


def with_decimal_point(task: Task, mark: str | None) -> Task:
    """Return the task with a decimal point in its ground truth, if the benchmark declares decimal commas.

    An undeclared decimal comma makes every `1,234` of its table ambiguous, so it is an error and not a null.
    """
    truth = task.ground_truth
    if not isinstance(truth, str):
        return task
    if mark == ",":
        return replace(task, ground_truth=_BETWEEN_DIGITS.sub(lambda m: m[0].translate(_SWAPPED), truth))
    if mark is None and DELIMITER in task.metadata:
        cell = truth.strip()
        if _WITH_COMMA.fullmatch(cell) or (
            task.metadata[DELIMITER] == ";" and _POINT_OR_THOUSANDS.fullmatch(cell)
        ):
            raise InputError(
                f"{task.metadata[SOURCE]}: the answer {cell[:40]!r} suggests decimal commas; "
                'give the grader `decimal_mark: ","` or `decimal_mark: "."`'
            )
    return task
