"""Causal models, packed into prefix trees wherever that is shown to change nothing."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stepgrid.scoring._kernels import fast_inference
from stepgrid.scoring._packing import Geometry, TreePlan, pack
from stepgrid.scoring._plan import Request
from stepgrid.scoring._scorer import Scorer

_ATTENTION_LAYERS = {"attention", "full_attention", "sliding_attention", "chunked_attention"}


class CausalScorer(Scorer):
    method = "causal"
    geometry: Geometry

    def __init__(
        self, model: Any, max_length: int, *, confirmed: set[Hashable] | None = None, **options: Any
    ) -> None:
        """`confirmed` collects the architectures that are known to pack exactly, to save checking again."""
        super().__init__(model, **options)
        config = model.config.get_text_config()
        window = min([max_length, *_windows(config)])
        packs = not _ruled_out(config) and self._confirm(window, set() if confirmed is None else confirmed)
        self.path = "packed" if packs else "padded"
        features = model.get_input_embeddings().weight.shape[1]
        self.geometry = Geometry(packs, max_length, window, attention_parity=3 * features)

    def plan(self, requests: Sequence[Request]) -> TreePlan:
        return pack(requests, self.geometry)

    def _confirm(self, window: int, confirmed: set[Hashable]) -> bool:
        """Only success is remembered: a failure may be the fault of this checkpoint's weights."""
        model = self.model
        architecture = (
            model.config.to_json_string(),
            *map(str, (type(model), model.config._attn_implementation, model.dtype, model.device)),
        )
        if architecture not in confirmed:
            try:
                with fast_inference(model):
                    if not self._packing_is_exact(min(window, 6)):
                        return False
            except Exception:  # models reject a 4D mask or position ids in all manner of ways
                return False
            confirmed.add(architecture)
        return True

    def _packing_is_exact(self, length: int) -> bool:
        """Compare a small tree with plain passes over its branches.

        No fixed tolerance would do, since an untrained model hardly reacts to position. So the tree
        is also run with wrong positions and with a wrong mask, and must do far better than either.
        """
        size = len(self.model.get_input_embeddings().weight)
        ids = np.random.default_rng(0).integers(size, size=(3, length))
        ids[:, :2] = ids[0, :2]
        ids = np.unique(ids, axis=0)  # sorted, as the tree's branches are
        requests = [Request(row[:1], [*row[1:], 0]) for row in ids.tolist()]
        width = 2 + len(ids) * (length - 2)
        inputs, _ = pack(requests, Geometry(True, width, length, 10**9)).batch(slice(None))
        columns = np.arange(width)[None]

        def run(**arrays: np.ndarray) -> Tensor:
            return self.head.hidden(self.arguments(arrays)).float()

        plain = run(input_ids=ids)
        expected = torch.cat([plain[0], plain[1:, 2:].flatten(0, 1)])

        def error(**changes: np.ndarray) -> float:
            return float((run(**inputs | changes)[0] - expected).norm())

        wrong_mask = np.tri(width, dtype=bool)[None]
        mistakes = error(position_ids=columns), error(attention_mask=wrong_mask)
        margin = 100 if self.model.dtype.itemsize >= 4 else 10
        return all(margin * error() < mistake for mistake in mistakes)


def _ruled_out(config: Any) -> bool:
    layers = getattr(config, "layer_types", None) or ()
    return bool(
        set(layers) - _ATTENTION_LAYERS  # recurrent state would cross from branch to branch
        or getattr(config, "alibi", False)  # ALiBi measures distance in columns
        or "local" in getattr(config, "attention_layers", ())  # so does GPT-Neo's window
    )


def _windows(config: Any) -> list[int]:
    """Lengths past which a sequence needs the model's own mask, or changes its batch's RoPE."""
    names = ("sliding_window", "attention_chunk_size", "attention_window_size")
    windows = [getattr(config, name, None) for name in names]
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope":
        windows.append(rope.get("original_max_position_embeddings"))
    return [window for window in windows if isinstance(window, int) and window > 0]
