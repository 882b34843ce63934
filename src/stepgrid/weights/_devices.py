"""Which device a model goes on."""

import os

import torch

from stepgrid.errors import InputError


def choose_device(name: str | None) -> torch.device:
    """With no name, this process's GPU if it has one. dask-cuda makes each worker's own GPU number 0."""
    device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
    if device.type == "cpu":
        return device
    count = getattr(torch, device.type).device_count()
    if (device.index or 0) >= count:
        raise InputError(
            f"device={name!r}, but PyTorch sees {count or 'no'} such GPU{'s' * (count > 1)} here. "
            "Use device='cpu', or leave it out to use a GPU wherever there is one."
        )
    return torch.device(device.type, device.index or 0)


def describe_device(device: torch.device) -> str:
    """The device's name in the host's numbering, since every dask-cuda worker calls its GPU cuda:0."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return f"cuda:{visible.split(',')[device.index]}" if visible and device.type == "cuda" else str(device)
