"""A model's states over a text, kept in a file so that it need read that text only once."""

import shutil
import tempfile
import weakref
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import IO

import safetensors.torch
import torch
from torch import Tensor

from stepgrid._support import logger
from stepgrid.scoring.likelihood import Scorer
from stepgrid.scoring.plan import Window
from stepgrid.scoring.states._predictions import Predictions
from stepgrid.scoring.states._reading import TextBatch, read_windows, targets_of

_KEPT_FREE = 1 / 2  # Of the room that the disk had at the start. Downloads and other workers use it too.

_Key = tuple[bytes, range, range]


class SpilledStates:
    """It goes by windows, since models of different sizes batch them differently."""

    def __init__(self, folder: Callable[[], Path] | None) -> None:
        """With no folder, or once its disk is short of room, windows are read again each time."""
        self._folder = folder
        self._places: dict[_Key, tuple[int, int]] = {}  # Each window's start and size in the file.
        self._size = self._least_free = 0

    def read(self, scorer: Scorer, windows: Sequence[Window]) -> TextBatch:
        found = {window: self._load(window) for window in windows if _key_of(window) in self._places}
        for batch in read_windows(scorer, [w for w in windows if w not in found], with_states=True):
            for window, tensors in zip(batch.windows, _by_window(batch), strict=True):
                found[window] = tensors
                self._save(window, tensors)
        with torch.inference_mode():
            device = scorer.model.device
            *states, hidden = (
                torch.cat([part.to(device) for part in parts])
                for parts in zip(*(found[window] for window in windows), strict=True)
            )
        predictions = Predictions(scorer, hidden, targets_of(scorer, windows)) if len(hidden) else None
        return TextBatch(windows, tuple(states), predictions)

    @cached_property
    def _file(self) -> IO[bytes]:
        """It has no name, so that the system clears it away even if this process is killed."""
        assert self._folder
        file = tempfile.TemporaryFile(dir=self._folder())  # noqa: SIM115
        weakref.finalize(self, file.close)
        self._least_free = int(shutil.disk_usage(self._folder()).free * _KEPT_FREE)
        return file

    def _save(self, window: Window, tensors: Sequence[Tensor]) -> None:
        if self._folder is None:
            return
        content = safetensors.torch.save({str(number): part.cpu() for number, part in enumerate(tensors)})
        try:
            self._file.seek(self._size)
            if shutil.disk_usage(self._folder()).free - len(content) < self._least_free:
                raise OSError("They would take too much of the disk.")
            self._file.write(content)
            self._file.flush()
        except OSError as error:
            logger.debug("No more of the reference's states are kept. %s", error)
            self._folder = None
            return
        self._places[_key_of(window)] = self._size, len(content)
        self._size += len(content)

    def _load(self, window: Window) -> Sequence[Tensor]:
        start, size = self._places[_key_of(window)]
        self._file.seek(start)
        tensors = safetensors.torch.load(self._file.read(size))
        return [tensors[str(number)] for number in range(len(tensors))]


def _key_of(window: Window) -> _Key:
    return window.ids.tobytes(), window.predicted, window.kept


def _by_window(batch: TextBatch) -> list[tuple[Tensor, ...]]:
    """Each window's states, layer by layer, and then its inputs to the head."""
    kept = [len(window.kept) for window in batch.windows]
    predicted = [len(window.predicted) for window in batch.windows]
    hidden = batch.states[0][:0] if batch.predictions is None else batch.predictions._hidden
    return list(zip(*(layer.split(kept) for layer in batch.states), hidden.split(predicted), strict=True))
