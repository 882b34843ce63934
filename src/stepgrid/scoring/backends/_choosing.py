"""Which back end suits a device."""

import importlib.util
import os

import torch

from stepgrid._support import logger
from stepgrid.errors import InputError
from stepgrid.scoring.backends._cpu import CpuBackend
from stepgrid.scoring.backends._reference import Backend

_FIRST_CAPABILITY = (8, 0)  # Ampere. Triton leaves the tensor cores of earlier GPUs idle.


def choose_backend(device: torch.device, dtype: str, name: str | None = None) -> Backend:
    """With no name, the fastest that can run there."""
    is_mixed = dtype == "mixed"
    if name == "reference":
        return Backend(device, is_mixed=is_mixed, takes_shortcuts=False)
    if device.type == "cpu" and name in (None, "cpu"):
        return CpuBackend(device, is_mixed=is_mixed)
    obstacle = "it needs device='cpu'" if name == "cpu" else _obstacle_to_cuda(device, dtype)
    if obstacle and name:
        raise InputError(f"backend={name!r} cannot run on {device}: {obstacle}. Leave out `backend`.")
    if obstacle:
        logger.info("The reference back end runs on %s. The cuda one cannot, since %s.", device, obstacle)
        return Backend(device, is_mixed=is_mixed)
    from stepgrid.scoring.backends._cuda import CudaBackend

    return CudaBackend(device, is_mixed=is_mixed, splits=dtype in ("float32", "mixed"))


def _obstacle_to_cuda(device: torch.device, dtype: str) -> str | None:
    if dtype == "float64":
        return "it has no kernels for float64"
    if importlib.util.find_spec("triton") is None:
        return "it needs Triton, which is not installed"
    if device.type == "cpu" and os.environ.get("TRITON_INTERPRET") == "1":
        return None
    is_nvidia = device.type == "cuda" and not torch.version.hip
    if not is_nvidia or torch.cuda.get_device_capability(device) < _FIRST_CAPABILITY:
        return "it needs an NVIDIA GPU from Ampere on"
    return None
