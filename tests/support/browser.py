"""A real Chromium, for the tests of pages."""

from contextlib import contextmanager

from playwright.sync_api import sync_playwright
from support.tools import require


@contextmanager
def chromium():
    program = require("chromium", "chromium")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program) as browser:
        yield browser
