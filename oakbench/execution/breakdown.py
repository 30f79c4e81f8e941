"""Reads what Callgrind counted in each function, and what strace counted for each system call."""

import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import PurePosixPath

Call = tuple[str, str]
"""A function, and one that it calls."""

# These suffixes differ between two builds of one function: the compiler's clones, the hash in a Rust
# symbol, a symbol's version, and Callgrind's depth of recursion.
_SUFFIXES = re.compile(r"(\.(part|isra|constprop|lto_priv|llvm)\.\d+|\.cold|::h[0-9a-f]{16}|@.*|'\d+)+$")
_ADDRESS = re.compile(r"0x[0-9a-f]+|\?\?\?")
_STRACE_LINE = re.compile(r"^ *[\d.]+ +([\d.]+) +\d+ +(\d+) +(?:\d+ +)?(\w+)$", re.M)
NO_SYMBOLS = "(code without symbols in {})"


@dataclass(frozen=True, slots=True)
class Breakdown:
    own_instructions: Counter[str] = field(default_factory=Counter)
    """By function, without those of the functions that it calls."""
    files: dict[str, str] = field(default_factory=dict)
    """The name of each function's source file, or else of its program or library."""
    calls: Counter[Call] = field(default_factory=Counter)
    call_instructions: Counter[Call] = field(default_factory=Counter)
    """The instructions that those calls ran, with everything that they called in turn."""
    system_calls: Counter[str] = field(default_factory=Counter)
    system_call_us: Counter[str] = field(default_factory=Counter)
    """The microseconds that each system call took under strace, waiting included."""

    def __add__(self, other: "Breakdown") -> "Breakdown":
        return Breakdown(
            self.own_instructions + other.own_instructions,
            self.files | other.files,
            self.calls + other.calls,
            self.call_instructions + other.call_instructions,
            self.system_calls + other.system_calls,
            self.system_call_us + other.system_call_us,
        )


def read_callgrind(text: str) -> Breakdown:
    """Read one or more profiles that have one event, and whose names and positions are not compressed."""
    found, names = Breakdown(), dict.fromkeys(("ob", "fl", "cob"), "???")
    function = callee = ""
    is_call_cost = False
    for line in text.split("\n"):
        key, _, value = line.partition("=")
        if line[:1].isdigit():
            cost = int(line.partition(" ")[2] or 0)
            if is_call_cost:
                found.call_instructions[function, callee] += cost
            else:
                found.own_instructions[function] += cost
            is_call_cost = False
        elif key in names:
            names[key] = PurePosixPath(value).name
        elif key == "fn":
            function, names["cob"] = _function_name(value, names["ob"]), names["ob"]
            found.files.setdefault(function, names["ob"] if names["fl"] == "???" else names["fl"])
        elif key == "cfn":
            callee, names["cob"] = _function_name(value, names["cob"]), names["ob"]
        elif key == "calls":
            found.calls[function, callee] += int(value.partition(" ")[0])
            is_call_cost = True
    return found


def _function_name(symbol: str, program: str) -> str:
    name = _SUFFIXES.sub("", symbol)
    return NO_SYMBOLS.format(program) if _ADDRESS.fullmatch(name) else name


def read_strace(text: str) -> Breakdown:
    found = Breakdown()
    for seconds, count, name in _STRACE_LINE.findall(text):
        if name != "total":
            found.system_calls[name] += int(count)
            found.system_call_us[name] += round(float(seconds) * 1e6)
    return found
