"""Reads the ignore rules of a checkout, so that the oracles need not ask the subject what it ignores."""

import os
from functools import lru_cache
from pathlib import Path

from pathspec import GitIgnoreSpec

from oakbench.fixtures.ignored import compile_rules
from oakbench.subject_kinds import SubjectKind
from oakbench.vcs.oracles.tree import Tree, folders_of, split


def rule_files(kind: SubjectKind, *trees: Tree) -> Tree:
    """Return the files in `trees` that the kind reads ignore rules from."""
    if kind.ignore_rules is None:
        return {}
    paths = {kind.ignore_rules.path, *kind.ignore_files}
    if kind.ignore_rules.nested:
        paths.update(
            folder + name
            for tree in trees
            for folder, packed in folders_of(tree).items()
            for name in kind.ignore_files
            if name.encode() in packed  # much faster than unpacking every folder
        )
    found = {path: tree[path] for tree in trees for path in paths if path in tree}
    return {path: entry for path, entry in found.items() if entry.type in ("file", "executable")}


class IgnoreRules:
    """The globs in some rule files. A file without the kind's header has another syntax, and is skipped."""

    def __init__(self, kind: SubjectKind, work: Path, files: Tree) -> None:
        self.files = files
        self._specs: list[tuple[str, GitIgnoreSpec]] = []
        for path in sorted(files, key=lambda path: (-path.count("/"), path)):  # the deepest rules decide
            assert kind.ignore_rules is not None
            text, header = os.fsdecode((work / path).read_bytes()), kind.ignore_rules.header
            if text.startswith(header):
                folder = "" if path == kind.ignore_rules.path else split(path)[0]
                self._specs.append((folder, _compile(text.removeprefix(header))))

    def match(self, path: str) -> bool:
        for folder, spec in self._specs:
            if path.startswith(folder):
                ignored = spec.check_file(path.removeprefix(folder)).include
                if ignored is not None:
                    return ignored
        return False


_compile = lru_cache(maxsize=64)(compile_rules)
