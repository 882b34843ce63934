"""Headless Chromium or Firefox, from PATH."""

import json
import os
import shutil

from selenium import webdriver
from selenium.webdriver.support.ui import WebDriverWait

PROGRAMS = {"chromium": ("chromium", "chromedriver"), "firefox": ("firefox-esr", "geckodriver")}


def is_installed(name="chromium"):
    return all(map(shutil.which, PROGRAMS[name]))


def start(name="chromium", downloads=""):
    program, driver = map(shutil.which, PROGRAMS[name])
    if name == "firefox":
        options = webdriver.FirefoxOptions()
        options.binary_location = program
        for flag in "--headless --width=1280 --height=1500".split():
            options.add_argument(flag)
        options.set_preference("browser.download.folderList", 2)
        options.set_preference("browser.download.dir", str(downloads))
        return webdriver.Firefox(options, webdriver.FirefoxService(driver))
    options = webdriver.ChromeOptions()
    options.binary_location = program
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --window-size=1280,1500"
    for flag in flags.split() + (["--no-sandbox"] if os.geteuid() == 0 else []):
        options.add_argument(flag)
    options.add_experimental_option("prefs", {"download.default_directory": str(downloads)})
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    return webdriver.Chrome(options, webdriver.ChromeService(driver))


def become_a_phone(driver, is_phone=True):
    """Only Chromium can."""
    if is_phone:
        screen = {"width": 390, "height": 844, "deviceScaleFactor": 1, "mobile": True}
        driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    else:
        driver.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
    driver.execute_cdp_cmd("Emulation.setTouchEmulationEnabled", {"enabled": is_phone})


def wait_for_chart(driver, ending=""):
    """Until the chart shows what the address asks for."""

    def shown(_):
        name = driver.execute_script(
            "const {shown, view} = document.getElementById('chart').dataset;"
            "return view === location.hash && shown"
        )
        return name and name.endswith(ending) and name

    return WebDriverWait(driver, 20, 0.02).until(shown)


def requested(driver):
    events = [json.loads(entry["message"])["message"] for entry in driver.get_log("performance")]
    return [e["params"]["request"]["url"] for e in events if e["method"] == "Network.requestWillBeSent"]
