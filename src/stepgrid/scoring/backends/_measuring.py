"""Choosing between two kernels by timing them, once for each kind of processor."""

import platform
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path

import torch

from stepgrid._support import digest, read_cache, write_cache

Race = Callable[[], tuple[Callable[[], object], Callable[[], object]]]

_ROUNDS = 5
_MARGIN = 1.1  # Nearer than this, the usual one stays, whatever the noise.


def rival_wins(name: str, race: Race) -> bool:
    """`race` gives a call of the usual kernel and one of its rival.

    The verdict is kept on disk. Kernels round differently, and a machine should repeat its own numbers.
    """
    cache_name = f"kernels/{digest(name, _processor(), torch.__version__)}"
    if (verdict := read_cache(cache_name)) is None:
        with torch.inference_mode():
            calls = race()
            rounds = [list(map(_seconds, calls)) for _ in range(_ROUNDS)]
        usual, rival = map(min, zip(*rounds, strict=True))
        write_cache(cache_name, verdict := _MARGIN * rival < usual)
    return bool(verdict)


def _seconds(call: Callable[[], object]) -> float:
    """Of this thread's own time, so that other work on the machine counts for little."""
    start = time.thread_time()
    call()
    return time.thread_time() - start


@cache
def _processor() -> list[str]:
    lines = Path("/proc/cpuinfo").read_text().splitlines() if platform.system() == "Linux" else []
    named = sorted({line for line in lines if line.startswith(("model", "flags", "Features", "CPU part"))})
    return [platform.machine(), *named]
