"""How much room a device has for a model, and what to say when that is too little."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import humanize

from stepgrid import weights
from stepgrid._support import in_bytes

if TYPE_CHECKING:
    import torch


_FOR_WEIGHTS = 0.6  # The rest is for batches, a copy of the head, and loading.
_CGROUPS, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


@dataclass(frozen=True)
class Room:
    device: "torch.device"
    size: int  # In bytes, for a model and its batches.

    @property
    def for_batches(self) -> int:
        return self.size // 4

    def suits(self, n_bytes: float) -> bool:
        """Whether such weights leave plenty of room to work."""
        return n_bytes <= _FOR_WEIGHTS * self.size

    def require(self, model_name: str, params: int, bytes_each: int, need: str, remedy: str = "") -> None:
        """`need` says why the whole model must be on the device."""
        if params * bytes_each <= self.size:
            return
        remedies = [remedy] if remedy else []
        if 2 * params <= self.size:
            remedies.append("use dtype='bfloat16', which would fit at some cost in precision")
        remedies.append("use a device with more memory, or a higher memory_budget if you gave one")
        raise weights.TooLargeError(
            f"{need}, but the {humanize.intword(params)} parameters of {model_name} take "
            f"{in_bytes(params * bytes_each)}, and {weights.describe_device(self.device)} has room for "
            f"{in_bytes(self.size)}. You can {', or '.join(remedies)}."
        )


def memory_of(device: "torch.device", workers_limit: int | None) -> int:
    """What this process may still take, under all of the limits that it can know of."""
    import psutil
    import torch

    if device.type == "cuda":
        share = torch.cuda.get_per_process_memory_fraction(device)
        return int(share * torch.cuda.get_device_properties(device).total_memory)
    process = psutil.Process()
    used = process.memory_info()
    limits = [psutil.virtual_memory().total, *([workers_limit] if workers_limit else [])]
    if sys.platform != "linux":
        return min(limits)
    limit = min(limits + _cgroup_limits())
    # Resident memory may be that of another sweep's model, which will soon be gone.
    left = [max(limit - used.rss, limit // 2)]
    for kind, taken in (psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data):
        if (most := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
            left.append(max(0, most - taken))
    return min(left)


def _cgroup_limits() -> list[int]:
    """A container's limit is at the root, and that of a SLURM job is on the way to this process's group."""
    files = []
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controllers, group = line.split(":", 2)
        for folder in (level.relative_to("/") for level in (Path(group), *Path(group).parents)):
            if not controllers:
                files.append(_CGROUPS / folder / "memory.max")
            elif "memory" in controllers.split(","):
                files.append(_CGROUPS / "memory" / folder / "memory.limit_in_bytes")
    texts = [file.read_text().strip() for file in files if file.exists()]
    return [int(text) for text in texts if text.isdecimal()]
