"""Scaling laws, on runs that follow a known one."""

from itertools import product

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

from stepgrid import StepgridWarning, to_dataset

SIZES = (2e7, 6e7, 2e8, 6e8)


def loss(params, tokens):
    return 1.7 + 400 / params**0.34 + 410 / tokens**0.28


def accuracy(loss):
    return 1 - 0.75 / (1 + np.exp(-4 * (loss - 3.4)))


def runs(sizes=SIZES, lengths=(2e9, 8e9, 3e10), noise=0.0):
    chance, rows = np.random.default_rng(0), []
    for params, length in product(sizes, lengths):
        tokens = np.arange(1, 21) * (length or 20 * params) / 20
        values = loss(params, tokens) * (1 + noise * chance.normal())
        labels = {"family": str(length), "size": f"{params / 1e6:.0f}m", "params": params, "tokens": tokens}
        rows.append(pd.DataFrame({**labels, "step": range(1, 21), "loss": values, "acc": accuracy(values)}))
    return to_dataset(pd.concat(rows))


@pytest.mark.parametrize("points", [{"last": 1}, {"after": 1e9}])
def test_the_law_is_recovered(points):
    law = runs().dynamics.scaling_law("loss", draws=2, **points)
    assert law.coefficients == pytest.approx(
        {"E": 1.7, "A": 400, "alpha": 0.34, "B": 410, "beta": 0.28}, rel=1e-3
    )
    predicted = law.predict(params=[1e9, 7e9], tokens=[1e11, 1e12, 1e13])
    assert (predicted.name, predicted.dims) == ("loss", ("params", "tokens"))
    np.testing.assert_allclose(predicted, loss(predicted["params"], predicted["tokens"]), rtol=1e-4)
    assert law.held_out_error < 1e-4


def test_it_goes_on_to_accuracy_and_is_drawn():
    law = runs().dynamics.scaling_law("loss", last=1, accuracy="acc", draws=2)
    assert law.predict(1e9, 3e10).item() == pytest.approx(accuracy(loss(1e9, 3e10)), abs=0.01)
    assert [panel.get_ylabel() for panel in law.plot().axes] == ["loss", "acc"]
    assert "loss to acc from 12 runs" in repr(law)
    plt.close("all")


def test_the_interval_holds_the_truth_and_is_repeatable():
    one, other = (runs(noise=0.003).dynamics.scaling_law("loss", last=1, draws=40) for _ in range(2))
    predicted = one.predict(2e9, 1e11)
    assert predicted["ci_low"] < loss(2e9, 1e11) < predicted["ci_high"] < 1.1 * predicted["ci_low"]
    assert predicted.identical(other.predict(2e9, 1e11))


def test_runs_of_one_length_predict_only_that_length(refused):
    law = runs(lengths=[3e10]).dynamics.scaling_law("loss", last=1)
    with pytest.warns(StepgridWarning, match="An interval takes 6 runs"):
        predicted = law.predict(params=7e9)
    assert (predicted.item(), np.isnan(predicted["ci_low"])) == (
        pytest.approx(loss(7e9, 3e10), rel=1e-4),
        True,
    )
    assert law.plot().axes[0].get_xlabel() == "Parameters"
    plt.close("all")
    with refused("says nothing of other amounts"):
        law.predict(7e9, 1e12)


def test_tokens_that_grow_with_size_are_warned_about():
    with pytest.warns(StepgridWarning, match="tokens follow from the parameters"):
        runs([*SIZES, 2e9], [0]).dynamics.scaling_law("loss")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": ["20m", "60m"]}, "3 sizes or more, and these are of 2"),
        ({"after": 1e15}, "these are of 0"),
        ({"step": [1, 2, 4, 8, 16]}, "first half of its training.*last=1"),
        ({"metric": "acc"}, "not a loss"),
        ({"accuracy": "loss"}, "between 0 and 1"),
    ],
)
def test_bad_input(refused, options, message):
    with refused(message):
        runs().dynamics.scaling_law(**{"metric": "loss"} | options)


def test_unknown_counts_are_named(refused):
    with refused("parameters or tokens of .* are not all known"):
        runs().drop_vars("tokens").dynamics.scaling_law("loss")


def test_tokens_that_are_any_power_of_the_size_are_warned_of():
    sizes = np.geomspace(1e7, 1e9, 6)
    ends = {"size": sizes.astype(int), "params": sizes, "tokens": 1e6 * sizes**0.5, "step": 1}
    dataset = to_dataset(pd.DataFrame(ends | {"loss": loss(sizes, ends["tokens"])}))
    with pytest.warns(StepgridWarning, match="tokens follow from the parameters"):
        dataset.dynamics.scaling_law("loss", last=1)


def test_a_sigmoid_that_misses_the_best_run_is_warned_of():
    dataset = runs()
    dataset["acc"].loc[{"family": "30000000000.0", "size": "600m", "step": 20}] -= 0.2
    with pytest.warns(StepgridWarning, match="for the best run that it was fitted to"):
        dataset.dynamics.scaling_law("loss", last=1, accuracy="acc")
