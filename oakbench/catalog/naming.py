"""Reads the names that a user gives for subjects: declared ones, releases, paths and revisions."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from oakbench.catalog import Catalog
from oakbench.errors import InputError
from oakbench.subjects import absolute_program, find_subject
from oakbench.subjects.discovery import find_build

if TYPE_CHECKING:
    from oakbench.subjects.building import Builder, BuiltRevision
    from oakbench.subjects.revisions import Revision

_PATH_PREFIXES = ("/", "./", "../", "~/")


@dataclass(frozen=True, slots=True)
class Choice:
    """One of a run's subjects, as the user chose it."""

    text: str
    program: str | None = None
    """The path of its program, unless it is a declared subject or a release."""
    built: "BuiltRevision | None" = None

    @classmethod
    def of(cls, built: "BuiltRevision", text: str | None = None) -> "Choice":
        return cls(text or built.revision.short_id, str(built.program) if built.program else None, built)


def find_revision(text: str, catalog: Catalog, builder: "Builder | None") -> "Revision | None":
    """Return the revision that `text` names, or None if it names a subject, a release or a path."""
    if text.startswith(_PATH_PREFIXES) or text in catalog.subjects:
        return None
    if builder and (revision := builder.source.find(text)):
        return revision
    if "/" in text and (builder is None or os.path.lexists(text)):
        return None
    try:
        find_subject(text, catalog.subjects)
    except InputError as error:
        if builder:
            raise InputError(f"{builder.source.root} has no revision {text!r}; {error}") from error
        raise InputError(f"{error}; for a revision, add --source DIR") from error
    return None


def choose(texts: Sequence[str], catalog: Catalog, builder: "Builder | None" = None) -> list[Choice]:
    """Check every name, and then build the revisions among them."""
    revisions = [find_revision(text, catalog, builder) for text in texts]
    return [
        Choice.of(builder.build(revision), text)
        if builder and revision
        else Choice(text, absolute_program(text) if "/" in text else None)
        for text, revision in zip(texts, revisions, strict=True)
    ]


def subject_options(
    choices: Mapping[str, Choice], catalog: Catalog, bins: Mapping[str, str]
) -> dict[str, Any]:
    """Return the run settings that make these the subjects, under these names."""
    copies = {name: choice.text for name, choice in choices.items() if name != choice.text}
    programs = {name: choice.program for name, choice in choices.items() if choice.program}
    others = [choice.text for choice in choices.values() if not choice.program]
    found = {name: _subject_of_same_kind(choices[name], others, catalog) for name in programs}
    # A program that is too broken to say what it is gets the kind of the others, and then fails as that.
    fallback = next(filter(None, [*others, *found.values()]), None)
    for name, template in found.items():
        if not (template := template or fallback):
            raise InputError(
                f"{programs[name]} is not an executable of any known kind ({', '.join(catalog.kinds)}); "
                "check the path, or declare it with `oakbench subject add`"
            )
        copies[name] = template
    return {
        "subjects": tuple(choices),
        "bins": {**bins, **programs},
        "copies": copies,
        "revisions": {name: choice.built.source for name, choice in choices.items() if choice.built},
    }


def _subject_of_same_kind(choice: Choice, others: Sequence[str], catalog: Catalog) -> str | None:
    """Return the declared subject whose settings a program gets: one of `others`, or its kind's first."""
    known_kind, tried = choice.built and choice.built.kind, set()
    for subject in sorted(catalog.subjects.values(), key=lambda subject: subject.name not in others):
        if subject.kind == known_kind:
            return subject.name
        if subject.kind not in tried and not known_kind:
            tried.add(subject.kind)
            if find_build(replace(subject, bin=choice.program, package=None), catalog).version:
                return subject.name
    return None
