"""The page and the report, in Chromium."""

from dataclasses import replace

import pytest
from playwright.sync_api import expect, sync_playwright

from prmonitor.errors import Failure
from prmonitor.export.web.page import html_report
from tests.export import scenes
from tests.export.programs import program
from tests.export.scenes import MARKUP, report_of

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    path = program("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=path, args=["--disable-background-networking"]
        )


@pytest.fixture
def page(browser):
    """Fails the test on a script error, a breach of the page's policy or an outside request."""
    page, faults = browser.new_page(), []
    own = ("http://127.0.0.1:", "file:", "data:")
    page.on("pageerror", lambda error: faults.append(error.stack))
    page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
    page.on("request", lambda request: request.url.startswith(own) or faults.append(request.url))
    yield page
    page.close()
    assert faults == []


def expect_matrix(page, scene, threshold):
    flagged, positive = scene.score[:, 0] >= threshold, scene.truth == 1
    cells = {"tp": flagged & positive, "fp": flagged & ~positive, "fn": ~flagged & positive}
    for cell, rows in cells.items():
        expect(page.locator(f"#{cell} b")).to_have_text(f"{rows.sum():,}")


def expect_markup_as_text(page):
    expect(page.locator("#breakdown td").get_by_text(MARKUP, exact=True)).to_be_visible()
    expect(page.locator("#curve .annotation-text")).to_have_text(MARKUP)
    for place in "#monitors", "#notices", "#firing", "#rejections":
        expect(page.locator(place)).to_contain_text(MARKUP)
    assert page.locator("img").count() == 0 and page.evaluate("window.ran") is None


def test_the_slider_shows_the_counts_at_any_threshold(page, serve):
    scene = scenes.firing()
    page.goto(serve(report_of(scenes.clicks(), scene)).url)
    expect(page.locator("#firing")).to_contain_text("Cause: threshold")
    expect_matrix(page, scene, 0.5)
    expect(page.locator("#curve-key")).to_contain_text("Suggestion")
    assert page.locator("#history .scatterlayer .js-line").count() == 2
    page.locator("#slider").press("ArrowRight")
    expect(page.locator("#threshold")).to_have_text("0.505")
    expect_matrix(page, scene, 0.505)
    page.get_by_title("Suggested").click()
    expect_matrix(page, scene, scene.report.verdict.advice[0].suggestion.threshold)
    page.get_by_role("button", name="0.9", exact=True).click()
    expect(page.locator("#breakdown h3")).to_contain_text("at threshold 0.9")
    page.wait_for_url("**threshold=0.9")
    page.reload()
    expect_matrix(page, scene, 0.9)


def test_choosing_a_monitor_class_and_view_on_a_narrow_dark_screen(page, serve):
    page.set_viewport_size({"width": 360, "height": 700})
    page.emulate_media(color_scheme="dark")
    page.goto(serve(report_of(scenes.animals(), scenes.clicks())).url)
    page.get_by_label("Class").select_option("owl")
    scene = scenes.animals()
    owls = ((scene.score[:, 2] >= 0.5) & (scene.truth == 2)).sum()
    expect(page.locator("#tp b")).to_have_text(str(owls))
    expect(page.locator("#breakdown")).to_contain_text("Macro average")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.get_by_role("button", name="clicks").click()
    expect(page.locator("h2")).to_have_text("clicks")
    page.get_by_role("button", name="live", exact=True).click()
    expect(page.locator("#matrix")).to_contain_text("Precision is withheld. Only positives")


def test_the_page_follows_the_daemon_and_says_when_it_is_gone(page, serve):
    shown = [scenes.empty()]

    def report(timelines):
        if not shown:
            raise Failure("Stopping.")
        return report_of(*shown)

    page.clock.install()
    page.goto(serve(report).url)
    expect(page.locator("#notices")).to_contain_text("No predictions yet.")
    expect(page.locator("#model")).to_be_hidden()
    shown[0] = scenes.healthy()
    page.clock.fast_forward(3000)
    expect_matrix(page, scenes.healthy(), 0.5)
    expect(page.locator("#monitors")).to_contain_text("No alerts")
    shown.clear()
    page.clock.fast_forward(3000)
    expect(page.locator("#banners")).to_contain_text("out of date")


def test_users_text_stays_text(page, serve):
    page.goto(serve(report_of(scenes.marked_up())).url)
    expect_markup_as_text(page)


def test_a_report_stands_alone(page, tmp_path):
    report = scenes.marked_up().report
    first, *others = [alert for alert in report.verdict.alerts if alert.firing]
    ended = replace(first, firing=False, resolved_at_ms=first.fired_at_ms + 300_000)
    report = replace(report, verdict=replace(report.verdict, alerts=(ended, *others)))
    path = tmp_path / "report.html"
    path.write_text(html_report([report], MARKUP), encoding="utf-8")
    page.goto(path.as_uri())
    expect(page.locator("h1")).to_have_text(MARKUP)
    expect(page.locator("#past")).to_contain_text("5 min")
    expect_markup_as_text(page)
