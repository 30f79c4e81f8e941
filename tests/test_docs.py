"""The manual's links, examples and promises."""

import importlib
import pkgutil
import re
import shlex
import subprocess
import sys

import pytest

import oakbench
from oakbench.cli.dispatch import _COMMANDS, main
from oakbench.cli.help import EXAMPLES
from oakbench.command_semantics import semantics, snapshot_steps
from tests.support import ROOT, bench, cli, write
from tests.tools import tool

PAGES = [
    ROOT / "README.md",
    ROOT / "CONTEXT.md",
    ROOT / "CHANGELOG.md",
    *sorted((ROOT / "docs").rglob("*.md")),
]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(encoding="utf-8"), re.M | re.S)


def anchor_of(heading):
    """As on GitHub, which drops punctuation."""
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def test_every_link_leads_somewhere():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            if "://" in path:
                continue
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
                assert anchor in [anchor_of(heading) for heading in headings], page.name


GUIDE_TOOLS = {
    "evaluate-an-agent.md": ("bwrap", "codex"),
    "add-an-agent.md": ("bwrap",),
    "add-a-benchmark.md": ("bwrap",),
}
GUIDE_EXITS = {"gate-a-change.md": 1}  # it finds a real regression


@pytest.mark.slow
@pytest.mark.parametrize("guide", sorted(path.name for path in (ROOT / "docs/guides").glob("*.md")))
def test_each_guide_opens_with_commands_that_work(guide, tmp_path):
    for name in GUIDE_TOOLS.get(guide, ()):
        tool(name)
    first, *_ = re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / "docs/guides" / guide).read_text(), re.M | re.S)
    script = f'oakbench() {{ {shlex.quote(sys.executable)} -m oakbench "$@"; }}\n{first[1]}'
    ran = subprocess.run(["sh", "-ec", script], capture_output=True, text=True)
    assert (first[0], ran.returncode) == ("sh", GUIDE_EXITS.get(guide, 0)), ran.stdout + ran.stderr
    assert ran.stdout and list(tmp_path.rglob("rows.jsonl"))


def test_each_command_shows_an_example_that_parses_and_then_its_common_flags(capsys, monkeypatch):
    parsed = []
    for command, (module, _) in _COMMANDS.items():
        name = f"oakbench.cli.{module}.execute_{command.replace('-', '_')}"
        monkeypatch.setattr(name, lambda args: parsed.append(args) or 0)
    for command, (_, common) in EXAMPLES.items():
        with pytest.raises(SystemExit):
            main([*command.split(), "--help"])
        text = capsys.readouterr().out
        example = shlex.split(text.partition("example:\n")[2].splitlines()[0])
        assert main(example[1:]) == 0 and max(map(len, text.splitlines())) <= 110
        flags = re.findall(r"^  --([\w-]+)", text, re.M)
        assert flags[: len(common.split())] == common.split()
        actions = re.search(r"\{(\w+(?:,\w+)*)\} \.\.\.", text.partition("example:")[0])
        assert not actions or {f"{command} {name}" for name in actions[1].split(",")} <= EXAMPLES.keys()
    assert len(parsed) == len(EXAMPLES) and _COMMANDS.keys() <= EXAMPLES.keys()


@pytest.mark.slow
def test_the_guides_scenario_and_lane_run(tmp_path):
    for text in blocks("docs/scenario-files.md", "yaml"):
        path, body = tmp_path / "data" / text.split()[1], text.partition("\n")[2]
        write(path, path.read_text() + body.partition("\n")[2] if path.exists() else body)
    assert cli("lint", "--record", "--data", "data").code == 0
    ran = bench(tmp_path, "--data", "data", lane="docs", scenarios=None)
    assert ran.code == 0 and {"copy", "restore.all", "log.authors"} <= ran.by_operation().keys()
    raced = bench(tmp_path, "--data", "data", lane="notes", scenarios=None)
    assert raced.code == 0 and [len(row["attempts"]) for row in raced.rows] == [4, 8]


def test_the_python_example_runs(capsys):
    exec(*blocks("docs/rows.md", "python"))
    assert "git version" in capsys.readouterr().out


def test_the_public_names_are_the_documented_ones():
    table = (ROOT / "docs/rows.md").read_text(encoding="utf-8").partition("| Module of")[2]
    documented = {
        module: set(re.findall(r"\w+", names))
        for module, names in re.findall(r"^\| `(\w+)` \|(.*)", table, re.M)
    }
    modules = [found.name for found in pkgutil.iter_modules(oakbench.__path__) if found.name != "__main__"]
    public = {
        name: set(getattr(importlib.import_module(f"oakbench.{name}"), "__all__", ())) for name in modules
    }
    assert {name: names for name, names in public.items() if names} == documented


@pytest.mark.parametrize(("kind", "calls"), [("git", ["add", "commit"]), ("oak", ["commit"])])
def test_the_contract_gives_each_snapshots_calls(kind, calls):
    commands = semantics().snapshot_commands(kind, "program", "text")
    assert [command[:2] for command in commands] == [["program", call] for call in calls]
    assert snapshot_steps(kind, "program", "text") == list(zip(calls, commands, strict=True))


def test_the_guides_agent_runs_with_its_adapter(tmp_path, monkeypatch):
    page = "docs/guides/add-an-agent.md"
    entry, _, prices = blocks(page, "toml")
    for text in (f'{entry}adapter = "my_adapter:Mine"\n{prices}', *blocks(page, "python")):
        write(tmp_path / "data" / text.split()[1], text)
    monkeypatch.syspath_prepend(tmp_path / "data"), tool("bwrap")
    ran = bench(tmp_path, "--data", "data", "--agents", "mine", lane="agent", scenarios="split_change")
    (row,) = ran.rows
    assert (row["solved"], row["model_calls"], row["model_input_tokens"], row["cost_usd"]) == (
        True,
        2,
        1800,
        None,
    )
