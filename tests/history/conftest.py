import pytest

from oakbench.subjects import cache


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    """Keep this test's repositories out of the user's cache, and return their folder."""
    monkeypatch.setattr(cache, "cache_dir", lambda: tmp_path)
    return tmp_path / "repositories"
