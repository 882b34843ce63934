"""The cuda back end on whatever there is: a GPU, or else Triton's interpreter and a stand-in for graphs."""

from contextlib import contextmanager

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

from stepgrid.scoring import CausalScorer, choose_backend

DEVICE = torch.device("cuda:0" if torch.cuda.is_available() else "cpu")
_WAITS = ("_local_scalar_dense", "item", "is_nonzero", "equal", "nonzero", "lift_fresh")


def cuda_scorer(model, dtype="float32", length=128, **options):
    """Its `reasons` are those for which it has fallen back."""
    backend, reasons = choose_backend(DEVICE, dtype, "cuda"), []
    backend.hold(model.to(DEVICE))
    scorer = CausalScorer(model, length, backend=backend, on_fall_back=reasons.append, **options)
    scorer.reasons = reasons
    return scorer


def in_large_tiles(monkeypatch):
    """The interpreter's time goes by the number of tiles. Features are still summed in a GPU's blocks."""
    from stepgrid.scoring.backends import _cuda_products

    if DEVICE.type == "cpu":
        monkeypatch.setattr(_cuda_products, "tile_for", lambda *_: _cuda_products.Tile(512, 512, 64, 8))


class RecordedGraph(TorchDispatchMode):
    """As a CUDA graph does, it replays operators on the very same memory, and runs no Python of the step.

    Unlike one, it also runs them as it records.
    """

    recording = None
    replays = 0

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        if operator.__name__.partition(".")[0] in _WAITS:
            raise RuntimeError(f"{operator} is not permitted when stream is capturing")
        outputs = operator(*arguments, **options or {})
        self.calls.append((operator, arguments, options or {}, outputs))
        return outputs

    def pool(self):
        return None

    def replay(self):
        RecordedGraph.replays += 1
        for operator, arguments, options, outputs in self.calls:
            for fixed, new in zip(
                tree_leaves(outputs), tree_leaves(operator(*arguments, **options)), strict=True
            ):
                if isinstance(fixed, torch.Tensor) and fixed.data_ptr() != new.data_ptr():
                    fixed.copy_(new)


def stand_in_for_graphs(monkeypatch):
    from stepgrid.scoring.backends import _cuda, _cuda_graphs, _cuda_products

    launch = _cuda_products.launch

    def recorded_launch(*arguments, **options):
        if RecordedGraph.recording:
            RecordedGraph.recording.calls.append((launch, arguments, options, None))
        with _disable_current_modes():
            launch(*arguments, **options)

    @contextmanager
    def capturing(graph, pool, capture_error_mode):
        with monkeypatch.context() as patch, graph:
            patch.setattr(RecordedGraph, "recording", graph)
            yield

    monkeypatch.setattr(RecordedGraph, "replays", 0)
    monkeypatch.setattr(_cuda_products, "launch", recorded_launch)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", RecordedGraph)
    monkeypatch.setattr(torch.cuda, "graph", capturing)
    monkeypatch.setattr(_cuda.CudaBackend, "repeating", lambda _, step: _cuda_graphs.Graphs(step))
