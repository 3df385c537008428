import json
from dataclasses import replace

import pytest

from tests.helpers.results import ODD_NAMES, result, seeds, stored
from tests.helpers.support import ge2ae


@pytest.fixture
def visit(browser):
    """Open a page in a window of some width. The page must log no error, and ask for no other file."""
    visited = set()

    def open_page(path, width=1400, view="", height=900, is_phone=False):
        window = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": is_phone}
        browser.execute_cdp_cmd("Emulation.setTouchEmulationEnabled", {"enabled": is_phone})
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", window)
        browser.get("about:blank")
        browser.get(path.as_uri() + view)
        visited.add(path.as_uri())
        return browser

    browser.get("about:blank")
    browser.get_log("performance")
    browser.get_log("browser")
    yield open_page
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": ""})
    assert browser.get_log("browser") == []
    events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
    asked = {event["params"]["request"]["url"] for event in events if event["method"] == "Network.requestWillBeSent"}
    assert {url for url in asked if not url.startswith(("data:", "blob:", "about:"))} == visited


@pytest.fixture
def rendered(tmp_path):
    runs = stored(tmp_path / "runs", *(result(1, name, data=name) for name in ODD_NAMES))

    def render(suffix, *flags):
        assert ge2ae("leaderboard", runs, "--out", tmp_path / f"board.{suffix}", *flags) == 0
        return (tmp_path / f"board.{suffix}").read_text(encoding="utf-8-sig")

    return render


@pytest.fixture
def comparison(tmp_path):
    scores = {"a": 90, "b": 60, "c": 30}
    places = [{"task": "knn"}, {"task": "linear"}, {"task": "knn", "data": "x:y"}]
    runs = [run for where in places for name, s in scores.items() for run in seeds(name, s, s + 1, s + 2, **where)]
    return stored(tmp_path / "runs", *(replace(run, metrics=run.metrics | {"top5": 99.0}) for run in runs))
