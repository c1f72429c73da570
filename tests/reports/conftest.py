"""A real browser, which may load nothing but the page under test."""

import os

import pytest

from scripts.browser import CHROMIUM, open_tab


@pytest.fixture(scope="module")
def tab():
    """The tests of a file share it, as a new one costs five times as much as a visit."""
    if os.environ.get("LOSSCHECK_REQUIRE_BROWSER") != "1":
        pytest.importorskip("playwright")
        if CHROMIUM is None:
            pytest.skip("chromium is not on PATH")
    with open_tab() as opened:
        yield opened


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
