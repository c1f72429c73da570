"""The HTML pages, in a real browser that may load nothing but the page itself."""

import dataclasses
import os
import shutil

import pytest

from losscheck._core.words import printable
from losscheck._reports.html.analysis import analysis_html
from losscheck._reports.html.scan import scan_html
from losscheck._reports.view.report import AnalysisView
from tests.reports import made

FLAGS = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not os.environ.get("LOSSCHECK_REQUIRE_BROWSER"):
        pytest.importorskip("playwright")
        if chromium is None:
            pytest.skip("chromium is not on PATH")
    assert chromium, "LOSSCHECK_REQUIRE_BROWSER is set, but chromium is not on PATH"
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=FLAGS.split())


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a page. A script error, a dialog or any request for something else fails the test."""
    page, file, faults = browser.new_page(offline=True), tmp_path / "page.html", []
    page.on("pageerror", faults.append)
    page.on("dialog", lambda dialog: (faults.append(dialog), dialog.dismiss()))
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("request", lambda request: request.url != file.as_uri() and faults.append(request.url))

    def open_page(text):
        file.write_text(text, encoding="utf-8")
        page.goto(file.as_uri())
        page.wait_for_selector(".js-plotly-plot .cartesianlayer")
        return page

    yield open_page
    page.close()
    assert not faults


def of_chart(page, expression, selector=".chart"):
    return page.locator(selector).first.evaluate(f"chart => {expression}")


def names(page):
    return page.locator("#runs > tbody:not([hidden]) .name").all_inner_texts()


def test_the_page_explains_the_run_and_its_panels_zoom_together(visit):
    page = visit(analysis_html(AnalysisView([made.diverged()])))
    assert "The loss diverged at step 401" in page.inner_text("h1")
    for part in ("grad_norm rose 30× first", "--learning_rate 0.001", "checkpoint-300", "first sign"):
        assert part in page.inner_text(".event")
    assert of_chart(page, "Object.keys(chart._fullLayout._plots)") == ["xy", "xy2", "xy3"]

    box = page.locator(".nsewdrag").last
    box.scroll_into_view_if_needed()
    area = box.bounding_box()
    page.mouse.move(area["x"] + area["width"] * 0.5, area["y"] + 20)
    page.mouse.down()
    page.mouse.move(area["x"] + area["width"] * 0.75, area["y"] + 20, steps=4)
    page.mouse.up()
    assert of_chart(page, "chart.layout.xaxis.range") == pytest.approx([300, 453], abs=5)

    page.click("[data-zoom='2']")
    assert of_chart(page, "chart.layout.xaxis.range") == pytest.approx([531, 556], abs=1)


def test_a_million_points_are_thinned_but_for_the_spike_and_its_window(visit):
    report = made.spiked(1_000_000, at=654_321)
    trace = of_chart(
        visit(analysis_html(AnalysisView([report]))), "({x: chart.data[0].x, y: chart.data[0].y})"
    )
    assert len(trace["x"]) < 5000
    assert max(trace["y"]) == pytest.approx(report.events[0].peak, rel=1e-5)
    assert set(range(654_302, 654_328)) <= set(trace["x"])


def test_restarted_steps_keep_their_numbers_on_the_axis(visit):
    page = visit(analysis_html(AnalysisView([made.restarted()])))
    assert page.locator(".xtick").all_text_contents() == list("1234512345")


def test_any_run_is_drawn_and_its_text_stays_text(visit):
    page = visit(analysis_html(AnalysisView([make() for make in made.AWKWARD.values()])))
    for chart in page.locator(".chart").all():
        chart.scroll_into_view_if_needed()
        chart.locator(".cartesianlayer").wait_for()
    assert page.locator("img").count() == 0
    assert page.locator(".ytitle").last.text_content() == printable(made.HOSTILE)


def test_a_scan_of_1000_runs_filters_sorts_and_opens(visit):
    scan = made.scan_of(
        made.diverged(), made.hostile(), made.spiked(), made.healthy(), skipped=[("a", "empty")]
    )
    calm = [dataclasses.replace(scan.runs[-1], name=f"calm{number}") for number in range(997)]
    page = visit(scan_html(dataclasses.replace(scan, runs=(*scan.runs[:-1], *calm), findings=("A rate.",))))
    assert page.inner_text("h1") == "1,000 runs: 2 failed, 1 unstable, 997 healthy. 1 log skipped."
    assert (page.inner_text("#findings"), page.inner_text("#skipped li")) == ("A rate.", "a: empty")
    assert len(names(page)) == 200
    page.click("#more")
    assert len(names(page)) == 600

    page.fill("[name=text]", "CALM996")
    assert names(page) == ["calm996"]
    page.fill("[name=text]", "nothing")
    assert names(page) == []
    page.fill("[name=text]", "")
    page.select_option("[name=verdict]", "failed")
    assert of_chart(page, "chart.data.length", "#overlay") == 2

    page.click("text=Last step")
    page.click("text=Last step")
    assert names(page) == [printable(made.HOSTILE), "sweep/lr3e-3"]
    page.click("text=Last loss")
    assert names(page)[0] == "sweep/lr3e-3"

    page.select_option("[name=cause]", "lr_too_high")
    page.click("button:text('sweep/lr3e-3')")
    page.wait_for_selector(".detail .cartesianlayer")
    assert "--learning_rate 0.001" in page.inner_text(".detail")
    assert page.locator("img").count() == 0


def test_a_scan_page_with_no_runs_opens(visit):
    assert visit(scan_html(made.scan_of())).inner_text("h1") == "No runs."
