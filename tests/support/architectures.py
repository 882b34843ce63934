"""A tiny random model of any architecture, and a comparison of stepgrid with its plain forward pass."""

import copy
import re
import warnings
from dataclasses import dataclass
from itertools import takewhile

import numpy as np
import torch
import transformers
from transformers.models.auto import modeling_auto

from stepgrid import LocalCheckpoints, StepgridError, evaluate
from stepgrid.measures import Description, Measure

from support import tiny

KINDS = {
    "causal": (modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES, transformers.AutoModelForCausalLM),
    "masked": (modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES, transformers.AutoModelForMaskedLM),
}
TOLERANCE, _MOST_PARAMETERS = 1e-3, 30e6

# Each value replaces the default of the settings with these names. Windows are shorter than the texts.
_SMALL = [
    (
        64,
        "hidden_size n_embd d_model dim emb_dim embed_dim embedding_size embedding_dim hidden_dim lru_width",
    ),
    (64, "word_embed_proj_dim attention_hidden_size input_embedding_size output_embedding_size d_latents"),
    (64, "max_position_embeddings n_positions n_ctx max_seq_len max_target_positions context_length"),
    (32, "intermediate_size n_inner d_inner ffn_dim d_ff dim_ff decoder_ffn_dim encoder_ffn_dim dff"),
    (32, "ffn_hidden_size moe_intermediate_size shared_expert_intermediate_size shared_intermediate_size"),
    (32, "intermediate_size_mlp expert_ffn_hidden_size feed_forward_size dense_intermediate_size"),
    (
        16,
        "head_dim d_head dim_head kv_channels v_head_dim kv_lora_rank q_lora_rank global_head_dim "
        "num_latents",
    ),
    (16, "linear_key_head_dim linear_value_head_dim mamba_chunk_size chunk_size hidden_size_per_layer_input"),
    (16, "index_head_dim swa_head_dim linear_head_dim attention_head_size"),
    (12, "sliding_window attention_chunk_size attention_window_size window_size sliding_window_size"),
    (12, "local_attention keep_window_size index_topk attention_window"),
    (8, "qk_rope_head_dim qk_nope_head_dim rotary_dim mamba_d_state state_size ssm_state_size"),
    (4, "num_attention_heads n_head n_heads num_heads decoder_attention_heads encoder_attention_heads"),
    (
        4,
        "num_key_value_heads num_decoder_attention_heads num_encoder_attention_heads num_kv_heads kv_n_heads",
    ),
    (4, "num_local_experts num_experts n_routed_experts moe_num_experts zero_expert_num index_n_heads"),
    (4, "linear_num_key_heads linear_num_value_heads linear_num_heads mamba_n_heads mamba_num_heads"),
    (2, "num_experts_per_tok moe_k moe_topk top_k_experts moe_top_k"),
    (1, "n_group topk_group first_k_dense_replace n_groups"),
    (tiny.VOCABULARY, "vocab_size vocab_size_per_layer_input"),
]
_SIZES = {name: value for value, names in _SMALL for name in names.split()}
_OFTEN_UNSET = {
    "head_dim": 16,
    "num_key_value_heads": 4,
    "vocab_size": tiny.VOCABULARY,
    "pad_token_id": 0,
    "layer_types": ["full_attention"] * 4,
}
_DEPTHS = "num_hidden_layers n_layer n_layers num_layers decoder_layers encoder_layers".split()
_SPECIAL = {
    "bamba": {"mamba_d_head": 32, "attn_layer_indices": [1]},
    "dbrx": {"attn_config": {"kv_n_heads": 4, "rope_theta": 1e4, "clip_qkv": 8}},
    "deepseek_v2": {"num_experts_per_tok": 2},
    "dots1": {"n_routed_experts": 4, "num_experts_per_tok": 2, "n_shared_experts": 1},
    "hunyuan_v1_dense": {"head_dim": 16},
    "hunyuan_v1_moe": {"head_dim": 16},
    "falcon_h1": {"mamba_d_ssm": 128, "mamba_d_head": 32},
    "gpt_neo": {"attention_types": [[["global", "local"], 2]], "attention_layers": ["global", "local"] * 2},
    "granitemoehybrid": {"mamba_d_head": 32, "layer_types": ["linear_attention", "full_attention"] * 2},
    "mbart": {"decoder_start_token_id": 0},
    "luke": {"entity_vocab_size": 10},
    "blenderbot": {"num_hidden_layers": 2, "encoder_layers": 2, "decoder_layers": 2},
    "gemma3n_text": {"num_kv_shared_layers": 0},
    "kimi_linear": {"layer_types": ["linear_attention", "full_attention"] * 2},
    "longcat_flash": {"qk_head_dim": 16, "head_dim": 8},
    "xlstm": {"qk_dim_factor": 1.0},
    "zamba2": {
        "layers_block_type": ["linear_attention"] * 3 + ["hybrid"],
        "hybrid_layer_ids": [3],
        "n_mamba_heads": 4,
    },
    "zaya": {"num_experts_per_tok": 1},
    "mamba2": {"head_dim": 32},
    "reformer": {"axial_pos_embds": False, "attn_layers": ["local"] * 2, "local_attn_chunk_length": 8},
    "squeezebert": {"q_groups": 1},
    "xmod": {"default_language": "en_XX"},
}


def build(model_type, kind):
    """The first of a few ways of shrinking its default config that gives a model that runs, or None."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for depth, heads in (
            (4, {}),
            (None, {}),
            (4, {"head_dim": None}),
            (4, {"head_dim": 8}),
            (6, {}),
            (4, {"fill": 1}),
        ):
            try:
                return _build(model_type, kind, depth, heads)
            except Exception:
                continue
    return None


def _build(model_type, kind, depth, changes):
    default = transformers.AutoConfig.for_model(model_type)
    settings = _shrunk(default.to_dict(), depth, changes) | _SPECIAL.get(model_type, {})
    settings |= {name: kind == "causal" for name in ("is_decoder", "causal") if name in settings}
    config, automatic = type(default).from_dict(settings), KINDS[kind][1]
    with torch.device("meta"):
        assert automatic.from_config(copy.deepcopy(config)).num_parameters() < _MOST_PARAMETERS
    torch.manual_seed(0)
    model = automatic.from_config(config, dtype=torch.float32).eval()
    for weight in model.parameters():
        if weight.is_floating_point():
            weight.data += 0.05 * torch.randn_like(weight)
    assert _logprobs(model, list(range(10, 40))).isfinite().all()
    return model


def _shrunk(settings, depth, changes):
    layers = next((settings[name] for name in _DEPTHS if isinstance(settings.get(name), int)), None)
    small = {}
    for name, value in settings.items():
        if name == "per_layer_config" and value:
            value = {
                layer: _shrunk(own, depth, changes)
                for layer, own in value.items()
                if int(layer) < (depth or 999)
            }
        elif isinstance(value, dict) and name.endswith("config"):
            value = _shrunk(value, depth, changes)
        elif name in _SIZES and type(value) is int and value > 0:
            value = changes.get(name, _SIZES[name])
        elif value is None and name in _OFTEN_UNSET and "fill" in changes:
            value = _OFTEN_UNSET[name]
        elif name in _DEPTHS and depth and type(value) is int:
            value = min(value, depth)
        elif depth and isinstance(value, list) and len(value) == layers:
            value = value[: depth - 1] + value[-1:] if layers > depth else value
        elif name.endswith("token_id") and value is not None and np.max(value, initial=0) >= tiny.VOCABULARY:
            value = 0
        small[name] = value
    return small


@torch.no_grad()
def _logprobs(model, ids):
    row = torch.tensor([ids])
    return model(input_ids=row, attention_mask=torch.ones_like(row)).logits[0].double().log_softmax(-1)


WORDS = tiny.TEXT.split()
PAIRS = [
    (" ".join(WORDS[:n]), f" {ending}") for n in (1, 3, 8, 14) for ending in (WORDS[n], "the cat sat", "room")
]
TOO_LONG = (" ".join(WORDS * 3), " the end")
PROMPTS = [" ".join(WORDS[:n]) for n in (1, 3, 14)]


@dataclass
class Findings:
    verdict: str  # "agrees", "refused" or "WRONG"
    detail: str = ""
    error: float = 0


class Trial(Measure):
    version = 1

    def __init__(self, work):
        self.work = work

    def describe(self):
        return Description(content=0)

    def run(self, checkpoint):
        self.work(checkpoint)
        return 0


def compare(model, kind, folder):
    """Scores texts of many lengths, one too long for the model, and generates in a batch."""
    tokenizer, seen = tiny.tokenizer(masked=kind == "masked"), {}
    try:
        grid = LocalCheckpoints(tiny.save(folder, model, tokenizer))
    except RuntimeError:
        return Findings("not built", "transformers cannot save it at this size")

    def score(checkpoint):
        seen.update(length=checkpoint.max_length, scores=checkpoint.score([*PAIRS, TOO_LONG]).loglikelihoods)

    try:
        dataset = evaluate(grid, Trial(score), progress=False)
    except StepgridError as error:
        problem = str(error).partition(": ")[2].splitlines()[0]
        is_clear = not re.match(r"\w+Error: ", problem) or _fails_by_itself(model, tokenizer)
        return Findings("refused" if is_clear else "WRONG", problem)
    plain = {"causal": _plain_causal, "seq2seq": _plain_seq2seq}.get(dataset["method"].item(), _plain_masked)
    expected = [plain(model, tokenizer, pair, seen["length"]) for pair in [*PAIRS, TOO_LONG]]
    if (error := np.abs(seen["scores"] - expected).max()) > TOLERANCE:
        return Findings("WRONG", f"its scores are off by {error:.2g}")
    if kind == "causal" and (fault := _fault_in_generation(model, tokenizer, grid)):
        return Findings("WRONG", fault)
    return Findings("agrees", dataset.attrs["scoring_paths"], error)


def _fails_by_itself(model, tokenizer):
    try:
        _logprobs(model, tokenizer.encode("".join(PAIRS[0])))
    except RuntimeError:
        return True
    return False


def _plain_causal(model, tokenizer, pair, length):
    count = len(tokenizer.encode("".join(pair))) - len(tokenizer.encode(pair[0]))
    ids = tokenizer.encode("".join(pair))[-length - 1 :]
    return _logprobs(model, ids[:-1])[range(len(ids) - 1), ids[1:]][-count:].sum().item()


@torch.no_grad()
def _plain_seq2seq(model, tokenizer, pair, length):
    context, target = tokenizer.encode(pair[0])[-length:], tokenizer.encode(pair[1], add_special_tokens=False)
    previous = torch.tensor([[model.config.decoder_start_token_id, *target[:-1]]])
    logits = model(input_ids=torch.tensor([context]), decoder_input_ids=previous).logits[0]
    return logits.double().log_softmax(-1)[range(len(target)), target].sum().item()


def _plain_masked(model, tokenizer, pair, length):
    count = len(tokenizer.encode("".join(pair))) - len(tokenizer.encode(pair[0]))
    first, *inner, last = tokenizer.encode("".join(pair))
    ids = [first, *inner[2 - length :], last]
    places = range(len(ids) - 1 - count, len(ids) - 1)
    return sum(
        _logprobs(model, [*ids[:i], tokenizer.mask_token_id, *ids[i + 1 :]])[i, ids[i]].item() for i in places
    )


def _fault_in_generation(model, tokenizer, grid):
    rows, written = [torch.tensor([tokenizer.encode(prompt)]) for prompt in PROMPTS], []
    try:
        alone = [
            model.generate(
                input_ids=ids, attention_mask=torch.ones_like(ids), max_new_tokens=4, do_sample=False
            )
            for ids in rows
        ]
    except Exception:  # It cannot generate even by itself.
        return None
    new = [output[0, ids.shape[1] :].tolist() for output, ids in zip(alone, rows, strict=True)]
    expected = [tokenizer.decode(list(takewhile(bool, ids)), skip_special_tokens=True) for ids in new]
    try:
        evaluate(
            grid, Trial(lambda c: written.extend(c.generate(PROMPTS, max_new_tokens=4).texts)), progress=False
        )
    except StepgridError as error:
        return f"generating fails: {str(error).splitlines()[0]}"
    return None if written == expected else "it generates other text in a batch"
