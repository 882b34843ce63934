"""What a worker carries from one checkpoint of a sweep to the next."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from stepgrid import scoring, weights
from stepgrid._support import Cancellation
from stepgrid.runtime import _memory
from stepgrid.runtime._memory import Room

if TYPE_CHECKING:
    import torch

    from stepgrid.runtime._model_pool import ModelPool, Staged


T = TypeVar("T")
_TOKENIZERS_KEPT = 4
BACKENDS = ("reference", "cpu", "cuda")
_STAGED_SHARE = 1 / 8  # Of the host's memory, for each checkpoint that waits.


@dataclass
class TokenizerCache:
    """One tokenizer, and all that has been worked out with it."""

    tokenizer: Any
    values: dict[Hashable, Any] = field(default_factory=dict)


class TokenizerCaches:
    def __init__(self) -> None:
        self.of_token_ids = TokenizerCache(tokenizer=None)  # For work that needs no tokenizer.
        self._recent: OrderedDict[Hashable, TokenizerCache] = OrderedDict()

    def of_tokenizer(self, key: Hashable, load_tokenizer: Callable[[], Any]) -> TokenizerCache:
        self._recent[key] = plans = self._recent.pop(key, None) or TokenizerCache(load_tokenizer())
        if len(self._recent) > _TOKENIZERS_KEPT:
            self._recent.popitem(last=False)
        return plans


class RecentPlans:
    """One task's plans on one checkpoint. It reuses those of the last checkpoint, and keeps only its own.

    So a measure that scores other texts at every step does not fill the memory.
    """

    def __init__(self, plans: TokenizerCache, key: Hashable) -> None:
        self._earlier: dict[Hashable, Any] = plans.values.get(key, {})
        self._own: dict[Hashable, Any] = {}
        plans.values[key] = self._own

    def get(self, key: Hashable, build: Callable[[], T]) -> T:
        if (plan := self._own.get(key)) is None:
            plan = self._own[key] = self._earlier.pop(key, None) or build()
        return plan


def remembered(values: dict[Any, Any], key: Hashable, build: Callable[[], T]) -> T:
    if key not in values:
        values[key] = build()
    return values[key]


@dataclass(frozen=True)
class RunOptions:
    """Those of a sweep's options that say how a model is run. All of its tasks share them."""

    dtype: str = "float32"
    masked_scoring: str = "original"
    batch_size: int | None = None
    backend: str | None = None
    memory_budget: int | None = None  # In bytes.

    @property
    def model_dtype(self) -> str:
        """That of the model as transformers, and any measure, sees it."""
        return "float32" if self.dtype == "mixed" else self.dtype


class Runtime:
    """Tasks use it in turns. Only `stage`, `backend_on` and `room_on` are called from other threads."""

    def __init__(
        self, options: RunOptions, cancellation: Cancellation, workers_limit: int | None = None
    ) -> None:
        """`workers_limit` is the memory past which Dask would kill this process."""
        self.options, self.cancellation, self._workers_limit = options, cancellation, workers_limit
        self.plans = TokenizerCaches()
        self._backends: dict[torch.device, scoring.Backend] = {}
        self._rooms: dict[torch.device, Room] = {}

    @cached_property
    def model_pool(self) -> "ModelPool":
        from stepgrid.runtime._model_pool import ModelPool

        return ModelPool()

    def backend_on(self, device: "torch.device") -> "scoring.Backend":
        options = self.options
        return remembered(
            self._backends, device, lambda: scoring.choose_backend(device, options.dtype, options.backend)
        )

    def room_on(self, device: "torch.device") -> Room:
        def measure() -> Room:
            size = _memory.memory_of(device, self._workers_limit)
            return Room(device, min(size, self.options.memory_budget or size))

        return remembered(self._rooms, device, measure)

    def bytes_for_a_weight(self) -> int:
        import torch

        return getattr(torch, self.options.model_dtype).itemsize

    def stage(self, fetched: "weights.Fetched", device: "torch.device") -> "Staged | None":
        """Read a checkpoint into memory while another is being scored."""
        on_host = self.room_on(device).size if device.type == "cpu" else self._host_memory
        return self.model_pool.stage(fetched, self.backend_on(device), int(_STAGED_SHARE * on_host))

    @cached_property
    def _host_memory(self) -> int:
        return _memory.memory_of(weights.choose_device("cpu"), self._workers_limit)
