"""Builds an agent's prompt, and renders a scenario's reference solution as shell commands.

The prompt of each instruction level adds to that of the level before, and ends with the same goal.
"""

import posixpath
import shlex
from collections.abc import Iterator, Mapping

from oakbench.agent_workflow.inspection import missing_query
from oakbench.documents import placeholders
from oakbench.documents.placeholders import Command
from oakbench.fixtures.edits import Edit
from oakbench.scenarios.steps import (
    ANY_KIND,
    READS,
    UNPROVED,
    AgentStep,
    EditStep,
    ExecStep,
    OperationStep,
    Scenario,
)
from oakbench.subject_kinds import CommandSpec, SubjectKind
from oakbench.subjects.checkout import Checkout
from oakbench.vcs.oracles.checkout_oracle import CheckoutOracle

LEVELS = ("zero-shot", "cheat-sheet", "full-docs")
_MANUAL_BYTES = 90_000  # a prompt is one argument, which Linux limits to 128 KiB
_CHEAT_SHEET = {
    "status.dirty": "List the changed files",
    "diff.dirty": "Show the uncommitted changes",
    "restore.all": "Throw the uncommitted changes away",
    "snapshot.dirty": "Commit every change",
    "snapshot.path": "Commit the changes to one path",
    "log.recent": "List the newest commits",
    "log.path": "List the commits that changed a path",
    "log.search": "List the commits that added or removed some text",
    "snapshot.show": "Show what a commit changed",
    "branch.create": "Start a branch",
    "branch.switch": "Move to a branch",
    "conflict.resolve": "Finish a pull, once its conflicts are edited away",
    "snapshot.revert": "Undo a commit in a new commit",
    "snapshot.drop": "Take a commit out of the history",
    "log.lost": "Look for commits that were thrown away",
    "snapshot.recover": "Bring such a commit back",
}
_BLANKS = {name: name.upper() for name in ("message", "branch", "path", "folder", "text", "id")}
_BLANKS |= {"parent": "PARENT_ID", "limit": "N"}
_manuals: dict[tuple[object, ...], str] = {}
_ESCAPES = {ord("\\"): "\\\\", ord("'"): "\\'", ord("\n"): "\\n"}
_ESCAPES |= {code: f"\\x{code:02x}" for code in range(1, 32) if code not in _ESCAPES}


def prompt_for(
    step: AgentStep, level: str, checkout: Checkout, track: str, version: str | None
) -> str | None:
    """Return the prompt for an instruction level, or None if the kind lacks the manual that it needs."""
    kind, depth = checkout.kind, LEVELS.index(level)
    parts = [
        f"The current folder is a checkout under the version control system {kind.description}, whose "
        f"program is `{kind.name}`. Use no other. There is no network, and nobody to answer questions."
    ]
    if depth >= LEVELS.index("cheat-sheet"):
        parts += ["# Cheat sheet", _cheat_sheet(kind, track, version)]
    if depth >= LEVELS.index("full-docs"):
        if "manual" not in kind.queries:
            return None
        parts += ["# Documentation", _manual(checkout, version)]
    return "\n\n".join([*parts, "# Goal", step.goal])


def _cheat_sheet(kind: SubjectKind, track: str, version: str | None) -> str:
    entries = (
        f"- {purpose}: {_cheat_sheet_entry(kind, name, track, version)}"
        for name, purpose in _CHEAT_SHEET.items()
    )
    return "\n".join(["Words in capitals are for you to fill in.", *entries])


def _cheat_sheet_entry(kind: SubjectKind, operation: str, track: str, version: str | None) -> str:
    """Say how to do an operation.

    A command that has a compatibility note is followed by that note, and by another track's command that
    needs none, if there is one.
    """
    if (spec := kind.command_spec(operation, track, version)) is None:
        return "there is no command for it."
    if not spec.compatibility_note:
        return f"{_as_markdown(spec, kind)}."
    exact = [
        s for s in kind.operations[operation] if s.versions.includes(version) and not s.compatibility_note
    ]
    remedy = f" In full: {_as_markdown(exact[0], kind)}." if exact else ""
    return f"{_as_markdown(spec, kind)}. {spec.compatibility_note}{remedy}"


def _as_markdown(spec: CommandSpec, kind: SubjectKind) -> str:
    return ", then ".join(f"`{as_shell_command(command, kind, _BLANKS)}`" for command in spec.commands)


def _manual(checkout: Checkout, version: str | None) -> str:
    """Return the program's help pages that fit the size limit, each one whole. They are cached by build."""
    commands = checkout.kind.queries["manual"]
    if (key := (checkout.program, version, commands)) not in _manuals:
        pages, room = [], _MANUAL_BYTES
        for command in commands:
            result = checkout.run(command, False)
            text = (result.stdout + result.stderr).decode(errors="replace").replace("\0", "")
            page = f"## {as_shell_command(command, checkout.kind, {})}\n\n{checkout.portable(text).strip()}"
            if (size := len(page.encode())) <= room:
                pages.append(page)
                room -= size
        _manuals[key] = "\n\n".join(pages)
    return _manuals[key]


def reference_commands(
    step: AgentStep, oracle: CheckoutOracle, track: str, version: str | None
) -> tuple[str, ...] | str:
    """Return the reference solution as lines of bash, or a string with the reason to skip the trial.

    Each line is one tool call, run from the top of the checkout.
    """
    kind = oracle.kind
    if query := missing_query(step, kind):
        return f"capability_gap:{kind.name}:{query}"
    lines: list[str] = []
    for number, inner in enumerate(step.reference, 1):
        if isinstance(inner, EditStep):
            lines += _edit_commands(inner.edit)
        elif isinstance(inner, ExecStep):
            lines.append(as_shell_command(inner.commands[ANY_KIND], kind, {}))
        elif spec := kind.command_spec(inner.operation, track, version):
            lines += (
                as_shell_command(command, kind, _placeholder_values(inner, oracle, number))
                for command in spec.commands
            )
        else:
            return f"capability_gap:{kind.name}:{inner.operation}"
    if step.answer:
        lines += _edit_commands(Edit(write={step.answer.file: f"{oracle.marks[step.answer.snapshot].id}\n"}))
    return tuple(lines)


def compatibility_note(scenario: Scenario, kind: SubjectKind, track: str, version: str | None) -> str | None:
    """Return how the scenario's set-up and its reference solution differ for this kind, if they do."""
    set_up = [step for step in scenario.steps if isinstance(step, OperationStep) and step.oracle == UNPROVED]
    reference = (inner for step in scenario.steps if isinstance(step, AgentStep) for inner in step.reference)
    solving = [step for step in reference if isinstance(step, OperationStep) and step.oracle not in READS]
    specs = (kind.command_spec(step.operation, track, version) for step in (*set_up, *solving))
    notes = (spec.compatibility_note for spec in specs if spec and spec.compatibility_note)
    return " ".join(dict.fromkeys(notes)) or None


def as_shell_command(command: Command, kind: SubjectKind, values: Mapping[str, str]) -> str:
    """Render a command for a shell, with each program under the name that it has on an agent's PATH."""
    names = {"bin": kind.name, "python": "python3", "work": "."}
    return " ".join(map(_quoted, placeholders.expand(command, {**names, **values})))


def _placeholder_values(step: OperationStep, oracle: CheckoutOracle, number: int) -> dict[str, str]:
    values = {"message": f"Step {number} of the goal", "branch": step.branch, "limit": str(step.limit)}
    if step.path:
        values |= {"path": step.path, "folder": posixpath.dirname(step.path) or "."}
    if step.text:
        values["text"] = step.text
    if step.snapshot:
        mark = oracle.marks[step.snapshot]
        values |= {"id": mark.id, "parent": str(mark.before.head_id)}
    return values


def _edit_commands(edit: Edit) -> Iterator[str]:
    if edit.remove:
        yield f"rm -f -- {' '.join(map(_quoted, edit.remove))}"
    for path, text in edit.write.items():
        folder = posixpath.dirname(path)
        mkdir = f"mkdir -p -- {_quoted(folder)} && " if folder else ""
        yield f"{mkdir}printf %s {_quoted(text)} > {_quoted(path)}"


def _quoted(word: str) -> str:
    """Quote a word for bash so that it stays on one line, whatever characters it holds."""
    return shlex.quote(word) if word.isprintable() else f"$'{word.translate(_ESCAPES)}'"
