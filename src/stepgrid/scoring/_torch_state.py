"""Giving each task the same torch, whatever the caller or the task before it has set."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from stepgrid._support import seeded


@contextmanager
def default_torch_state(device: torch.device, *, seed: bool = True) -> Iterator[None]:
    """Run as a fresh worker would, and afterwards undo any change to the defaults and random states.

    A caller's autocast or default dtype would otherwise change numbers that are stored under one key.
    """
    with ExitStack() as stack:
        for kind in {"cpu", device.type}:
            stack.enter_context(torch.autocast(kind, enabled=False))
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        if torch.get_default_device().type != "cpu":
            stack.enter_context(torch.device("cpu"))
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        if (precision := _matmul_precision()) is not None:
            stack.callback(_set_matmul_precision, precision)
            _set_matmul_precision("highest")
        stack.enter_context(torch.random.fork_rng([device] if device.type == "cuda" else []))
        if seed:  # Random numbers must not depend on which worker a cell falls to, or on what ran before.
            stack.enter_context(seeded(0, 0))
            seed_default_generator(device, 0)
        yield


def seed_default_generator(device: torch.device, seed: int) -> None:
    """`torch.manual_seed` would also seed the GPUs whose state has not been saved."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index or 0].manual_seed(seed)
    elif device.type == "mps":
        torch.mps.manual_seed(seed)


def _matmul_precision() -> str | None:
    """None if it was set through torch's newer interface, which cannot be mixed with this one."""
    try:
        return torch.get_float32_matmul_precision()
    except RuntimeError:
        return None


def _set_matmul_precision(precision: str) -> None:
    if _matmul_precision() != precision:
        torch.set_float32_matmul_precision(precision)
