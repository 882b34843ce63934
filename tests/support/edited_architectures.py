"""Edits of any architecture, beside the same changes made with no knowledge of where its places are."""

import copy
import re
from contextlib import contextmanager
from functools import partial
from itertools import takewhile

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from stepgrid import LocalCheckpoints, StepgridError, evaluate
from stepgrid.measures import Edit

from support import tiny
from support.architectures import (
    PAIRS,
    PROMPTS,
    TOLERANCE,
    Findings,
    Trial,
    _logprobs,
    _plain_causal,
    _plain_masked,
)

CHECKS = "residual", "head", "attention", "mlp"
_HEAD = 1
_PER_HEAD = "softmax", "scaled_dot_product_attention", "conv2d"  # Nyströmformer adds the last to each head.


def by_position(values, positions):
    return values + 0.3 * torch.sin(positions[..., None] + torch.arange(values.shape[-1]))


def without_head(values, _):
    values[:, _HEAD] = 0


def zero(values, _):
    return torch.zeros_like(values)


def compare_edits(model, kind, folder):
    """Findings for each place. Its last layer but one is edited, or else the only one that has it."""
    tokenizer, seen = tiny.tokenizer(masked=kind == "masked"), {}
    try:
        grid = LocalCheckpoints(tiny.save(folder, model, tokenizer))
    except RuntimeError:
        return dict.fromkeys(CHECKS, Findings("not built", "transformers cannot save it at this size"))
    try:
        evaluate(grid, Trial(partial(_try_places, seen, kind, _can_generate(model, kind))), progress=False)
    except StepgridError as error:
        if not seen:  # The other table says whether it was right to refuse the whole model.
            return dict.fromkeys(CHECKS, Findings("refused", str(error).partition(": ")[2].splitlines()[0]))
        return dict.fromkeys(CHECKS, Findings("WRONG", str(error)))
    return {
        place: _compare(model, kind, tokenizer, place, seen) if place in seen else Findings("refused")
        for place in CHECKS
    }


def _try_places(seen, kind, generates, checkpoint):
    checkpoint.score(PAIRS[:1])
    seen.update(layers=checkpoint.places.layers, length=checkpoint.max_length)
    for place, function in zip(CHECKS, (by_position, without_head, zero, zero), strict=True):
        if not (layers := checkpoint.places.layers_with(place)):
            continue
        edit = Edit(place, layers[-2:][0], function)
        with checkpoint.editing(edit):
            scores = checkpoint.score(PAIRS).loglikelihoods
            texts = (
                checkpoint.generate(PROMPTS, max_new_tokens=4).texts
                if generates and place == "residual"
                else None
            )
        in_turn = checkpoint.under_each([edit] * 3, lambda: checkpoint.score(PAIRS).loglikelihoods)
        seen[place] = edit.layer, np.array([scores, *in_turn]), texts


def _can_generate(model, kind):
    """By itself, to the same tokens with its cache as without."""
    ids = torch.arange(10, 30)[None]
    try:
        written = model.generate(
            input_ids=ids, attention_mask=torch.ones_like(ids), max_new_tokens=4, do_sample=False
        )
    except Exception:
        return False
    return kind == "causal" and written[0, 20:].tolist() == _greedy(model, ids[0].tolist())


def _greedy(model, ids):
    written = []
    while len(written) < 4:
        written.append(int(_logprobs(model, [*ids, *written])[-1].argmax()))
    return written


def _compare(model, kind, tokenizer, place, seen):
    layer, scores, texts = seen[place]
    changed, plain = copy.deepcopy(model), _plain_causal if kind == "causal" else _plain_masked
    with _changed_by_hand(changed, changed.get_submodule(seen["layers"][layer]), place):
        expected = [plain(changed, tokenizer, pair, seen["length"]) for pair in PAIRS]
        written = [_greedy(changed, tokenizer.encode(prompt)) for prompt in PROMPTS] if texts else []
    if not (error := np.abs(scores - expected).max()) <= TOLERANCE:
        return Findings("WRONG", f"its scores are off by {error:.2g}")
    ends = {0, *np.ravel(model.generation_config.eos_token_id or 0)} if texts else ()
    until_the_end = [list(takewhile(lambda id_: id_ not in ends, ids)) for ids in written]
    if texts and texts != [tokenizer.decode(ids, skip_special_tokens=True) for ids in until_the_end]:
        return Findings("WRONG", "it generates other text")
    return Findings("agrees", error=error)


@contextmanager
def _changed_by_hand(model, layer, place):
    """A block gives zero if all of its weights are zero, apart from the norms around it."""
    if place == "residual":
        layer.register_forward_pre_hook(_shift_input, with_kwargs=True)
    elif place != "head":
        for name, weight in layer.named_parameters():
            is_attention = bool(re.search("attn|attention", name, re.IGNORECASE))
            is_mixer = bool(re.match(r"\w*(mamba|mixer|conv|temporal)", name))
            is_around = (
                re.search(r"norm|ln|scal|gamma|residual", name.rsplit(".", 2)[-2:][0], re.IGNORECASE)
                or ".gate." in name  # A router may hand its state on to the next layer's.
                or "." not in name
            )
            if (
                is_attention == (place == "attention")
                and not (is_mixer and not is_attention)
                and not is_around
            ):
                weight.data.zero_()
    with _SilentHead() as silent:
        if place == "head":
            layer.register_forward_pre_hook(lambda *_: setattr(silent, "is_on", True))
            layer.register_forward_hook(lambda *_: setattr(silent, "is_on", False))
        yield


def _shift_input(_, arguments, options):
    stream = arguments[0] if arguments else options["hidden_states"]
    shifted = by_position(stream, torch.arange(stream.shape[1]))
    return ((shifted, *arguments[1:]), options) if arguments else ((), options | {"hidden_states": shifted})


class _SilentHead(TorchFunctionMode):
    """One head attends to nothing. It is given one row at a time."""

    is_on = False

    def __torch_function__(self, function, types, arguments=(), options=None):
        output = function(*arguments, **(options or {}))
        name = getattr(function, "__name__", "")
        is_attention = name in _PER_HEAD and output.ndim >= 3
        if self.is_on and name == "scaled_dot_product_attention" and output.shape[-3] == 1:
            output[..., _HEAD, :] = 0  # A lone token's heads, which share their keys, stand in for tokens.
        elif self.is_on and is_attention and output.shape[-3] > _HEAD:
            output[..., _HEAD, :, :] = 0
        return output
