"""Calling any language model, including one with its own code and nothing but a plain `forward`."""

import inspect
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch
from torch import Tensor, nn

from stepgrid._support import patched


def takes(model: Any, argument: str) -> bool:
    return _is_accepted(argument, inspect.signature(model.forward).parameters)


def _is_accepted(argument: str, parameters: Mapping[str, inspect.Parameter]) -> bool:
    return argument in parameters or any(p.kind == p.VAR_KEYWORD for p in parameters.values())


def call_model(model: Any, inputs: Mapping[str, Any]) -> Any:
    """The ids go first, as in lm-eval, whatever the model calls that argument."""
    options = {name: value for name, value in inputs.items() if name != "input_ids"}
    parameters = inspect.signature(model.forward).parameters
    if _is_accepted("use_cache", parameters):
        options["use_cache"] = False
    if "input_ids" in parameters:
        return model(input_ids=inputs["input_ids"], **options)
    return model(inputs["input_ids"], **options)


def logits_of(output: Any) -> Tensor:
    """[row, column, word]."""
    if isinstance(output, Mapping):
        return output["logits"]
    if isinstance(output, tuple | list):  # A loss may come first.
        return next(part for part in output if isinstance(part, Tensor) and part.ndim == 3)
    return getattr(output, "logits", output)


def output_embeddings(model: Any) -> nn.Module | None:
    with suppress(NotImplementedError, AttributeError):
        module = model.get_output_embeddings()
        return module if isinstance(module, nn.Module) else None
    return None


def embedding_shape(model: Any) -> tuple[int, int]:
    """How many token ids the model can read, and how many features it gives each."""
    with suppress(NotImplementedError, AttributeError, ValueError):
        rows, features = model.get_input_embeddings().weight.shape
        return rows, features
    tables = [module for module in model.modules() if isinstance(module, nn.Embedding)]
    stated = getattr(model.config.get_text_config(), "vocab_size", None)
    rows = stated or max(table.num_embeddings for table in tables)
    return rows, max((table.embedding_dim for table in tables), default=1024)


def layers_of(model: Any) -> list[nn.Module]:
    count = getattr(model.config.get_text_config(), "num_hidden_layers", None)
    lists = (module for module in model.modules() if isinstance(module, nn.ModuleList))
    return [layer for layers in lists if len(layers) == count for layer in layers]


@contextmanager
def usual_states(model: Any) -> Iterator[Callable[[Sequence[Tensor]], tuple[Tensor, ...]]]:
    """Gives a function that makes a pass's states start with the embeddings, and end past the final norm.

    Mamba and RWKV report no embeddings, and their last layer both before and after that norm. Any other
    model reports its last layer before the norm, if its config says not to tie the last hidden states.
    """
    ends: list[Any] = []

    def note(_: nn.Module, arguments: tuple[Any, ...], output: Any) -> None:
        ends[:] = [*arguments[:1], output[0] if isinstance(output, tuple) else output]

    def in_order(states: Sequence[Tensor]) -> tuple[Tensor, ...]:
        if len(ends) == 2 and len(states) > 1 and states[0] is ends[1] and states[0] is not ends[0]:
            return ends[0], *states[:-2], states[-1]
        return tuple(states)

    with ExitStack() as stack:
        stack.enter_context(next(iter(layers_of(model)), nn.Identity()).register_forward_hook(note))
        for config in (getattr(module, "config", None) for module in model.modules()):
            if getattr(config, "tie_last_hidden_states", None) is False:
                stack.enter_context(patched(config, "tie_last_hidden_states", True))
        yield in_order


def logits_at(model: Any, wanted: Tensor, **inputs: Any) -> Tensor:
    """[position, word], in float32, where `wanted` [row, column] is true. The head sees no other position."""
    narrowed = []

    def narrow(_: Any, arguments: tuple[Tensor, ...]) -> Tensor:
        narrowed.append(True)
        return arguments[0][wanted][None]

    with (model.get_output_embeddings() or torch.nn.Identity()).register_forward_pre_hook(narrow):
        logits = model(**inputs).logits
    return (logits[0] if narrowed else logits[wanted]).float()


def additive_mask(allowed: Tensor, dtype: torch.dtype) -> Tensor:
    """From [row, query, key]. Eager attention would add a boolean mask as ones and zeros."""
    zeros = allowed.new_zeros(allowed.shape, dtype=dtype)
    return zeros.masked_fill_(~allowed, torch.finfo(dtype).min)[:, None]


def padded(rows: Sequence[Sequence[int]], pad: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Ids padded on the right, and where they are real."""
    width = max(map(len, rows))
    ids = torch.tensor([[*row, *[pad] * (width - len(row))] for row in rows], device=device)
    return ids, torch.arange(width, device=device) < torch.tensor([[len(row)] for row in rows], device=device)


def rescaled_past(config: Any) -> float:
    """The length past which a row must be read alone, and whole, to get its own frequencies."""
    lengths = [stretched_past(config)]
    for rope in _ropes_of(config):
        if rope.get("rope_type") == "longrope":
            lengths.append(rope.get("original_max_position_embeddings", math.inf))
    return min(lengths)


def stretched_past(config: Any) -> float:
    """The length past which every further token changes the frequencies again."""
    is_dynamic = any("dynamic" in str(rope.get("rope_type")) for rope in _ropes_of(config))
    return config.get_text_config().max_position_embeddings if is_dynamic else math.inf


def _ropes_of(config: Any) -> list[Mapping[str, Any]]:
    """Each type of layer may have parameters of its own."""
    parameters = getattr(config.get_text_config(), "rope_parameters", None) or {}
    return [parameters, *(rope for rope in parameters.values() if isinstance(rope, Mapping))]
