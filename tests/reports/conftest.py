"""A real browser, which may load nothing but the page under test."""

import os
import shutil

import pytest

FLAGS = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)
PATIENCE_MS = 120_000
"""On a busy machine, the first visit alone can pass Playwright's 30 s."""


@pytest.fixture(scope="module")
def tab():
    """The tests of a file share it, as a new one costs five times as much as a visit."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if os.environ.get("LOSSCHECK_REQUIRE_BROWSER") != "1":
        pytest.importorskip("playwright")
        if chromium is None:
            pytest.skip("chromium is not on PATH")
    assert chromium, "LOSSCHECK_REQUIRE_BROWSER is set, but chromium is not on PATH"
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=FLAGS.split()).new_page(offline=True)
        page.set_default_timeout(PATIENCE_MS)
        yield page


@pytest.fixture
def visit(tab, tmp_path):
    """Opens a page. A script error, a dialog or any request for something else fails the test."""
    file, faults = tmp_path / "page.html", []
    listeners = {
        "pageerror": lambda error: faults.append(error),
        "dialog": lambda dialog: (faults.append(dialog), dialog.dismiss()),
        "console": lambda message: message.type == "error" and faults.append(message.text),
        "request": lambda request: request.url != file.as_uri() and faults.append(request.url),
    }
    for name, listener in listeners.items():
        tab.on(name, listener)

    def open_page(text, width=1280, scheme="light", ready=".js-plotly-plot .cartesianlayer"):
        file.write_text(text, encoding="utf-8")
        tab.set_viewport_size({"width": width, "height": 800})
        tab.emulate_media(color_scheme=scheme)
        tab.mouse.move(0, 0)
        tab.goto(file.as_uri())
        tab.wait_for_selector(ready)
        return tab

    yield open_page
    for name, listener in listeners.items():
        tab.remove_listener(name, listener)
    assert not faults
