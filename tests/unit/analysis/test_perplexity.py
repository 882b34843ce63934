"""Perplexities are compared on a log scale."""

import pandas as pd
import pytest

from stepgrid import to_dataset


@pytest.mark.parametrize("metric", ["perplexity", "word_perplexity", "ppl"])
def test_halfway_is_the_geometric_middle(metric):
    dataset = to_dataset(pd.DataFrame({"step": [0, 128, 1000, 8000], metric: [1e6, 1e5, 1e3, 1e2]}))
    found = dataset.dynamics.emergence(metric)
    assert (found["step"].item(), found["level"].item()) == (1000, pytest.approx(1e4))


def test_a_plot_draws_the_geometric_mean_of_seeds():
    dataset = to_dataset(pd.DataFrame({"step": 1, "seed": [0, 1], "perplexity": [10, 1000]}))
    [axes] = dataset.dynamics.plot("perplexity").axes
    assert (axes.get_yscale(), list(axes.lines[0].get_ydata())) == ("log", [pytest.approx(100)])
