"""Decides whether a user's own build command can be trusted to update what it made for another revision.

Many Makefiles do not name all that a target depends on. Such a build keeps an object of the other revision,
and the wrong program would be measured.
"""

import json
import re
from collections.abc import Collection, Iterable
from dataclasses import asdict, dataclass
from pathlib import Path, PurePosixPath
from typing import Self

from oakbench.subjects import reads, trees

_RULES = re.compile(r"(GNU)?[Mm]akefile.*|.*\.(mk|mak|make)(\..*)?|configure(\..*)?")
_HEADERS = (".h", ".hh", ".hpp", ".hxx", ".inc", ".inl", ".def", ".tcc")
_DEPENDENCY_LISTS = (".d", ".Po", ".Plo", ".ninja_deps")
"""A build that leaves such files knows which objects need each header."""


@dataclass(frozen=True, slots=True)
class LastBuild:
    """What is known of the source files in a build folder."""

    times: dict[str, int]
    """The modification time that each one had before the build."""
    read: list[str]
    """Those that a build in this folder has read."""

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls(**json.loads(path.read_text()))

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self)))

    def reason_to_start_afresh(self, tree: Path, changed: Collection[str], command: str) -> str | None:
        """Return why the command might miss one of these changes, which are not yet made in `tree`."""
        for name in changed:
            if (tree / name).is_file() and (tree / name).lstat().st_mtime_ns != self.times.get(name):
                return f"the build writes {name}, which is also among the sources"
        knows_headers = any(
            name.endswith(_DEPENDENCY_LISTS) and name not in self.times for name in trees.file_names(tree)
        )
        named = {str(PurePosixPath(word)) for word in re.findall(r"[\w./+-]+", command)}
        for name in sorted(set(self.read).intersection(changed)):
            is_rules = name in named or _RULES.fullmatch(PurePosixPath(name).name)
            if is_rules or (name.endswith(_HEADERS) and not knows_headers):
                return f"{name} has changed"
        return None

    def missed_change(self, changed: Collection[str], read_now: Collection[str]) -> str | None:
        """Return a file that the build needs, and that it did not read after the file had changed."""
        return min(set(self.read).intersection(changed).difference(read_now), default=None)


def names_read(tree: Path, names: Iterable[str], assumed: bool) -> set[str]:
    """Return the files that a build has read. If that is not recorded, `assumed` chooses all or none."""
    is_recorded = reads.records_reads(tree.parent)
    return {name for name in names if (reads.was_read(tree / name) if is_recorded else assumed)}
