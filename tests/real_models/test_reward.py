"""The default judges tell a simplification from its failures."""

import pytest
import torch

from stepgrid import HubCheckpoints

from support.inside import NUMBER, Entities, Reward, RewardSettings, model_versions

pytestmark = pytest.mark.full

CPU = torch.device("cpu")
SOURCE = (
    "Authorities in Brazil have announced substantial restrictions on agricultural expansion, "
    "citing accelerating deforestation."
)
REWRITES = {
    "good": "Officials in Brazil announced major limits on farm expansion. They cited growing deforestation.",
    "unrelated": "The children played football all day. Then they went home for their dinner.",
    "jumbled": "Limits in Brazil farm announced they expansion on. "
    "Major cited officials deforestation growing.",
    "invented": "Officials in Canada announced major limits on farm expansion. "
    "They cited growing deforestation.",
}


@pytest.fixture(scope="module")
def reward(real):
    settings = RewardSettings()
    for repo in settings.models.values():
        real(HubCheckpoints(repo, revision="main"))
    return Reward(settings, model_versions(settings), CPU)


@pytest.fixture(scope="module")
def scores(reward):
    return dict(zip(REWRITES, reward([(SOURCE, rewrite) for rewrite in REWRITES.values()]), strict=True))


def test_an_unrelated_text_has_less_coverage(scores):
    assert scores["good"]["coverage"] > scores["unrelated"]["coverage"] + 0.2


def test_a_jumbled_text_is_less_fluent(scores):
    assert scores["good"]["fluency"] > scores["jumbled"]["fluency"]


def test_an_invented_name_trips_the_guardrail(scores):
    assert (scores["good"]["entity_guardrail"], scores["invented"]["entity_guardrail"]) == (0, 1)


def test_the_good_rewrite_is_simpler(scores):
    assert scores["good"]["syntactic"] > 0.5


def test_the_good_rewrite_earns_more_than_the_jumbled_and_the_invented(scores):
    assert scores["good"]["reward"] > max(scores["jumbled"]["reward"], scores["invented"]["reward"])


def test_the_tagger_finds_names_and_numbers(reward):
    assert isinstance(tagger := reward._judges["entity_model"], Entities)
    assert tagger(["Angela Merkel met 3 people.", ""]) == [[("Angela Merkel", "PER"), ("3", NUMBER)], []]
