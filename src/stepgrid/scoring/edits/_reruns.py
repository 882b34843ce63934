"""Running one batch again under many edits. The layers below an edit are not computed again.

A pass takes several copies of the batch, each with an edit of its own, and starts at those edits' layer.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stepgrid.scoring._confirming import ordinary_ids
from stepgrid.scoring._softmax import Picks
from stepgrid.scoring.edits._editor import Editor, edited
from stepgrid.scoring.edits._hooks import PassEnded, end_pass, on_input
from stepgrid.scoring.edits._places import Places
from stepgrid.scoring.likelihood import Batch, Scorer
from stepgrid.scoring.plan import Edit, Ints


class Reruns:
    """Make it outside `scorer.running()`, and use it within."""

    def __init__(self, scorer: Scorer, places: Places, edits: Sequence[Edit]) -> None:
        self._scorer, self._places, self._edits = scorer, places, edits
        for edit in edits:
            places._site(edit.place, edit.layer)
        layers = {edit.layer for edit in edits if edit.layer and not scorer.is_plain}
        self._starts = [
            layer
            for layer in sorted(layers)
            if scorer.confirms("skipping the layers below", partial(self._can_start_at, layer), given=layer)
        ]

    def picks(self, batch: Batch, positions: Ints, targets: Ints, seen: Tensor | slice) -> list[Picks]:
        """For each edit. `positions` are among the batch's scored ones. The edits get the tokens `seen`."""
        streams, picks = self._streams_at(self._starts, batch), {}
        for numbers in self._passes(batch):
            self._scorer.cancellation.check()
            hidden = self._forward(batch, [self._edits[number] for number in numbers], streams, seen)
            of_copies = positions + len(batch.scored) * np.arange(len(numbers))[:, None]
            found = self._scorer.softmax.pick(hidden, of_copies.ravel(), np.tile(targets, len(numbers)))
            for copy, number in enumerate(numbers):
                picks[number] = Picks(*(values.view(len(numbers), -1)[copy] for values in found))
        return [picks[number] for number in range(len(self._edits))]

    def _passes(self, batch: Batch) -> Iterator[list[int]]:
        """The numbers of the edits that go together."""
        limits, (rows, width) = self._scorer.batch_limits, batch.shape
        most = max(1, limits.count(width, limits.tokens) // rows)
        by_layer = sorted(range(len(self._edits)), key=lambda number: self._edits[number].layer)
        for _, of_layer in groupby(by_layer, lambda number: self._edits[number].layer):
            numbers = np.array(list(of_layer))
            yield from (part.tolist() for part in np.array_split(numbers, -(-len(numbers) // most)))

    def _forward(
        self, batch: Batch, edits: Sequence[Edit], streams: dict[int, Tensor], seen: Tensor | slice
    ) -> Tensor:
        layer, count = edits[0].layer, len(edits)

        def edit_copies(place: str, values: Tensor, positions: Tensor) -> None:
            for edit, copy, at in zip(edits, values.chunk(count), positions.chunk(count), strict=True):
                if edit.place == place:
                    copy[seen] = edited(edit, copy[seen], at[seen])

        with ExitStack() as stack:
            if layer in streams:
                self._start_at(layer, streams[layer].repeat(count, 1, 1), stack)
            places = dict.fromkeys(edit.place for edit in edits)
            editor = Editor(
                self._places, [Edit(place, layer, partial(edit_copies, place)) for place in places]
            )
            stack.enter_context(closing(editor)).attach(self._scorer.model)
            return self._scorer.forward(batch.repeated(count))

    def _streams_at(self, layers: Sequence[int], batch: Batch) -> dict[int, Tensor]:
        streams: dict[int, Tensor] = {}
        if not layers:
            return streams

        def keep(layer: int, stream: Tensor) -> None:
            streams[layer] = stream.clone()

        with ExitStack() as stack, suppress(PassEnded):
            for layer in layers:
                stack.enter_context(on_input(self._module_of(layer), partial(keep, layer)))
            stack.enter_context(on_input(self._module_of(layers[-1]), end_pass))
            self._scorer.forward(batch)
        return streams

    def _start_at(self, layer: int, stream: Tensor, stack: ExitStack) -> None:
        for below in range(layer):
            module = self._module_of(below)
            vars(module)["forward"] = partial(_hand_on, stream, self._places._probe.n_outputs[below])
            stack.callback(vars(module).pop, "forward")
        stack.enter_context(on_input(self._module_of(layer), lambda _: stream))

    def _can_start_at(self, layer: int) -> bool:
        """Some layers are given more by those below than the residual stream, such as their keys."""
        ids = ordinary_ids(self._scorer.model, (1, 2))
        batch = self._scorer.batch_of({"input_ids": ids}, np.ones(ids.shape, dtype=bool))
        streams: list[Tensor] = []
        with on_input(self._module_of(layer), lambda stream: streams.append(stream.clone())):
            expected = self._scorer.forward(batch)
        if streams[0].ndim != 3:  # It has several streams.
            return False
        with ExitStack() as stack:
            self._start_at(layer, streams[0], stack)
            return torch.equal(self._scorer.forward(batch), expected)

    def _module_of(self, layer: int) -> Any:
        return self._scorer.model.get_submodule(self._places.layers[layer])


def _hand_on(stream: Tensor, n_outputs: int | None, *_: Any, **__: Any) -> Any:
    """It stands in for a layer."""
    return stream if n_outputs is None else (stream, *[None] * (n_outputs - 1))
