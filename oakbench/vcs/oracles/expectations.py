"""The general oracles, which check what a step's `expect` says: its files, its output, or equal outputs."""

import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence

from oakbench.documents import placeholders
from oakbench.documents.placeholders import RUN_VALUES
from oakbench.runner.outcome import Outcome
from oakbench.scenarios.steps import Expectation
from oakbench.tokens import StandIn, without_random_text
from oakbench.vcs.oracles.reads import SHORTEST_ID, OracleFailure
from oakbench.vcs.oracles.tree import Entry, Tree

_IDS = frozenset(RUN_VALUES) - {"url"}


def expected_tree(expect: Expectation, start: Tree) -> Tree:
    """Return the files that the step must leave. `start` is its `snapshot`, or else the files before it."""
    files = {path: entry for path, entry in start.items() if path not in expect.remove}
    for path, text in expect.write.items():
        kind = "executable" if path in files and files[path].type == "executable" else "file"
        files[path] = Entry(kind, hashlib.sha256(text.encode()).digest())
    return files


def require_facts(expect: Expectation, stdout: str, stderr: str, values: Mapping[str, str]) -> None:
    """Require each of `prints` on stdout as whole words, and none of `never_prints` on either stream."""
    short = {name: value[:SHORTEST_ID] if name in _IDS else value for name, value in values.items()}

    def is_stated(fact: str, text: str) -> bool:
        if unknown := placeholders.names_in(fact) - values.keys():
            raise OracleFailure(f"its `expect` uses {{{min(unknown)}}}, which has no value in this step")
        ending = "" if any(fact.endswith(f"{{{name}}}") for name in _IDS) else r"(?!\w|\.\d)"
        return bool(re.search(rf"(?<!\w)(?<!\d\.){re.escape(placeholders.fill(fact, short))}{ending}", text))

    for fact in expect.prints:
        if not is_stated(fact, stdout):
            raise OracleFailure(f"its output does not say {placeholders.fill(fact, short)!r}")
    for fact in expect.never_prints:
        if is_stated(fact, f"{stdout}\n{stderr}"):
            raise OracleFailure(f"its output says {placeholders.fill(fact, short)!r}")


def output_digest(stdout: str, stand_ins: Iterable[StandIn]) -> str:
    """Return a digest of the output in which ids and dates count only by their length."""
    return hashlib.sha256(without_random_text(stdout, stand_ins).encode(errors="surrogateescape")).hexdigest()


def require_same_output(by_subject: Sequence[tuple[str, Outcome]], kind: str) -> None:
    """Judge one step's outcomes for the builds of one kind. The first that ran is the reference."""
    ran = [(subject, outcome) for subject, outcome in by_subject if outcome.status == "ok"]
    if len(ran) == 1:
        ran[0][1].skip(f"needs_two_builds: its proof is that a second build of {kind} prints the same")
    for _, outcome in ran[1:]:
        if outcome.output_digests != ran[0][1].output_digests:
            outcome.end("invalid", f"its output differs from that of {ran[0][0]}")
