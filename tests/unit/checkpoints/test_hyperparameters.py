"""Other placeholders of a template, from the grid to the Dataset, its exports and its figures."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.colors import to_rgb

from stepgrid import LocalCheckpoints, evaluate, open_arrays, open_items, open_results, store, to_dataset
from stepgrid.labels import family_label, split_family
from stepgrid.measures import HeadScores

from support import lab, tiny

MARKS = ["± standard error", "chance"]
RATES = ["3e-4", "1e-3", "0.01"]


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    runs = tmp_path_factory.mktemp("study") / "runs"
    for number, (rate, optimizer) in enumerate((r, o) for r in RATES for o in ("adam", "sgd")):
        for step in 1, 20:
            tiny.save(
                runs / f"lr{rate}-{optimizer}/seed0/checkpoint-{step}", tiny.model(seed=50 * number + step)
            )
    return runs / "lr{lr}-{optimizer}/seed{seed}"


@pytest.fixture(scope="module")
def results(template, tmp_path_factory):
    out = tmp_path_factory.mktemp("results")
    evaluate(
        LocalCheckpoints(template, tokens_per_step=10**6),
        ["agreement", HeadScores(length=4, sequences=2)],
        out,
        limit=4,
    )
    return out


@pytest.fixture(scope="module")
def dataset(results):
    yield open_results(results, limit=4)
    plt.close("all")


def legend(figure):
    return [text.get_text() for text in figure.legends[0].texts]


@given(st.text(), st.dictionaries(st.sampled_from(["lr", "wd", "größe"]), st.text(), min_size=1))
def test_any_values_come_back_from_the_label(name, values):
    assert split_family(family_label(name, values)) == (name, values)


def test_each_combination_is_a_family_in_the_order_of_its_numbers(template):
    families = list(dict.fromkeys(checkpoint.family for checkpoint in LocalCheckpoints(template)))
    assert families == [f"runs[lr={rate},optimizer={name}]" for rate in RATES for name in ("adam", "sgd")]


@pytest.mark.parametrize("rate", [3e-4, "3e-4", "0.0003"])
def test_a_number_selects_however_it_is_spelt(template, rate):
    grid = LocalCheckpoints(template, lr=rate, optimizer="sgd")
    assert {checkpoint.family for checkpoint in grid} == {"runs[lr=3e-4,optimizer=sgd]"}
    assert grid == LocalCheckpoints(template).sel(lr=rate, optimizer="sgd")


def test_a_value_or_a_name_that_no_run_has_is_refused(template, refused):
    with refused("no lr 0.5. Choose from 3e-4, 1e-3, 0.01"):
        LocalCheckpoints(template, lr=0.5)
    with refused("no option or hyperparameter 'optimiser'. Choose from lr, optimizer"):
        LocalCheckpoints(template, optimiser="sgd")


def test_the_family_can_be_a_placeholder_and_an_underscore_is_any_text(template):
    grid = LocalCheckpoints(template.parents[1] / "lr0.01-{family}/se{_}", family="sgd", step=20)
    assert [(checkpoint.family, checkpoint.step) for checkpoint in grid] == [("sgd", 20)]


def test_a_name_that_fits_in_two_ways_is_refused(tmp_path, refused):
    (tmp_path / "adam-w-cosine").mkdir()
    with refused("{optimizer} could be 'adam' or 'adam-w'"):
        LocalCheckpoints(tmp_path / "{optimizer}-{schedule}")


def test_they_are_coordinates_on_the_family(dataset):
    assert dataset["lr"].values.tolist() == [3e-4, 3e-4, 1e-3, 1e-3, 0.01, 0.01]
    assert dataset["optimizer"].values.tolist() == ["adam", "sgd"] * 3
    assert (dataset["lr"].dims, len(dataset.dims)) == (("family",), 5)


def test_every_reader_selects_by_them(results):
    family = ["runs[lr=1e-3,optimizer=adam]"]
    selectors = {"lr": 0.001, "optimizer": "adam"}
    assert open_results(results, **selectors)["family"].values.tolist() == family
    assert open_arrays(results, "heads", **selectors)["lr"].values.tolist() == [0.001]
    items = open_items(results, task="agreement", **selectors).compute()
    assert items[["family", "lr", "optimizer"]].drop_duplicates().values.tolist() == [
        [*family, 0.001, "adam"]
    ]


def test_a_familys_name_selects_all_of_its_settings(results, dataset):
    assert open_results(results, family="runs").sizes["family"] == 6
    assert dataset.dynamics.emergence("acc", family="runs", lr=0.01).sizes["family"] == 2


def test_no_selection_is_not_taken_for_all_when_dropping(results, refused):
    with refused("Say what to drop"):
        store.drop(results, lr=None, tokens=None, yes=True)


@pytest.mark.parametrize("name", ["scores.csv", "scores.nc"])
def test_exports_have_them(results, stepgrid, name):
    stepgrid(f"export {results} --where lr=3e-4,0.01 optimizer=sgd --output {name}")
    exported = pd.read_csv(name) if name.endswith("csv") else xr.load_dataset(name)
    assert np.unique(exported["lr"]).tolist() == [3e-4, 0.01]


def test_a_name_that_a_metric_has_gets_a_prefix():
    table = pd.DataFrame({"family": ["a[rate=1]", "a[rate=2]", "b"], "step": 0, "rate": [0.1, 0.2, 0.3]})
    dataset = to_dataset(table)
    np.testing.assert_array_equal(dataset["family_rate"], [1, 2, np.nan])
    assert dataset["rate"].values.ravel().tolist() == [0.1, 0.2, 0.3]


def test_by_default_the_first_gives_the_colour_and_the_rest_the_dashes(dataset):
    figure = dataset.dynamics.plot("acc")
    assert legend(figure) == ["lr=3e-4", "lr=1e-3", "lr=0.01", "optimizer=adam", "optimizer=sgd", *MARKS]
    lines = figure.axes[0].lines[:6]
    brightness = [sum(to_rgb(line.get_color())) for line in lines]
    assert brightness[0] == brightness[1] > brightness[2] == brightness[3] > brightness[4]
    assert [line.get_linestyle() for line in lines] == ["-", "--"] * 3


def test_panels_hold_the_runs_that_their_titles_say(dataset):
    figure = dataset.dynamics.plot(["acc", "margin"], hue="optimizer", col="lr")
    assert [panel.get_title() for panel in figure.axes] == [f"agreement, lr={rate}" for rate in RATES] * 2
    assert legend(figure) == ["optimizer=adam", "optimizer=sgd", *MARKS]
    expected = dataset["margin"].sel(family="runs[lr=1e-3,optimizer=sgd]", task="agreement").squeeze()
    np.testing.assert_allclose(figure.axes[4].lines[1].get_ydata(), expected)


def test_a_colour_that_is_no_hyperparameter_is_refused(dataset, refused):
    with refused("Choose from family, size, lr, optimizer"):
        dataset.dynamics.plot("acc", hue="rate")


def test_a_model_with_no_size_is_never_called_unknown(template, results, stepgrid, refused):
    printed = [stepgrid(f"{command} {path}").out for command, path in [("list", template), ("show", results)]]
    assert "unknown" not in "".join([*printed, repr(LocalCheckpoints(template))])
    with refused(r"agreement for runs\[.*\]/seed0/step", FileExistsError):
        evaluate(LocalCheckpoints(template), "agreement", results, limit=4, skip_if_exists=False)


def test_versions_that_are_equal_as_numbers_stay_apart(tmp_path):
    for version in "1.1", "1.10":
        lab.train(tmp_path / f"runs/v{version}", 1)
    assert [own.family for own in LocalCheckpoints(tmp_path / "runs/v{v}", v="1.10")] == ["runs[v=1.10]"]
