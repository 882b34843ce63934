"""Models as people really save them: with wrappers in their names, their own code, or reserved positions."""

import json

import pytest
import torch

from stepgrid import LocalCheckpoints

from support import tiny
from support.architectures import build, compare
from support.damage import edit_weights
from support.measures import scores_of

PAIRS = [("The author near", " the children"), ("The", " cat sat")]
CODE = """
import torch
from transformers import PretrainedConfig, PreTrainedModel
from transformers.modeling_outputs import CausalLMOutput

class PlainConfig(PretrainedConfig):
    model_type = "plain"

class Plain(PreTrainedModel):
    config_class = PlainConfig

    def __init__(self, config):
        super().__init__(config)
        self.words, self.places = torch.nn.Embedding(700, 8), torch.nn.Embedding(config.block_size, 8)
        self.out = torch.nn.Linear(8, 700)
        self.post_init()

    def forward(self, idx):
        logits = self.out((self.words(idx) + self.places(torch.arange(idx.shape[1]))).cumsum(1))
        return RETURNED
"""


@pytest.mark.parametrize("kind", ["gpt_neox", "gpt2"])
@pytest.mark.parametrize("prefix", ["_orig_mod.", "module.", "module._orig_mod."])
def test_weights_saved_under_a_wrapper_score_as_without(tmp_path, kind, prefix):
    folder = tiny.save(tmp_path, tiny.model(kind))
    expected = scores_of(LocalCheckpoints(folder), PAIRS)
    edit_weights(
        folder, lambda weights: weights.update({prefix + name: weights.pop(name) for name in list(weights)})
    )
    assert scores_of(LocalCheckpoints(folder), PAIRS) == expected


@pytest.mark.parametrize("returned", ["CausalLMOutput(logits=logits)", "(None, logits)"])
def test_a_model_with_only_a_plain_forward_is_scored(tmp_path, home, hub, returned):
    from safetensors.torch import save_file

    (folder := tmp_path / "plain").mkdir()
    (folder / "plain.py").write_text(CODE.replace("RETURNED", returned))
    classes = {"AutoConfig": "plain.PlainConfig", "AutoModelForCausalLM": "plain.Plain"}
    (folder / "config.json").write_text(
        json.dumps({"model_type": "plain", "block_size": 8, "auto_map": classes})
    )
    shapes = {"words.weight": (700, 8), "places.weight": (8, 8), "out.weight": (700, 8), "out.bias": (700,)}
    torch.manual_seed(0)
    save_file(
        weights := {name: torch.randn(shape) for name, shape in shapes.items()}, folder / "model.safetensors"
    )
    tiny.tokenizer().save_pretrained(folder)

    def plain(pair):
        ids, count = tiny.tokenizer().encode("".join(pair))[-9:], len(tiny.tokenizer().encode(pair[1]))
        states = (weights["words.weight"][ids[:-1]] + weights["places.weight"][: len(ids) - 1]).cumsum(0)
        logprobs = (states @ weights["out.weight"].T + weights["out.bias"]).log_softmax(-1)
        return logprobs[range(len(ids) - 1), ids[1:]][-count:].sum().item()

    pairs = [*PAIRS, (tiny.TEXT, " the cat")]
    found = scores_of(LocalCheckpoints(folder, trust_remote_code=True), pairs)
    assert found == pytest.approx(list(map(plain, pairs)), abs=1e-3)


@pytest.mark.parametrize(
    ("model_type", "kind"),
    [("roberta", "masked"), ("roberta", "causal"), ("mpt", "causal"), ("fnet", "masked"), ("bart", "causal")],
)
def test_an_architecture_with_quirks_agrees_with_its_plain_forward_pass(tmp_path, model_type, kind):
    found = compare(build(model_type, kind), kind, tmp_path)
    assert found.verdict == "agrees", found.detail
