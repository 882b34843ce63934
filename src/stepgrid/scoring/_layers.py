"""Each layer's hidden states and attention, one batch at a time."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from stepgrid.errors import RunError
from stepgrid.scoring._budget import Budget
from stepgrid.scoring._calling import embedding_shape
from stepgrid.scoring._kernels import fast_inference
from stepgrid.scoring._logits import padded
from stepgrid.scoring._scorer import require_finite, require_known_ids


@dataclass(frozen=True)
class LayerBatch:
    """One forward pass over some rows, which are padded on the right. Tensors are on the model's device."""

    text_ids: list[int]  # [row]: which of the given texts each row is from.
    input_ids: Tensor  # [row, position]
    mask: Tensor  # [row, position]: true for real tokens, and false for padding.
    hidden_states: tuple[Tensor, ...]  # The embeddings, then each layer's output: [row, position, feature].
    attentions: tuple[Tensor, ...]  # Each layer's [row, head, query, key], if they were asked for.


def read_layers(
    model: Any, rows: Sequence[Sequence[int]], text_ids: list[int], *, attention: bool, batch_size: int | None
) -> Iterator[LayerBatch]:
    """Batches keep the rows' order and depend only on their lengths, so two models' batches line up."""
    budget = Budget.suited_to(model.device, batch_size)
    size = budget.count(max(map(len, rows), default=1), budget.tokens // (8 if attention else 1))
    body = model.get_encoder() if model.config.is_encoder_decoder else model.base_model
    for start in range(0, len(rows), size):
        ids, mask = padded(rows[start : start + size], 0, model.device)
        require_known_ids(int(ids.min()), int(ids.max()), embedding_shape(model)[0])
        with fast_inference(model), _attention_visible(model, attention):
            output = body(
                input_ids=ids,
                attention_mask=mask.long(),
                output_hidden_states=True,
                output_attentions=attention,
                use_cache=False,
            )
        require_finite(bool(output.hidden_states[-1][mask].isfinite().all()), model)
        attentions = tuple(getattr(output, "attentions", None) or ()) if attention else ()
        if attention and not (attentions and all(weights is not None for weights in attentions)):
            raise RunError(f"This {model.config.model_type} model gives no attention weights.")
        yield LayerBatch(text_ids[start : start + size], ids, mask, tuple(output.hidden_states), attentions)


@contextmanager
def _attention_visible(model: Any, wanted: bool) -> Iterator[None]:
    """Only the plain implementation of attention ever holds the weights."""
    usual = model.config._attn_implementation
    if not wanted or usual == "eager":
        yield
        return
    model.set_attn_implementation("eager")
    try:
        yield
    finally:
        model.set_attn_implementation(usual)
