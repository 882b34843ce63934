"""The report, in a real browser."""

import os
import shutil
import warnings
from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import pytest
import xarray as xr
from matplotlib import colors, image
from selenium.common.exceptions import TimeoutException
from selenium.webdriver import ActionChains
from selenium.webdriver.support.ui import Select, WebDriverWait

from stepgrid import LocalCheckpoints, evaluate
from stepgrid.cli import main
from stepgrid.measures import HeadScores, Result, TextLoss

from support import browser, tiny

HOSTILE = "</script><img src=x onerror=\"document.title='broken'\">$$"
PANELS = """
return [...Bokeh.index].filter((view) => view.frame).map((view) => view.model.renderers
  .filter((renderer) => renderer.glyph.type === "Line")
  .map((line) => [line.data_source.data.y[0], line.glyph.line_color.value]));
"""
POINT = """
const plot = [...Bokeh.index].findLast((view) => view.frame);
plot.el.scrollIntoView({block: "center"});
const box = plot.el.getBoundingClientRect();
const [line, i] = arguments;
const {x, y} = plot.model.renderers.filter((each) => each.glyph.type === "Scatter")[line].data_source.data;
return [box.left + plot.frame.x_scale.compute(x[i]), box.top + plot.frame.y_scale.compute(y[i]), y[i]];
"""
AXES = """
const {x_range, y_range, below: [xaxis]} = [...Bokeh.index].findLast((view) => view.frame).model;
return {limits: [x_range.start, x_range.end, y_range.start, y_range.end],
        labels: [...xaxis.major_label_overrides.values()]};
"""
COLUMN = """
const table = document.getElementById(arguments[0]);
const column = [...table.rows[0].cells].findIndex((cell) => cell.textContent === arguments[1]);
return [...table.rows].slice(1).map((row) => row.cells[column].textContent.trim());
"""
VISIBLE_ROWS = """
return [...document.querySelectorAll(`#${arguments[0]} tbody tr`)].filter((row) => row.checkVisibility())
  .map((row) => row.cells[0].firstChild.textContent);
"""


@pytest.fixture(scope="module")
def downloads(tmp_path_factory):
    return tmp_path_factory.mktemp("downloads")


@pytest.fixture(scope="module", params=["chromium", pytest.param("firefox", marks=pytest.mark.full)])
def driver(request, downloads):
    if not browser.is_installed(request.param):
        is_required = request.param == "chromium" and os.environ.get("STEPGRID_REQUIRE_TEST_DATA")
        (pytest.fail if is_required else pytest.skip)(f"{browser.PROGRAMS[request.param]} are not on PATH")
    with browser.start(request.param, downloads) as started:
        yield started


def is_chromium(driver):
    return driver.name != "firefox"


@pytest.fixture
def chromium(driver):
    if not is_chromium(driver):
        pytest.skip("only Chromium's driver has logs, and stands in for a phone")
    return driver


@pytest.fixture
def phone(chromium):
    browser.become_a_phone(chromium)
    yield chromium
    browser.become_a_phone(chromium, False)


def show(driver, results):
    page = results / "report.html"
    assert main(["report", str(results), "--output", str(page)]) == 0
    if is_chromium(driver):
        browser.requested(driver)
    load(driver, page)
    return page


def load(driver, page, fragment=""):
    driver.get("about:blank")
    driver.get(page.as_uri() + fragment)
    browser.wait_for_chart(driver)


def show_table(driver, folder, *rows):
    (folder / "scores.csv").write_text("\n".join(rows))
    assert main(["import", str(folder / "scores.csv"), "--output", str(folder / "out")]) == 0
    return show(driver, folder / "out")


def point_at(driver, x, y):
    mouse = ActionChains(driver, duration=0)
    mouse.w3c_actions.pointer_action.move_to_location(x, y)
    mouse.perform()


def click(driver, words, within="body"):
    box = driver.find_element("css selector", within)
    box.find_element("xpath", f".//button[normalize-space()='{words}']").click()
    browser.wait_for_chart(driver)


def choose(driver, menu, words):
    Select(driver.find_element("id", menu)).select_by_visible_text(words)
    return browser.wait_for_chart(driver)


def legend(driver):
    return [button.text for button in driver.find_elements("css selector", "#legend button")]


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

    Select(driver.find_element("id", "task")).select_by_index(0)
    browser.wait_for_chart(driver)
    Select(driver.find_element("id", "metric")).select_by_visible_text("margin")
    first_chart = browser.wait_for_chart(driver, "margin")
    x, y, value = driver.execute_script(POINT, 0, 0)
    point_at(driver, x, y)
    with suppress(TimeoutException):
        WebDriverWait(driver, 10).until(lambda _: text(driver, "tooltip"))
    hovering = text(driver, "tooltip")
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
        requested=is_chromium(driver) and browser.requested(driver),
        log=is_chromium(driver) and driver.get_log("browser"),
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


def test_the_page_requests_nothing_but_itself(visit, chromium):
    addresses = {url.partition("#")[0] for url in visit.requested if not url.startswith(("data:", "blob:"))}
    assert addresses - {"about:blank"} == {visit.page.as_uri()}


def test_the_browser_logs_no_error(visit, chromium):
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
        findings=text(driver, "findings"),
        verdicts=dict(
            zip(
                *(driver.execute_script(script, "overview", "Verdict") for script in (VISIBLE_ROWS, COLUMN)),
                strict=True,
            )
        ),
        overview=text(driver, "overview"),
        comparisons=driver.execute_script(VISIBLE_ROWS, "comparisons"),
        declines=text(driver, "declines"),
        warnings=text(driver, "warnings"),
    )


def test_the_papers_report_is_under_ten_megabytes(paper):
    assert paper.page.stat().st_size < 10**7


def test_the_papers_report_offers_every_task_and_the_mean_of_mmlu(paper):
    assert paper.tasks == 87 + 1


def test_the_papers_headline_is_what_its_table_shows(paper):
    learned = [task for task in paper.folded if paper.verdicts[task].startswith("learned")]
    assert learned[:4] == ["piqa", "sciq", "arc_easy", "lambada_openai"] and len(learned) == 7
    assert "7 of 9 tasks were learned, the earliest being piqa and sciq, from step 3,000." in paper.findings
    assert paper.verdicts["piqa"] == "learned from step 3,000"


def test_the_members_of_a_bias_task_are_not_counted_as_unlearned(paper):
    assert "10 members," not in paper.overview and "57 members, 9 learned" in paper.overview


def test_the_papers_two_families_are_compared_at_each_size(paper):
    assert paper.comparisons.count("piqa") == 8


def test_on_a_phone_the_papers_curves_are_whole_and_its_task_names_stay_in_sight(paper, phone):
    load(phone, paper.page)
    edges = phone.execute_script("""
        const table = document.getElementById("emergence");
        table.parentElement.scrollLeft = 1000;
        const boxes = [...document.querySelectorAll("#overview .top svg"), table.rows[1].cells[0]];
        return boxes.map((box) => box.getBoundingClientRect()).flatMap(({left, right}) => [left, right]);
    """)
    assert len(edges) == 24 and 0 <= min(edges) <= max(edges) <= 390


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
    show_table(driver, tmp_path, "task,step,acc,acc_stderr", *rows)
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
    assert reading.overview == ["piqa", "b_late", "wsc", "a_flat"]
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
    show_table(driver, tmp_path, "family,step,acc", *labelled)
    choose(driver, "hue", "wd")
    choose(driver, "col", "lr")
    panels = WebDriverWait(driver, 10).until(
        lambda _: len(found := driver.execute_script(PANELS)) == 2 and found
    )
    assert [heading.text for heading in driver.find_elements("css selector", "#chart h3")] == ["lr=1", "lr=2"]
    assert [[value for value, _ in panel] for panel in panels] == [[0.13, 0.14, 0.15], [0.23, 0.24, 0.25]]
    first, second = ([colour for _, colour in panel] for panel in panels)
    assert first == second and len(set(first)) == 3


LONG = "a_very_long_name_" * 6
FAMILIES = ["a", "b", "c", "d", LONG]


@pytest.fixture(scope="module")
def five(driver, tmp_path_factory):
    """The page of five families whose curves nearly touch. Only `a` and `b` have the task `rare`."""
    rows = [
        f"{family},{task},{step},{start + 0.1 * place + 0.004 * number:.3f},0.001"
        for number, family in enumerate(FAMILIES)
        for task, start in {"piqa": 0.5, LONG: 0.1, "rare": 0.2}.items()
        for place, step in enumerate([0, 10, 100, 1000])
        if task != "rare" or number < 2
    ]
    return show_table(driver, tmp_path_factory.mktemp("five"), "family,task,step,acc,acc_stderr", *rows)


def test_back_returns_to_the_view_that_was_left(driver, five):
    load(driver, five)
    choose(driver, "task", "rare")
    driver.get("about:blank")
    driver.back()
    assert browser.wait_for_chart(driver) == "rare/acc"
    assert Select(driver.find_element("id", "task")).first_selected_option.text == "rare"
    assert text(driver, "chart-title") == "rare: acc"


def test_back_undoes_a_choice_of_task(driver, five):
    load(driver, five, "#task=piqa")
    choose(driver, "task", "rare")
    driver.back()
    assert browser.wait_for_chart(driver, "piqa/acc")
    assert Select(driver.find_element("id", "task")).first_selected_option.text == "piqa"


def test_a_link_to_what_the_report_lacks_opens_its_first_task(driver, five):
    load(driver, five, "#task=gone&metric=gone&show=gone&zoom=1,x")
    assert len(driver.execute_script(PANELS)[0]) == 5


def test_hovering_shows_the_nearest_point_alone(driver, five):
    load(driver, five, "#task=piqa")
    seen = []
    for line in range(4):
        x, y, _ = driver.execute_script(POINT, line, 2)
        point_at(driver, round(x), round(y))
        seen.append(text(driver, "tooltip").split("\n"))
    values = {name: f"acc {0.7 + 0.004 * number:.3g}" for number, name in enumerate(FAMILIES)}
    assert seen == [[name, "step 100", values[name]] for name in legend(driver)[:4]]


def test_one_click_isolates_a_model_and_keeps_the_zoom_which_a_link_holds(driver, five):
    load(driver, five, "#task=piqa")
    whole = driver.execute_script(AXES)["limits"]
    (left, low, _), (right, high, _) = (driver.execute_script(POINT, 0, i) for i in (1, 2))
    point_at(driver, left - 20, low + 20)
    drag = ActionChains(driver, duration=20).click_and_hold().move_by_offset(20, -20)
    drag.move_by_offset(right - left + 20, high - low - 40).release().perform()
    WebDriverWait(driver, 10).until(lambda _: "zoom" in driver.current_url)
    browser.wait_for_chart(driver)
    zoomed = driver.execute_script(AXES)["limits"]
    click(driver, "c", "#legend")
    assert whole[0] < zoomed[0] < 1 and 2 < zoomed[1] < whole[1]
    for _ in "as it is", "from a link":
        assert driver.execute_script(AXES)["limits"] == zoomed
        assert [first for first, _ in driver.execute_script(PANELS)[0]] == [0.508]
        load(driver, five, "#" + driver.current_url.partition("#")[2])
    assert "chance" not in text(driver, "caption")  # It is below what is in sight.
    click(driver, "Show all models")
    click(driver, "Reset zoom")
    assert driver.execute_script(AXES)["limits"] == whole


def test_the_legend_has_only_models_with_a_curve(driver, five):
    load(driver, five, "#task=rare")
    assert legend(driver) == ["a", "b"]


def test_a_saved_picture_has_a_title_and_a_legend(driver, five, downloads):
    load(driver, five, "#task=rare")
    click(driver, "Save picture")
    saved = downloads / "rare_acc.png"
    WebDriverWait(driver, 10).until(lambda _: saved.exists() and saved.stat().st_size)
    pixels = image.imread(saved)[..., :3]
    saved.unlink()
    title, below = pixels[:60], pixels[2 * (30 + 440) :]
    assert title.min() < 0.3
    for _, colour in driver.execute_script(PANELS)[0]:
        assert (np.abs(below - colors.to_rgb(colour)).max(-1) < 0.01).any()


def test_on_a_phone_long_names_do_not_widen_the_page(phone, five):
    load(phone, five, f"#task={LONG}")
    phone.execute_script("document.querySelectorAll('details').forEach((each) => each.open = true)")
    assert phone.execute_script("return [innerWidth, document.documentElement.scrollWidth]") == [390, 390]


def touch(phone, *places):
    for number, (x, y) in enumerate(places):
        kind = "touchMove" if number else "touchStart"
        phone.execute_cdp_cmd("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": x, "y": y}]})
    phone.execute_cdp_cmd("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})


def test_on_a_phone_a_swipe_on_the_chart_scrolls(phone, five):
    load(phone, five)
    x, y, _ = phone.execute_script(POINT, 0, 1)
    start, limits = phone.execute_script("return scrollY"), phone.execute_script(AXES)["limits"]
    touch(phone, *((x + distance / 5, y - distance) for distance in range(0, 150, 15)))
    assert WebDriverWait(phone, 10).until(lambda _: phone.execute_script("return scrollY") > start + 50)
    assert phone.execute_script(AXES)["limits"] == limits


def test_on_a_phone_a_tap_shows_a_value(phone, five):
    load(phone, five, "#task=rare")
    x, y, value = phone.execute_script(POINT, 0, 3)
    touch(phone, (x, y + 8))
    tooltip = phone.find_element("id", "tooltip")
    assert WebDriverWait(phone, 10).until(lambda _: tooltip.text) == f"a\nstep 1,000\nacc {value}"
    assert 0 <= tooltip.rect["x"] <= 390 - tooltip.rect["width"]


def test_every_span_of_steps_has_labels_on_its_axis(driver, tmp_path):
    spans = {
        "narrow": [600, 700, 900],
        "late": [103000, 123000, 143000],
        "one": [512],
        "zero": [0],
        "close": [7, 8],
    }
    rows = [f"{task},{step},{step % 7}" for task, steps in spans.items() for step in steps]
    show_table(driver, tmp_path, "task,step,loss", *rows)
    labels = {task: choose(driver, "task", task) and driver.execute_script(AXES)["labels"] for task in spans}
    assert labels == {
        "narrow": ["600", "700", "800", "900"],
        "late": ["110,000", "120,000", "130,000", "140,000"],
        "one": ["512"],
        "zero": ["0"],
        "close": ["7", "8"],
    }


def test_a_caption_and_a_small_curve_say_what_became_of_each_run(driver, tmp_path):
    ends = {"blew_up": "9,3,inf", "went_nan": "9,2,nan", "whole": "9,5,4"}
    rows = [
        f"{family},loss_of_text,{step},{value}"
        for family, values in ends.items()
        for step, value in zip((0, 10, 100), values.split(","), strict=True)
    ]
    page = show_table(driver, tmp_path, "family,task,step,loss", *rows)
    runs = "blew_up/seed0 at step 100; went_nan/seed0 at step 100"
    assert text(driver, "caption") == f"Diverged, to values that are not finite: {runs}."
    assert driver.execute_script(COLUMN, "overview", "Ends best") == ["whole"]
    assert "went_nan/seed0 diverged at step 100" in text(driver, "warnings")
    load(driver, page, "#show=whole")
    assert text(driver, "caption") == ""


def test_failed_cells_leave_a_gap_and_are_all_named(driver, tmp_path):
    def fails_midway(checkpoint):
        if 0 < checkpoint.step < 8:
            raise ValueError("no luck")
        return {"loss": 9 - checkpoint.step}

    first = tiny.run(tmp_path / "made") / "checkpoint-200"
    for step in range(10):
        shutil.copytree(first, tmp_path / f"run/checkpoint-{step}")
    with warnings.catch_warnings(action="ignore"):
        evaluate(LocalCheckpoints(tmp_path / "run"), {"odd": fails_midway}, tmp_path / "out")
    show(driver, tmp_path / "out")
    path = driver.find_element("css selector", "#overview path").get_attribute("d")
    assert (path.count("M"), path.count("L")) == (2, 1)
    assert text(driver, "caption") == "Some points are missing, since their cells failed or are pending."
    assert all(f"odd at run/seed0/step{step}" in text(driver, "failures") for step in range(1, 8))


def test_sizes_and_learning_rates_sort_by_value_and_blanks_go_last(driver, tmp_path):
    models = ["r[lr=3e-5],70m", "r[lr=3e-5],1b", "r[lr=3e-5],1.4b", "r[lr=1e-4],70m", "r[lr=0.01],70m"]
    rows = [f"{model},task{9 - n},{step},{step / 20}," for n, model in enumerate(models) for step in (0, 10)]
    rows += [f"{model},aimless,0,,{n}" for n, model in enumerate(models)]
    show_table(driver, tmp_path, "family,size,task,step,acc,norm", *reversed(rows))
    in_order = [model.replace(",", " ") for model in models]
    for expected in in_order, in_order[::-1]:
        click(driver, "Ends best", "#overview")
        shown = driver.execute_script(COLUMN, "overview", "Ends best")
        assert [name.split()[-1:] for name in shown] == [name.split()[-1:] for name in [*expected, ""]]
        assert driver.execute_script(VISIBLE_ROWS, "overview")[:-1] == [
            f"task{9 - in_order.index(m)}" for m in expected
        ]


def test_among_many_runs_the_reader_chooses_one_for_the_heat_map(driver, tmp_path):
    def layers(checkpoint):
        return Result(
            {"loss": 1.0}, arrays={"norms": xr.DataArray(np.arange(3.0) * checkpoint.seed, dims="layer")}
        )

    first = tiny.run(tmp_path / "made") / "checkpoint-200"
    grids = [LocalCheckpoints(first, family="run", seed=seed) for seed in range(13)]
    with warnings.catch_warnings(action="ignore"):
        evaluate(sum(grids[1:], grids[0]), {"layers": layers}, tmp_path / "out")
    page = show(driver, tmp_path / "out")
    choose(driver, "run", "run/seed12")
    load(driver, page, "#" + driver.current_url.partition("#")[2])
    shown = [
        each.get_attribute("alt") for each in driver.find_elements("tag name", "img") if each.is_displayed()
    ]
    assert shown == [f"{kind} of layers: norms in run/seed12" for kind in ("heatmap", "curves")]


def test_no_two_models_are_drawn_alike(driver, tmp_path):
    rows = [
        f"family{family},{size},{step},0.5"
        for family in range(12)
        for size in ("1m", "2m")
        for step in (1, 9)
    ]
    show_table(driver, tmp_path, "family,size,step,acc", *rows)
    looks = driver.execute_script("""
        return [...Bokeh.index].findLast((view) => view.frame).model.renderers.map(({glyph}) => glyph)
          .filter((glyph) => glyph.type === "Line")
          .map((line) => `${line.line_color.value} ${line.line_dash.value}`);
    """)
    assert len(set(looks)) == len(looks) == 24
