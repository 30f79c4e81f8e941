"""Turns command lines and their parameters, as hyperfine writes them, into named commands."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from decimal import Decimal, InvalidOperation

from oakbench.command_trials import SCENARIO, OwnCommand
from oakbench.errors import InputError

MAX_COMMANDS = 1000
Parameters = Mapping[str, Sequence[str]]
Groups = dict[str, dict[str, OwnCommand]]
"""The commands that are compared with each other, by scenario and then by name."""


def listed_values(text: str) -> list[str]:
    """Split at commas. A backslash makes a comma or another backslash part of a value."""
    values = [""]
    for piece in re.findall(r"\\[\\,]|.", text, re.S):
        if piece == ",":
            values.append("")
        else:
            values[-1] += piece[-1]
    return values


def scanned_values(low: str, high: str, step: str | None) -> list[str]:
    try:
        first, last, size = Decimal(low), Decimal(high), Decimal(step or 1)
        count = int((last - first) // size) + 1 if size > 0 and last >= first else 0
    except (InvalidOperation, ArithmeticError, ValueError):
        count = 0
    if not 0 < count <= MAX_COMMANDS:
        raise InputError(
            f"--parameter-scan needs a MIN, a MAX that is no lower, and a step above 0, which give at most "
            f"{MAX_COMMANDS:,} numbers"
        )
    return [f"{first + index * size:f}" for index in range(count)]


def name_commands(
    lines: Sequence[str],
    names: Sequence[str],
    steps: Mapping[str, Sequence[str]],
    parameters: Parameters,
    cwd: str,
) -> Groups:
    """Fill in each combination of the parameters. `steps` has the lines given for `prepare` and the like.

    One line is compared across the combinations. Several are compared with each other, within each.
    """
    total = len(lines) * math.prod(map(len, parameters.values()))
    if total > MAX_COMMANDS:
        raise InputError(f"that makes {total:,} commands, and the limit is {MAX_COMMANDS:,}")
    for step, given in steps.items():
        if len(given) not in (0, 1, len(lines), total):
            raise InputError(f"give --{step} once, or once for each of the {len(lines)} commands")
    if len(names) > total:
        raise InputError("there are more --command-name flags than commands")
    texts = [*lines, cwd, *itertools.chain(*steps.values())]
    if unused := [name for name in parameters if not any(f"{{{name}}}" in text for text in texts)]:
        raise InputError(f"no command has {{{unused[0]}}}, so that parameter would change nothing")

    groups: Groups = {}
    taken: Counter[str] = Counter()
    combinations = (
        dict(zip(parameters, each, strict=True)) for each in itertools.product(*parameters.values())
    )
    for number, (values, index) in enumerate(itertools.product(combinations, range(len(lines)))):
        filled = {
            step: _fill(given[number if len(given) == total else index % len(given)], values)
            for step, given in steps.items()
            if given
        }
        position = index if len(names) <= len(lines) else number
        label = names[position] if position < len(names) else lines[index]
        hidden = _describe({key: value for key, value in values.items() if f"{{{key}}}" not in label})
        name = _fill(label, values) + (f" ({hidden})" if hidden else "")
        base = name
        while taken[name]:
            taken[base] += 1
            name = f"{base} ({taken[base]})"
        taken[name] += 1
        scenario = _describe(values) if values and len(lines) > 1 else SCENARIO
        command = OwnCommand(_fill(lines[index], values), _fill(cwd, values), **filled)  # type: ignore[arg-type]
        groups.setdefault(scenario, {})[name] = command
    return groups


def _fill(text: str, values: Mapping[str, str]) -> str:
    return re.sub(r"\{([^{}]*)\}", lambda found: values.get(found[1], found[0]), text)


def _describe(values: Mapping[str, str]) -> str:
    return ", ".join(f"{name} = {value}" for name, value in values.items())
