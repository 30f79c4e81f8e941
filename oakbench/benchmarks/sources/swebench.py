"""Turns SWE-bench instances into tasks, with the bash that applies a patch and restores the tests.

The instances' local git repositories are only read. See docs/harbor.md.
"""

import json
import logging
import os
import platform
import shlex
import shutil
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from oakbench.agent_workflow.sandbox.task_sandbox import TaskSandboxError
from oakbench.benchmarks.causes import explained
from oakbench.benchmarks.environment import Environment, Image, Reward, Solution, Verifier, VerifierResult
from oakbench.benchmarks.sources.records import Record, read_records
from oakbench.benchmarks.swebench import recorder, runners
from oakbench.benchmarks.swebench.environments import AREA, InstanceBuild
from oakbench.benchmarks.swebench.runners import RequiredTests, SuiteRunner
from oakbench.benchmarks.task import SOURCE, Task
from oakbench.documents.loading import Place
from oakbench.documents.paths import absolute
from oakbench.errors import InputError
from oakbench.execution.untimed import HelperError, run_visibly
from oakbench.subjects.cache import cached, digest_of
from oakbench.subjects.packages import InstallError

_TEXT_FIELDS = ("instance_id", "repo", "base_commit", "problem_statement", "patch", "test_patch")
_PUBLISHED_FILES = ("data/{}-*.parquet", "{}*.parquet", "{}/*.arrow", "*{}.arrow", "data-*.arrow")
_PARQUET = b"PAR1"
_TABLE_STARTS = (_PARQUET, b"ARROW1", b"\xff\xff\xff\xff")
_CONDA_PREFIX = "/opt/miniconda3/envs/testbed"
_FIX = "/solution/fix.patch"
TOOLS = ("git", "patch")
BASE, TEST_PATCH = "/tests/base", "/tests/test.patch"
# Outside any repository, so that no setting that a solver left can change what is applied.
_GIT_APPLY = "GIT_DIR=/nonexistent git apply"
APPLY = f"""(
file=$(mktemp) && trap 'rm -f "$file"' EXIT && cat > "$file" || exit
grep -aq '[^[:space:]]' "$file" || {{ echo 'the patch is empty' >&2; exit 1; }}
[ -z "$(tail -c1 "$file")" ] || echo >> "$file"
{_GIT_APPLY} "$file" 2>/dev/null && exit
set -- --batch --forward --fuzz=5 -p1 --no-backup-if-mismatch -i "$file"
patch --dry-run "$@" >&2 && patch "$@" >&2
)"""
"""Applies the patch on stdin as the SWE-bench harness does: with git, or else with fuzz."""
_FIND_HOOK_FILES = (
    r"find . \( -name conftest.py -o -name pytest.ini -o -path ./pytest.py -o -path ./pytest"
    r" -o -path ./sitecustomize.py -o -path ./.tox \) -prune -print0"
)
_RUNNER_FILES = ("tox.ini", "sympy/testing/runtests.py", "sympy/utilities/runtests.py")
_NOT_CLONED: set[str] = set()
_log = logging.getLogger(__name__)


def read(entry: Mapping[str, Any], folder: Path, place: Place) -> dict[str, list[Task]]:
    return {
        split: [
            _task(record, entry, folder) for path in _files(name, split, folder) for record in _records(path)
        ]
        for split, name in entry["files"].items()
    }


def _files(name: str, split: str, folder: Path) -> list[Path]:
    """Return the named file, or else the split's files as Hugging Face publishes and saves them."""
    if not os.path.lexists(path := absolute(name, folder)):
        for pattern in _PUBLISHED_FILES:
            if found := sorted(folder.glob(pattern.format(split))):
                return found
    return [path]


def _records(path: Path) -> Iterable[Record]:
    try:
        with path.open("rb") as file:
            start = file.read(6)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from error
    if not start.startswith(_TABLE_STARTS):
        return read_records(path)
    try:
        rows = runners.call_harness("table_rows", str(path), start.startswith(_PARQUET))
    except (HelperError, InstallError) as error:
        raise InputError(f"{path}: cannot be read as Parquet or Arrow: {error}") from error
    return [Record(path, number, fields) for number, fields in enumerate(rows, 1)]


def _task(record: Record, entry: Mapping[str, Any], folder: Path) -> Task:
    fields = record.fields
    for key in _TEXT_FIELDS:
        if not isinstance(fields.get(key), str):
            raise record.error(f"a SWE-bench instance needs text under {key!r}")
    if not fields["instance_id"].strip():
        raise record.error("its instance_id is blank")
    tests = RequiredTests(_test_names(record, "FAIL_TO_PASS"), _test_names(record, "PASS_TO_PASS"))
    if not tests.fail_to_pass:
        raise record.error("FAIL_TO_PASS names no test, so doing nothing would pass")
    repository = _repository(fields["repo"], entry["repositories"], folder)
    export = partial(_export, repository, fields["repo"])
    base = partial(export, fields["base_commit"])
    runner, test_patch = _runner(record, entry, tests), fields["test_patch"].removesuffix("\n") + "\n"
    signing_key = os.urandom(32)
    env = Environment(
        workdir=recorder.WORKDIR,
        setup=({".": base},),
        tools=(*TOOLS, *runner.tools),
        build=InstanceBuild(fields, _version(fields), runner.specification, export)
        if runner.specification
        else None,
        image=_official_image(fields) if runner.specification else None,
        answer_file=None,
        apply_output=APPLY,
        reference=Solution(f"{APPLY} < {_FIX}", {_FIX: fields["patch"]}),
        verifier=Verifier(
            _verifier_script(runner, tests, fields["patch"], test_patch),
            {
                BASE: base,
                TEST_PATCH: test_patch,
                recorder.FOLDER: partial(_put_recorder, signing_key, runner),
            },
            partial(_reward, runner, len(tests.names)),
            timeout_s=1800,
            unconfirmed=partial(runners.unconfirmed_tests, signing_key, tests),
        ),
    )
    metadata = {"repo": fields["repo"], "base_commit": fields["base_commit"], SOURCE: record.where}
    return Task(fields["instance_id"], fields["problem_statement"], fields["patch"], metadata, env)


def _official_image(fields: Mapping[str, Any]) -> Image:
    """The image holds the built project. Its history is removed, since later commits there hold the fix."""
    name = fields["instance_id"].lower().replace("__", "_1776_")
    commit = shlex.quote(f"{fields['base_commit']}^{{commit}}")
    return Image(
        name=f"swebench/sweb.eval.{'arm64' if platform.machine() == 'aarch64' else 'x86_64'}.{name}:latest",
        workdir=recorder.WORKDIR,
        setup=(f"git cat-file -e {commit} && rm -rf .git",),
        variables={"PATH": f"{_CONDA_PREFIX}/bin:$PATH", "CONDA_PREFIX": _CONDA_PREFIX, "LC_ALL": "C.UTF-8"},
        is_preferred=True,
    )


def _version(fields: Mapping[str, Any]) -> str:
    """An export may have turned "5.0" into a number."""
    version = fields.get("version") or ""
    return f"{version}.0" if isinstance(version, int) else str(version)


def _runner(record: Record, entry: Mapping[str, Any], tests: RequiredTests) -> SuiteRunner:
    if "test_command" in entry:
        return runners.of_command(entry["test_command"], tests)
    fields = record.fields
    try:
        runner = runners.of_harness(fields["repo"], _version(fields), fields["test_patch"], tests)
    except InputError as error:
        raise record.error(str(error)) from error
    return runner or runners.of_pytest(tests)


def _verifier_script(runner: SuiteRunner, tests: RequiredTests, patch: str, test_patch: str) -> str:
    """Restore the tests and their runner, except files that the reference patch changes, and run them."""
    test_files = [name.partition("::")[0] for name in tests.names if "::" in name]
    restored = {
        name
        for name in map(os.path.normpath, (*test_files, *runner.words, *_RUNNER_FILES))
        if not name.startswith(("/", "..")) and f" b/{name}" not in patch
    }
    return (
        f"exec 2>&1\n{restore_tests(bool(test_patch.strip()), restored)}"
        f'export PYTHONPATH="{recorder.FOLDER}${{PYTHONPATH:+:$PYTHONPATH}}"\n{runner.script}'
    )


def _put_recorder(key: bytes, runner: SuiteRunner, folder: Path) -> None:
    shutil.copyfile(recorder.__file__, folder / "sitecustomize.py")
    (folder / Path(recorder.KEY).name).write_bytes(key)
    (folder / Path(recorder.IMPORT_PATHS).name).write_text("\0".join(runner.import_paths))


def _reward(runner: SuiteRunner, total: int, finished: VerifierResult) -> Reward:
    failing = runner.failing(finished)
    reward = Reward(float(not failing and not finished.timed_out), total - len(failing), total)
    # If no test passed, the log says more than a name would.
    return explained(reward, f"{min(failing)} did not pass" if 0 < len(failing) < total else None)


def _test_names(record: Record, key: str) -> list[str]:
    """Return a field that is a list of test names, or such a list as JSON text."""
    names = record.fields.get(key, [])
    try:
        names = json.loads(names) if isinstance(names, str) else names
    except (ValueError, RecursionError):
        names = None
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise record.error(f"{key} is not a list of test names")
    return names


def _repository(name: str, known: str | Mapping[str, str], folder: Path) -> Path:
    if not isinstance(known, str):
        return absolute(known.get(name, name), folder)
    places = [
        absolute(known, folder) / each for each in (name, name.replace("/", "__"), name.rpartition("/")[2])
    ]
    # In a clone named `django`, the path django/django is the package and not the repository.
    clones = [path for path in places if (path / ".git").exists()]
    return next((path for path in (*clones, *places) if path.is_dir()), places[0])


def _cloned(name: str) -> Path:
    """Return a clone of one of SWE-bench's projects, from the cache."""

    def clone(entry: Path) -> None:
        _log.info(f"cloning {name}, which is then cached")
        words = ["git", "clone", "--quiet", "--bare", f"https://github.com/{name}", str(entry / "clone")]
        if run_visibly(["env", "GIT_TERMINAL_PROMPT=0", *words]):
            _NOT_CLONED.add(name)
            raise TaskSandboxError(problem)

    problem = f"{name} could not be cloned from GitHub; put a clone in `repositories` beside the dataset"
    if name in _NOT_CLONED:
        raise TaskSandboxError(problem)
    return cached(digest_of("clone", name), clone, AREA) / "clone"


def _export(repository: Path, name: str, revision: str, target: Path) -> None:
    """Copy a revision's files without the history, whose later commits hold the fix."""
    from oakbench.catalog import load_catalog
    from oakbench.documents import untrusted
    from oakbench.runner import workdir
    from oakbench.vcs.own_repository import ExportedRevision

    if not repository.exists() and name in runners.PROJECTS:
        repository = _cloned(name)
    try:
        export = ExportedRevision(str(repository), revision, load_catalog(), workdir.choose_workdir(None))
    except InputError as error:
        raise OSError(str(error).removeprefix("--repo: ")) from error
    untrusted.copy(export.tree, target, target)


def restore_tests(has_test_patch: bool, others: Iterable[str] = ()) -> str:
    """Return bash that restores the test patch's files, pytest's hook files, and any `others` that exist.

    It lists the Python files among them for the recorder. A package or a compiled file could be loaded in
    place of a test module, so the package is removed, and an empty file blocks `__pycache__`.
    `git apply` refuses an empty patch, and has no `--allow-empty` before git 2.35.
    """
    apply = f"(cd {BASE} && {_GIT_APPLY} {TEST_PATCH}) || exit" if has_test_patch else ""
    names = f"{_GIT_APPLY} --numstat -z {TEST_PATCH} | cut -z -f3-;" if has_test_patch else ""
    existing = (
        f"""for name in {shlex.join(sorted(others))}; do [ -f "$name" ] && printf '%s\\0' "$name"; done"""
    )
    return f"""{apply}
{{ {_FIND_HOOK_FILES}; cd {BASE}; {_FIND_HOOK_FILES}; {names} {existing}; }} | sort -zu |
while IFS= read -rd '' name; do
    rm -rf -- "./$name" || continue
    [ -e "{BASE}/$name" ] || continue
    mkdir -p -- "$(dirname "./$name")" && cp -a "{BASE}/$name" "./$name" || continue
    [[ ${{name##*/}} == *test*.py ]] || continue
    [ -e "{BASE}/${{name%.py}}" ] || rm -rf -- "./${{name%.py}}"
    cache=$(dirname "./$name")/__pycache__
    rm -rf -- "$cache" && : > "$cache"
    printf '%s\\0' "$name" "$cache"
done > {recorder.TEST_FILES}
"""
