"""The machine's own Chromium, kept off the network, for tests, benchmarks and the screenshot."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

PATH = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextmanager
def chromium():
    if PATH is None:
        raise RuntimeError("There is no chromium on PATH.")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=PATH, args=FLAGS) as browser:
        yield browser


def wait_until_drawn(page):
    page.locator(".chart").first.wait_for()
    for chart in page.locator(".chart:visible").all():
        chart.locator(".xtick").first.wait_for(state="attached")
