"""Narrows a range of commits to the place where it became worse. It measures nothing itself."""

from collections.abc import Callable, Sequence
from itertools import pairwise

from oakbench.subjects.revisions import Graph, applied_id, line_of_descent

IsWorse = Callable[[str, str], bool | None]
"""Whether the second commit has the regression and the first has not. None if that cannot be tested."""


def narrow(line: Sequence[str], graph: Graph, is_worse: IsWorse) -> list[str]:
    """Return the last good commit, any that cannot be tested, and the first bad one.

    `line` leads from a good commit to a bad one, and `graph` has all the commits between them. A merged
    branch is searched only if it has the regression by itself, compared with the commit that it forked from.
    An old branch may be slow merely because it lacks later work on the main line. If the branch
    cannot be tested by itself, its commits are tested as applied to the main line.
    """
    found = _halve(line, is_worse)
    if len(found) > 2:
        return found
    before, merge = found
    merged = _ancestors(graph, before)
    for tip in (parent for parent in graph.get(merge, ()) if parent != before):
        fork: str | None = tip
        while fork and fork in graph and fork not in merged:
            fork = next(iter(graph[fork]), None)
        if not fork or fork == tip or (has_it := is_worse(fork, tip)) is False:
            continue
        own = {commit: parents for commit, parents in graph.items() if commit not in merged}
        branch = line_of_descent(own, fork, tip)
        assert branch is not None
        if has_it:
            return narrow(branch, own, is_worse)
        applied = [before, *(applied_id(commit, before, fork) for commit in branch[1:]), merge]
        found = _halve(applied, is_worse)
        # Changes that conflict were left out, so if only the merge is bad, any commit may be the cause.
        return applied if found[-1] == merge else found
    return found


def _halve(line: Sequence[str], is_worse: IsWorse) -> list[str]:
    good, bad, skipped = 0, len(line) - 1, set[int]()
    while True:
        marks = [good, *sorted(index for index in skipped if good < index < bad), bad]
        start, end = max(pairwise(marks), key=lambda gap: gap[1] - gap[0])
        if end - start == 1:
            return list(line[good : bad + 1])
        middle = (start + end) // 2
        match is_worse(line[0], line[middle]):
            case None:
                skipped.add(middle)
            case True:
                bad = middle
            case False:
                good = middle


def _ancestors(graph: Graph, commit: str) -> set[str]:
    found, pending = {commit}, [commit]
    while pending:
        new = set(graph.get(pending.pop(), ())) - found
        found |= new
        pending += new
    return found
