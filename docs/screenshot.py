"""Makes `docs/dashboard.png` from `hedgerow demo`. Needs chromium on PATH.

python -m docs.screenshot
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from tests.dashboard.chromium import chromium, wait_until_drawn
from tests.servers import Server

SESSION, WIDTH, MARGIN = "demo-power-price", 1280, 15


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, Server(folder) as server, chromium() as browser:
        subprocess.run([sys.executable, "-m", "hedgerow", "demo", "--url", server.url], env=server.env, check=True)
        page = browser.new_page(viewport={"width": WIDTH, "height": 1400}, device_scale_factor=1.5)
        page.goto(f"{server.url}/#/sessions/{SESSION}")
        wait_until_drawn(page)
        bottom = page.locator("[data-name=lead]").evaluate("card => card.getBoundingClientRect().bottom")
        clip = {"x": 0, "y": 0, "width": WIDTH, "height": bottom + MARGIN}
        page.screenshot(path=Path(__file__).with_name("dashboard.png"), clip=clip)


if __name__ == "__main__":
    main()
