"""Takes the README's picture: the top of the page of `results/picture/`, down to its plots.

python -m results.picture            writes docs/leaderboard.png
"""

import argparse
import base64
import shutil
import sys
import tempfile
from pathlib import Path

from selenium.webdriver import Chrome

from ge2ae.cli import main as ge2ae
from results.records import PICTURE_RECORDS, RESULTS
from tools.chromium import start_chromium

PICTURE = RESULTS.parent / "docs/leaderboard.png"
BASELINE = "resnet-50"
WINDOW = {"width": 1100, "height": 2000, "deviceScaleFactor": 1, "mobile": False}
MARGIN = 12


def take_picture(browser: Chrome, folder: Path) -> bytes:
    """Write the page into a folder, open it, and return its top as PNG."""
    page = folder / "leaderboard.html"
    if status := ge2ae(["leaderboard", str(PICTURE_RECORDS), "--baseline", BASELINE, "--out", str(page)]):
        sys.exit(status)
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", WINDOW)
    browser.execute_cdp_cmd("Emulation.setScrollbarsHidden", {"hidden": True})
    browser.get(page.as_uri())
    bottom = browser.execute_script("return document.getElementById('cost').getBoundingClientRect().bottom")
    clip = {"x": 0, "y": 0, "width": WINDOW["width"], "height": round(bottom) + MARGIN, "scale": 1}
    picture = browser.execute_cdp_cmd("Page.captureScreenshot", {"clip": clip})
    browser.execute_cdp_cmd("Emulation.setScrollbarsHidden", {"hidden": False})
    return base64.b64decode(picture["data"])


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter).parse_args()
    driver = shutil.which("chromedriver") or sys.exit("The picture needs Chromium and chromedriver.")
    with start_chromium(driver) as chromium, tempfile.TemporaryDirectory() as scratch:
        PICTURE.write_bytes(take_picture(chromium, Path(scratch)))
