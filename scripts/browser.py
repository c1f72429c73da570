"""Headless Chromium with no network, for the tests and the manual's pictures."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from playwright.sync_api import Page

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)
PATIENCE_MS = 120_000
"""On a busy machine, the first visit alone can pass Playwright's 30 s."""


@contextmanager
def open_tab() -> Iterator["Page"]:
    from playwright.sync_api import sync_playwright

    if CHROMIUM is None:
        raise RuntimeError("chromium is not on PATH")
    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS.split()).new_page(offline=True)
        tab.set_default_timeout(PATIENCE_MS)
        yield tab
