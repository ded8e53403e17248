"""Redraw explore.png: python docs/explore.py. It needs Playwright, and chromium on the PATH."""

import shutil
from pathlib import Path

from playwright.sync_api import sync_playwright

import gaussgm as gm

J = [[1, -0.4, 0.2, 0], [-0.4, 1, -0.3, -0.25], [0.2, -0.3, 1, -0.3], [0, -0.25, -0.3, 1]]
model = gm.GaussianGraph.from_information([1, 2, -1, 1], J, labels=list("abcd"))
html = gm.explore(model, pos={"a": (0, 0), "b": (1, 0.7), "c": (1, -0.7), "d": (2, 0)}).html

with sync_playwright() as driver:
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
    page = browser.new_page(viewport={"width": 1280, "height": 780}, device_scale_factor=1.25, reduced_motion="reduce")
    page.set_content(html)
    page.fill("#slider", "3")
    page.get_by_role("button", name="Open the message b → a").click()
    page.screenshot(path=Path(__file__).with_suffix(".png"))
