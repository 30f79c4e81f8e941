"""Tests of the HTML report in a real browser."""

import re
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from tests.benchmarks.making import declare, lines, task
from tests.reporting.test_report import paired_rows
from tests.support import HOSTILE, cli, row, write, write_rows
from tests.tools import tool

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=tool("chromium"), args=QUIET)


@pytest.fixture
def open_report(browser, tmp_path):
    def opened(source, **context):
        rows = write_rows(tmp_path / "rows.jsonl", source) if isinstance(source, list) else source
        cli("report", rows, "--output", tmp_path / "report.html")
        page = browser.new_context(offline=True, **context).new_page()
        page.problems = []
        page.on(
            "request", lambda request: request.url.startswith("file:") or page.problems.append(request.url)
        )
        page.on("console", lambda message: page.problems.append(message.text))
        page.goto((tmp_path / "report.html").as_uri())
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        return page

    return opened


def luminance(colour):
    channels = [int(value) / 255 for value in re.findall(r"\d+", colour)[:3]]
    linear = [c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


def test_the_page_opens_with_the_answer_and_a_picture_in_which_a_loss_is_as_visible_as_a_win(open_report):
    page = open_report(paired_rows({"lost": 2, "won": 0.5, "open": 1}, noise=0.1))
    assert page.locator("section").first.get_attribute("id") == "answer"
    assert page.inner_text(".answer") == "jj is faster than git in 1 of 3 operations, and slower in 1."
    git, jj = (bar.bounding_box() for bar in page.locator(".panel rect").all())
    assert jj["width"] / git["width"] == pytest.approx(3.5 / 3, abs=0.06) and jj["y"] < 400
    shades = []
    for tone, operation in (("win", "won"), ("loss", "lost"), ("open", "open")):
        row_of_cell = page.locator(f".heat tr:not(.total):has(.{tone}-cell)")
        assert row_of_cell.locator("th").all_inner_texts() == [operation]
        shades.append(int(re.search(r"\d+", row_of_cell.locator(f".{tone}-cell").get_attribute("style"))[0]))
    assert shades[0] == pytest.approx(shades[1], abs=2) and shades[1] > shades[2] == 0


@pytest.mark.parametrize("subjects", [1, 3, 10])
def test_one_round_of_any_number_of_subjects_gives_a_picture_that_fits_a_phone(open_report, subjects):
    rows = [
        row(subject=f"subject_{n}", operation=name, wall_ms=n + 1) for n in range(subjects) for name in "ab"
    ]
    page = open_report(rows, viewport={"width": 360, "height": 700})
    assert page.locator(".panel rect").count() == max(subjects, 2)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert "too few rounds" not in page.inner_text("#answer")


@pytest.mark.parametrize(
    ("ratio", "ticks"),
    [
        (140, ["0.0025x", "0.05x", "1x", "20x", "400x"]),
        (5_000, ["0.0001x", "0.01x", "1x", "100x", "10,000x"]),
    ],
)
def test_the_axis_fits_a_large_ratio_in_plain_numbers(open_report, ratio, ticks):
    plot = open_report(paired_rows({"lost": ratio})).locator(".plot").first
    assert plot.locator(".head text").all_text_contents() == ticks


def test_a_ratio_is_drawn_at_its_position_on_the_axis(open_report):
    plot = open_report(paired_rows({"lost": 2, "won": 0.5})).locator(".plot").first

    def centre(selector):
        box = plot.locator(selector).first.bounding_box()
        return box["x"] + box["width"] / 2

    one = centre("line.one")
    assert centre("rect.floor") == pytest.approx(one, abs=1)
    assert centre("svg.loss circle") - one == pytest.approx(one - centre("svg.win circle"), rel=0.05)
    assert centre("svg.loss line.interval") == pytest.approx(centre("svg.loss circle"), abs=3)
    assert centre("svg.loss circle") > one + 50


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_page_of_a_real_run_is_readable_on_a_phone_offline_in_both_colour_schemes(
    scheme, open_report, stored
):
    page = open_report(stored.path, color_scheme=scheme, viewport={"width": 360, "height": 700})
    assert page.problems == []
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    background = luminance(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert (background < 0.1) == (scheme == "dark")
    for colour in set(
        page.evaluate("[...document.querySelectorAll('body *')].map(e => getComputedStyle(e).color)")
    ):
        dark, light = sorted((luminance(colour), background))
        assert (light + 0.05) / (dark + 0.05) >= 4.5
    assert "absent is not installed" in page.inner_text("#problems")
    assert "{bin} add -A" in page.inner_text("#commands")
    assert stored.manifest["subjects"]["git"]["sha256"] in page.inner_text("#provenance")
    assert f"{stored.by_operation('git')['log.recent']['wall_ms']:.6g}" in page.inner_text("#samples")


def test_html_in_rows_is_shown_as_text(open_report):
    hostile = '"><img src=x><script>alert(1)</script>' + HOSTILE
    rows = paired_rows({hostile: 2}, compatibility_note=hostile, commands=[[hostile]], scenario=hostile)
    page = open_report([*rows, row(subject=hostile), row(round=2, status="failed", detail=hostile)])
    assert (page.locator("script, img").count(), page.problems) == (0, [])
    for section in ("#answer", "#notes", "#problems", "#commands"):
        assert "<img src=x>" in page.inner_text(section)


@pytest.mark.slow
@pytest.mark.parametrize("width", [360, 1280])
def test_a_trial_opens_from_a_list_of_a_thousand_and_beside_another_and_its_text_stays_text(
    open_report, width
):
    text = f"</pre></article>{HOSTILE}<img src=x onerror=alert(1)>" + "long" * 100
    folder = declare([task(f"t{n}", question=text) for n in range(334)])
    for name in "abc":
        outputs = (
            {"task_id": f"t{n}", "output": text + " 0" if (name, n) == ("b", 300) else "1"}
            for n in range(334)
        )
        write(Path(f"{name}.jsonl"), lines(*outputs))
    cli("benchmark", "grade", folder, *(f"--answers={name}.jsonl" for name in "abc"), "--results", "results")
    page = open_report("results", viewport={"width": width, "height": 800})
    shown, first = page.locator(".trial:visible"), page.locator(".trial-list p").first
    assert (page.locator(".trial-list p").count(), shown.count()) == (1002, 0)
    first.get_by_text("t300/b/answers/1").click()
    assert (
        shown.count() == 1 and "</pre></article>=<script>alert(1)" in shown.locator("pre").first.inner_text()
    )
    page.get_by_role("link", name="Side by side", exact=True).click()
    left, right = (each.bounding_box() for each in shown.all())
    assert (left["y"] == right["y"]) == (width > 800) and right["x"] + right["width"] <= width
    page.get_by_role("checkbox", name="t300/c").check()
    assert shown.count() == 3
    page.get_by_role("link", name="Back to the list").click()
    assert (shown.count(), page.locator("script, img").count(), page.problems) == (0, 0, [])
