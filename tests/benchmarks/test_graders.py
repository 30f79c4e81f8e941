import json
import re
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from oakbench.benchmarks import graders
from oakbench.benchmarks.environment import BrokenVerifierError
from oakbench.benchmarks.graders import regex
from tests.support import ROOT

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=6,
)


def passes(kind, truth, output, **options):
    return graders.matches({"type": kind, **options}, truth, output)


@pytest.mark.parametrize(
    ("output", "right", "wrong"),
    [
        ("1,000", 1000, 0),
        ("1,00,000", 100000, 0),
        ("1\u202f000", 1000, 0),
        ("1 000", 1000, 0),
        ("it is -3", -3, 3),
        ("\u22123", -3, 3),
        ("-$5", -5, 5),
        ("**-4**", -4, 4),
        ("1.", 1, 10),
        ("about .5", 0.5, 5),
        ("so...5", 5, 0.5),
        ("1e3", 1000, 3),
        ("2.5E-3", 0.0025, -3),
        ("$1,234.50", 1234.5, 234.5),
        ("50%", 50, 0.5),
        ("1/2", 0.5, 2),
        ("1/3", "2/6", 0.3333333333333333),
        (r"-\frac{3}{4}", -0.75, 4),
        (r"\boxed{12{,}500}", 12500, 500),
        ("first 7, then\n8 in all", 8, 7),
        ("\x1b[32m42\x1b[0m", 42, 0),
        ("\uff14\uff12", 42, 2),
        ("9007199254740993", 2**53 + 1, 2**53),
        pytest.param("7" * 50_000, "7" * 50_000, "7" * 49_999 + "8", id="huge"),
    ],
)
def test_the_last_number_is_read(output, right, wrong):
    assert passes("number", right, output)
    assert not passes("number", wrong, output)


@pytest.mark.parametrize("output", [None, "", "none", "1/0", "0.0.0", "0/1/2024", "1e999999999999999999999"])
def test_an_output_without_a_valid_number_is_wrong(output):
    assert not passes("number", 0, output, tolerance=0.5)


def test_a_tolerance_is_exact_at_its_edge():
    assert passes("number", "0.3", "0.4", tolerance=0.1)
    assert not passes("number", "0.3", "0.41", tolerance=0.1)


@pytest.mark.slow
@given(st.decimals(-(10**30), 10**30, places=3), st.text("abc ,.\n1"), st.sampled_from(["f", ",f", "e"]))
def test_a_number_passes_however_it_is_written_and_its_neighbour_does_not(number, before, style):
    output = f"{before} so {number:{style}}."
    assert passes("number", str(number), output)
    assert not passes("number", str(Decimal(f"{number:f}1")), output)


@pytest.mark.slow
@given(
    st.text("0123456789,.-+/eE$% \\{}\u2212\xa0\u0663\xb2") | st.text(), st.sampled_from(["number", "json"])
)
def test_arbitrary_output_fails_without_raising(output, kind):
    assert not passes(kind, "987654321.0123", output)


@pytest.mark.parametrize(
    ("kind", "truth"),
    [
        *(
            ("number", truth)
            for truth in (None, "", "n/a", True, [1], "3,5", "1.000.000", "(3)", "3-", "#DIV/0!")
        ),
        *(("number", truth) for truth in ("10^3", "5!", "pages 2-3", "3 to 5", "at most 5", "x + y = 5")),
        *(("exact", truth) for truth in (None, " ", [])),
        *(("regex", truth) for truth in (None, "", "(", "((a{300}){300}){300}")),
        *(("json", truth) for truth in (None, "{a: 1}", "NaN")),
    ],
)
def test_an_unusable_ground_truth_is_broken_whatever_the_output(kind, truth):
    for output in (None, "3"):
        with pytest.raises(BrokenVerifierError):
            passes(kind, truth, output)


def test_exact_ignores_only_the_space_around_and_the_form_of_accents():
    assert passes("exact", "caf\xe9\nbar", " cafe\u0301\r\nbar\n")
    assert passes("exact", ["a", 0], "0")
    assert not passes("exact", "Lima", "lima")
    assert passes("exact", "Lima", "lima", ignore_case=True)
    assert not passes("exact", "1", "10")
    assert not passes("exact", "None", None)


@pytest.mark.parametrize(
    ("truth", "output", "expected"),
    [
        ({"a": 1, "b": [2]}, '{"b": [2.0], "a": 1}', True),
        ('{"a": 1}', 'Try\n```\n{}\n```\nor\n```json\n{"a": 1}\n```\nDone.', True),
        ({"a": 1}, 'It is ```json {"a": 1}```', True),
        ({"a": 1}, '{"a": true}', False),
        ([False], "[0]", False),
        ([1, 2], "[2, 1]", False),
        ({"a": 1}, '{"a": 1, "b": null}', False),
        ({"a": 1}, '{"a": 2, "a": 1}', False),
        pytest.param([], "[" * 100_000, False, id="deep"),
    ],
)
def test_json_is_compared_as_values(truth, output, expected):
    assert passes("json", truth, output) is expected


@given(JSON)
def test_a_json_value_passes_in_a_fence_and_fails_in_a_list(value):
    assert passes(
        "json", json.dumps(value), f"Here:\n```json\n{json.dumps(value, indent=1, sort_keys=True)}\n```"
    )
    assert not passes("json", json.dumps(value), json.dumps([value]))


def test_a_regex_is_either_the_answer_or_extracts_it():
    assert passes("regex", r"\bcolou?r\b", "a color.")
    assert not passes("regex", r"\bcolou?r\b", "colors")
    assert not passes("regex", "a*", "")
    picked = [passes("regex", truth, "Answer: A. No! Answer: B", pattern=r"Answer: (\w)") for truth in "AB"]
    assert picked == [False, True]


def test_a_regex_that_would_hang_is_stopped(monkeypatch):
    monkeypatch.setattr(regex, "TIMEOUT_S", 0.05)
    with pytest.raises(BrokenVerifierError, match="did not finish"):
        passes("regex", "^(a|aa)+$", "a" * 80 + "!")


def test_no_pattern_repeats_a_group_possessively():
    """Python before 3.11.5, as in Debian 12, matches those wrongly. An atomic group does the same job."""
    sources = (ROOT / "oakbench").rglob("*.py")
    assert [path.name for path in sources if re.search(r"(?<!\\)\)[+*?]\+", path.read_text())] == []
