"""Transforms that edit what a model computes, and leave its weights as they are."""

import math
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import numpy as np

from stepgrid._support import described, logger, one_of, real, reason, whole_number
from stepgrid.checkpoints import Checkpoint, name_of
from stepgrid.corpora import existing
from stepgrid.errors import InputError
from stepgrid.measures import (
    Ablation,
    Edit,
    LoadedCheckpoint,
    checked_text,
    read_text_for_means,
    require_heads,
)
from stepgrid.transforms._transform import Transform, one_or_several

Head = tuple[int, int]  # Its layer, and its number there.


@dataclass(frozen=True, eq=False)
class Ablate(Transform):
    """Replaces the outputs of some heads and MLPs, at every position.

    Attributes:
        heads: Each as "L3H2" or (3, 2), counted from 0. Or a function of the `LoadedCheckpoint` that returns
            them, and so chooses again at each step.
        mlps: The numbers of their layers, or such a function.
        to: "mean", for their mean over `text` in the model as it was, or "zero".
        text: A corpus, as for `TextLoss`; a list of texts; or rows of token ids. Each row's first token is
            left out of the mean.
    """

    heads: Any = ()
    mlps: Any = ()
    to: str = "mean"
    text: Any = None
    version = 1

    def __post_init__(self) -> None:
        one_of("mean", "zero")("to", self.to)
        self._set(
            heads=self.heads if callable(self.heads) else _heads_in(self.heads),
            mlps=self.mlps if callable(self.mlps) else _layers_in(self.mlps),
            text=checked_text(self.text, self.to),
        )
        if not (self.heads or self.mlps):
            raise InputError("Say what to ablate, as in Ablate(heads=['L3H2']) or Ablate(mlps=[0]).")
        if self.to == "mean" and self.text is None:
            raise InputError("Give a text to take the mean over, as in text='wiki.txt', or give to='zero'.")

    def labels(self, parents: Sequence[Checkpoint]) -> Mapping[str, Any]:
        heads = (
            [name_of(self.heads)] if callable(self.heads) else [f"L{at}H{head}" for at, head in self.heads]
        )
        mlps = [name_of(self.mlps)] if callable(self.mlps) else [f"MLP{layer}" for layer in self.mlps]
        return {"ablate": "+".join(heads + mlps), **({"to": self.to} if self.to != "mean" else {})}

    def prepare(self) -> Any:
        return read_text_for_means(self.text)

    def check(self, config: Any) -> None:
        heads = () if callable(self.heads) else self.heads
        mlps = () if callable(self.mlps) else self.mlps
        _require_layers(config, [*(layer for layer, _ in heads), *mlps])
        if self.heads and (n_heads := require_heads(config)):
            for layer, head in heads:
                _require_head(layer, head, n_heads)

    @contextmanager
    def apply(self, checkpoint: LoadedCheckpoint) -> Iterator[None]:
        heads = _heads_in(self.heads(checkpoint)) if callable(self.heads) else self.heads
        mlps = _layers_in(self.mlps(checkpoint)) if callable(self.mlps) else self.mlps
        logger.info(
            "At step %s of %s, the heads %s and the MLPs %s are ablated.",
            checkpoint.step,
            checkpoint.family,
            heads,
            mlps,
        )
        for layer, head in heads:
            _require_head(layer, head, checkpoint.places.n_heads(layer))
        layers = sorted({layer for layer, _ in heads})
        places = [*(("head", layer) for layer in layers), *(("mlp", layer) for layer in mlps)]
        ablation = Ablation(checkpoint, places, self.prepared)
        edits = [ablation.of_heads(layer, [head for at, head in heads if at == layer]) for layer in layers]
        with checkpoint.editing(*edits, *map(ablation.of_mlp, mlps)):
            yield


@dataclass(frozen=True, eq=False)
class Steer(Transform):
    """Adds a vector to the residual stream as it enters a layer, at every position.

    Attributes:
        vector: Its values; a .npy file of them; or a function of the `LoadedCheckpoint` that returns them.
        layer: Counted from 0. A list gives a family for each.
        scale: The vector is multiplied by it. A list gives a family for each.
    """

    vector: Any
    layer: Any
    scale: Any = 1
    version = 1

    def __post_init__(self) -> None:
        is_file = isinstance(self.vector, str | os.PathLike)
        self._set(
            vector=self.vector
            if callable(self.vector)
            else (existing if is_file else _vector_in)(self.vector),
            layer=one_or_several("layer", self.layer, whole_number),
            scale=one_or_several("scale", self.scale, real(-math.inf)),
        )

    def variants(self) -> list[Self]:
        return [each for of_layer in self._one_for_each("layer") for each in of_layer._one_for_each("scale")]

    def labels(self, parents: Sequence[Checkpoint]) -> Mapping[str, Any]:
        vector = self.vector
        name = vector.stem if isinstance(vector, Path) else name_of(vector) if callable(vector) else "vector"
        return {"steer": name, "layer": self.layer, "scale": self.scale}

    def prepare(self) -> np.ndarray | Callable[[LoadedCheckpoint], Any]:
        if not isinstance(self.vector, Path):
            return self.vector
        try:
            return _vector_in(np.load(self.vector, allow_pickle=False))
        except (OSError, ValueError, EOFError) as error:
            raise InputError(
                f"{self.vector} must hold one vector, as numpy.save writes it. {reason(error)}"
            ) from None

    def check(self, config: Any) -> None:
        _require_layers(config, [self.layer])
        width = getattr(config.get_text_config(), "hidden_size", None)
        if width and not callable(self.prepared):
            _require_width(self.prepared, width)

    @contextmanager
    def apply(self, checkpoint: LoadedCheckpoint) -> Iterator[None]:
        import torch

        vector = _vector_in(self.prepared(checkpoint)) if callable(self.prepared) else self.prepared
        _require_width(vector, checkpoint.places.width)
        shift = torch.tensor(self.scale * vector, dtype=torch.float32, device=checkpoint.device)
        with checkpoint.editing(Edit("residual", self.layer, partial(_add, shift))):
            yield


def _add(shift: Any, values: Any, _: Any) -> Any:
    return values + shift


def _heads_in(given: Any) -> tuple[Head, ...]:
    """In order, and each once."""
    is_one = isinstance(given, str) or not hasattr(given, "__iter__")
    return tuple(sorted(set(map(_head_in, [given] if is_one else given))))


def _head_in(given: Any) -> Head:
    if isinstance(given, str) and (found := re.fullmatch(r"L(\d+)\.?H(\d+)", given.strip(), re.IGNORECASE)):
        return int(found[1]), int(found[2])
    pair = given.tolist() if hasattr(given, "tolist") else given
    if isinstance(pair, list | tuple) and len(pair) == 2 and all(isinstance(n, Integral) for n in pair):
        return whole_number("A head's layer", pair[0]), whole_number("A head's number", pair[1])
    raise InputError(
        f"{given!r:.40} names no head. Give a list, as in heads=['L3H2', 'L3H3'] or [(3, 2), (3, 3)]."
    )


def _layers_in(given: Any) -> tuple[int, ...]:
    layers = given.tolist() if hasattr(given, "tolist") else given
    is_one = isinstance(layers, str) or not hasattr(layers, "__iter__")
    return tuple(sorted({whole_number("Each of mlps", layer) for layer in ([layers] if is_one else layers)}))


def _vector_in(given: Any) -> np.ndarray:
    """A copy, so that a later change to the user's array changes nothing."""
    try:
        vector = np.array(given.tolist() if hasattr(given, "tolist") else given, dtype=float)
    except (TypeError, ValueError):
        vector = np.empty(0)
    is_one_row = vector.ndim > 0 and vector.size == vector.shape[-1] > 0
    if not (is_one_row and np.isfinite(vector).all()):
        raise InputError(f"A steering vector must be one row of finite numbers, not {described(given)}.")
    return vector.ravel()


def _require_width(vector: np.ndarray, width: int) -> None:
    if len(vector) != width:
        raise InputError(
            f"The steering vector has {len(vector)} values, but the residual stream has {width}."
        )


def _require_layers(config: Any, layers: Sequence[int]) -> None:
    if config.is_encoder_decoder:
        raise InputError(
            "An encoder-decoder has two stacks of layers, so a layer's number names none of them."
        )
    n_layers = getattr(config.get_text_config(), "num_hidden_layers", None)
    if n_layers and layers and max(layers) >= n_layers:
        raise InputError(f"There is no layer {max(layers)}. The layers are 0 to {n_layers - 1}.")


def _require_head(layer: int, head: int, n_heads: int) -> None:
    if head >= n_heads:
        raise InputError(f"There is no head L{layer}H{head}. The heads of that layer are 0 to {n_heads - 1}.")
