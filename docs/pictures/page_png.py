"""Run this file to make page.png from the demo's page, with Chromium from PATH."""

import contextlib
import io
import re
import shutil
import time
from pathlib import Path

from PIL import Image
from playwright.sync_api import Page, sync_playwright

from admit.demo.lab import Lab
from admit.demo.sandbox import Sandbox

SIZE = {"width": 1366, "height": 1156}
WANTED = (
    ": language notebook",
    "orphaned",
    "over its share",
    "1 kept",
    r"\d+ failed",
    "outside use",
)
WANTED += ("[23] free",)
UNKNOWN_LOAD = r"Load\s+\?"


def wait_until_busy(lab: Lab, page: Page) -> None:
    for _ in range(120):
        time.sleep(1)
        lab.advance()
        text = page.inner_text("body")
        has_all = all(re.search(pattern, text) for pattern in WANTED)
        if has_all and not re.search(UNKNOWN_LOAD, text):
            return
    raise SystemExit(f"the demo never showed all of {WANTED}; it ended with:\n{text}")


with contextlib.closing(Sandbox()) as sandbox, sync_playwright() as playwright:
    lab = Lab(sandbox)
    lab.start()
    browser = playwright.chromium.launch(
        executable_path=shutil.which("chromium"), args=["--disable-lcd-text"]
    )
    page = browser.new_page(viewport=SIZE, color_scheme="light")
    page.goto(f"http://{lab.exporters['node1']}/")
    wait_until_busy(lab, page)
    picture = Image.open(io.BytesIO(page.screenshot())).convert("RGB")
small = picture.quantize(method=Image.Quantize.MAXCOVERAGE, kmeans=1, dither=Image.Dither.NONE)
small.save(Path(__file__).with_name("page.png"), optimize=True)
