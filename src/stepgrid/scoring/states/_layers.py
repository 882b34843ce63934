"""Each layer's hidden states and attention, one batch at a time."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from stepgrid.errors import RunError
from stepgrid.scoring._calling import embedding_shape, padded, usual_states
from stepgrid.scoring._confirming import require_finite, require_known_ids
from stepgrid.scoring.backends import Backend
from stepgrid.scoring.likelihood import Scorer

MOST_TOKENS_WITH_STATES = 8192  # In a batch, every layer of which is held.


@dataclass(frozen=True)
class LayerBatch:
    """One forward pass over some rows, which are padded on the right. Tensors are on the model's device."""

    text_ids: list[int]  # [row]: which of the given texts each row is from.
    input_ids: Tensor  # [row, position]
    mask: Tensor  # [row, position]: true for real tokens, and false for padding.
    hidden_states: tuple[Tensor, ...]  # The embeddings, then each layer's output: [row, position, feature].
    attentions: tuple[Tensor, ...]  # Each layer's [row, head, query, key], or what a function made of that.


def read_layers(
    scorer: Scorer,
    rows: Sequence[Sequence[int]],
    text_ids: list[int],
    *,
    attention: bool | Callable[[Tensor], Tensor],
) -> Iterator[LayerBatch]:
    """Batches keep the rows' order."""
    model, backend, start = scorer.model, scorer.backend, 0
    limits = replace(scorer.batch_limits, rows=1 if scorer.path == "plain" else scorer.batch_limits.rows)
    limits.tokens = min(limits.tokens // (8 if attention else 1), MOST_TOKENS_WITH_STATES)
    width = max(map(len, rows), default=1)
    while start < len(rows):
        part, batch = slice(start, start + limits.count(width, limits.tokens)), None
        with limits.halving_if_out_of_memory():
            batch = _read_batch(model, backend.unguarded, rows[part], text_ids[part], attention)
        if batch is not None:
            start = part.stop
            yield batch


def _read_batch(
    model: Any,
    backend: Backend,
    rows: Sequence[Sequence[int]],
    text_ids: list[int],
    attention: bool | Callable[[Tensor], Tensor],
) -> LayerBatch:
    body, reduce = body_of(model), attention if callable(attention) else None
    ids, mask = padded(rows, 0, model.device)
    require_known_ids(int(ids.min()), int(ids.max()), embedding_shape(model)[0])
    with (
        backend.running(model),
        _attention_visible(model, bool(attention)),
        _reducing(body, reduce) as reduced,
        usual_states(model) as in_order,
    ):
        output = body(
            input_ids=ids,
            attention_mask=mask.long(),
            output_hidden_states=True,
            output_attentions=bool(attention),
            use_cache=False,
        )
    require_finite(bool(output.hidden_states[-1][mask].isfinite().all()), model)
    attentions = tuple(getattr(output, "attentions", None) or ()) if attention else ()
    if attention and not (attentions and all(weights is not None for weights in attentions)):
        raise RunError(f"This {model.config.model_type} model gives no attention weights.")
    if reduce:  # Some architectures hand out their weights in a way that the hooks do not know.
        attentions = tuple(weights if id(weights) in reduced else reduce(weights) for weights in attentions)
    return LayerBatch(text_ids, ids, mask, in_order(output.hidden_states), attentions)


def body_of(model: Any) -> Any:
    """A model without its head. Of an encoder-decoder, the encoder."""
    return model.get_encoder() if model.config.is_encoder_decoder else model.base_model


@contextmanager
def _reducing(body: Any, reduce: Callable[[Tensor], Tensor] | None) -> Iterator[dict[int, Tensor]]:
    """Replace each layer's weights as soon as they exist. Gives the replacements, by their ids."""
    reduced: dict[int, Tensor] = {}

    def shrink(_: Any, __: Any, output: Any) -> Any:
        match output:
            case (attended, Tensor(ndim=4) as weights) if reduce and id(weights) not in reduced:
                smaller = reduce(weights)
                reduced[id(smaller)] = smaller
                return attended, smaller
        return output

    # T5 and its kin hand on a position bias in that place.
    may_hook = reduce and not hasattr(body.config, "relative_attention_num_buckets")
    with ExitStack() as hooks:
        for module in body.modules() if may_hook else ():
            if type(module).__name__.endswith("Attention"):
                hooks.enter_context(module.register_forward_hook(shrink, prepend=True))
        yield reduced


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
