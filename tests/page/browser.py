"""Headless Chromium, and a tab that notes whatever the page should never do."""

import contextlib
import os
import shutil
from pathlib import Path
from urllib.parse import urlsplit

from playwright.sync_api import sync_playwright

from support import until

PHONE, DESKTOP = {"width": 360, "height": 740}, {"width": 1366, "height": 768}
WALL = {"width": 1920, "height": 1080}
LOOKS = (WALL, "dark"), (PHONE, "dark"), (DESKTOP, "dark"), (PHONE, "light"), (DESKTOP, "light")
_STICKING_OUT = """[...document.querySelectorAll(
    "body, header *, .offer, .tile, .rows > li, .entry, h3")]
    .filter((e) => e.getBoundingClientRect().right > innerWidth + 1).map((e) => e.outerHTML)"""
_IN_VIEW = """(e) => new Promise((resolve) =>
    new IntersectionObserver(([seen]) => resolve(seen.intersectionRatio > 0.99)).observe(e))"""


@contextlib.contextmanager
def chromium():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "these tests need chromium on PATH; tests/run installs it"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program)
        with contextlib.closing(browser):
            yield browser


class Tab:
    def __init__(self, browser, **options):
        self.page = browser.new_page(viewport=DESKTOP, **options)
        self.requests, self.errors = [], []
        self.page.on("request", lambda request: self.requests.append(request.url))
        self.page.on("pageerror", lambda error: self.errors.append(str(error)))
        self.page.on("dialog", lambda dialog: self.errors.append(dialog.message))
        self.page.on("console", self._note)

    def open(self, url):
        self.page.goto(url)
        return self.shows(".where", "Where can I run?")

    def filter(self, name):
        return self.page.get_by_role("combobox", name=name, exact=True)

    def texts(self, selector):
        """Each match's text as it is drawn, on one line."""
        return [" ".join(text.split()) for text in self.page.locator(selector).all_inner_texts()]

    def text(self, selector):
        return " | ".join(self.texts(selector))

    def shows(self, selector, words):
        until(lambda: words in self.text(selector), what=lambda: (self.text("body"), self.errors))
        return self

    def is_in_view(self, locator):
        """Whether all of it is on the first screen, and no ancestor cuts it off."""
        return locator.evaluate(_IN_VIEW)

    def fits(self, name):
        """Check each look for sideways scrolling. $PAGE_SCREENSHOTS is a folder for pictures."""
        for size, scheme in LOOKS:
            self.page.set_viewport_size(size)
            self.page.emulate_media(color_scheme=scheme)
            assert self.page.evaluate(_STICKING_OUT) == []
            assert self.page.evaluate("document.documentElement.scrollWidth") <= size["width"]
            if folder := os.environ.get("PAGE_SCREENSHOTS"):
                self.page.screenshot(path=Path(folder, f"{name}-{size['width']}-{scheme}.png"))

    def close(self):
        self.page.close()
        assert self.errors == []
        assert len({urlsplit(url).netloc for url in self.requests}) == 1, self.requests

    def _note(self, message):
        """A breach of the content security policy shows here. So does a dead exporter."""
        is_status = message.location.get("url", "").endswith("/status.json")
        if message.type == "error" and not is_status:
            self.errors.append(message.text)
