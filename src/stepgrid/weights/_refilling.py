"""Giving a model that is already built the weights of the next checkpoint, which is quicker than loading.

transformers loads the first checkpoint, with all of its checks. Another is filled in only if its config is
the same and its files hold tensors of the same names, shapes and types, so that those checks would end alike.
"""

from collections.abc import Hashable, Mapping
from contextlib import suppress
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from stepgrid.weights._fetch import Fetched
from stepgrid.weights._loading import SPARE

_MODELS_KEPT = 16  # They have no weights, and so take next to no memory.


class EmptyModels:
    """Models that a worker has done with, by their architecture."""

    def __init__(self) -> None:
        self._models: dict[Hashable, Any] = {}
        # The stored tensors' shapes, and the one for each weight. None if they do not correspond.
        self._layouts: dict[Hashable, tuple[Any, dict[str, str]] | None] = {}

    def fill(self, fetched: Fetched, device: torch.device) -> Any:
        """None if the checkpoint has to be loaded in the usual way, which also explains any fault in it."""
        key = _architecture(fetched, device)
        if (model := self._models.pop(key, None)) is None or not (layout := self._layouts.get(key)):
            return None
        with suppress(Exception):
            if _shapes(stored := _read_tensors(fetched)) == layout[0]:
                for name, weight in _weights_of(model).items():
                    weight.data = stored[layout[1][name]].to(device).to(weight.dtype).contiguous()
                model.name_or_path = model.config.name_or_path = str(fetched.parts["model"].folder)
                return model
        return None

    def keep(self, model: Any, fetched: Fetched, device: torch.device) -> bool:
        """Take the weights out of a model that nothing else refers to or has changed. Says whether it did."""
        if (key := _architecture(fetched, device)) is None:
            return False
        if key not in self._layouts:
            self._layouts[key] = None
            with suppress(Exception):
                stored = _read_tensors(fetched)
                self._layouts[key] = _shapes(stored), _sources(_weights_of(model), stored)
        if not self._layouts[key]:
            return False
        for weight in _weights_of(model).values():
            weight.data = weight.new_empty(0)
        self._models[key] = model
        if len(self._models) > _MODELS_KEPT:
            del self._models[next(iter(self._models))]
        return True


def _architecture(fetched: Fetched, device: torch.device) -> Hashable:
    part = fetched.parts["model"]
    location = fetched.location
    is_usual = not (location.base or location.trust_remote_code or location.config or location.loader)
    if not is_usual or "config.json" not in part.hashes:
        return None
    configs = [name for name in part.hashes if name.endswith(("config.json", ".index.json"))]
    return device, *((name, part.hashes[name]) for name in sorted(configs) if name != "tokenizer_config.json")


def _read_tensors(fetched: Fetched) -> dict[str, Tensor]:
    """They are mapped from the files, and read only when used."""
    part, stored = fetched.parts["model"], dict[str, Tensor]()
    for path in (part.folder / name for name in part.weights):
        if path.suffix == ".safetensors":
            own = safetensors.torch.load_file(path)
        else:
            own = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
        if own.keys() & stored.keys():
            raise ValueError("Two shards have a tensor of one name.")
        stored |= own
    return stored


def _shapes(stored: Mapping[str, Tensor]) -> dict[str, Any]:
    return {name: (tensor.shape, tensor.dtype) for name, tensor in stored.items()}


def _weights_of(model: Any) -> dict[str, Tensor]:
    """A tied weight is given once, under its first name."""
    first_names = {
        id(weight): (name, weight) for name, weight in reversed(model.state_dict(keep_vars=True).items())
    }
    return dict(first_names.values())


def _sources(weights: Mapping[str, Tensor], stored: Mapping[str, Tensor]) -> dict[str, str]:
    """Which stored tensor transformers made each weight from. It raises unless each is plainly a copy."""

    def is_copy(weight: Tensor, tensor: Tensor) -> bool:
        return weight.shape == tensor.shape and torch.equal(weight, tensor.to(weight.device).to(weight.dtype))

    sources = {}
    for name, weight in weights.items():
        # A weight can be stored without the name of the model's body, or under an older name.
        namesakes = [own for own in (name, name.partition(".")[2]) if own in stored][:1]
        [sources[name]] = [
            own for own in namesakes or stored.keys() - weights.keys() if is_copy(weight, stored[own])
        ]
        if weight.ndim > 1 and weight.min() == weight.max():
            raise ValueError(f"{name} is constant, so it would look the same if it had been rearranged.")
    unused = [name for name in stored.keys() - sources.values() if not SPARE.search(name)]
    if unused or len(set(sources.values())) < len(sources):
        raise ValueError("The stored tensors and the weights do not correspond one to one.")
    return sources
