import json
import os
import shutil

import pytest
from selenium import webdriver

FLAGS = (
    *("--headless=new", "--disable-gpu", "--disable-dev-shm-usage", "--disable-quic", "--no-first-run"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
)


@pytest.fixture(scope="session")
def browser():
    if not (driver := shutil.which("chromedriver")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs Chromium and chromedriver")
    options = webdriver.ChromeOptions()
    for flag in (*FLAGS, *["--no-sandbox"] * (os.geteuid() == 0)):  # As root, Chromium starts only without it.
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chrome:
        yield chrome


@pytest.fixture
def visit(browser):
    """Opens a page in a window of some width. The page must log no error, and ask for no other file."""
    visited = set()

    def open_page(path, width=1400, view=""):
        window = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", window)
        browser.get("about:blank")
        browser.get(path.as_uri() + view)
        visited.add(path.as_uri())
        return browser

    browser.get("about:blank")
    browser.get_log("performance")
    yield open_page
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": ""})
    assert browser.get_log("browser") == []
    events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
    asked = {event["params"]["request"]["url"] for event in events if event["method"] == "Network.requestWillBeSent"}
    assert {url for url in asked if not url.startswith(("data:", "blob:", "about:"))} == visited
