"""Changes to a plain model, made with torch's hooks on modules that are named one architecture at a time."""

from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import numpy as np
import torch

from stepgrid.measures import Measure

from support import tiny

N_LAYERS, N_HEADS, WIDTH = 2, 4, 32
TEXTS = "The author near the children is late", "The author near the doctors have left", "We think"


class Names(NamedTuple):
    layers: str
    projection: str
    mlp: str


NAMES = {
    "gpt_neox": Names("gpt_neox.layers", "attention.dense", "mlp"),
    "gpt2": Names("transformer.h", "attn.c_proj", "mlp"),
    "llama": Names("model.layers", "self_attn.o_proj", "mlp"),
    "opt": Names("model.decoder.layers", "self_attn.out_proj", "fc2"),
    "bloom": Names("transformer.h", "self_attention.dense", "mlp.dense_4h_to_h"),
    "bert": Names("bert.encoder.layer", "attention.output.dense", "output.dense"),
}
CAUSAL = list(NAMES)[:5]


class Scores(Measure):
    def run(self, checkpoint):
        return {f"text{at}": value for at, value in enumerate(checkpoint.score(TEXTS).loglikelihoods)}


def scores_in(cell):
    return np.array([cell[f"text{at}"].item() for at in range(len(TEXTS))])


def ids_of(text):
    return [0, *tiny.tokenizer().encode(text)]


def logprobs(model, ids):
    """[position, word]."""
    return model(torch.tensor([ids])).logits[0].double().log_softmax(-1)


@torch.no_grad()
def scores_of(model):
    rows = map(ids_of, TEXTS)
    return np.array([logprobs(model, ids[:-1])[range(len(ids) - 1), ids[1:]].sum().item() for ids in rows])


def hook(model, place, layer, change):
    """`change` gets and returns one row's [position, feature], or [position, head, feature]."""
    names = NAMES[model.config.model_type]
    block = model.get_submodule(names.layers)[layer]
    shape = (-1, N_HEADS, WIDTH // N_HEADS) if place == "head" else (-1, WIDTH)

    def changed(values):
        return change(values.reshape(shape).clone()).reshape(values.shape)

    if place in ("residual", "head"):
        module = block if place == "residual" else block.get_submodule(names.projection)
        return module.register_forward_pre_hook(lambda _, inputs: (changed(inputs[0]), *inputs[1:]))
    module = block.get_submodule(names.mlp if place == "mlp" else names.projection)
    return module.register_forward_hook(lambda _, __, output: changed(output))


@torch.no_grad()
def values_at(model, place, layer, ids):
    seen = []
    with hook(model, place, layer, lambda values: seen.append(values) or values):
        model(torch.tensor([ids]))
    return seen[0]


def mean_at(model, place, layer, rows):
    return torch.cat([values_at(model, place, layer, ids)[1:] for ids in rows]).mean(0)


def replacing(index, new):
    def change(values):
        values[index] = new
        return values

    return change


@contextmanager
def ablated(model, heads=(), mlps=(), rows=None):
    """To the means over `rows`, or else to zero."""

    def mean(place, layer):
        return mean_at(model, place, layer, rows) if rows else torch.zeros(N_HEADS if place == "head" else 1)

    changes = [("head", at, replacing(np.s_[:, head], mean("head", at)[head])) for at, head in heads]
    changes += [("mlp", at, replacing(np.s_[:], mean("mlp", at))) for at in mlps]
    with ExitStack() as hooks:
        for change in changes:
            hooks.enter_context(hook(model, *change))
        yield model


def merged(models, shares):
    states = [model.state_dict() for model in models]
    state = {
        name: sum(share * each[name] for share, each in zip(shares, states, strict=True))
        for name in states[0]
    }
    models[0].load_state_dict(state)
    return models[0]


@torch.no_grad()
def quantized(model, bits, group_size=None):
    for name, weight in model.get_submodule(NAMES[model.config.model_type].layers).named_parameters():
        if weight.ndim == 2 and name.endswith("weight"):
            for row in weight.T if model.config.model_type == "gpt2" else weight:
                for start in range(0, len(row), group_size or len(row)):
                    group = row[start : start + (group_size or len(row))]
                    step = group.abs().max() / (2 ** (bits - 1) - 1)
                    group.copy_((group / step).round() * step)
    return model


@torch.no_grad()
def noisy(model, scale, seed):
    generator = torch.Generator().manual_seed(seed)
    for weight in model.parameters():
        weight += scale * weight.pow(2).mean().sqrt() * torch.randn(weight.shape, generator=generator)
    return model
