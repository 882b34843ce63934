"""Figures of arrays."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr

from stepgrid.analysis import plot


@pytest.fixture(autouse=True)
def _closed():
    yield
    plt.close("all")


@pytest.fixture
def arrays():
    """The small model has two layers of four, and lacks the last step."""
    values = np.random.default_rng(0).uniform(0, 0.1, (1, 2, 1, 3, 4, 5))
    values[0, :, 0, 1, 1, 3] = 0.9
    values[0, 0, :, :, 2:] = values[0, 0, :, 2] = np.nan
    labels = {"family": ["$own_"], "size": ["small", "large"], "seed": [0], "step": [0, 10, 1000]}
    score = xr.DataArray(values, labels | {"layer": range(4), "head": range(5)})
    return xr.Dataset({"score": score, "by_layer": score.mean("head")}, attrs={"task": "heads"})


def legend_of(panel):
    return [text.get_text() for text in panel.get_legend().get_texts()]


def test_a_heat_map_has_each_runs_own_layers_and_steps_and_the_largest_head(arrays):
    small, large, bar = plot(arrays, "score", kind="heatmap").axes
    np.testing.assert_array_equal(small.images[0].get_array(), arrays["score"][0, 0, 0, :2, :2].max("head").T)
    assert large.images[0].get_array().shape == (4, 3)
    assert [label.get_text() for label in large.get_xticklabels()] == ["0", "10", "1k"]
    assert [large.get_title(), bar.get_ylabel()] == ["$own_ large", "score, largest over head"]


def test_every_head_has_a_curve_and_the_strongest_are_named(arrays):
    [panel] = arrays.dynamics.plot("score", size="large").axes
    named = legend_of(panel)
    assert (len(panel.lines), len(named), named[0]) == (20, 5, "1.3")
    np.testing.assert_array_equal(panel.lines[8].get_ydata(), arrays["score"][0, 1, 0, :, 1, 3])


def test_a_few_entries_are_all_named_in_order(arrays):
    assert legend_of(plot(arrays, "by_layer", size="large").axes[0]) == ["0", "1", "2", "3"]


def test_an_arrays_own_dimensions_select(arrays):
    assert legend_of(plot(arrays, "score", size="large", layer=1, head=[0, 3]).axes[0]) == ["1.0", "1.3"]


def test_a_selection_made_with_xarray_is_drawn_too(arrays):
    [panel] = plot(arrays.sel(size="large", layer=1, head=3).squeeze(), "score").axes
    np.testing.assert_array_equal(panel.lines[0].get_ydata(), arrays["score"][0, 1, 0, :, 1, 3])


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("scor", {}, "no array of numbers called 'scor'. Choose from score, by_layer"),
        ("by_layer", {"head": 1}, "by_layer has no dimension 'head'"),
        ("score", {"layer": 9}, "There is no layer '9'"),
        ("score", {"x": "tokens"}, "tokens are not known"),
        ("score", {"size": "small", "layer": 3}, "None of the selected cells has a value"),
    ],
)
def test_mistakes_are_named(name, options, message, arrays, refused):
    with refused(message):
        plot(arrays, name, **options)


def converging(dim, labels):
    """Every curve ends at 1, and later entries start lower."""
    values = np.stack([np.linspace(0.9, 0, len(labels)), np.ones(len(labels))])
    return xr.Dataset({"cka": xr.DataArray(values, {"step": [1, 2], dim: labels})})


def test_a_deep_models_layers_are_all_coloured_and_some_named_in_order():
    [panel] = plot(converging("layer", range(25)), "cka").axes
    assert legend_of(panel) == list(map(str, range(0, 25, 2)))
    assert len({tuple(line.get_color()) for line in panel.lines}) == 25


def test_curves_with_one_peak_are_named_by_how_much_they_change():
    [panel] = plot(converging("matrix", [f"layers.{n}.weight" for n in range(20)]), "cka").axes
    assert panel.get_legend().get_title().get_text() == "Most changed\n(matrix)"
    assert legend_of(panel)[:2] == ["layers.19.weight", "layers.18.weight"]


@pytest.fixture
def effects(arrays):
    """One head hurts more than any helps."""
    arrays["score"][0, 1, 0, 2, 3, 0] = -2
    return arrays.sel(size=["large"])


def test_a_signed_effect_counts_by_its_size_on_a_scale_around_zero(effects):
    panel, bar = plot(effects, "score", kind="heatmap").axes
    assert panel.images[0].get_array()[3, 2] == -2
    assert (panel.images[0].get_clim(), bar.get_ylabel()) == ((-2, 2), "score, strongest over head")
    assert legend_of(plot(effects, "score").axes[0])[:2] == ["3.0", "1.3"]


def test_maps_have_layer_by_head_for_each_step(effects, refused):
    *maps, _ = plot(effects, "score", kind="maps").axes
    assert [panel.get_title().rpartition(" ")[2] for panel in maps] == ["0", "10", "1k"]
    np.testing.assert_array_equal(maps[2].images[0].get_array(), effects["score"][0, 0, 0, 2])
    assert (maps[0].get_xlabel(), maps[0].get_ylabel(), maps[0].images[0].get_clim()) == (
        "head",
        "layer",
        (-2, 2),
    )
    assert plot(effects, "score", kind="heatmap", step=1000).axes[0].images[0].get_array().shape == (4, 5)
    with refused("needs two dimensions"):
        plot(effects, "by_layer", kind="maps")
