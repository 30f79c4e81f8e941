"""Chooses the command that runs an instance's tests, and reads each test's result.

A published project uses the SWE-bench harness's command and parser. Any other repository is read from JUnit
XML, or from the log of `pytest -rA` or `unittest -v`.
"""

import re
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from enum import IntEnum
from functools import cache, partial
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

from oakbench.benchmarks.environment import LOGS, BrokenVerifierError, VerifierResult
from oakbench.benchmarks.swebench import recorder
from oakbench.documents import untrusted
from oakbench.documents.data_folders import DataFolders
from oakbench.errors import InputError
from oakbench.execution.untimed import HelperError, HelperProcess
from oakbench.subjects.packages import InstallError, install, load_packages

JUNIT = "junit.xml"
_MAX_BYTES = 50_000_000
_COLOUR = re.compile("\x1b\\[[0-9;]*+m")
_PYTEST_LINE = re.compile(r"^(PASSED|XFAIL|XPASS|FAILED|ERROR|SKIPPED) (\S.*)", re.M)
_PYTEST_ID = re.compile(r"[^\[\s]++(?:\[.*?\](?= - |$))?")
_UNITTEST_ID = re.compile(r"(\w++) \(([\w.]++)\)")
_UNITTEST_LINE = re.compile(r"^(.+) \.\.\. (?:(ok|expected failure)|FAIL|ERROR)$", re.M)
_UNITTEST_START = re.compile(r"^(\w++ \([\w.]++\))(?:\n(.*?))? \.\.\. ", re.M)
_UNITTEST_FAILURE = re.compile(r"^(?:FAIL|ERROR|UNEXPECTED SUCCESS): (\w++ \([\w.]++\))", re.M)
_UNITTEST_END = re.compile(r"^Ran \d++ tests? in ", re.M)
_UNITTEST_PASS = re.compile(r"(?:ok|expected failure)$", re.M)
_UNITTEST_SKIP = re.compile(r"skipped ['\"]")
PROJECTS = frozenset(
    (
        *("astropy/astropy", "django/django", "marshmallow-code/marshmallow", "matplotlib/matplotlib"),
        *("mwaskom/seaborn", "pallets/flask", "psf/requests", "pvlib/pvlib-python", "pydata/xarray"),
        *("pydicom/pydicom", "pylint-dev/astroid", "pylint-dev/pylint", "pytest-dev/pytest"),
        *("pyvista/pyvista", "scikit-learn/scikit-learn", "sphinx-doc/sphinx", "sqlfluff/sqlfluff"),
        "sympy/sympy",
    )
)
"""The Python projects that the swebench package knows. Other repositories do not need it installed."""
_TIMEOUT_S = 120
_WRITE_JUNIT = f"--junitxml={LOGS}/{JUNIT}"
_PYTEST = ("python3", "-m", "pytest", "-rA", "--tb=no", "-p", "no:cacheprovider", "--rootdir=.")
# In place of the harness's `pip install -e .`, which needs a network and an environment that can be written.
_IMPORT_PATHS = (".", "src", "lib")
_OPTIONS = {"bin/test": ("--no-subprocess",)}
"""Added to a runner's command, so that the tests run in the process that holds the recorder's key."""


class CaseStatus(IntEnum):
    """A test's result. If one name has several results, the highest value counts."""

    SKIPPED = 1
    PASSED = 2
    FAILED = 3


def without_colour(log: str) -> str:
    return _COLOUR.sub("", log).replace("\r\n", "\n")


def from_junit(path: Path, names: Iterable[str]) -> dict[str, CaseStatus]:
    """Return the results of those named tests that the report holds. An expected failure has passed."""
    if path.is_symlink() or not path.is_file() or path.stat().st_size > _MAX_BYTES:
        return {}
    try:
        cases = list(ElementTree.parse(path).iter("testcase"))
    except (ElementTree.ParseError, OSError, ValueError, LookupError):
        return {}
    return _results_for(_junit_results(cases), names)


def from_log(log: str, names: Iterable[str]) -> dict[str, CaseStatus]:
    """Return the results of those named tests that the log reports."""
    return _results_for([*_pytest_results(log), *_unittest_results(log)], names)


def failing_tests(
    results: Mapping[str, CaseStatus], fail_to_pass: Iterable[str], pass_to_pass: Iterable[str]
) -> set[str]:
    """Return the required tests that did not pass. A PASS_TO_PASS test may also be skipped."""
    return {name for name in fail_to_pass if results.get(name) != CaseStatus.PASSED} | {
        name for name in pass_to_pass if results.get(name, CaseStatus.FAILED) == CaseStatus.FAILED
    }


def _results_for(results: Iterable[tuple[str, CaseStatus]], names: Iterable[str]) -> dict[str, CaseStatus]:
    """Return the results of the named tests. SWE-bench cuts a pytest id at a space, so that form matches."""
    known: dict[str, CaseStatus] = {}
    for name, status in results:
        whole = _junit_name(name)
        for key in {whole, whole.partition(" ")[0] if "[" in whole else whole}:
            known[key] = max(status, known.get(key, status))
    return {name: known[_junit_name(name)] for name in names if _junit_name(name) in known}


def _junit_name(name: str) -> str:
    """Return a pytest or unittest id as JUnit spells it: `package.module.Class.test`."""
    if found := _UNITTEST_ID.fullmatch(name):
        return found[2] if found[2].endswith(f".{found[1]}") else f"{found[2]}.{found[1]}"
    address, bracket, parameters = name.partition("[")
    if "::" not in address:
        return name
    path, *inner = address.removeprefix("./").replace("::()", "").split("::")
    return ".".join([path.removesuffix(".py").replace("/", "."), *inner]) + bracket + parameters


def _junit_results(cases: Iterable[ElementTree.Element]) -> Iterator[tuple[str, CaseStatus]]:
    for case in cases:
        skipped = case.find("skipped")
        if case.find("failure") is not None or case.find("error") is not None:
            status = CaseStatus.FAILED
        elif skipped is not None and skipped.get("type") != "pytest.xfail":
            status = CaseStatus.SKIPPED
        else:
            status = CaseStatus.PASSED
        name, group = case.get("name", ""), case.get("classname")
        yield (f"{group}.{name}" if group else name), status


def _pytest_results(log: str) -> Iterator[tuple[str, CaseStatus]]:
    for word, rest in _PYTEST_LINE.findall(log):
        if word == "PASSED":  # the only word that no message follows
            yield rest, CaseStatus.PASSED
        elif found := _PYTEST_ID.match(rest):
            status = CaseStatus.PASSED if word in ("XFAIL", "XPASS") else CaseStatus.SKIPPED
            yield found[0], CaseStatus.FAILED if word in ("FAILED", "ERROR") else status


def _unittest_results(log: str) -> Iterator[tuple[str, CaseStatus]]:
    """Yield each test's result, under its id and under the first line of its docstring.

    What a test prints comes between its name and its result, so failures are taken from the summary.
    """
    for name, passed in _UNITTEST_LINE.findall(log):
        yield name, CaseStatus.PASSED if passed else CaseStatus.FAILED
    ends = [found.start() for found in _UNITTEST_END.finditer(log)]
    if not ends:
        return
    failed = set(_UNITTEST_FAILURE.findall(log))
    for start, following in pairwise([*_UNITTEST_START.finditer(log, 0, ends[-1]), None]):
        assert start is not None
        printed = log[start.end() : following.start() if following else ends[-1]]
        if start[1] in failed:
            status = CaseStatus.FAILED
        elif _UNITTEST_PASS.search(printed.partition(f"\n{'=' * 70}\n")[0]):
            status = CaseStatus.PASSED
        else:
            status = CaseStatus.SKIPPED if _UNITTEST_SKIP.search(printed) else CaseStatus.FAILED
        yield from ((name, status) for name in start.groups() if name)


class RequiredTests(NamedTuple):
    fail_to_pass: list[str]
    pass_to_pass: list[str]

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.fail_to_pass, *self.pass_to_pass]))


class SuiteRunner(NamedTuple):
    script: str
    failing: Callable[[VerifierResult], set[str]]
    """Returns the required tests that did not pass."""
    tools: tuple[str, ...] = ()
    import_paths: tuple[str, ...] = ()
    """Folders of the repository that Python must search."""
    words: tuple[str, ...] = ()
    """The words of the test command. Any that is a file of the repository is restored with the tests."""
    specification: Mapping[str, Any] | None = None
    """How the harness sets the project up, if it knows it."""


def unconfirmed_tests(key: bytes, tests: RequiredTests, finished: VerifierResult) -> set[str]:
    """Return the required tests that did not pass, going only by the recorder's signed results."""
    data = untrusted.read(finished.logs, finished.logs / Path(recorder.RECORDS).name, _MAX_BYTES) or b""
    results = []
    for line in data.split(b"\n"):
        signature, _, record = line.partition(b" ")
        if signature == recorder.signature(key, record):
            status, _, name = record.decode().partition(" ")
            results.append((name, CaseStatus[status]))
    return failing_tests(_results_for(results, tests.names), *tests)


def of_harness(repo: str, version: str, test_patch: str, tests: RequiredTests) -> SuiteRunner | None:
    """Return the harness's runner, or None if it does not know this project version. Raises InputError."""
    if repo not in PROJECTS or not version:
        return None
    try:
        commands = call_harness("commands", repo, version, test_patch)
    except (HelperError, InstallError) as error:
        raise InputError(f"the instances of {repo} need the swebench package: {error}") from error
    if commands is None:
        return None
    edits, command, arguments = commands
    program = command.split()[0]
    uses_pytest = program in ("pytest", "tox")
    words = [*arguments, _WRITE_JUNIT] if uses_pytest else arguments
    options = [option for word in command.split() for option in _OPTIONS.get(word, ())]
    script = "\n".join([*edits, f"{command} {shlex.join([*options, *words])}"])
    tools = (program,) if uses_pytest else ()
    failing, specification = partial(_by_harness, repo, tests), call_harness("specification", repo, version)
    return SuiteRunner(script, failing, tools, _IMPORT_PATHS, (*command.split(),), specification)


def of_command(command: Sequence[str], tests: RequiredTests) -> SuiteRunner:
    """Return a runner for the user's command. Any pytest that it starts also writes a JUnit report."""
    script = f'PYTEST_ADDOPTS="$PYTEST_ADDOPTS {_WRITE_JUNIT}" exec {shlex.join(command)}'
    return SuiteRunner(script, partial(_by_report_or_log, tests), words=tuple(command))


def of_pytest(tests: RequiredTests) -> SuiteRunner:
    files = dict.fromkeys(name.partition("::")[0] for name in tests.names if "::" in name)
    if not files:
        return SuiteRunner("true", _without_a_command)
    command = [*_PYTEST, _WRITE_JUNIT, "--junit-prefix=", *files]
    return SuiteRunner(f"exec {shlex.join(command)}", partial(_by_report, tests))


def call_harness(function: str, *arguments: object) -> Any:
    """Call a function of `harness_process`. Raises HelperError or InstallError."""
    return _harness().call(function, *arguments, timeout_s=_TIMEOUT_S)


@cache
def _harness() -> HelperProcess:
    """Return the process that runs the swebench package, which is installed in the cache at its first use."""
    package = load_packages(DataFolders.open())["swebench"]
    install(package, partial(print, file=sys.stderr))
    return HelperProcess("harness_process", package.executable, Path(__file__).parent)


def _reported(tests: RequiredTests, finished: VerifierResult) -> dict[str, CaseStatus]:
    return from_junit(finished.logs / JUNIT, tests.names)


def _by_harness(repo: str, tests: RequiredTests, finished: VerifierResult) -> set[str]:
    """Apply the harness's rules. JUnit adds what the log omits: skipped tests, and ids with a space."""
    log = without_colour(finished.output)
    reported = {name: status.name for name, status in _reported(tests, finished).items()}
    try:
        return set(call_harness("failing", repo, log, reported, *tests))
    except HelperError as error:
        raise BrokenVerifierError(str(error)) from error


def _by_report(tests: RequiredTests, finished: VerifierResult) -> set[str]:
    return failing_tests(_reported(tests, finished), *tests)


def _by_report_or_log(tests: RequiredTests, finished: VerifierResult) -> set[str]:
    logged = from_log(without_colour(finished.output), tests.names)
    return failing_tests(logged | _reported(tests, finished), *tests)


def _without_a_command(finished: VerifierResult) -> set[str]:
    raise BrokenVerifierError(
        "its tests have no pytest ids; give a `test_command`, or the `version` of a published instance"
    )
