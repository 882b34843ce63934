"""Windows of one length, cut from token ids."""

import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from stepgrid.corpora._tokens import TokenFile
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
        self._file = TokenFile(file.path, file.dtype, start=file.start)  # Its index need not travel.
        self._size = file.path.stat().st_size
        small = len(numbers) * (length + 1) * file.dtype.itemsize <= MOST_SHIPPED
        self._held = cut_windows(file.tokens, length, numbers) if small else None
        self._digests: list[str] = []  # So the first reading has nothing to check.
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
