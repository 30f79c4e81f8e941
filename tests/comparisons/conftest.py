import pytest


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    """Keep these tests' builds out of the user's cache. The pinned programs stay within reach."""
    from oakbench.documents.cache import cache_dir

    (cache := tmp_path / "cache").mkdir()
    (cache / "subjects").symlink_to(cache_dir() / "subjects")
    monkeypatch.setenv("OAKBENCH_CACHE", str(cache))
