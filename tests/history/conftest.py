import pytest

from oakbench.vcs.repositories import cache


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    """Keep this test's repositories out of the user's cache, and return their folder."""
    monkeypatch.setattr(cache, "cache_folder", lambda: tmp_path / "repositories")
    return tmp_path / "repositories"
