"""Finds the part of a text that gives its answer: the last `\\boxed{}`, or the last formula in prose."""

import re
from collections import deque
from typing import NamedTuple

_CONTEXT = 200  # characters on each side of the last digit
_BOX = re.compile(r"\\(?:boxed|fbox)(?![a-zA-Z])\s*+")
_BRACE = re.compile(r"\\.|[{}]", re.S)
_TO_LAST_DIGIT = re.compile(r".*[\d\u00b2\u00b3\u00b9\u00bc-\u00be\u2150-\u215e\u2070-\u2079]", re.S)
_BETWEEN_BOXES = re.compile(r"(?>(?:[ $,;]|\\[ ,;()]|\\q?quad|\\text\{|\}|\s*+\b(?:and|or)\b\s*+)*)")
_MAX_BOXES = 20
_CHOICE = re.compile(r"\\text[a-z]*\{ *\(?[A-Z]\)? *\}")  # the letter of a choice, which its text may follow

# What may touch a box from outside without being part of its value. Any other notation is.
_BOX_PADDING = re.compile(
    r"[\t\r~]|\\[ ,;:!]|\\(?:q?quad|displaystyle|left|right|[Bb]igg?|[Ll]arge|LARGE|[Hh]uge)(?![a-z])"
    r"|\\(?:text[a-z]*|mbox|math(?:bf|rm))\s*+\{|\\color\{\w++\}|\\\$|\*\*"
)
_OPENS_MATH = re.compile(r"(?:\$++|\\[(\[]) *+$")
_MAY_PRECEDE_BOX = re.compile(
    r"(?:^|[\n=:;,.?&<>\"'`#|\[(]|[^\x00-\u2000\u2200-\u2247\u2249-\u22ff]|(?<![\\A-Za-z])(?:[A-Za-z]{2,}|a)"
    r"|\\(?:approx|equiv|to|[A-Za-z]*arrow|implies|therefore|in|[lg]eq?|\\|\]|begin\{[a-z*]++\})"
    r"|[A-Za-z:.] *+\}|(?<![\w}^])\{|\$\$|[Aa]nswer - ) *+$"
)
# Punctuation that would be allowed, but is notation here: `0.`, `3:`, `-(`, `f(` and `(1, `.
_NOTATION_BEFORE_BOX = re.compile(
    r"(?:\d[.,:]|(?:[\w^]|[-+/] *+)[(\[] *+|[(\[][ \d.,-]+, *+|[\u2010-\u2013])$"
)
_MAY_FOLLOW_BOX = re.compile(
    r" *+(?:$|[\n$=;?&<>\"'`|%)\]]|[.:](?!\d)|,(?!\d|[ \d.-]++[)\]])|\}(?! *+[{^_/+-])|!(?![$\\])"
    r"|[\xb0\u2014\u2248]|[^\x00-\u22ff]"
    r"|\(?(?!pi\b)[A-Za-z]{2}|/[a-z]{2}|- ?[a-z]{3}|\^ *+\{?(?:\\circ|[a-z]{2}\})"
    r"|\\(?:[%)\]\\]|approx|end|[pb]?mod|degree|tag|[A-Za-z]*arrow|implies|(?:black)?square|checkmark))"
    r"| ++[ghlmsaACFIJKLNVW]\b"
)

# Words that do arithmetic belong to the formula beside them.
_OPERATIONS = (
    r"sqrt|cbrt|root(?: of)?|(?:arc)?(?:sin|cos|tan|cot)h?|csc|log|ln|exp|mod|pi|plus|minus|squared|cubed"
    r"|factorial|divided by|multiplied by|power(?: of)?|(?:and )?a half|half of|negative"
    r"|hundred|thousand|million|billion|trillion|lakh|crore"
)
_LETTER = r"[^\W\d_\u0391-\u03c9\u00b2\u00b3\u00b9\u00bc-\u00be\u2070-\u2079\u2150-\u215e]"
_TOKEN = re.compile(
    r"(?![ \d,])(?:"  # no token starts with these, so the alternatives need not be tried
    r"(?P<separator>\n|=>?|->|>>|[\u2248\u2192\u21d2\u2014]|\\(?:approx|to|[Rr]ightarrow|implies)(?![a-z])"
    r"|(?<!\d):(?!\d++:)|:(?!\d)(?<!\d :)|\.{2,}|[.!?](?=\s)|(?<!\S)\|(?!\S)|</?[A-Za-z]\w*+>)"
    r"|\\[A-Za-z]++|\\.|[<>!]="
    rf"|(?i:{_OPERATIONS})(?!{_LETTER})"
    r"|(?:[xyz]{2,3}|abc?|bc|(?<=\d)(?:[a-np-z][xyz]|ac|mn))(?![A-Za-z])"  # products of variables
    rf"|(?P<word>{_LETTER}(?>(?:['\u2019]?{_LETTER})+)\.?|(?![A-Za-z]){_LETTER}"
    r"|(?<!\S)(?:[aAI](?= [\w$])|[A-Ea-e][.)](?= )|[A-Za-z]-[a-z]{4,})|(?<![A-Za-z])(?:[A-Za-z]\.){2,}"
    r"|(?:(?<=\d)|(?<=\d ))(?:[ghlmsACFJLNVW]|(?<= )K)(?![\w(])|\u00b0 ?[CF]\b))"
)


class Formula(NamedTuple):
    """A stretch of text that holds no word, no equals sign and no end of a sentence."""

    text: str
    before: str
    """The text on its left, as far as the start of the line."""
    after: str
    earlier_lines: str = ""


class Box(NamedTuple):
    """A `\\boxed{}` or a list of them, and a short stretch of the text on each side."""

    contents: list[str]
    before: str
    after: str


def last_box(text: str) -> Box | None:
    """Return the last `\\boxed{}`. A list of boxes, as in `\\boxed{3} or \\boxed{5}`, is returned whole.

    It has no contents if it is never closed, or is a part of a larger formula, as in `-\\boxed{5}`.
    """
    commands = deque(_BOX.finditer(text), maxlen=_MAX_BOXES)
    if not commands:
        return None
    last = commands.pop()
    start, (contents, end) = last.start(), _box_contents(text, last.end(), len(text))
    listed = [contents]
    for command in reversed(commands):
        earlier, earlier_end = _box_contents(text, command.end(), start)
        if not earlier or not _BETWEEN_BOXES.fullmatch(text, earlier_end, start):
            break
        start = command.start()
        listed.insert(0, earlier)
    before = _BOX_PADDING.sub(" ", text[max(start - _CONTEXT, 0) : start])
    after = _BOX_PADDING.sub(" ", text[end : end + _CONTEXT])
    is_whole = _CHOICE.fullmatch(contents) or (_may_precede_box(before) and _MAY_FOLLOW_BOX.match(after))
    return Box(list(dict.fromkeys(listed)) if contents and is_whole else [], before, after)


def _box_contents(text: str, start: int, limit: int) -> tuple[str, int]:
    """Return the contents of the box whose argument begins at `start`, and the position after it."""
    if not text.startswith("{", start):
        contents = text[start:limit].partition("$")[0].partition("\n")[0]
        return contents, start + len(contents)
    depth = 0
    for brace in _BRACE.finditer(text, start, limit):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if depth == 0:
            return text[start + 1 : brace.start()], brace.end()
    return "", limit


def _may_precede_box(before: str) -> bool:
    if opening := _OPENS_MATH.search(before):
        return not before[: opening.start()].endswith(("-", "\u2212"))
    return bool(_MAY_PRECEDE_BOX.search(before)) and not _NOTATION_BEFORE_BOX.search(before)


def around_last_digit(text: str) -> str:
    """Return a short part of a text of any length, which holds its last number whole."""
    if len(text) <= _CONTEXT:
        return text
    if (found := _TO_LAST_DIGIT.match(text)) is None:
        return ""
    last_word = max(text.rfind(space, 0, found.end()) for space in " \n")
    start = max(text.rfind(space, 0, max(last_word - _CONTEXT, 0)) for space in " \n") + 1
    return text[start : found.end() + _CONTEXT]


def last_formula(text: str) -> Formula | None:
    """Return the formula that holds the last digit, or None if the text has no digit."""
    if (found := _TO_LAST_DIGIT.match(text)) is None:
        return None
    line = text.rfind("\n", 0, found.end()) + 1
    start, end = line, len(text)
    for token in _TOKEN.finditer(text, line):
        if token.lastgroup and token.start() >= found.end():
            end = token.start()
            break
        if token.lastgroup:
            start = token.end()
    return Formula(text[start:end], text[line:start], text[end:], text[:line])


def has_words(text: str) -> bool:
    return any(token.lastgroup == "word" for token in _TOKEN.finditer(text))
