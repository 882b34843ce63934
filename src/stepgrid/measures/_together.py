"""Scoring small tasks together, so that batches are full and the tasks share their prefixes too.

A built-in measure takes part by having `_texts_to_score`: the very object that it gives to `score`.
"""

from collections.abc import Sequence
from itertools import accumulate, chain

from stepgrid import scoring
from stepgrid._support import digest
from stepgrid.measures._loaded_checkpoint import LoadedCheckpoint
from stepgrid.measures._scores import ScoredAhead
from stepgrid.measures._task import Task
from stepgrid.runtime import Access, SharedModel

_MOST_TEXTS = 2**15  # In one bundle. Planning holds each text's tokens as Python's numbers.


def bundles_of(tasks: Sequence[Task]) -> list[list[Task]]:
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


def score_together(tasks: Sequence[Task], shared: SharedModel) -> None:
    """Each task finds its scores waiting when it runs."""
    texts = []
    for task in tasks:
        with task.measure.opened() as prepared:
            texts.append(prepared.measure._texts_to_score)
    key = digest([task.info.key for task in tasks])
    checkpoint = LoadedCheckpoint(Access(shared), key, tasks[0].options)
    with scoring.default_torch_state(shared.device):
        scores = checkpoint.score(chain(*texts))
    for task, own, stop in zip(tasks, texts, accumulate(map(len, texts)), strict=True):
        part = scores._between(stop - len(own), stop)
        shared.done_ahead[task.info.key] = ScoredAhead(own, part, checkpoint._text_scorer.how)
