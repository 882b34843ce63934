"""Edits that replace a head's or an MLP's output by zero, or by its mean over some text."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stepgrid._support import described, quiet
from stepgrid.corpora import existing, read_documents
from stepgrid.errors import InputError
from stepgrid.measures._loaded_checkpoint import LoadedCheckpoint
from stepgrid.measures.internals import ends_of_row
from stepgrid.scoring import Edit

if TYPE_CHECKING:
    from torch import Tensor

Place = tuple[str, int]
Text = Sequence[str] | Sequence[Sequence[int]]  # Documents, or rows of token ids.


class Ablation:
    def __init__(self, checkpoint: LoadedCheckpoint, places: Sequence[Place], text: Text | None) -> None:
        """With no text, outputs are replaced by zero."""
        self._checkpoint = checkpoint
        self._means = _means(checkpoint, places, _rows_of(checkpoint, text)) if text and places else {}

    def of_heads(self, layer: int, heads: Sequence[int]) -> Edit:
        import torch

        is_ablated = [[head in heads] for head in range(self._checkpoint.places.n_heads(layer))]
        return self._edit("head", layer, torch.tensor(is_ablated, device=self._checkpoint.device))

    def of_mlp(self, layer: int) -> Edit:
        import torch

        return self._edit("mlp", layer, torch.tensor(True, device=self._checkpoint.device))

    def _edit(self, place: str, layer: int, is_ablated: "Tensor") -> Edit:
        return Edit(place, layer, partial(_replace, ~is_ablated, self._means.get((place, layer), 0.0)))


def _replace(is_kept: "Tensor", replacement: Any, values: "Tensor", _: "Tensor") -> "Tensor":
    return values.where(is_kept, replacement)


def _means(
    checkpoint: LoadedCheckpoint, places: Sequence[Place], rows: Sequence[Sequence[int]]
) -> dict[Place, Any]:
    """A row's first token is left out, since its values are huge outliers."""
    if not (count := sum(len(row) - 1 for row in rows)):
        raise InputError("The text has no tokens beyond each row's first, so there is no mean to take.")
    means: dict[Place, Any] = dict.fromkeys(places, 0)
    for trace in checkpoint.trace(sorted(rows, key=len, reverse=True), keep=places):
        for place, values in trace.values.items():
            means[place] += values[(trace.positions > 0).tolist()].double().sum(0) / count
    return {place: mean.to(trace.values[place].dtype) for place, mean in means.items()}


def _rows_of(checkpoint: LoadedCheckpoint, text: Text) -> Sequence[Any]:
    if not isinstance(text[0], str):
        return text

    def cut_into_rows() -> list[list[int]]:
        before, after = ends_of_row(checkpoint)
        width = checkpoint.max_length - len(before) - len(after)
        with quiet():
            documents = checkpoint.tokenizer(list(text), add_special_tokens=False)["input_ids"]
        return [
            [*before, *ids[at : at + width], *after] for ids in documents for at in range(0, len(ids), width)
        ]

    return checkpoint.per_tokenizer(("rows for means", checkpoint.kind, checkpoint.max_length), cut_into_rows)


def checked_text(text: Any, to: str) -> Path | Text | None:
    if text is None:
        return None
    if to == "zero":
        raise InputError("With to='zero' no mean is taken, so text would have no effect. Leave it out.")
    if isinstance(text, str | os.PathLike):
        return existing(text)
    rows = text.tolist() if hasattr(text, "tolist") else text
    if isinstance(rows, list | tuple) and rows:
        rows = [row.tolist() if hasattr(row, "tolist") else row for row in rows]
        if all(isinstance(row, str) for row in rows):
            return tuple(rows)
        if all(
            isinstance(row, list | tuple) and row and all(type(id_) is int for id_ in row) for row in rows
        ):
            return tuple(map(tuple, rows))
    raise InputError(f"text must be a file, a list of texts, or rows of token ids, not {described(text)}.")


def read_text_for_means(text: Path | Text | None) -> Text | None:
    return read_documents(text) if isinstance(text, Path) else text


def require_heads(config: Any) -> int | None:
    """How many a layer has, if the config says."""
    fields = config.get_text_config()
    n_heads = getattr(fields, "num_attention_heads", None)
    if config.is_encoder_decoder:
        raise InputError(
            "An encoder-decoder has two stacks of layers, so a layer's number names none of them."
        )
    if (not n_heads and config.model_type != "plain") or config.model_type.startswith("rwkv"):
        raise InputError(f"A {config.model_type} model has no attention heads. Leave it out of this sweep.")
    return (
        max([n_heads, *(getattr(fields, "num_attention_heads_per_layer", None) or ())]) if n_heads else None
    )
