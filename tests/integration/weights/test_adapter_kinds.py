"""Every kind of adapter scores as its unmerged model does."""

import peft
import pytest
import torch

from stepgrid import LocalCheckpoints

from support import tiny
from support.measures import scores_of

PAIR = ("The author near", " the children")
RANDOM = {"init_lora_weights": False, "task_type": "CAUSAL_LM"}
VIRTUAL = {"num_virtual_tokens": 3, "task_type": "CAUSAL_LM"}
ADAPTERS = {
    "on the head": lambda: peft.LoraConfig(target_modules=["lm_head"], **RANDOM),
    "on the embeddings": lambda: peft.LoraConfig(target_modules=["embed_tokens"], **RANDOM),
    "on both": lambda: peft.LoraConfig(target_modules=["embed_tokens", "lm_head"], **RANDOM),
    "on both, tied": lambda: peft.LoraConfig(
        target_modules=["embed_tokens"], ensure_weight_tying=True, **RANDOM
    ),
    "with a head of its own": lambda: peft.LoraConfig(
        target_modules=["q_proj"], modules_to_save=["lm_head"], **RANDOM
    ),
    "with its own embeddings": lambda: peft.LoraConfig(
        target_modules=["q_proj"], modules_to_save=["embed_tokens"], **RANDOM
    ),
    "with trainable tokens": lambda: peft.LoraConfig(
        target_modules=["q_proj"], trainable_token_indices=[260, 261], **RANDOM
    ),
    "DoRA": lambda: peft.LoraConfig(target_modules=["q_proj", "lm_head"], use_dora=True, **RANDOM),
    "with a bias": lambda: peft.LoraConfig(target_modules=["q_proj"], lora_bias=True, **RANDOM),
    "IA3": lambda: peft.IA3Config(task_type="CAUSAL_LM"),
    "a learned prompt": lambda: peft.PromptTuningConfig(**VIRTUAL),
    "a learned prefix": lambda: peft.PrefixTuningConfig(**VIRTUAL),
}


def train(tmp_path, config, tied, vocabulary=None):
    base = tiny.save(tmp_path / "base", tiny.model("llama", tie_word_embeddings=tied))
    model = type(tiny.model("llama")).from_pretrained(base)
    torch.manual_seed(0)
    if vocabulary:
        model.resize_token_embeddings(vocabulary, mean_resizing=False)
    adapted = peft.get_peft_model(model, config).eval()
    for weight in adapted.parameters():
        if weight.requires_grad:
            weight.data += 0.1 * torch.randn_like(weight)
    adapted.save_pretrained(tmp_path / "run" / "checkpoint-4")
    return adapted


@torch.no_grad()
def plain_score(adapted):
    context, continuation = map(tiny.tokenizer().encode, PAIR)
    ids = torch.tensor([context + continuation[:-1]])
    logits = adapted(input_ids=ids, attention_mask=torch.ones_like(ids)).logits[0, -len(continuation) :]
    return logits.log_softmax(-1)[range(len(continuation)), continuation].sum().item()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ADAPTERS)
def test_an_adapter_on_a_tied_model(tmp_path, name):
    expected = plain_score(train(tmp_path, ADAPTERS[name](), tied=True))
    assert scores_of(LocalCheckpoints(tmp_path / "run"), [PAIR]) == pytest.approx([expected], abs=1e-4)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("tied", [True, False])
@pytest.mark.parametrize(
    ("name", "vocabulary"),
    [("IA3", 710), ("on both", 710), ("with a head of its own", 710), ("with trainable tokens", 400)],
)
def test_an_adapter_that_was_trained_with_a_resized_vocabulary(tmp_path, name, vocabulary, tied):
    expected = plain_score(train(tmp_path, ADAPTERS[name](), tied, vocabulary))
    assert scores_of(LocalCheckpoints(tmp_path / "run"), [PAIR]) == pytest.approx([expected], abs=1e-4)
