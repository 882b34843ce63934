"""Causal models, packed into prefix trees wherever that is shown to change nothing."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stepgrid.errors import RunError
from stepgrid.scoring._calling import embedding_shape, rescaled_past, takes
from stepgrid.scoring._confirming import probing, with_other_start
from stepgrid.scoring.backends import Backend
from stepgrid.scoring.likelihood._scorer import Scorer
from stepgrid.scoring.plan import PackingLimits, Request, TreePlan, pack

_ATTENTION_LAYERS = {"attention", "full_attention", "sliding_attention", "chunked_attention"}


class CausalScorer(Scorer):
    method = "causal"
    limits: PackingLimits

    def __init__(self, model: Any, max_length: int, **options: Any) -> None:
        config = model.config.get_text_config()
        options["plain"] = options.get("plain") or _selects_keys(config, max_length)
        super().__init__(model, max_length=max_length, **options)
        self.window = window = min([max_length, *_windows(config)])
        may_pack = self.backend.takes_shortcuts and not self.is_plain
        could_pack = may_pack and not _ruled_out(config) and takes(model, "position_ids")
        check = partial(self._packing_is_exact, min(window, 6))
        if could_pack and self.confirms("packing", check):
            self.path = "packed"
            self.may_skip_tree_mask = self.backend.has_tree_kernel and self.confirms(
                "packing with no mask", partial(check, with_mask=False)
            )
        elif not self.is_plain and not self._padding_is_exact(with_mask=False):
            self._refuse_if_it_looks_ahead()
            self._stop_padding()
        features = embedding_shape(model)[1]
        shares_up_to = 0 if self.path == "plain" else rescaled_past(config)
        self.limits = PackingLimits(self.path == "packed", max_length, window, 3 * features, shares_up_to)

    def plan(self, requests: Sequence[Request]) -> TreePlan:
        return pack(requests, self.limits)

    def _refuse_if_it_looks_ahead(self) -> None:
        ids = self._probe_ids()[:1]
        other_end = np.where(np.arange(ids.shape[1]) < self._probe_real, ids, ids + 1)
        with probing(self.model):
            usual, again, mistaken, ahead = map(self._states, (ids, ids, with_other_start(ids), other_end))
        noise, mistake, leak = (float((states - usual).float().norm()) for states in (again, mistaken, ahead))
        if 10 * noise > mistake:
            raise RunError(
                f"This {self.model.config.model_type} model gives other scores each time that it is run."
            )
        if 10 * leak > mistake:
            raise RunError(
                f"This {self.model.config.model_type} model lets each token see those after it, so it cannot "
                "be scored from left to right. If it was trained as a decoder, its config.json must say so."
            )

    def _packing_is_exact(self, length: int, *, with_mask: bool = True) -> bool:
        """Compare a small tree with plain passes over its branches.

        No fixed tolerance would do, since an untrained model hardly reacts to position. So the tree
        is also run with wrong positions and with a wrong mask, and must do far better than either.
        """
        size = embedding_shape(self.model)[0]
        ids = np.random.default_rng(0).integers(size, size=(3, length))
        ids[:, :2] = ids[0, :2]
        ids = np.unique(ids, axis=0)  # sorted, as the tree's branches are
        requests = [Request(row[:1], [*row[1:], 0]) for row in ids.tolist()]
        width = 2 + len(ids) * (length - 2)
        inputs, _ = pack(requests, PackingLimits(True, width, length, 10**9)).batch(slice(None))

        def run(**arrays: np.ndarray) -> Tensor:
            if with_mask or "subtree_ends" not in arrays:
                return self.hidden(**arrays).float()
            tensors = self._on_device(arrays)
            with self._with_no_mask(tensors.pop("subtree_ends"), Backend(self.model.device)):
                return self.head.hidden(tensors).float()

        plain = run(input_ids=ids)
        expected = torch.cat([plain[0], plain[1:, 2:].flatten(0, 1)])
        trees = {name: array.repeat(3, axis=0) for name, array in inputs.items()}
        trees["position_ids"][1], trees["subtree_ends"][2] = np.arange(width), width
        error, *mistakes = (run(**trees) - expected).flatten(1).norm(dim=1).tolist()
        margin = 100 if self.model.dtype.itemsize >= 4 else 10
        return all(margin * error < mistake for mistake in mistakes)


def _ruled_out(config: Any) -> bool:
    layers = getattr(config, "layer_types", None) or ()
    return bool(
        set(layers) - _ATTENTION_LAYERS  # recurrent state would cross from branch to branch
        or getattr(config, "alibi", False)  # ALiBi measures distance in columns
        or "local" in getattr(config, "attention_layers", ())  # so does GPT-Neo's window
    )


def _selects_keys(config: Any, max_length: int) -> bool:
    """Such attention keeps only its best few keys, and breaks ties among them by the width of the batch."""
    counts = [getattr(config, name, None) for name in ("index_topk", "keep_window_size")]
    return any(isinstance(count, int) and count < max_length for count in counts)


def _windows(config: Any) -> list[int]:
    """Lengths past which a sequence needs the model's own mask, or changes its batch's RoPE."""
    names = ("sliding_window", "attention_chunk_size", "attention_window_size")
    windows = [getattr(config, name, None) for name in names]
    windows.append(rescaled_past(config))
    return [window for window in windows if isinstance(window, int) and window > 0]
