"""The order in which windows of a corpus are trained on."""

import math

import numpy as np

from stepgrid.corpora import Documents, window_count


class ShuffledWindows:
    """Megatron's order: documents are shuffled over as many epochs as `rows` take, and then windows.

    A last epoch that is only partly needed is shuffled apart and comes last, so that no document is
    seen much more often than another. Nothing is cached on disk, so nothing can be stale.
    """

    def __init__(self, documents: Documents, length: int, rows: int, seed: int) -> None:
        self._documents, self._length = documents, length
        size = len(documents.tokens)
        epochs = math.ceil((rows * length + 1) / size)
        earlier = window_count((epochs - 1) * size, length)
        apart = epochs > 1 and rows - earlier < int(0.95 * window_count(size, length))
        self._order = np.tile(np.arange(len(documents)), epochs)
        self._numbers = np.arange(window_count(epochs * size, length))
        generator = np.random.RandomState(seed)
        for array, cut in (self._order, (epochs - 1) * len(documents)), (self._numbers, earlier):
            for part in np.split(array, [cut] if apart else []):
                generator.shuffle(part)
        self._starts = np.concatenate([[0], documents.lengths[self._order].cumsum()])

    def __getitem__(self, row: int) -> np.ndarray:
        wanted = self._numbers[row] * self._length + np.arange(self._length + 1)
        places = np.searchsorted(self._starts, wanted, side="right") - 1
        firsts = self._documents.bounds[self._order[places]]
        return self._documents.tokens[firsts + wanted - self._starts[places]]
