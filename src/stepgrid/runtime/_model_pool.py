"""Giving a model that is already built the weights of the next checkpoint, which is quicker than loading.

transformers loads the first checkpoint, with all of its checks. Another is filled in only if its config is
the same and its files hold tensors of the same names, shapes and types, so that those checks would end alike.
"""

from collections.abc import Hashable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from stepgrid._support import logger, reason
from stepgrid.scoring import Backend, replace_weights, weights_of
from stepgrid.weights import SPARE, Fetched, StoredTensor, stored_tensors

_MODELS_KEPT = 16  # At most one has buffers. The others take next to no memory.
_READERS = 4  # Threads.


@dataclass(eq=False)
class Staged:
    """A checkpoint's tensors in the host's memory, by their stored names."""

    architecture: Hashable
    tensors: dict[str, Tensor] = field(default_factory=dict)


class _Layout(NamedTuple):
    shapes: dict[str, Any]  # Of the stored tensors, with their types.
    sources: dict[str, str]  # The stored tensor for each weight.


class ModelPool:
    """Models that a worker has done with, by their architecture. Only `stage` may run beside the others."""

    def __init__(self) -> None:
        self._models: dict[Hashable, Any] = {}
        self._layouts: dict[Hashable, _Layout | None] = {}  # None if weights and files do not correspond.
        self._is_worth_staging: dict[Hashable, bool] = {}
        self._on_their_way: WeakValueDictionary[int, Staged] = WeakValueDictionary()
        self._with_buffers: Any = None

    def stage(self, fetched: Fetched, backend: Backend, most_bytes: int) -> Staged | None:
        """Read a checkpoint ahead, if there is room, and a model is likely to be waiting for it."""
        key = _architecture(fetched, backend)
        if key not in self._is_worth_staging:  # The first of its kind is loaded by transformers.
            self._is_worth_staging[key] = True
            return None
        if not self._is_worth_staging[key] or (stored := stored_tensors(fetched)) is None:
            return None
        staged = Staged(key)
        self._on_their_way[id(staged)] = staged
        if sum(tensor.nbytes for tensor in stored.values()) <= most_bytes:
            try:
                with ThreadPoolExecutor(_READERS) as pool:
                    staged.tensors = dict(zip(stored, pool.map(backend.stage, stored.values()), strict=True))
            except (OSError, RuntimeError, MemoryError) as error:
                logger.debug("%s could not be read ahead. %s", fetched.location.source, reason(error))
        return staged

    def fill(self, fetched: Fetched, backend: Backend, staged: Staged | None) -> Any:
        """None if the checkpoint has to be loaded in the usual way, which also explains any fault in it."""
        key, tensors = _architecture(fetched, backend), {}
        if staged:
            self._on_their_way.pop(id(staged), None)
            tensors, staged.tensors = staged.tensors, {}
        model, layout = self._models.pop(key, None), self._layouts.get(key)
        if model is self._with_buffers:
            self._with_buffers = None
        self.free_buffers()
        stored = stored_tensors(fetched) if model is not None and layout else None
        if not (stored and layout and _shapes(stored) == layout.shapes):
            return None

        def tensor_for(name: str) -> Tensor:
            source = layout.sources[name]
            return tensors.pop(source) if source in tensors else stored[source].read()

        backend.activate(model, tensor_for)
        model.name_or_path = model.config.name_or_path = str(fetched.parts["model"].folder)
        return model

    def keep(self, model: Any, fetched: Fetched, backend: Backend) -> bool:
        """Take a model that nothing else refers to or has changed. Says whether it did.

        It keeps its buffers only while a checkpoint for them is on its way, so an idle worker holds none.
        """
        key = _architecture(fetched, backend)
        if key not in self._layouts:
            self._layouts[key] = _layout_of(weights_of(model), stored_tensors(fetched))
        self._is_worth_staging[key] = self._layouts[key] is not None
        if self._layouts[key] is None:
            return False
        self.free_buffers()
        self._models[key] = self._with_buffers = model
        coming = [reference() for reference in self._on_their_way.valuerefs()]
        is_awaited = any(staged and staged.architecture == key for staged in coming)
        if not is_awaited:
            self.free_buffers()
        if len(self._models) > _MODELS_KEPT:
            del self._models[next(iter(self._models))]
        return True

    def expect_none(self, fetched: Fetched, backend: Backend) -> None:
        """This checkpoint's model is not being kept, and nor are the next ones likely to be."""
        self._is_worth_staging[_architecture(fetched, backend)] = False

    def free_buffers(self) -> None:
        model, self._with_buffers = self._with_buffers, None
        if model is not None:
            replace_weights(model, lambda _, weight: torch.empty(0, dtype=weight.dtype, device=weight.device))


def _architecture(fetched: Fetched, backend: Backend) -> Hashable:
    part, location = fetched.parts["model"], fetched.location
    configs = [name for name in part.hashes if name.endswith(("config.json", ".index.json"))]
    hashes = [(name, part.hashes[name]) for name in sorted(configs) if name != "tokenizer_config.json"]
    return (
        backend.device,
        location.base,
        location.trust_remote_code,
        location.config,
        location.loader,
        *hashes,
    )


def _shapes(stored: Mapping[str, StoredTensor]) -> dict[str, Any]:
    return {name: (tensor.shape, tensor.dtype) for name, tensor in stored.items()}


def _layout_of(weights: Mapping[str, Tensor], stored: Mapping[str, StoredTensor] | None) -> _Layout | None:
    """Which stored tensor transformers made each weight from. None unless each is plainly a copy."""
    if stored is None:
        return None

    def is_copy(weight: Tensor, tensor: StoredTensor) -> bool:
        return weight.shape == tensor.shape and torch.equal(
            weight, tensor.read().to(weight.device, weight.dtype)
        )

    sources = {}
    for name, weight in weights.items():
        # A weight can be stored without the name of the model's body, or under an older name.
        namesakes = [candidate for candidate in (name, name.partition(".")[2]) if candidate in stored][:1]
        copies = [
            candidate
            for candidate in namesakes or stored.keys() - weights.keys()
            if is_copy(weight, stored[candidate])
        ]
        # A constant weight would look the same if it had been rearranged.
        if len(copies) != 1 or (weight.ndim > 1 and weight.min() == weight.max()):
            return None
        sources[name] = copies[0]
    unused = [name for name in stored.keys() - sources.values() if not SPARE.search(name)]
    return None if unused or len(set(sources.values())) < len(sources) else _Layout(_shapes(stored), sources)
