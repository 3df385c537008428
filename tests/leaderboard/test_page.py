"""The page in a real browser."""

import json
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver import Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select

from tests.results import ODD_NAMES, result, seeds, stored
from tests.support import ge2ae, save_image

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def browser():
    if not (driver := shutil.which("chromedriver")):
        pytest.skip("needs Chromium and chromedriver")
    options = webdriver.ChromeOptions()
    for flag in ("--headless=new", "--no-sandbox", "--disable-dev-shm-usage", "--disable-background-networking"):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chrome:
        yield chrome


@pytest.fixture
def page(browser, tmp_path):
    runs = [*seeds("mae", 9, 10), *seeds("ge2ae", 80, 81), *(result(20 + n, name) for n, name in enumerate(ODD_NAMES))]
    stored(tmp_path, *runs, result(5, "mae", task="knn"))
    folder = tmp_path / runs[2].run_key
    (folder / "config.py").write_text("name = '</script><img src=x>'")
    (folder / "curves.json").write_text('{"format_version": 1, "curves": {"loss": [[1, 2.0], [2, 1.0]]}}')
    save_image(folder / "samples/0.jpg")
    assert ge2ae("leaderboard", tmp_path, "--baseline", "mae", "--out", tmp_path / "board.html") == 0
    browser.get_log("performance")
    browser.get(address := (tmp_path / "board.html").as_uri())
    yield browser
    assert browser.get_log("browser") == []
    events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
    asked = {event["params"]["request"]["url"] for event in events if event["method"] == "Network.requestWillBeSent"}
    assert {url for url in asked if not url.startswith("data:")} == {address}


def sheet(page):
    return page.find_element(By.XPATH, "//section[h2='finetune on data']")


def names(page):
    return [cell.text for cell in sheet(page).find_elements(By.CSS_SELECTOR, "tbody th") if cell.is_displayed()]


def button(page, text):
    return sheet(page).find_element(By.XPATH, f".//button[starts-with(., '{text}')]")


def test_it_sorts_by_value_with_mouse_and_keyboard(page):
    best_first = ["ge2ae", *reversed(ODD_NAMES), "mae"]
    button(page, "encoder").click()
    assert names(page) != best_first
    button(page, "top1").click()
    assert names(page) == best_first
    button(page, "top1").send_keys(Keys.ENTER)
    assert names(page) == best_first[::-1]


def test_the_filter_narrows_tables_and_plot(page):
    Select(page.find_element(By.ID, "plot-table")).select_by_index(1)
    assert len(page.find_elements(By.CLASS_NAME, "point")) == 2 + len(ODD_NAMES)
    page.find_element(By.ID, "filter").send_keys("fine AE")
    assert names(page) == ["ge2ae", "mae"]
    assert len(page.find_elements(By.CLASS_NAME, "point")) == 2
    page.find_element(By.ID, "filter").send_keys("x")
    assert page.find_element(By.ID, "no-match").is_displayed()


def test_a_cell_opens_with_all_that_is_behind_it(page):
    button(page, "80.5 ± 0.7").send_keys(Keys.ENTER)
    dialog = page.find_element(By.ID, "details")
    dialog.find_element(By.TAG_NAME, "summary").click()
    for expected in ("transfer seed 1", "ge2ae train ", "name = '</script><img src=x>'"):
        assert expected in dialog.text
    assert len(dialog.find_elements(By.TAG_NAME, "polyline")) == 2
    assert [image.get_property("naturalWidth") for image in dialog.find_elements(By.TAG_NAME, "img")] == [8]
    page.switch_to.active_element.send_keys(Keys.ESCAPE)
    assert not dialog.is_displayed()


def test_it_fits_a_phone_in_light_and_dark(page):
    phone = {"width": 375, "height": 700, "deviceScaleFactor": 1, "mobile": False}
    page.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    page.refresh()
    assert page.execute_script("return document.documentElement.scrollWidth") <= 375
    page.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
    grounds = []
    for theme in ("light", "dark"):
        Select(page.find_element(By.ID, "theme")).select_by_value(theme)
        grounds.append(page.find_element(By.TAG_NAME, "body").value_of_css_property("background-color"))
    assert grounds == ["rgba(255, 255, 255, 1)", "rgba(20, 23, 28, 1)"]
