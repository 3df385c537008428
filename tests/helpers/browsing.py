"""What a reader sees of the leaderboard's page, and does with it."""

from selenium.webdriver import Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select


def find(page, selector):
    return page.find_element(By.CSS_SELECTOR, selector)


def shown(page, selector):
    script = "return [...document.querySelectorAll(arguments[0])].filter((node) => node.checkVisibility())"
    return page.execute_script(script, selector)


def texts(page, selector):
    return page.execute_script("return arguments[0].map((node) => node.textContent)", shown(page, selector))


def boxes(page, selector):
    return page.execute_script(
        "return arguments[0].map((n) => n.getBoundingClientRect().toJSON())", shown(page, selector)
    )


def menu(page, name):
    return Select(find(page, f"#{name}"))


def choices(page, name):
    return [option.text for option in menu(page, name).options]


def type_filter(page, text):
    find(page, "#filter").send_keys(Keys.CONTROL, "a", Keys.NULL, text or Keys.DELETE)


def button(page, title, text):
    return page.find_element(By.XPATH, f"//section[h2='{title}']//button[starts-with(., '{text}')]")


def names(page, title):
    rows = page.find_elements(By.XPATH, f"//section[h2='{title}']//tbody/tr[not(@hidden)]/th")
    return [row.get_property("textContent") for row in rows]


def cut_off(page):
    """Return the headings of the tables that are wider than their place."""
    wide = [
        node for node in shown(page, ".scroll") if node.get_property("scrollWidth") > node.get_property("clientWidth")
    ]
    return [node.find_element(By.XPATH, "../*[1]").text for node in wide]


def centre(box):
    return box["left"] + box["width"] / 2, box["top"] + box["height"] / 2


def click_at(page, x, y):
    """Click at a place in the window, whatever lies there."""
    page.execute_cdp_cmd("Input.dispatchMouseEvent", {"type": "mouseMoved", "x": x, "y": y})
    for kind in ("mousePressed", "mouseReleased"):
        page.execute_cdp_cmd(
            "Input.dispatchMouseEvent", {"type": kind, "x": x, "y": y, "button": "left", "clickCount": 1}
        )


def tap_at(page, x, y):
    """Touch a place in a phone's window with a finger, and wait for the click that follows."""
    page.execute_script("window.clicked = new Promise((done) => addEventListener('click', () => done(), {once: true}))")
    finger = {"x": x, "y": y, "radiusX": 12, "radiusY": 12}
    page.execute_cdp_cmd("Input.dispatchTouchEvent", {"type": "touchStart", "touchPoints": [finger]})
    page.execute_cdp_cmd("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    page.execute_script("return window.clicked")
