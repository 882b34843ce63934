"""The measure of how well a checkpoint simplifies."""

import pytest
from distributed import Client

from stepgrid import LocalCheckpoints, evaluate, local_cluster
from stepgrid.measures import Simplification

from support import tiny
from support.recipes import sentences


@pytest.fixture(scope="module")
def measure(judges):
    return Simplification([*sentences(4), tiny.TEXT], max_tokens=30, **judges)


@pytest.fixture(scope="module")
def ds(run, measure):
    return evaluate(run, measure, progress=False)


def test_there_is_no_discriminators_score_without_a_discriminator(ds):
    assert "discriminator" not in ds


def test_a_long_text_is_counted_as_truncated(ds):
    assert (ds["n_truncated"] == 1).all()


def test_a_guardrail_is_better_when_lower(ds):
    assert not ds["length_guardrail"].attrs["higher_is_better"]


def test_the_reward_is_the_same_one_text_at_a_time_on_a_cluster(run, measure, ds):
    with local_cluster(workers=1, processes=False) as cluster, Client(cluster) as client:
        alone = evaluate(run, measure, batch_size=1, client=client, progress=False)
    assert alone["reward"].values == pytest.approx(ds["reward"].values, abs=1e-3)


def test_a_masked_model_is_refused(judges, measure, refused):
    with refused("generates text"):
        evaluate(LocalCheckpoints(judges["coverage_model"]), measure)


def test_an_untrained_discriminator_is_refused(run, judges, refused):
    with refused("must be a trained classifier"):
        evaluate(run, Simplification(["A text."], discriminator_model=judges["coverage_model"], **judges))


def test_a_blank_text_is_refused(refused):
    with refused("none of which is blank"):
        Simplification(["A text.", " "])
