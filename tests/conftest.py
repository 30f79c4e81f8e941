import os

import pytest
from hypothesis import HealthCheck, settings

from tests import tools
from tests.support import bench

os.environ["OAKBENCH_ENGINE"] = "none"  # no test may pull an image; those of images name their own engine

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    max_examples=60,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


def pytest_addoption(parser):
    parser.addoption("--fast", action="store_true", help="run the quick tests that need only Python and git")


def pytest_configure(config):
    if config.getoption("fast"):
        tools.GIT_ONLY = True
        config.option.markexpr = "not slow"


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def bubblewrap():
    return tools.tool("bwrap")


@pytest.fixture(scope="session")
def stored(tmp_path_factory):
    """Return a real run of two git subjects and a missing one. Tests share it, and must not change it."""
    folder = tmp_path_factory.mktemp("stored")
    config = folder / "subjects.toml"
    config.write_text(
        '[subjects.git]\nkind = "git"\nbin = "git"\n'
        '[subjects.twin]\nkind = "git"\nbin = "git"\n'
        '[subjects.absent]\nkind = "jj"\nbin = "no-such-program"\n'
    )
    run = bench(folder, "--config", config, subjects="git,twin,absent", runs=3)
    assert run.code == 0, run.err
    return run
