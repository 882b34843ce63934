"""One pass over a text, which gives each layer's states, its logit lens, and the model's predictions."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from stepgrid.errors import RunError
from stepgrid.scoring._batch_limits import to_device
from stepgrid.scoring._calling import embedding_shape, layers_of, stretched_past, usual_states
from stepgrid.scoring._confirming import ordinary_ids, require_finite, require_known_ids
from stepgrid.scoring.likelihood import Scorer
from stepgrid.scoring.plan import Bools, Floats, Ints, Window, flatten
from stepgrid.scoring.states._layers import MOST_TOKENS_WITH_STATES, body_of
from stepgrid.scoring.states._predictions import Predictions


class LensReader:
    def __init__(self, scorer: Scorer) -> None:
        self._scorer = scorer

    def predictions(self, states: Tensor, targets: Tensor) -> Predictions:
        with self._scorer.running():
            return Predictions(self._scorer, self._tail(states[None])[0], targets)

    @cached_property
    def _tail(self) -> nn.Module:
        """The modules between the last layer and the head, such as the final norm.

        Each architecture has its own names for them. So they are found by watching a probe, and are used
        only if they turn the last layer's output into just what the head was given.
        """
        scorer, model = self._scorer, self._scorer.model
        outputs: list[Tensor] = []
        later: list[nn.Module] = []

        def after_layer(_: nn.Module, __: Any, output: Any) -> None:
            outputs.append((output if isinstance(output, Tensor) else output[0]).clone())
            later.clear()

        with ExitStack() as hooks:
            for module in model.modules():
                if not any(True for _ in module.children()):
                    hooks.enter_context(module.register_forward_hook(lambda leaf, *_: later.append(leaf)))
            for layer in layers_of(model):
                hooks.enter_context(layer.register_forward_hook(after_layer))
            expected = scorer.hidden(input_ids=ordinary_ids(model, (1, 2)))
        tail = nn.Sequential(*later)
        found = tail(outputs[-1]) if outputs else None
        if found is None or found.shape != expected.shape or not torch.allclose(found, expected, 1e-4, 1e-5):
            raise RunError(
                f"This {model.config.model_type} model does more than apply its modules in turn between its "
                "last layer and its head, so the logit lens cannot be applied to it."
            )
        return tail


@dataclass(frozen=True)
class TextBatch:
    """Some windows of a text, once a model has read them. Tensors are on its device, and are shared.

    Attributes:
        windows: Its rows. Batches come with the longest windows first.
        states: The embeddings, then each layer's output: [token, feature], for the tokens that the
            windows keep, window after window. The last has passed the final norm.
        predictions: Of the tokens that the windows predict, or None if the model reads in both directions.
    """

    windows: Sequence[Window]
    states: tuple[Tensor, ...]
    predictions: Predictions | None
    _predicting_states: Sequence[Tensor] = field(default=(), repr=False)  # [row, column, feature]
    _lens: LensReader | None = field(default=None, repr=False)

    @property
    def token_numbers(self) -> Ints:
        """Each prediction's place among all that the pass makes, in the order of the text."""
        return flatten(range(each.offset, each.offset + len(each.predicted)) for each in self.windows)

    @property
    def is_of_text(self) -> Bools:
        """For each prediction: false if its target is a BOS that the tokenizer has added."""
        return np.concatenate([np.array(each.predicted) >= each.kept.start for each in self.windows])

    def predictions_at(self, layer: int) -> Predictions:
        """The logit lens: what the final norm and the head make of one layer's states."""
        if self.predictions is None or self._lens is None:
            raise RunError("The logit lens needs the states of a model that reads from left to right.")
        states = self._predicting_states[layer]
        if states is self._predicting_states[-1]:
            return self.predictions
        places = _predicting_places(self.windows, states.shape[1])
        return self._lens.predictions(_at(states, places), self.predictions.targets)

    def _own_copy(self) -> "TextBatch":
        """For a reader that may write over what it is given."""
        with torch.inference_mode():
            states = tuple(layer.clone() for layer in self.states)
            if (predictions := copy.copy(self.predictions)) is not None:
                predictions.targets = predictions.targets.clone()
        return replace(self, windows=list(self.windows), states=states, predictions=predictions)


def full_widths(scorer: Scorer, max_length: int) -> Sequence[float]:
    """The widths of rows that cannot take one more token at their end."""
    if scorer.path == "plain":
        return range(max_length + 1)
    if (start := stretched_past(scorer.model.config)) < max_length:
        return range(int(start), max_length + 1)
    return [max_length, scorer.window]


def read_windows(scorer: Scorer, windows: Sequence[Window], *, with_states: bool) -> Iterator[TextBatch]:
    if not all(window.predicted for window in windows):  # The guard compares predictions.
        scorer = scorer.on(scorer.backend.unguarded)
    waiting = sorted(windows, key=lambda window: -window.width)
    lens = LensReader(scorer) if with_states else None
    widths, start, largest_checked = np.array([window.width for window in waiting]), 0, 0

    def next_batch() -> TextBatch:
        limits, rest = scorer.batch_limits, widths[start:]
        if with_states:
            rest = rest[: limits.count(rest[0], MOST_TOKENS_WITH_STATES)]
        while True:
            with limits.halving_if_out_of_memory():
                return _read_batch(scorer, waiting[start : start + limits.take(rest)], lens)

    def check(batch: TextBatch) -> None:
        nonlocal largest_checked
        assert batch.predictions is not None
        require_finite(bool(batch.predictions._hidden.isfinite().all()), scorer.model)
        if (size := len(batch.windows) * batch.windows[0].width) > largest_checked:
            _check_last_window(scorer, batch)
            largest_checked = size

    while start < len(waiting):
        scorer.cancellation.check()
        batch = scorer.guarded(next_batch, check)
        start += len(batch.windows)
        yield batch


def _check_last_window(scorer: Scorer, batch: TextBatch) -> None:
    window = batch.windows[-1]

    def logprobs_in(read: TextBatch) -> Floats:
        assert read.predictions is not None
        return read.predictions.logprobs[-len(window.predicted) :].cpu().numpy()

    scorer.require_as_reference(
        logprobs_in(batch), lambda other: logprobs_in(_read_batch(other, [window], None))
    )


def _read_batch(scorer: Scorer, windows: Sequence[Window], lens: LensReader | None) -> TextBatch:
    """With no lens, no states are wanted."""
    model, width = scorer.model, windows[0].width
    with scorer.running():
        hidden, layers = _forward(scorer, windows, with_states=lens is not None)
        if lens and not (layers and all(layer.shape[:-1] == (len(windows), width) for layer in layers)):
            raise RunError(f"This {model.config.model_type} model gives no state for each token and layer.")
        kept = flatten(
            range(row * width + w.kept.start, row * width + w.kept.stop) for row, w in enumerate(windows)
        )
        states = tuple(_at(layer, kept) for layer in layers)
        require_finite(not states or bool(states[-1].isfinite().all()), model)
        if hidden is None:
            return TextBatch(windows, states, None)
        predicting = _at(hidden, _predicting_places(windows, width))
        predictions = Predictions(scorer, predicting, targets_of(scorer, windows))
    return TextBatch(windows, states, predictions, layers, lens)


def _forward(
    scorer: Scorer, windows: Sequence[Window], *, with_states: bool
) -> tuple[Tensor | None, tuple[Tensor, ...]]:
    """The head's input, if the model predicts from left to right, and the layers' states."""
    columns = np.arange(windows[0].width)
    is_real = columns < np.array([[window.width] for window in windows])
    ids = np.zeros(is_real.shape, dtype=int)
    ids[is_real] = np.concatenate([window.ids[: window.width] for window in windows])
    require_known_ids(int(ids.min()), int(ids.max()), embedding_shape(scorer.model)[0])
    inputs: dict[str, np.ndarray] = {"input_ids": ids}
    if not windows[0].predicted:
        arguments = scorer.arguments(inputs | {"attention_mask": is_real})
        with usual_states(scorer.model) as in_order:
            return None, in_order(body_of(scorer.model)(**arguments, output_hidden_states=True).hidden_states)
    if scorer.method == "prefix":
        contexts = np.array([[window.predicted.start] for window in windows])
        inputs["attention_mask"] = (columns <= columns[:, None]) | (columns < contexts)[:, None, :]
    arguments = scorer.arguments(inputs)
    return scorer.head.hidden_and_states(arguments) if with_states else (scorer.head.hidden(arguments), ())


def targets_of(scorer: Scorer, windows: Sequence[Window]) -> Tensor:
    targets = np.concatenate([window.ids[window.predicted.start :] for window in windows]).astype(np.int64)
    require_known_ids(int(targets.min()), int(targets.max()), scorer.head.vocabulary)
    return to_device(targets, scorer.model.device)


def _predicting_places(windows: Sequence[Window], width: int) -> Ints:
    """A token is predicted at the place before it."""
    return flatten(
        range(row * width + window.predicted.start - 1, row * width + window.predicted.stop - 1)
        for row, window in enumerate(windows)
    )


def _at(values: Tensor, places: Ints) -> Tensor:
    """[place, feature] from [row, column, feature]."""
    with torch.inference_mode():
        return values.flatten(0, 1).index_select(0, to_device(places, values.device))
