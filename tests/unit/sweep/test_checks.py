"""A measure's `check` refuses a checkpoint for its own task, before any weights are downloaded."""

import pytest

from stepgrid import HubCheckpoints, evaluate
from stepgrid.errors import InputError
from stepgrid.measures import Geometry, HeadScores, Measure, Similarity, WeightStats

from support import tiny

pytestmark = pytest.mark.filterwarnings("ignore::stepgrid.StepgridWarning")


class NeedsDepth(Measure):
    def check(self, checkpoint):
        if checkpoint.config.num_hidden_layers < 3:
            raise InputError("It needs three layers.")

    def run(self, checkpoint):
        return checkpoint.model.num_parameters()


def grid_of(hub, kinds, **changes):
    for step, kind in enumerate(kinds):
        hub.publish("lab/tiny", f"step{step}", tiny.files(step, kind, **changes))
    return HubCheckpoints("lab/tiny", step=range(len(kinds)))


def test_a_model_with_no_attention_is_not_downloaded(hub, refused):
    with refused("has no attention heads"):
        evaluate(grid_of(hub, ["mamba"] * 2), HeadScores())
    assert not hub.downloads()


def test_too_short_a_text_costs_no_download(hub, tmp_path, refused):
    (tmp_path / "short.txt").write_text("The cat sat.")
    with refused("needs at least 101 tokens"):
        evaluate(grid_of(hub, ["gpt2"], n_embd=128), Geometry(tmp_path / "short.txt"))
    assert not hub.downloads()


def test_neither_of_two_models_with_different_vocabularies_is_downloaded(hub, corpus, tmp_path, refused):
    saved = tiny.save(tmp_path / "other", tiny.model(), tiny.tokenizer(size=300))
    hub.publish("lab/other", "main", {path.name: path.read_bytes() for path in saved.iterdir()})
    with refused("The vocabularies of .* differ"):
        evaluate(grid_of(hub, ["gpt2"]), Similarity(corpus, HubCheckpoints("lab/other", revision="main")[0]))
    assert not hub.downloads()


def test_a_users_own_check_fails_its_task_alone(hub):
    cells = evaluate(grid_of(hub, ["gpt2"]), [NeedsDepth(), WeightStats()]).squeeze()
    assert cells["error"].values.tolist() == ["It needs three layers.", ""]


@pytest.mark.parametrize("kinds", [["mamba", "gpt2"], ["gpt2", "mamba"]])
def test_one_checkpoints_verdict_is_not_taken_for_anothers(hub, kinds):
    cells = evaluate(grid_of(hub, kinds), HeadScores(length=4, sequences=2)).squeeze()
    assert (cells["status"] == "done").values.tolist() == [kind == "gpt2" for kind in kinds]


def test_a_run_is_checked_ahead_only_once(hub):
    evaluate(grid_of(hub, ["gpt2"] * 4, n_layer=3), NeedsDepth())
    checked = len(hub.api_calls())
    evaluate(HubCheckpoints("lab/tiny", step=range(4)), WeightStats())
    assert checked <= len(hub.api_calls()) - checked + 2
