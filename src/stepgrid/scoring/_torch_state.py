"""Giving each task the same torch, whatever the caller or the task before it has set."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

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
        stack.enter_context(ieee_float32())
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


@contextmanager
def ieee_float32() -> Iterator[None]:
    """Keep TensorFloat-32 and bfloat16 out of float32's products, convolutions and RNNs."""
    backends: Any = torch.backends
    cudnn, mkldnn = backends.cudnn, backends.mkldnn
    leaves = [backends.cuda.matmul, cudnn.conv, cudnn.rnn, mkldnn.matmul, mkldnn.conv, mkldnn.rnn]
    switches = [backends, cudnn, *leaves]  # They form a tree. Parents come first.
    before = [switch.fp32_precision for switch in switches]
    for switch in switches:
        _set_switch(switch, "ieee")
    older_setting = torch.get_float32_matmul_precision()  # torch demands that it agree with the switches.
    _set_older_setting("highest")
    try:
        yield
    finally:
        _set_older_setting(older_setting)
        for switch, precision in zip(switches, before, strict=True):
            _set_switch(switch, precision)


def _set_switch(switch: Any, precision: str) -> None:
    """A switch that is "none" follows its parent. It is left so if it can be, for the caller's later use."""
    for value in "none", precision:
        if switch.fp32_precision != precision:
            switch.fp32_precision = value


def _set_older_setting(precision: str) -> None:
    with suppress(RuntimeError):  # It cannot be read while the switches contradict it.
        if torch.get_float32_matmul_precision() == precision:
            return
    torch.set_float32_matmul_precision(precision)
