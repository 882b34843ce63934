"""Which device a model goes on, and whether that device works."""

import os

import torch

from stepgrid._support import reason
from stepgrid.weights._host_faults import UnusableDeviceError


def choose_device(name: str | None) -> torch.device:
    """With no name, this process's GPU if it has one. dask-cuda makes each worker's own GPU number 0."""
    device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
    if device.type == "cpu":
        return device
    count = getattr(torch, device.type).device_count()
    if (device.index or 0) >= count:
        raise UnusableDeviceError(
            f"device={name!r}, but PyTorch sees {count or 'no'} such GPU{'s' * (count > 1)} here. "
            "Use device='cpu', or leave it out to use a GPU wherever there is one."
        )
    return torch.device(device.type, device.index or 0)


def has_gpu() -> bool:
    """As the driver's management library says. CUDA itself may yet be unable to use it."""
    return torch.cuda.device_count() > 0


def check_device(device: torch.device, *, may_be_full: bool = False) -> None:
    """A GPU can be listed and yet be taken, broken, or too old for this build of PyTorch."""
    try:
        _use(device)
    except (RuntimeError, AssertionError) as error:  # A build with no CUDA asserts.
        if not (may_be_full and isinstance(error, torch.OutOfMemoryError)):
            raise UnusableDeviceError(
                f"{describe_device(device)} cannot be used ({reason(error).splitlines()[0]}). If it worked "
                "before, start the process again. If not, see what nvidia-smi says, or use device='cpu'."
            ) from None


def _use(device: torch.device) -> None:
    torch.ones(8, dtype=torch.float32, device=device).sum().item()


def describe_device(device: torch.device) -> str:
    """The device's name in the host's numbering, since every dask-cuda worker calls its GPU cuda:0."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return f"cuda:{visible.split(',')[device.index]}" if visible and device.type == "cuda" else str(device)
