"""The coverage of confidence intervals, over many simulated tasks."""

import numpy as np
import pandas as pd
import pytest

from stepgrid import analysis


def table(values, steps=None):
    """From [seed, step, task, item]."""
    frame = pd.DataFrame(
        np.indices(values.shape).reshape(4, -1).T, columns=["seed", "step", "task", "doc_id"]
    )
    frame["step"] = np.array(steps or range(values.shape[1]))[frame["step"]]
    return frame.astype({"task": str}).assign(family="f", size="s", acc=values.ravel())


def covered(found, truth):
    return ((found["ci_low"] <= truth) & (truth <= found["ci_high"])).mean()


def test_paired_intervals_cover_95_percent():
    values = np.random.default_rng(0).random((1, 2, 1500, 100)) < np.array([0.5, 0.7])[:, None, None]
    found = analysis.paired_comparison(table(values.astype(float)), a={"step": 1}, b={"step": 0})
    assert covered(found, 0.2) == pytest.approx(0.95, abs=0.02)


@pytest.mark.parametrize(("seeds", "between_seeds"), [(5, 0.3), (10, 0.05), (1, 0)])
def test_bootstrap_intervals_cover_95_percent(seeds, between_seeds):
    normal = np.random.default_rng(0).normal
    values = (
        between_seeds * normal(size=(seeds, 1, 1000, 1))
        + normal(size=(1, 1, 1000, 80))
        + 0.5 * normal(size=(seeds, 1, 1000, 80))
    )
    assert covered(analysis.seed_item_bootstrap(table(values)), 0) == pytest.approx(0.95, abs=0.025)
