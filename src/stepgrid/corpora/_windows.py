"""Windows of one length, cut from token ids: in order for scoring, and shuffled for training."""

import hashlib
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from stepgrid.corpora._tokens import Documents, TokenFile
from stepgrid.errors import InputError, RunError

MOST_SHIPPED = 128 * 2**20  # bytes of tokens that travel to workers; above that, they read the file
_CHUNK = 2**18  # tokens


def window_count(tokens: int, length: int) -> int:
    """Window i is tokens i * length to (i + 1) * length inclusive: inputs, and labels shifted by one."""
    return max(0, (tokens - 1) // length)


def require_windows(source: object, tokens: int, length: int) -> int:
    if not (count := window_count(tokens, length)):
        raise InputError(
            f"{source} has {tokens:,} tokens, too few for one window of {length + 1}. Lower sequence_length."
        )
    return count


def cut_windows(tokens: np.ndarray, length: int, numbers: np.ndarray) -> np.ndarray:
    return np.lib.stride_tricks.sliding_window_view(tokens, length + 1)[numbers * length]


class Windows:
    """Some windows of a token file. A few are held, and so can travel; many stay in the file."""

    def __init__(self, file: TokenFile, length: int, numbers: np.ndarray) -> None:
        self.length, self.numbers = length, numbers
        self._file, self._size = TokenFile(file.path, file.dtype), file.path.stat().st_size
        small = len(numbers) * (length + 1) * file.dtype.itemsize <= MOST_SHIPPED
        self._held = cut_windows(file.tokens, length, numbers) if small else None
        self._digests: list[str] = []
        self._digests = [_digest(rows) for _, rows in self.chunks()]

    @property
    def key(self) -> Any:
        return str(self._file.dtype), self.length, self._digests

    def chunks(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Numbers [window] and ids [window, length + 1], a bounded amount at a time."""
        step, path = max(1, _CHUNK // self.length), self._file.path
        for chunk, first in enumerate(range(0, len(self.numbers), step)):
            numbers = self.numbers[first : first + step]
            if self._held is not None:
                yield numbers, self._held[first : first + step]
                continue
            if not path.is_file() or path.stat().st_size != self._size:
                raise RunError(
                    f"{path} is too large to send to workers, and this one has no such file. "
                    "Put it on a disk that they share, or score a part of it with limit."
                )
            rows = cut_windows(self._file.tokens, self.length, numbers)  # mapped afresh, so pages go
            if self._digests and _digest(rows) != self._digests[chunk]:
                raise RunError(f"{path} has changed since the sweep began. Run again.")
            yield numbers, rows


def _digest(rows: np.ndarray) -> str:
    return hashlib.sha256(rows.tobytes()).hexdigest()[:16]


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
