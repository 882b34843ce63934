"""Reading the values at some places for given rows of tokens, and running those rows again with edits."""

from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stepgrid.scoring._batch_limits import to_device
from stepgrid.scoring._calling import embedding_shape
from stepgrid.scoring._confirming import require_finite, require_known_ids
from stepgrid.scoring.edits._editor import Editor
from stepgrid.scoring.edits._hooks import PassEnded, end_pass, on_output
from stepgrid.scoring.edits._places import Places
from stepgrid.scoring.edits._reruns import Reruns
from stepgrid.scoring.likelihood import Batch, Scorer, differentiating, logprobs_with_gradients
from stepgrid.scoring.plan import Edit, Floats, Ints, flatten, places_in_runs
from stepgrid.scoring.states import MOST_TOKENS_WITH_STATES

Numbers = Sequence[int] | Ints
Place = tuple[str, int]  # Such as ("head", 3).


def traces(
    scorer: Scorer, places: Places, rows: Sequence[Sequence[int]], keep: Sequence[Place]
) -> Iterator["Trace"]:
    """Rows of the same lengths are cut into the same batches. Each leaves room for several copies of it."""
    limits = scorer.batch_limits
    tokens = min(limits.tokens // 4, MOST_TOKENS_WITH_STATES)
    size = 1 if scorer.path == "plain" else limits.count(max(map(len, rows)), tokens)
    for start in range(0, len(rows), size):
        scorer.cancellation.check()
        yield Trace(scorer, places, rows[start : start + size], start, keep)


class Trace:
    """One batch of rows. Its tokens are laid end to end, with no padding.

    Attributes:
        rows: For each token, the number of the row that it is from.
        positions: For each token, its place in that row.
        values: By place and layer, as in `values["head", 3]`: [token, feature], or [token, head, feature].
    """

    def __init__(
        self, scorer: Scorer, places: Places, rows: Sequence[Sequence[int]], first: int, keep: Sequence[Place]
    ) -> None:
        self._scorer, self._places = scorer, places
        lengths, ids = np.array([len(row) for row in rows]), flatten(rows)
        require_known_ids(int(ids.min()), int(ids.max()), embedding_shape(scorer.model)[0])
        of_row, self.positions = places_in_runs(lengths)
        self.rows = first + of_row
        self._is_real = np.arange(lengths.max()) < lengths[:, None]
        self._inputs = {"input_ids": np.zeros(self._is_real.shape, dtype=int)}
        self._inputs["input_ids"][self._is_real] = ids
        if scorer.method.startswith("masked"):
            self._inputs["attention_mask"] = self._is_real
        self._real = to_device(np.flatnonzero(self._is_real), scorer.model.device)
        self.values = self._read(keep) if keep else {}

    def logprobs(self, tokens: Numbers, words: Numbers) -> Floats:
        """The log-probability that the model gives each of `words`, in its output at each of `tokens`."""
        batch, positions, targets = self._batch_for(tokens, words)
        scorer = self._scorer.on(self._scorer.backend.unguarded)
        with scorer.running():
            picks = scorer.softmax.pick(scorer.forward(batch), positions, targets)
        return scorer.read([picks]).logprobs().numpy()

    def logprobs_under(self, edits: Sequence[Edit], tokens: Numbers, words: Numbers) -> Floats:
        """[edit, word]: as `logprobs`, with one edit at a time. Each gets all tokens, as in `values`."""
        batch, positions, targets = self._batch_for(tokens, words)

        def work(scorer: Scorer, chosen: Sequence[Edit]) -> Floats:
            reruns = Reruns(scorer, self._places, chosen)
            while True:
                with scorer.batch_limits.halving_if_out_of_memory(), scorer.running():
                    picks = reruns.picks(batch, positions, targets, seen=self._real)
                    return scorer.read(picks).logprobs().numpy().reshape(len(chosen), -1)

        def check(found: Floats) -> None:
            self._scorer.require_as_reference(found[-1], lambda other: work(other, edits[-1:])[0])

        return self._scorer.guarded(partial(work, self._scorer, edits), check)

    def gradients(self, tokens: Numbers, words: Numbers, weights: Any) -> dict[Place, Tensor]:
        """Of the weighted sum of `logprobs`, with respect to each of `values`."""
        offsets: dict[Place, Tensor] = {}

        def add_offset(place: Place, values: Tensor, _: Tensor) -> Tensor:
            offsets[place] = torch.zeros_like(values, requires_grad=True)
            return values + offsets[place]

        editor = Editor(self._places, [Edit(*place, partial(add_offset, place)) for place in self.values])
        with differentiating(self._scorer) as scorer, closing(editor.attach(scorer.model)):
            batch, positions, targets = self._batch_for(tokens, words)
            logprobs = logprobs_with_gradients(scorer, scorer.forward(batch), positions, targets)
            total = logprobs @ torch.as_tensor(weights).to(logprobs)
            gradients = torch.autograd.grad(total, list(offsets.values()), materialize_grads=True)
        return {place: gradient[self._real] for place, gradient in zip(offsets, gradients, strict=True)}

    def _read(self, keep: Sequence[Place]) -> dict[Place, Tensor]:
        scorer, found = self._scorer.on(self._scorer.backend.unguarded), {}

        def read(place: Place, values: Tensor, _: Tensor) -> None:
            found[place] = values[self._real]

        editor = Editor(
            self._places, [Edit(name, layer, partial(read, (name, layer))) for name, layer in keep]
        )
        last_layer = scorer.model.get_submodule(self._places.layers[max(layer for _, layer in keep)])
        batch, ending = scorer.batch_of(self._inputs, self._is_real), suppress(PassEnded)
        with closing(editor.attach(scorer.model)), on_output(last_layer, end_pass), scorer.running(), ending:
            scorer.forward(batch)
        require_finite(all(values.isfinite().all() for values in found.values()), scorer.model)
        return {place: values.clone() for place, values in found.items()}  # Now they are ordinary tensors.

    def _batch_for(self, tokens: Numbers, words: Numbers) -> tuple[Batch, Ints, Ints]:
        """Also each word's place among the positions that the batch scores, and the words."""
        targets = np.asarray(words)
        require_known_ids(int(targets.min()), int(targets.max()), self._scorer.head.vocabulary)
        scored, positions = np.unique(np.flatnonzero(self._is_real)[np.asarray(tokens)], return_inverse=True)
        is_scored = np.zeros_like(self._is_real)
        is_scored.flat[scored] = True
        return self._scorer.batch_of(self._inputs, is_scored), positions, targets
