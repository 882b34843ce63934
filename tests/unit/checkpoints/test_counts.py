"""Parameter and token counts that a user states for their own checkpoints."""

import pytest

from stepgrid import HubCheckpoints, LocalCheckpoints, evaluate, open_results
from stepgrid.measures import WeightStats


def two_sizes(**counts):
    return HubCheckpoints("lab/gpt-{size}", size=["s", "m"], step=[0, 10], **counts).to_frame()


def test_tokens_are_the_step_times_the_tokens_of_a_step():
    assert two_sizes(tokens_per_step=512)["tokens"].tolist() == [0, 5120, 0, 5120]


def test_each_size_may_have_its_own_counts():
    frame = two_sizes(params={"s": 1e6, "m": 4e6}, tokens_per_step={"s": 1, "m": 2})
    assert frame[["params", "tokens"]].values.tolist() == [[1e6, 0], [1e6, 10], [4e6, 0], [4e6, 20]]


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        ({"params": 1e6}, "one number, but the grid has the sizes s, m"),
        ({"params": {"s": 1e6}}, "no number for the size m"),
        ({"tokens_per_step": 0}, "tokens_per_step must be a whole number of 1 or more"),
        ({"tokens_per_step": "many"}, "tokens_per_step must be a whole number"),
    ],
)
def test_a_count_that_would_mislabel_is_refused(counts, message, refused):
    with refused(message):
        two_sizes(**counts)


def test_counts_given_later_reach_finished_cells_with_nothing_computed(run, out, loads):
    evaluate(run, WeightStats(), out)
    counted = LocalCheckpoints(run._specs[0].source.parent, params=1000, tokens_per_step=8)
    for dataset in evaluate(counted, WeightStats(), out), open_results(out):
        assert dataset["flops"].values.ravel().tolist() == [0, 6 * 1000 * 80, 6 * 1000 * 1600]
    assert len(loads) == 3
