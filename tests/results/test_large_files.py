"""A large file is read in several processes, which must change nothing in the result."""

import random

import pytest

from oakbench.documents.cache import remembered
from oakbench.results import reader
from tests.support import cli, row, write_rows


def mixed_rows(seed):
    rng = random.Random(seed)
    changes = [{}] * 8 + [{"status": "failed", "detail": "why"}, {"warmup": True}, {"wall_ms": None}]
    return [
        row(
            **{
                "run_id": rng.choice("ab"),
                "subject": rng.choice(["git", "jj"]),
                "operation": rng.choice(["x", "y", "z"]),
                "round": rng.randrange(20),
                "wall_ms": rng.uniform(1, 9),
            }
            | rng.choice(changes)
        )
        for _ in range(300)
    ]


@pytest.fixture
def both_ways(monkeypatch):
    def run(*words):
        alone = cli(*words)
        monkeypatch.setattr(reader, "LARGE_BYTES", 0)
        monkeypatch.setattr("os.cpu_count", lambda: 3)
        assert cli(*words) == alone
        return alone

    return run


@pytest.mark.parametrize("seed", range(3))
def test_a_report_is_the_same(seed, both_ways, tmp_path):
    path = write_rows(tmp_path / "rows.jsonl", mixed_rows(seed))
    assert both_ways("report", path, "--format", "json").json["comparisons"]
    assert [each for part in reader.RowsFile(path).parts() for each in part] == mixed_rows(seed)
    assert len(reader.RowsFile(path).parts()) == 3


@pytest.mark.parametrize("line", [100, 200, 300])
def test_damage_is_named_by_its_line_in_the_whole_file(line, both_ways, tmp_path):
    lines = write_rows(path := tmp_path / "rows.jsonl", mixed_rows(0)).read_text().splitlines()
    lines[line - 1] = lines[line - 1][:50]
    path.write_text("\n".join(lines))
    assert f"rows.jsonl:{line}:" in both_ways("report", path, "--format", "json").err


def test_parity_finds_the_same_drift(both_ways, tmp_path):
    rows = [row(round=number) for number in range(50)]
    changed = [*rows[:20], row(round=20, stdout_bytes=51), *rows[22:], rows[3]]
    out = both_ways("parity", write_rows(tmp_path / "a", rows), write_rows(tmp_path / "b", changed)).out
    assert all(
        text in out for text in ("50 -> 51 (round 20)", "missing from NEW (round 21)", "duplicated in NEW")
    )


def test_a_remembered_value_is_computed_again_if_its_inputs_or_its_file_change(tmp_path, monkeypatch):
    monkeypatch.setenv("OAKBENCH_CACHE", str(tmp_path))
    numbers = iter(range(9))
    assert [remembered("n", inputs, lambda: next(numbers)) for inputs in "aab"] == [0, 0, 1]
    (path,) = tmp_path.glob("*/n")
    path.write_bytes(path.read_bytes()[:-2])
    assert remembered("n", "b", lambda: next(numbers)) == 2
    monkeypatch.setenv("OAKBENCH_CACHE", str(path))  # no folder can be made there
    assert remembered("n", "b", lambda: next(numbers)) == 3
