"""Simulated learning curves, on Pythia's steps."""

import numpy as np
import xarray as xr

from stepgrid.analysis import breakpoints

ALL_STEPS = np.array([0, *(2**power for power in range(10)), *range(1000, 144_000, 1000)])
PAPER_STEPS = np.array([*ALL_STEPS[:12], *range(3000, 144_000, 10_000)])  # The 27 that its paper evaluates.


def sigmoid(x, chance):
    return 1 / (1 + np.exp((chance.uniform(2, 4.5) - x) / chance.uniform(0.15, 0.6)))


SHAPES = {
    "flat": lambda x, chance: 0 * x,
    "sigmoid": sigmoid,
    "power law": lambda x, chance: (1 + 10 ** (x - chance.uniform(0, 2.5))) ** -chance.uniform(0.1, 0.8),
    "rise and decline": lambda x, chance: sigmoid(x, chance) - 0.3 / (1 + np.exp((4.9 - x) / 0.2)),
}


def smooth(shape, steps, count, seed=0):
    """[curve, step], each with a range of about 1, and the noise of each: 0.2% to 10% of that."""
    chance, x = np.random.default_rng(seed), np.log10(steps + 1)
    noise = 10 ** chance.uniform(-2.7, -1, (count, 1))
    trends = np.array([SHAPES[shape](x, chance) for _ in range(count)])
    return trends + noise * chance.normal(size=trends.shape), noise


def breaks_in(curves, steps, **options):
    """With a seed for each curve."""
    dataset = xr.Dataset({"value": (["seed", "step"], curves)}, {"seed": range(len(curves)), "step": steps})
    return breakpoints(dataset, "value", **options)
