"""Real architectures at toy sizes, with random weights."""

import json
import tempfile
from functools import cache
from pathlib import Path

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

TEXT = """The author near the children is late again. We think that the doctors have left the room.
Today the farmer probably wants to go home. Question: what is the answer? Answer: the cat sat."""
VOCABULARY = 700  # more than one block of the head, and more than any tokenizer here

_SHAPE = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
_MLP = _SHAPE | {"intermediate_size": 64, "max_position_embeddings": 128}
_GROUPED = _MLP | {"num_key_value_heads": 2}
CONFIGS = {
    "gpt_neox": _MLP,
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": 128},
    "llama": _GROUPED,
    "olmo2": _GROUPED,
    "gemma2": _GROUPED | {"head_dim": 8, "sliding_window": 8, "final_logit_softcapping": 3.0},
    "mistral": _GROUPED | {"sliding_window": 8},
    "cohere": _GROUPED,
    "opt": _SHAPE | {"ffn_dim": 64, "word_embed_proj_dim": 16, "max_position_embeddings": 128},
    "gpt_neo": {"hidden_size": 32, "num_layers": 2, "num_heads": 4, "window_size": 8}
    | {"attention_types": [[["global", "local"], 1]]},
    "bloom": {"hidden_size": 32, "n_layer": 2, "n_head": 4},
    "mpt": {"d_model": 32, "n_layers": 2, "n_heads": 4},
    "mamba": {"hidden_size": 32, "num_hidden_layers": 2, "state_size": 4},
    "bert": _MLP,
    "t5": {"d_model": 32, "d_ff": 64, "d_kv": 8, "num_layers": 2, "num_heads": 4}
    | {"decoder_start_token_id": 0},
}

# Padding changes their numbers.
_UNPADDABLE = {"convbert": _MLP | {"embedding_size": 32}, "rwkv": _SHAPE | {"intermediate_size": 64}}
_MASKED = "bert", "convbert"


@cache
def _trained(size):
    core = Tokenizer(models.BPE())
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        special_tokens=["<eos>", "<bos>", "<mask>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    core.train_from_iterator([TEXT], trainer)
    return core.to_str()


def tokenizer(*, bos=False, masked=False, size=360):
    core = Tokenizer.from_str(_trained(size))
    special = {"eos_token": "<eos>"}
    if bos or masked:
        template = "<bos> $A <eos>" if masked else "<bos> $A"
        core.post_processor = processors.TemplateProcessing(
            single=template, special_tokens=[("<bos>", 1), ("<eos>", 0)]
        )
        special |= {"bos_token": "<bos>", "mask_token": "<mask>"}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, **special)


def model(kind="gpt_neox", seed=0, *, lively=True, **changes):
    """Unless `lively`, the weights are as at step 0, where context hardly matters."""
    ids = {"vocab_size": VOCABULARY, "bos_token_id": 0, "eos_token_id": 0, "pad_token_id": 0}
    config = transformers.AutoConfig.for_model(kind, **(CONFIGS | _UNPADDABLE)[kind] | ids | changes)
    automatic = {
        **dict.fromkeys(_MASKED, transformers.AutoModelForMaskedLM),
        "t5": transformers.AutoModelForSeq2SeqLM,
    }
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        made = automatic.get(kind, transformers.AutoModelForCausalLM).from_config(config)
        for weight in made.parameters() if lively else ():
            weight.data += 0.15 * torch.randn_like(weight)
    return made.eval()


def save(folder, made, words=None):
    made.save_pretrained(folder)
    (words or tokenizer(masked=made.config.model_type in _MASKED)).save_pretrained(folder)
    return Path(folder)


def run(folder, steps=(0, 10, 200), kind="gpt_neox", words=None, **changes):
    for step in steps:
        save(Path(folder, f"checkpoint-{step}"), model(kind, step, **changes), words)
    return Path(folder)


def files(seed=0, kind="gpt_neox", **changes):
    """A checkpoint as the stand-in hub takes it."""
    with tempfile.TemporaryDirectory() as folder:
        saved = save(folder, model(kind, seed, **changes))
        return {path.name: path.read_bytes() for path in saved.iterdir()}


def task_file(folder, name, docs, **config):
    """An lm-eval task over some documents: multiple choice, unless `config` says otherwise."""
    data = Path(folder, f"{name}.jsonl")
    data.write_text("".join(json.dumps(doc) + "\n" for doc in docs))
    base = {
        "task": name,
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(data)}},
        "test_split": "test",
        "doc_to_text": "{{question}}",
        "doc_to_target": "answer",
    }
    if "output_type" not in config:
        base |= {"output_type": "multiple_choice", "doc_to_choice": "choices"}
    path = Path(folder, f"{name}.yaml")
    path.write_text(json.dumps(base | config))
    return str(path)


def quiz(count=6):
    words = TEXT.split()
    return [
        {"question": " ".join(words[i : i + 4]), "choices": words[i + 4 : i + 7], "answer": i % 3}
        for i in range(count)
    ]
