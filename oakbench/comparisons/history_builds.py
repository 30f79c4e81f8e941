"""Lists the builds of a history: those that the user names now, and those that earlier runs measured."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from oakbench.catalog import Catalog
from oakbench.catalog.naming import Choice, choose, find_revision
from oakbench.documents.files import sha256_of
from oakbench.environment import find_program
from oakbench.errors import InputError, OakbenchError
from oakbench.reporting.series_runs import SeriesBuild, release_rank
from oakbench.subjects import absolute_program, find_subject
from oakbench.subjects.building import Builder
from oakbench.subjects.discovery import find_build
from oakbench.subjects.revisions import WORKING_TREE, Revision

MOST_BUILDS = 500
_RELEASE_RANGE = re.compile(r"(.+)@([0-9]+(?:\.[0-9]+)+)\.\.(?:\1@)?([0-9]+(?:\.[0-9]+)+)")
_VERSION_TAG = re.compile(r"v?[0-9]+\.[0-9].*")


@dataclass(frozen=True, slots=True)
class HistoryBuild:
    build: SeriesBuild
    name: str
    """What finds it again in a later run: a commit's id, a release, a subject or an absolute path."""

    def to_json(self) -> dict[str, Any]:
        return {"name": self.name, **self.build._asdict()}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "HistoryBuild":
        build = SeriesBuild(fields["key"], fields["label"], tuple(fields["rank"]), fields["description"])
        return cls(build, fields["name"])


class BuildNames:
    def __init__(self, catalog: Catalog, builder: Builder | None) -> None:
        self._catalog, self._builder = catalog, builder

    def read(self, texts: Sequence[str], most_in_range: int) -> list[HistoryBuild]:
        """Check each name. A range of revisions follows first parents, and is thinned evenly."""
        builds = {each.build.key: each for text in texts for each in self._expand(text, most_in_range)}
        if len(builds) > MOST_BUILDS:
            raise InputError(f"that is {len(builds):,} builds, and the limit is {MOST_BUILDS}")
        return list(builds.values())

    def describe(self, first: HistoryBuild) -> str:
        """Say what these are builds of."""
        if self._builder:
            return f"revisions of {self._builder.source.root.name}"
        is_path = "/" in first.name
        return Path(first.name).name if is_path else find_subject(first.name, self._catalog.subjects).kind

    def obtain(self, wanted: HistoryBuild) -> Choice:
        """Build or install it. Raise OakbenchError if that fails, or if the program has changed."""
        (choice,) = choose([wanted.name], self._catalog, self._builder)
        if choice.built:
            return Choice.of(choice.built, wanted.build.label)
        if self._single(wanted.name).build.key != wanted.build.key:
            raise OakbenchError("its program has changed since it was measured")
        if not choice.program:
            found = find_build(find_subject(wanted.name, self._catalog.subjects), self._catalog)
            if found.program is None:
                raise OakbenchError(str(found.skip_reason))
        return choice

    def _expand(self, text: str, most: int) -> Iterator[HistoryBuild]:
        old, dots, new = text.partition("..")
        if found := _RELEASE_RANGE.fullmatch(text):
            yield from (self._single(f"{found[1]}@{version}") for version in _versions(found[2], found[3]))
        elif dots and old and not old.endswith("/") and not new.startswith("/"):
            if self._builder is None:
                raise InputError(f"{text} is a range of revisions, which needs --source DIR")
            if new.startswith("."):
                raise InputError(f"{text}: write a range with two dots, as OLD..NEW")
            source = self._builder.source
            line = source.line(source.revision(old), source.revision(new))
            names = {line[0]: old, line[-1]: new}
            spaced = (line[round(place * (len(line) - 1) / (most - 1))] for place in range(most))
            for commit in dict.fromkeys(spaced):
                yield self._of_revision(source.revision(commit), names.get(commit, ""))
        else:
            yield self._single(text)

    def _single(self, text: str) -> HistoryBuild:
        if revision := find_revision(text, self._catalog, self._builder):
            return self._of_revision(revision, text)
        if rank := release_rank(text):
            return HistoryBuild(SeriesBuild(text, text, rank), text)
        if "/" in text:
            text = absolute_program(text)
            program = find_program(text)
        else:
            program = find_build(self._catalog.subjects[text], self._catalog, probe=False).program
        if program is None:
            raise InputError(f"{text} is not an executable file, or is not installed")
        digest = str(sha256_of(program))
        short = text if len(parts := Path(text).parts) < 3 else "/".join(parts[-2:])
        return HistoryBuild(SeriesBuild(f"{text} {digest}", f"{short} {digest[:6]}", (), str(program)), text)

    def _of_revision(self, revision: Revision, given: str) -> HistoryBuild:
        assert self._builder is not None
        if revision.id == WORKING_TREE:
            raise InputError("a history holds commits, which can be built again later; commit your changes")
        label = given if _VERSION_TAG.fullmatch(given) else revision.short_id
        rank = "depth", self._builder.source.depth(revision)
        return HistoryBuild(SeriesBuild(revision.id, label, rank, revision.subject), revision.id)


def _versions(first: str, last: str) -> list[str]:
    """Count through the one part in which two versions differ."""
    old, new = first.split("."), last.split(".")
    places = [place for place, pair in enumerate(zip(old, new, strict=False)) if pair[0] != pair[1]]
    numbers = range(int(old[places[0]]), int(new[places[0]]) + 1) if len(places) == 1 else range(0)
    if len(old) != len(new) or not 1 < len(numbers) <= MOST_BUILDS:
        raise InputError(
            f"{first}..{last}: a range of releases must rise in one part only, such as 2.41.0..2.45.0; "
            "or else list them"
        )
    return [".".join([*old[: places[0]], str(number), *old[places[0] + 1 :]]) for number in numbers]
