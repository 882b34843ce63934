"""The report, in a real browser."""

import os
import shutil
import warnings

import pytest
from selenium.webdriver import ActionChains
from selenium.webdriver.support.ui import Select, WebDriverWait

from stepgrid import LocalCheckpoints, evaluate
from stepgrid.cli._main import main

from support import browser, tiny

HOSTILE = "</script><img src=x onerror=\"document.title='broken'\">$$"
ALL_TEXT = """
const text = (node) => node.nodeType === 3 ? node.data
  : [...(node.shadowRoot ?? node).childNodes].filter((n) => !/SCRIPT|STYLE/.test(n.tagName))
    .map(text).join(" ");
return text(document.body);
"""
FIRST_POINT = """
const plot = [...Bokeh.index].findLast((view) => view.frame);
const box = plot.el.getBoundingClientRect();
const {x, y} = plot.model.renderers.at(-1).data_source.data;
return [box.left + plot.frame.x_scale.compute(x[0]), box.top + plot.frame.y_scale.compute(y[0]), y[0]];
"""


@pytest.fixture(scope="module")
def driver():
    if not browser.is_installed():
        (pytest.fail if os.environ.get("STEPGRID_REQUIRE_TEST_DATA") else pytest.skip)(
            "chromium and chromedriver are not on PATH"
        )
    with browser.start() as started:
        yield started


def show(driver, results):
    page = results / "report.html"
    assert main(["report", str(results), "--output", str(page)]) == 0
    browser.requested(driver)
    driver.get(page.as_uri())
    browser.wait_for_chart(driver)
    return page


def text(driver, element):
    return driver.find_element("id", element).get_attribute("textContent")


def test_menus_hover_warnings_and_hostile_labels(driver, tmp_path):
    def fails(_):
        raise ValueError(HOSTILE)

    folder = tiny.run(tmp_path / "run")
    shutil.copytree(folder / "checkpoint-200", folder / "checkpoint-300")
    (tmp_path / "ties.csv").write_text(f"question,choices,answer\n{'The cat sat. ' * 60}It,a|a,0\n")
    with warnings.catch_warnings(action="ignore"):
        tasks = {HOSTILE: "agreement", "fails": fails, "ties": tmp_path / "ties.csv"}
        dataset = evaluate(LocalCheckpoints(folder, family=HOSTILE), tasks, tmp_path / "out", limit=8)
    page = show(driver, tmp_path / "out")

    Select(driver.find_element("id", "metric")).select_by_visible_text("margin")
    assert browser.wait_for_chart(driver, "margin") == f"{HOSTILE}[limit=8]/margin"
    x, y, value = driver.execute_script(FIRST_POINT)
    assert value == pytest.approx(dataset["margin"].values.ravel()[0], rel=1e-5)
    mouse = ActionChains(driver)
    mouse.w3c_actions.pointer_action.move_to_location(x, y)
    mouse.perform()
    WebDriverWait(driver, 10).until(lambda _: str(value) in driver.execute_script(ALL_TEXT))
    Select(driver.find_element("id", "task")).select_by_index(1)
    browser.wait_for_chart(driver, "ties[limit=8]/margin")

    assert all(HOSTILE in text(driver, element) for element in ("failures", "emergence", "legend", "task"))
    assert all(sign in text(driver, "warnings") for sign in ("tie on", "truncated", "identical weight file"))
    assert all(sign in text(driver, "settings") for sign in ("limit=8", "lm_eval_version", "float32"))
    assert (driver.find_elements("tag name", "img"), driver.title) == ([], "out: stepgrid report")
    assert [url for url in browser.requested(driver) if not url.startswith(("data:", "blob:"))] == [
        page.as_uri()
    ]
    assert [entry for entry in driver.get_log("browser") if entry["level"] == "SEVERE"] == []


def test_the_pythia_papers_report_finds_the_decline_and_the_twins(driver, shared, tmp_path):
    assert main(["import", str(shared / "published/pythia"), "--output", str(tmp_path)]) == 0
    assert show(driver, tmp_path).stat().st_size < 10**7
    assert len(Select(driver.find_element("id", "task")).options) == 87
    assert "pythia 70m, seed 0lambada_openai" in text(driver, "declines")
    assert "pythia-deduped/2.8b/seed0 has exactly the scores of pythia/2.8b/seed0" in text(driver, "warnings")
