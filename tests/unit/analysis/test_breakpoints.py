"""Breaks in simulated curves. benchmarks/breakpoints.py does the same on more of them."""

from itertools import combinations, pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stepgrid.analysis.curves._breakpoints import level_breaks

from support.curves import ALL_STEPS, PAPER_STEPS, SHAPES, breaks_in, smooth


@pytest.mark.parametrize(("steps", "count"), [(ALL_STEPS, 15), (PAPER_STEPS, 40)], ids=["154", "27"])
def test_at_most_one_smooth_curve_in_twenty_gives_a_false_alarm(steps, count):
    curves = np.concatenate([smooth(shape, steps, count, seed=2)[0] for shape in SHAPES])
    assert breaks_in(curves, steps)["seed"].nunique() <= 0.05 * len(curves)


@pytest.mark.parametrize("shape", SHAPES)
def test_two_planted_jumps_are_bracketed(shape):
    [curve], [noise] = smooth(shape, ALL_STEPS, 1)
    curve += 12 * noise * ((ALL_STEPS >= 33_000) * 1.0 - (ALL_STEPS >= 90_000))
    curve[ALL_STEPS == 32_000] = np.nan
    found = breaks_in([curve], ALL_STEPS)
    assert found[["before", "step"]].values.tolist() == [[31_000, 33_000], [89_000, 90_000]]


def test_a_planted_corner_is_found():
    [curve], [noise] = smooth("power law", ALL_STEPS, 1)
    [step] = breaks_in([curve + 200 * noise * np.log10(np.maximum(ALL_STEPS / 60_000, 1))], ALL_STEPS)["step"]
    assert 55_000 <= step <= 65_000


def test_curves_with_no_noise_or_few_points_have_no_breaks():
    x, few = np.log10(ALL_STEPS + 1), np.where(ALL_STEPS < 8, ALL_STEPS**2, np.nan)
    assert breaks_in([0 * x, x, np.tanh(x - 3), np.exp(-x), few, x * np.nan], ALL_STEPS).empty


@settings(max_examples=30)
@given(curve=st.lists(st.integers(0, 5), min_size=2, max_size=9), cost=st.floats(0.1, 9))
def test_level_segments_are_the_best_of_all_ways_to_cut(curve, cost):
    curve = np.array(curve, dtype=float)

    def total(breaks):
        parts = [curve[start:stop] for start, stop in pairwise([0, *breaks, len(curve)])]
        return sum(len(part) * part.var() + cost if len(part) > 1 else np.inf for part in parts)

    cuts = (own for count in range(4) for own in combinations(range(1, len(curve)), count))
    assert total(level_breaks(curve, cost)) == pytest.approx(min(map(total, cuts)))


def test_a_curve_that_is_too_long_is_refused_with_a_way_to_thin_it(refused):
    with refused(r"5,000 points.*slice\(None, None, 3\)"):
        breaks_in([np.arange(5000.0)], np.arange(5000))
