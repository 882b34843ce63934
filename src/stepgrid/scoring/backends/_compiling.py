"""Compiling this folder's C files for the processor at hand."""

import ctypes
import os
import shlex
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from stepgrid._support import logger

_FLAGS = ["-O2", "-march=native", "-ffp-contract=fast", "-fopenmp", "-shared", "-fPIC"]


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
