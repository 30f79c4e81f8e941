"""Reads from rows and manifests what a run disclosed about its subjects, and about the user's repository."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from oakbench.documents.units import plural
from oakbench.reporting.cells import Remarks
from oakbench.reporting.choosing import compared_subjects
from oakbench.reporting.report import Report
from oakbench.reporting.wording import listing


class Disclosure(NamedTuple):
    """What must be read with the times of a subject or an agent."""

    kind: str | None
    policy: dict[str, str]
    texts: list[str]


def compatibility_notes(report: Report) -> dict[str, list[str]]:
    """Return each subject's compatibility notes, each with the operations that it is true of."""
    found: dict[str, dict[str, dict[str, None]]] = {}
    for source in report.sources:
        for group, label, operation, cell in source.cells():
            words = source.labels[group.conditions.lane].operation(operation, group.conditions.scenario)
            own = found.setdefault(label, {})
            for note in () if cell.remarks.is_total else filter(None, [cell.note, *_remarks(cell.remarks)]):
                own.setdefault(note, {})[f'"{words}"'] = None
            if cell.remarks.transport:
                own[f"It reaches its server by {cell.remarks.transport}."] = {}
    return {
        label: [f"In {listing(places)}: {note}" if places else note for note, places in own.items()]
        for label, own in found.items()
    }


def disclosures(report: Report) -> dict[str, Disclosure]:
    """Return the disclosures of each subject whose commands were timed, and of each agent that ran."""
    if len(report.sources) > 1:
        ran = {
            arm.subject for s in report.sources for g in s.groups.values() for arm in g.labelled().values()
        }
    else:
        ran = {*compared_subjects(report), *(each.subject for s in report.successes for each in s.subjects)}
    found = {}
    for manifest in report.manifests():
        for name, entry in _entries(manifest, "subjects"):
            if name in ran and isinstance(entry.get("disclosures"), list):
                policy = entry["policy"] if isinstance(entry.get("policy"), dict) else {}
                texts = (
                    {key: str(text) for key, text in policy.items()},
                    list(map(str, entry["disclosures"])),
                )
                found[name] = Disclosure(str(entry.get("kind")), *texts)
        for name, entry in _entries(manifest, "agents"):
            if entry.get("path") and isinstance(entry.get("disclosures"), list):
                found[f"the agent {name}"] = Disclosure(None, {}, list(map(str, entry["disclosures"])))
    return found


def project_lines(report: Report) -> Iterator[str]:
    """Return lines that say what --repo measured, and what it left out."""
    return iter(dict.fromkeys(line for each in report.manifests() for line in describe_projects(each)))


def _entries(manifest: Mapping[str, Any], key: str) -> list[tuple[str, dict[str, Any]]]:
    """Return the named entries in a part of a manifest, skipping any that are malformed."""
    part = manifest.get(key)
    if not isinstance(part, dict):
        return []
    return [(name, entry) for name, entry in part.items() if isinstance(entry, dict)]


def _remarks(remarks: Remarks) -> Iterator[str]:
    if remarks.truncated:
        yield (
            "It printed more than an agent is shown. "
            "Tokens are counted in the part that is shown, and facts in the whole output."
        )
    if remarks.pipe_faults:
        yield f"When piped, it fails the check {', '.join(remarks.pipe_faults)}."


def describe_projects(manifest: Mapping[str, Any]) -> Iterator[str]:
    """Say which files a run with --repo measured, and which it left out."""
    for _, facts in _entries(manifest, "fixtures"):
        if isinstance(facts.get("excluded"), dict):
            files, repo, revision = map(facts.get, ("files", "repo", "revision"))
            history = (
                f"with its {plural(facts['commits'], 'commit')}"
                if "commits" in facts
                else "without its history"
            )
            yield f"The work is on {files} files of {repo} at {str(revision)[:12]}, {history}"
            if from_lfs := facts.get("lfs_files"):
                yield f"It has {from_lfs} from Git LFS, as ordinary files with their real bytes"
            for reason, paths in facts["excluded"].items():
                listed = list(map(str, paths)) if isinstance(paths, list) else []
                first = ", ".join([*listed[:3], "..."] if len(listed) > 3 else listed)
                yield f"It leaves out {first}: {reason}"
