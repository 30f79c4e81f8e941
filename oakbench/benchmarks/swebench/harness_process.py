"""The calls to the swebench package. Only a helper process, in its own environment, imports this.

Importing the package loads the nearest `.env` file into the environment, and reconfigures logging.
"""

import json
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from swebench.harness.constants import FAIL_TO_PASS, MAP_REPO_VERSION_TO_SPECS, PASS_TO_PASS
from swebench.harness.grading import get_eval_tests_report
from swebench.harness.log_parsers import MAP_REPO_TO_PARSER
from swebench.harness.test_spec import python as scripts


def commands(repo: str, version: str, test_patch: str) -> tuple[list[str], str, list[str]] | None:
    """Return the harness's edits to the repository, its test command, and that command's arguments."""
    if (specs := MAP_REPO_VERSION_TO_SPECS[repo].get(version)) is None:
        return None
    edits = [command for command in specs.get("pre_install", ()) if command.startswith("sed ")]
    return edits, specs["test_cmd"], scripts.get_test_directives({"repo": repo, "test_patch": test_patch})


def specification(repo: str, version: str) -> dict[str, Any]:
    return dict(MAP_REPO_VERSION_TO_SPECS[repo][version])


def listed_packages(repo: str, commit: str, kind: str, folder: str) -> str:
    """Return the project's requirements or conda environment. The package would download them from GitHub."""

    def read(url: str, **_: object) -> SimpleNamespace:
        path = Path(folder, url.partition(f"/{commit}/")[2])
        return (
            SimpleNamespace(status_code=200, text=path.read_text())
            if path.is_file()
            else SimpleNamespace(status_code=404)
        )

    scripts.requests, instance = SimpleNamespace(get=read), {"repo": repo, "base_commit": commit}
    return str(
        scripts.get_requirements(instance)
        if kind == "requirements.txt"
        else scripts.get_environment_yml(instance, "testbed")
    )


def table_rows(path: str, is_parquet: bool) -> list[dict[str, Any]]:
    """Read a Parquet or Arrow file, with the library that the package installs. Dates become text."""
    import pyarrow.ipc
    import pyarrow.parquet

    with open(path, "rb") as file:
        is_stream = file.read(6) != b"ARROW1"
    read = pyarrow.ipc.open_stream if is_stream else pyarrow.ipc.open_file
    table = pyarrow.parquet.ParquetFile(path).read() if is_parquet else read(path).read_all()
    return list(json.loads(json.dumps(table.to_pylist(), default=str)))


def failing(
    repo: str, log: str, reported: dict[str, str], fail_to_pass: list[str], pass_to_pass: list[str]
) -> set[str]:
    """Return the required tests that did not pass. `reported` has the results that the log omits.

    A skipped FAIL_TO_PASS test is a failure, as it is from release 5 of the package.
    """
    statuses = reported | MAP_REPO_TO_PARSER[repo](log, None)
    report = get_eval_tests_report(statuses, {FAIL_TO_PASS: fail_to_pass, PASS_TO_PASS: pass_to_pass})
    return (
        set(fail_to_pass).difference(report[FAIL_TO_PASS]["success"]).union(report[PASS_TO_PASS]["failure"])
    )
