"""Work that several tasks share: scoring their texts in full batches, or one pass over one text.

A built-in measure takes part by having `_texts_to_score`: the very object that it gives to `score`.

A task whose reader fails is left out, and meets the same fault again when it reads alone, in its turn.
"""

import pickle
import random
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, chain
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from stepgrid import scoring
from stepgrid._support import digest, logger, reason
from stepgrid.errors import RunError
from stepgrid.measures import (
    LoadedCheckpoint,
    Measure,
    ReadAhead,
    Reader,
    ScoredAhead,
    batches_of_text,
    needs_states,
)
from stepgrid.runtime import Access, SharedModel
from stepgrid.tasks._isolation import set_up
from stepgrid.tasks._running import check_suits
from stepgrid.tasks._task import Task

if TYPE_CHECKING:
    import torch


_MOST_TEXTS = 2**15  # In one bundle. Planning holds each text's tokens as Python's numbers.


@dataclass(frozen=True)
class SharedWork:
    """It is done at the turn of the first of its tasks. Each then finds its part waiting when it runs."""

    tasks: Sequence[Task]
    do: Callable[[], None]

    def shares_of(self, seconds: float) -> dict[str, float]:
        """Each task's part of the time, by its label."""
        sizes = {task.label: task.n_texts or 1 for task in self.tasks}
        return {label: seconds * size / sum(sizes.values()) for label, size in sizes.items()}


def shared_work(
    tasks: Sequence[Task], shared: SharedModel, reference_of: Callable[[Task], SharedModel | None]
) -> dict[str, SharedWork]:
    """By the label of the first task."""
    by_text: dict[Hashable, list[Task]] = defaultdict(list)
    for task in tasks:
        if task.text_key:
            by_text[task.text_key].append(task)
    work = [SharedWork(bundle, partial(_score_together, bundle, shared)) for bundle in _bundles_of(tasks)]
    work += [
        SharedWork(group, partial(_read_together, group, shared, reference_of)) for group in by_text.values()
    ]
    return {each.tasks[0].label: each for each in work if len(each.tasks) > 1}


def _bundles_of(tasks: Sequence[Task]) -> list[list[Task]]:
    """All of the tasks, in order, in runs that can be scored together. Any other task is alone."""
    bundles: list[list[Task]] = []
    room = 0
    for task in tasks:
        if 0 < task.n_texts <= room and task.options == bundles[-1][0].options:
            bundles[-1].append(task)
            room -= task.n_texts
        else:
            bundles.append([task])
            room = _MOST_TEXTS - task.n_texts if task.n_texts else 0
    return bundles


def _score_together(tasks: Sequence[Task], shared: SharedModel) -> None:
    texts = []
    for task in tasks:
        with task.measure.opened() as prepared:
            texts.append(prepared.measure._texts_to_score)
    key = digest([task.info.key for task in tasks])
    checkpoint = LoadedCheckpoint(Access(shared), key, tasks[0].options)
    with scoring.default_torch_state(shared.device):
        scores = checkpoint.score(chain(*texts))
    for task, of_task, stop in zip(tasks, texts, accumulate(map(len, texts)), strict=True):
        part = scores._between(stop - len(of_task), stop)
        shared.done_ahead[task.info.key] = ScoredAhead(of_task, part, checkpoint._text_scorer.how)


class _Reading(NamedTuple):
    task: Task
    checkpoint: LoadedCheckpoint
    reader: Reader


def _read_together(
    tasks: Sequence[Task], shared: SharedModel, reference_of: Callable[[Task], SharedModel | None]
) -> None:
    import torch

    # A comparison with a reference finds the checkpoint's own log-probabilities too, so it goes first.
    ordered = sorted(tasks, key=lambda task: (not task.is_built_in, task.reference is None))
    with scoring.default_torch_state(shared.device), torch.no_grad(), ExitStack() as afterwards:
        cells = []
        for task in ordered:
            with task.measure.opened() as prepared:
                setting_up = set_up(task, prepared, shared, reference_of(task))
                cells.append((task, *afterwards.enter_context(setting_up)))
        draws = _random_states(shared.device)
        readings = [reading for cell in cells if (reading := _start(*cell))]
        if len(readings) < 2:
            return
        first, with_states = readings[0].checkpoint, any(needs_states(reading.reader) for reading in readings)
        assert first._reading
        for batch in batches_of_text(first._text_scorer, first._reading[0], with_states=with_states):
            readings = [reading for reading in readings if _add(reading, batch)]
            if any(checkpoint._may_have_changed_a_model() for *_, checkpoint in cells):
                raise RunError("A reader has used a model, and may have changed what the others see.")
        if _random_states(shared.device) != draws:
            raise RunError("A reader has drawn random numbers, which would differ if it read alone.")
    for task, _, reader in readings:
        shared.done_ahead[task.info.key] = ReadAhead(reader, first._text_scorer.how)


def _random_states(device: "torch.device") -> bytes:
    import torch

    of_torch = [torch.get_rng_state(), *([torch.cuda.get_rng_state(device)] if device.type == "cuda" else [])]
    return pickle.dumps((random.getstate(), np.random.get_state(), [state.tolist() for state in of_torch]))


def _start(task: Task, measure: Measure, checkpoint: LoadedCheckpoint) -> _Reading | None:
    try:
        with task.measure.opened():
            check_suits(task, measure, checkpoint)
            return _Reading(task, checkpoint, measure.reader(checkpoint))
    except (Exception, SystemExit) as error:
        logger.debug("%s cannot read with the others. %s", task.label, reason(error))
        return None


def _add(reading: _Reading, batch: "scoring.TextBatch") -> bool:
    if not reading.task.is_built_in:  # It may write over what it is given.
        batch = batch._own_copy()
    try:
        with reading.task.measure.opened():
            reading.reader.add(batch)
    except (Exception, SystemExit) as error:
        logger.debug("%s could not go on reading with the others. %s", reading.task.label, reason(error))
        return False
    return True
