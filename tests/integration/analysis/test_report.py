"""The report, in a real browser."""

import os
import shutil
import warnings
from contextlib import suppress
from types import SimpleNamespace

import pytest
from selenium.common.exceptions import TimeoutException
from selenium.webdriver import ActionChains
from selenium.webdriver.support.ui import Select, WebDriverWait

from stepgrid import LocalCheckpoints, evaluate
from stepgrid.cli import main
from stepgrid.measures import HeadScores, TextLoss

from support import browser, tiny

HOSTILE = "</script><img src=x onerror=\"document.title='broken'\">$$"
ALL_TEXT = """
const text = (node) => node.nodeType === 3 ? node.data
  : [...(node.shadowRoot ?? node).childNodes].filter((n) => !/SCRIPT|STYLE/.test(n.tagName))
    .map(text).join(" ");
return text(document.body);
"""
PANELS = """
return [...Bokeh.index].filter((view) => view.frame).map((view) => view.model.renderers
  .filter((renderer) => renderer.glyph.type === "Line")
  .map((line) => [line.data_source.data.y[0], line.glyph.line_color.value]));
"""
FIRST_POINT = """
const plot = [...Bokeh.index].findLast((view) => view.frame);
plot.el.scrollIntoView({block: "center"});
const box = plot.el.getBoundingClientRect();
const {x, y} = plot.model.renderers.at(-1).data_source.data;
return [box.left + plot.frame.x_scale.compute(x[0]), box.top + plot.frame.y_scale.compute(y[0]), y[0]];
"""
VISIBLE_ROWS = """
return [...document.querySelectorAll(`#${arguments[0]} tbody tr`)].filter((row) => row.checkVisibility())
  .map((row) => row.cells[0].firstChild.textContent);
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


@pytest.fixture(scope="module")
def visit(driver, tmp_path_factory):
    """One visit to a report with hostile labels, which uses both menus and hovers over a point."""
    tmp_path = tmp_path_factory.mktemp("report")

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
    first_chart = browser.wait_for_chart(driver, "margin")
    x, y, value = driver.execute_script(FIRST_POINT)
    mouse = ActionChains(driver)
    mouse.w3c_actions.pointer_action.move_to_location(x, y)
    mouse.perform()
    with suppress(TimeoutException):
        WebDriverWait(driver, 10).until(lambda _: str(value) in driver.execute_script(ALL_TEXT))
    hovering = driver.execute_script(ALL_TEXT)
    Select(driver.find_element("id", "task")).select_by_index(1)
    return SimpleNamespace(
        page=page,
        dataset=dataset,
        first_chart=first_chart,
        first_value=value,
        hovering=hovering,
        second_chart=browser.wait_for_chart(driver, "ties[limit=8]/margin"),
        texts={
            name: text(driver, name)
            for name in ("failures", "overview", "legend", "task", "warnings", "settings")
        },
        images=driver.find_elements("tag name", "img"),
        title=driver.title,
        requested=browser.requested(driver),
        log=driver.get_log("browser"),
    )


def test_the_menu_of_metrics_changes_the_chart(visit):
    assert visit.first_chart == f"{HOSTILE}[limit=8]/margin"


def test_the_menu_of_tasks_changes_the_chart(visit):
    assert visit.second_chart.endswith("ties[limit=8]/margin")


def test_the_chart_has_the_datasets_values(visit):
    assert visit.first_value == pytest.approx(visit.dataset["margin"].values.ravel()[0], rel=1e-5)


def test_hovering_over_a_point_shows_its_value(visit):
    assert str(visit.first_value) in visit.hovering


@pytest.mark.parametrize("element", ["failures", "overview", "legend", "task"])
def test_a_hostile_label_is_shown_as_text(visit, element):
    assert HOSTILE in visit.texts[element]


def test_a_hostile_label_adds_no_element_and_runs_no_script(visit):
    assert (visit.images, visit.title) == ([], "out: stepgrid report")


@pytest.mark.parametrize("sign", ["tie on", "truncated", "identical weight file"])
def test_a_doubtful_result_is_warned_of(visit, sign):
    assert sign in visit.texts["warnings"]


@pytest.mark.parametrize("sign", ["limit=8", "lm_eval_version", "float32"])
def test_the_settings_are_shown(visit, sign):
    assert sign in visit.texts["settings"]


def test_the_page_requests_nothing_but_itself(visit):
    assert [url for url in visit.requested if not url.startswith(("data:", "blob:"))] == [visit.page.as_uri()]


def test_the_browser_logs_no_error(visit):
    assert [entry for entry in visit.log if entry["level"] == "SEVERE"] == []


@pytest.fixture(scope="module")
def paper(driver, shared, tmp_path_factory):
    """The report of the Pythia paper's results."""
    tmp_path = tmp_path_factory.mktemp("paper")
    assert main(["import", str(shared / "published/pythia"), "--output", str(tmp_path)]) == 0
    page = show(driver, tmp_path)
    folded = driver.execute_script(VISIBLE_ROWS, "overview")
    driver.execute_script("document.querySelectorAll('button.fold').forEach((button) => button.click())")
    return SimpleNamespace(
        page=page,
        folded=folded,
        unfolded=driver.execute_script(VISIBLE_ROWS, "overview"),
        tasks=len(Select(driver.find_element("id", "task")).options),
        declines=text(driver, "declines"),
        warnings=text(driver, "warnings"),
    )


def test_the_papers_report_is_under_ten_megabytes(paper):
    assert paper.page.stat().st_size < 10**7


def test_the_papers_report_offers_every_task(paper):
    assert paper.tasks == 87


def test_the_papers_report_finds_the_decline(paper):
    assert "pythia 70m, seed 0lambada_openai" in paper.declines


def test_the_papers_report_finds_the_twins(paper):
    assert "pythia-deduped/2.8b/seed0 has exactly the scores of pythia/2.8b/seed0" in paper.warnings


@pytest.fixture(scope="module")
def reading(driver, tmp_path_factory):
    """A reader sorts the overview, and clicks a task. The tasks' names are not in the order of learning."""
    tmp_path = tmp_path_factory.mktemp("findings")
    curves = {
        "a_flat": [0.3, 0.31, 0.3, 0.3],
        "b_late": [0.3, 0.3, 0.3, 0.9],
        "piqa": [0.5, 0.7, 0.7, 0.7],
        "wsc": [0.8, 0.8, 0.78, 0.75],  # Far above chance without any training.
    }
    rows = [
        f"{task},{step},{value},0.01"
        for task, curve in curves.items()
        for step, value in zip((0, 10, 100, 1000), curve, strict=True)
    ]
    (tmp_path / "scores.csv").write_text("\n".join(["task,step,acc,acc_stderr", *rows]))
    assert main(["import", str(tmp_path / "scores.csv"), "--output", str(tmp_path / "out")]) == 0
    show(driver, tmp_path / "out")
    seen = SimpleNamespace(
        overview=driver.execute_script(VISIBLE_ROWS, "overview"),
        emergence=driver.execute_script(VISIBLE_ROWS, "emergence"),
        findings=text(driver, "findings"),
        captions={"piqa": text(driver, "caption")},
        sorted_by_last=[],
    )
    for _ in "ascending", "descending":
        driver.find_element("xpath", "//table[@id='overview']//button[.='Last']").click()
        seen.sorted_by_last.append(driver.execute_script(VISIBLE_ROWS, "overview"))
    driver.find_element("link text", "b_late").click()
    browser.wait_for_chart(driver, "b_late/acc")
    seen.captions["b_late"] = text(driver, "caption")
    return seen


def test_the_overview_has_every_task_in_the_order_of_learning(reading):
    assert reading.overview == ["piqa", "b_late", "a_flat", "wsc"]
    assert "2 of 4 tasks were learned, the earliest being piqa, from step 10." in " ".join(
        reading.findings.split()
    )


def test_a_task_that_was_never_learned_is_left_out_of_emergence(reading):
    assert reading.emergence == ["piqa", "b_late"]


def test_a_heading_sorts_its_table_each_way_in_turn(reading):
    ascending = ["a_flat", "piqa", "wsc", "b_late"]
    assert reading.sorted_by_last == [ascending, ascending[::-1]]


def test_a_chance_line_is_mentioned_only_where_there_is_one(reading):
    assert {task: "chance" in caption for task, caption in reading.captions.items()} == {
        "piqa": True,
        "b_late": False,
    }


def test_members_are_folded_under_their_group_until_it_is_opened(paper):
    assert not [task for task in paper.folded if task.startswith("crows_pairs_english_")]
    assert {"crows_pairs_english_age"} <= set(paper.unfolded) - set(paper.folded)


def test_arrays_are_pictured_unless_they_are_huge(driver, run, tmp_path):
    (tmp_path / "long.txt").write_text(tiny.TEXT * 150)
    tasks = {
        HOSTILE: HeadScores(length=4, sequences=2),
        "loss": TextLoss(tmp_path / "long.txt", by_token=True),
    }
    evaluate(run, tasks, tmp_path / "out")
    show(driver, tmp_path / "out")
    widths = driver.execute_script("return [...document.images].map((image) => image.naturalWidth)")
    assert [width > 300 for width in widths] == [True] * 6
    assert f"{HOSTILE}[length=4,sequences=2]: induction" in text(driver, "arrays")
    assert text(driver, "arrays").count("left out to keep this page small") == 3


def test_hyperparameters_give_colours_and_panels(driver, tmp_path):
    rows = [f"{lr}{wd},{step},0.{lr}{wd}" for lr in (1, 2) for wd in (3, 4, 5) for step in (1, 10)]
    labelled = [f'"runs[lr={row[0]},wd={row[1]}]"{row[2:]}' for row in rows]
    (tmp_path / "scores.csv").write_text("\n".join(["family,step,acc", *labelled]))
    assert main(["import", str(tmp_path / "scores.csv"), "--output", str(tmp_path / "out")]) == 0
    show(driver, tmp_path / "out")
    Select(driver.find_element("id", "hue")).select_by_visible_text("wd")
    Select(driver.find_element("id", "col")).select_by_visible_text("lr")
    panels = WebDriverWait(driver, 10).until(
        lambda _: len(found := driver.execute_script(PANELS)) == 2 and found
    )
    assert [heading.text for heading in driver.find_elements("css selector", "#chart h3")] == ["lr=1", "lr=2"]
    assert [[value for value, _ in panel] for panel in panels] == [[0.13, 0.14, 0.15], [0.23, 0.24, 0.25]]
    first, second = ([colour for _, colour in panel] for panel in panels)
    assert first == second and len(set(first)) == 3
