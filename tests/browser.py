"""A real browser, for the tests of the pages."""

import contextlib
import shutil

import pytest

FLAGS = "gpu quic background-networking component-update sync"


@contextlib.contextmanager
def new_tab(**options):
    """A tab, with the `requests` that it has made. An error on its console fails the test."""
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("There is no chromium on PATH.")
    with playwright.sync_playwright() as tools:
        browser = tools.chromium.launch(executable_path=chromium, args=[f"--disable-{flag}" for flag in FLAGS.split()])
        tab = browser.new_page(**options)
        tab.requests = []
        errors = []
        tab.on("request", lambda request: tab.requests.append(request.url))
        tab.on("console", lambda message: errors.append(message.text))
        tab.on("pageerror", errors.append)
        yield tab
        assert not errors
