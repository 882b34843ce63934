"""Where rows are cut, against trying every way."""

from itertools import combinations, pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepgrid.scoring.plan._packing import _ROW_COST, PackingLimits, pack
from stepgrid.scoring.plan._row_plan import Request

sequences = st.sets(st.lists(st.integers(0, 1), min_size=1, max_size=8).map(tuple), min_size=1, max_size=7)


@given(sequences, st.integers(1, 30), st.integers(1, 60))
def test_no_other_cuts_are_cheaper(texts, max_width, parity):
    def cost(widths):
        return sum(width * (1 + width / parity) + _ROW_COST for width in widths)

    def width_of(row):
        return len({text[: depth + 1] for text in row for depth in range(len(text))})

    ordered, costs = sorted(texts), []
    for count in range(len(ordered)):
        for cuts in combinations(range(1, len(ordered)), count):
            rows = [ordered[start:stop] for start, stop in pairwise([0, *cuts, len(ordered)])]
            if all(len(row) == 1 or width_of(row) <= max_width for row in rows):
                costs.append(cost(map(width_of, rows)))

    plan = pack([Request(text, [0]) for text in texts], PackingLimits(True, max_width, 8, parity))
    assert cost(plan.widths.tolist()) == pytest.approx(min(costs))
