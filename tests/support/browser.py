"""Headless Chromium, from PATH."""

import json
import os
import shutil

from selenium import webdriver
from selenium.webdriver.support.ui import WebDriverWait


def is_installed():
    return bool(shutil.which("chromium") and shutil.which("chromedriver"))


def start():
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --window-size=1280,1500"
    for flag in flags.split() + (["--no-sandbox"] if os.geteuid() == 0 else []):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    return webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver")))


def wait_for_chart(driver, ending=""):
    def shown(_):
        name = driver.find_element("id", "chart").get_attribute("data-shown")
        return name and name.endswith(ending) and name

    return WebDriverWait(driver, 20, 0.02).until(shown)


def requested(driver):
    events = [json.loads(entry["message"])["message"] for entry in driver.get_log("performance")]
    return [e["params"]["request"]["url"] for e in events if e["method"] == "Network.requestWillBeSent"]
