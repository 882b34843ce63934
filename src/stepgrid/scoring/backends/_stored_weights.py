"""Weights that stay as they were stored, in half precision or in their file, until they are used."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only
from transformers.pytorch_utils import Conv1D

_MOST_AT_ONCE = 2**22  # Values that are widened at a time. The allocator would map larger blocks afresh.
_NEED_NO_VALUES = {
    *("shape", "dtype", "device", "ndim", "is_cpu", "is_cuda", "is_meta", "requires_grad", "grad"),
    *("size", "dim", "numel", "element_size", "is_floating_point", "__len__", "__hash__"),
}


class StoredWeight(Tensor):
    """To a model's code it is a tensor of the model's dtype, on the model's device. It cannot be edited.

    A plain half-precision weight would not do, since some models cast their states to their weights' dtype.

    Attributes:
        source: Gives rows as they are stored, when it is sliced. It is a tensor, or stands for one in a file.
    """

    source: Any

    @staticmethod
    def __new__(cls, source: Any, dtype: torch.dtype, device: torch.device) -> "StoredWeight":
        weight = Tensor._make_wrapper_subclass(cls, source.shape, dtype=dtype, device=device)
        weight.source = source
        return weight

    @property
    def is_in_file(self) -> bool:
        return not isinstance(self.source, Tensor)

    def as_stored(self, rows: slice = slice(None)) -> Tensor:
        return self.source[rows].to(self.device)

    def widened(self, rows: slice = slice(None)) -> Tensor:
        return self.as_stored(rows).to(self.dtype)

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, arguments: Sequence[Any] = (), options: Any = None
    ) -> Any:
        options = options or {}
        name = function.__self__.__name__ if function.__name__ == "__get__" else function.__name__
        if name in _NEED_NO_VALUES:
            with torch._C.DisableTorchFunctionSubclass():
                return function(*arguments, **options)
        match name, arguments:
            case "__getitem__", (StoredWeight() as weight, slice(step=None) as rows):
                return weight.widened(rows)
            case "linear", (x, StoredWeight() as weight, bias):
                return weight._multiply(x, bias)
            case "embedding", (ids, StoredWeight() as weight) if options.get("max_norm") is None:
                return weight._look_up(ids)
        arguments, options = tree_map_only(StoredWeight, StoredWeight.widened, (arguments, options))
        return function(*arguments, **options)

    @classmethod
    def __torch_dispatch__(cls, operator: Any, *_: Any, **__: Any) -> Any:  # type: ignore[override]
        raise NotImplementedError(f"{operator} cannot be applied to a weight that is kept as it was stored.")

    def _multiply(self, x: Tensor, bias: Tensor | None) -> Tensor:
        product = x.new_empty((*x.shape[:-1], len(self)))
        for rows in self._parts():
            product[..., rows] = nn.functional.linear(x, self[rows], None if bias is None else bias[rows])
        return product

    def _look_up(self, ids: Tensor) -> Tensor:
        if not self.is_in_file:
            return nn.functional.embedding(ids, self.source).to(self.dtype)
        if ids.min() < 0 or ids.max() >= len(self):
            raise IndexError(f"An index is outside a table of {len(self)} embeddings.")
        found = ids.new_empty((*ids.shape, self.shape[1]), dtype=self.dtype)
        for rows in self._parts():
            is_here = (rows.start <= ids) & (ids < rows.stop)
            if is_here.any():
                found[is_here] = self.as_stored(rows)[ids[is_here] - rows.start].to(self.dtype)
        return found

    def _parts(self) -> list[slice]:
        height = max(1, _MOST_AT_ONCE // self.shape[1])
        return [slice(start, start + height) for start in range(0, len(self), height)]


def weights_of(model: nn.Module) -> dict[str, Tensor]:
    """All that a checkpoint holds. A tied weight is given once, under its first name."""
    first_names: dict[int, tuple[str, Tensor]] = {}
    for name, weight in model.state_dict(keep_vars=True).items():
        first_names.setdefault(id(weight), (name, weight))
    return dict(first_names.values())


def replace_weights(model: nn.Module, replacement: Callable[[str, Tensor], Tensor]) -> None:
    """`replacement` is given each weight and its name. Ties last, and each old weight is let go at once."""
    names = {id(weight): name for name, weight in weights_of(model).items()}
    places: dict[str, list[tuple[dict[str, Any], str]]] = defaultdict(list)
    for module in model.modules():
        tables: list[dict[str, Any]] = [module._parameters, module._buffers]
        for table in tables:
            for key, weight in table.items():
                if id(weight) in names:
                    places[names[id(weight)]].append((table, key))
    for name, of_weight in places.items():
        table, key = of_weight[0]
        old = table[key]
        new = replacement(name, old)
        was_parameter = isinstance(old, nn.Parameter | StoredWeight)
        if was_parameter and not isinstance(new, nn.Parameter | StoredWeight):
            new = nn.Parameter(new, requires_grad=new.is_floating_point())
        for table, key in of_weight:
            table[key] = new


def tables_of(model: nn.Module) -> set[str]:
    """The names of the weights that may be a `StoredWeight`: plain linear layers' and embeddings'."""
    kinds = nn.Linear, Conv1D, nn.Embedding
    tables = {id(layer.weight) for layer in model.modules() if type(layer) in kinds}
    return {name for name, weight in weights_of(model).items() if id(weight) in tables}
