"""CUDA graphs, which launch all of a step's kernels at once."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from stepgrid._support import logger, reason
from stepgrid.scoring.backends._reference import Step


class _Captured(NamedTuple):
    graph: Any
    inputs: list[Tensor]  # A graph reads and writes the very same memory each time.
    outputs: tuple[Tensor, ...]


class Graphs:
    """A step, with a graph for each of its sizes that recurs. Its outputs last until the next call."""

    def __init__(self, step: Step) -> None:
        self._step = step
        self._seen: set[Hashable] = set()
        self._captured: dict[Hashable, _Captured] = {}
        self._pool: Any = None  # Only one graph runs at a time, so they share their memory.
        self._can_capture = True

    def __call__(self, sizes: Hashable, *tensors: Tensor) -> tuple[Tensor, ...]:
        key = sizes, *(tensor.shape for tensor in tensors)
        # A first call compiles kernels and allocates what lasts, neither of which may be captured.
        if key in self._seen and key not in self._captured and self._can_capture:
            self._capture(key, sizes, [tensor.clone() for tensor in tensors])
        self._seen.add(key)
        if (captured := self._captured.get(key)) is None:
            return self._step(sizes, *tensors)
        for fixed, tensor in zip(captured.inputs, tensors, strict=True):
            fixed.copy_(tensor)
        captured.graph.replay()
        return captured.outputs

    def _capture(self, key: Hashable, sizes: Hashable, inputs: list[Tensor]) -> None:
        graph = torch.cuda.CUDAGraph()
        try:
            # Another thread may be pinning the next checkpoint, which the default mode forbids.
            with torch.cuda.graph(graph, self._pool, capture_error_mode="thread_local"):
                outputs = self._step(sizes, *inputs)
        except RuntimeError as error:  # Some models wait for the device, as when they route among experts.
            logger.info("Generation goes on without CUDA graphs. %s", reason(error))
            self._can_capture = False
            return
        self._pool, self._captured[key] = graph.pool(), _Captured(graph, inputs, outputs)
