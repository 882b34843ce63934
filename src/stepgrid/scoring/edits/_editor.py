"""Hooks that apply edits in every forward pass, and tell each edit its tokens' true positions."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle
from transformers import Cache

from stepgrid._support import described
from stepgrid.errors import InputError, RunError
from stepgrid.scoring.edits._hooks import on_input, on_output
from stepgrid.scoring.edits._places import Places, Site
from stepgrid.scoring.edits._probe import ROWS, TOKENS
from stepgrid.scoring.plan import Edit

_CACHES = ("past_key_values", "cache", "cache_params", "state")


class Editor:
    """Its hooks are closures, so a copy of a model that has them is edited too, for as long as it `is_on`."""

    def __init__(self, places: Places, edits: Sequence[Edit]) -> None:
        self._first_layer = places.layers[0]
        # Gemma 3n has several streams, along an axis in front of the rows.
        self._has_streams_first = places._probe.inputs[0].shape[1:3] == (ROWS, TOKENS)
        self._edits = [(places._site(edit.place, edit.layer), edit) for edit in edits]
        self._handles: list[RemovableHandle] = []
        self._arguments: dict[str, Any] = {}  # Those of the pass under way that say where its tokens are.
        self._positions = torch.zeros((1, 0), dtype=torch.long)  # [row, column]
        self.is_on = True

        def note_arguments(_: nn.Module, __: Any, options: Mapping[str, Any]) -> None:
            self._arguments |= {
                name: value for name, value in options.items() if _tells_position(name, value)
            }

        self._note_arguments = note_arguments

    def attach(self, model: nn.Module) -> Self:
        """Nothing is done if the model has the hooks already."""
        if self._note_arguments in model._forward_pre_hooks.values():
            return self
        path = self._first_layer.split(".")
        for outer in (model.get_submodule(".".join(path[:depth])) for depth in range(len(path))):
            self._handles += [
                outer.register_forward_pre_hook(self._note_arguments, with_kwargs=True),
                outer.register_forward_hook(lambda *_: self._arguments.clear(), always_call=True),
            ]
        self._handles.append(on_input(model.get_submodule(self._first_layer), self._note_positions))
        for site, edit in self._edits:
            hook = on_input if site.is_input else on_output
            self._handles.append(hook(model.get_submodule(site.module), self._change(site, edit)))
        return self

    def close(self) -> None:
        self.is_on = False
        while self._handles:
            self._handles.pop().remove()

    def _note_positions(self, stream: Tensor) -> None:
        stream = stream[0] if self._has_streams_first else stream
        self._positions = self._positions_of(stream).expand(stream.shape[:2])

    def _positions_of(self, stream: Tensor) -> Tensor:
        """In packed rows and in generation, a token's column is not its position."""
        width, given = stream.shape[1], self._arguments
        if "position_ids" in given:  # Some models have a position along each of several axes.
            return given["position_ids"][0] if given["position_ids"].ndim == 3 else given["position_ids"]
        if "attention_mask" in given:  # It covers what is cached too.
            return (given["attention_mask"].long().cumsum(1) - 1).clamp(min=0)[:, -width:]
        columns = torch.arange(width, device=stream.device)
        is_continued = any(map(_has_read, given.values()))  # Only caches are left.
        return columns + self._positions[:, -1:] + 1 if is_continued else columns

    def _change(self, site: Site, edit: Edit) -> Callable[[Tensor], Tensor | None]:
        def change(values: Tensor) -> Tensor | None:
            if not self.is_on:
                return None
            if values.numel() != self._positions.numel() * math.prod(site.shape):
                raise RunError(f"The {edit.place} of layer {edit.layer} has no value for each token here.")
            return edited(edit, values.reshape(-1, *site.shape), self._positions.flatten()).reshape(
                values.shape
            )

        return change


def edited(edit: Edit, values: Tensor, positions: Tensor) -> Tensor:
    """The function gets copies, which it may change."""
    given = values.clone()
    returned = edit.function(given, positions.clone())
    new = given if returned is None else returned
    if not isinstance(new, Tensor) or new.shape != values.shape:
        raise InputError(
            f"The edit of the {edit.place} of layer {edit.layer} was given the shape {list(values.shape)}, "
            f"and must return the same, not {described(new)}."
        )
    return new.to(values)


def require_token_by_token(places: Places, edit: Edit) -> None:
    """Which tokens share a pass depends on the batch size and on the other tasks, so it must not matter."""
    example, shape = places._probe.inputs[0], places._site(edit.place, edit.layer).shape
    values = torch.randn((6, *shape), generator=torch.Generator().manual_seed(0)).to(example)
    positions = torch.tensor([0, 1, 2, 1, 0, 2], device=example.device)
    with torch.inference_mode():
        together = edited(edit, values, positions)
        apart = torch.cat(
            [edited(edit, *part) for part in zip(values.split(2), positions.split(2), strict=True)]
        )
    rounding = 16 * max(torch.finfo(values.dtype).eps, 1e-5) * together.abs().nan_to_num().max().item()
    if not torch.allclose(together, apart, rtol=0, atol=rounding, equal_nan=True):
        raise InputError(
            f"The edit of the {edit.place} of layer {edit.layer} gives a token other values beside other "
            "tokens, or at another call. It must go by each token's own values and position alone. For "
            "anything else, use hooks on checkpoint.model."
        )


def _tells_position(name: str, value: Any) -> bool:
    if name == "attention_mask":
        return isinstance(value, Tensor) and value.ndim == 2
    return isinstance(value, Cache) or (name in ("position_ids", *_CACHES) and value is not None)


def _has_read(cache: Any) -> bool:
    if not isinstance(cache, Cache):
        return bool(getattr(cache, "seqlen_offset", True))
    is_recurrent = bool(cache.layers) and all(hasattr(layer, "has_previous_state") for layer in cache.layers)
    return bool(cache.has_previous_state() if is_recurrent else cache.get_seq_length())
