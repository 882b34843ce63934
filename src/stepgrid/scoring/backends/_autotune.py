"""Compiling a CPU's kernels, and choosing between two by timing them, once for each kind of processor."""

import ctypes
import os
import platform
import shlex
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path

import torch

from stepgrid._support import digest, logger, read_cache, write_cache

_FLAGS = ["-O2", "-march=native", "-ffp-contract=fast", "-fopenmp", "-shared", "-fPIC"]
Race = Callable[[], tuple[Callable[[], object], Callable[[], object]]]
_ROUNDS = 5
_MARGIN = 1.1  # Nearer than this, the usual one stays, whatever the noise.


@cache
def compiled(file_name: str, *definitions: str) -> ctypes.CDLL | None:
    """It takes half a second. It is done in each process, since a cache may be shared with others."""
    compiler, source = shlex.split(os.environ.get("CC", "cc")), Path(__file__).with_name(file_name)
    try:
        with tempfile.TemporaryDirectory() as folder:
            library = f"{folder}/kernel.so"
            command = [*compiler, *_FLAGS, *definitions, str(source), "-o", library]
            subprocess.run(command, check=True, capture_output=True, timeout=60)
            return ctypes.CDLL(library)
    except (OSError, subprocess.SubprocessError) as error:
        logger.debug("%s could not be compiled, so PyTorch's kernels are used. %s", file_name, error)
        return None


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
        verdict = _MARGIN * rival < usual
        write_cache(cache_name, verdict)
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
