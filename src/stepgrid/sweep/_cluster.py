"""A cluster on this machine, set up for scoring."""

import os
from typing import Any

import dask

from stepgrid._support import reason, whole_number
from stepgrid.errors import InputError

_LOOPBACK = "127.0.0.1"
_CORES_PER_WORKER = 4  # small models gain little from more


def local_cluster(*, workers: int | None = None, device: str | None = None, **cluster_options: Any) -> Any:
    """A `LocalCUDACluster` with a worker for each GPU, or a `LocalCluster` if there are none.

    Everything listens on loopback. Workers are separate processes, so a script that calls this
    needs an `if __name__ == "__main__":` guard.

    Args:
        workers: By default every visible GPU, or one worker for every four cores. The cores are
            shared out evenly.
        device: "cuda" or "cpu". By default "cuda" if PyTorch sees a GPU.
        **cluster_options: Passed to the cluster's class.
    """
    from dask.system import CPU_COUNT

    if device not in (None, "cpu", "cuda"):
        raise InputError(
            f"A cluster's device must be 'cuda', 'cpu' or None, not {device!r}. "
            "Choose GPUs with CUDA_VISIBLE_DEVICES."
        )
    if workers is not None:
        workers = whole_number("workers", workers, least=1)
    gpus = 0 if device == "cpu" else _visible_gpus(cluster_options.get("CUDA_VISIBLE_DEVICES"))
    if device == "cuda" and not gpus:
        raise InputError("device='cuda', but PyTorch sees no GPU on this machine. Use device='cpu'.")
    workers = cluster_options.pop("n_workers", workers) or gpus or max(1, CPU_COUNT // _CORES_PER_WORKER)
    if workers > gpus > 0:
        raise InputError(f"workers={workers}, but each needs a GPU of its own and there are {gpus}.")

    threads = str(max(1, CPU_COUNT // workers))
    environment = {"OMP_NUM_THREADS": threads, "MKL_NUM_THREADS": threads}
    options = {
        "n_workers": workers,
        "threads_per_worker": 1,
        "dashboard_address": f"{_LOOPBACK}:0",
        "worker_dashboard_address": f"{_LOOPBACK}:0",
        **cluster_options,
    }
    if options.get("processes", True):
        options.setdefault("host", _LOOPBACK)
        hidden = {} if gpus else {"CUDA_VISIBLE_DEVICES": ""}
        options["env"] = environment | hidden | options.get("env", {})
    # Dask gives up on a worker that takes 15 s to come back, and importing torch can take that.
    dask.config.set({"distributed.deploy.lost-worker-timeout": "10 minutes"})
    before = dict(os.environ)
    try:
        return _cluster_class(gpus)(**options)
    finally:
        # Nannies leave their settings behind, which would make torch here use a single thread.
        for name in dask.config.get("distributed.nanny.pre-spawn-environ", {}):
            if name not in before:
                os.environ.pop(name, None)


def _visible_gpus(chosen: Any) -> int:
    if chosen is not None:
        return len(chosen if isinstance(chosen, list | tuple) else str(chosen).split(","))
    import torch

    return torch.cuda.device_count()  # asks NVML, and so leaves CUDA uninitialised


def _cluster_class(gpus: int) -> Any:
    if not gpus:
        from distributed import LocalCluster

        return LocalCluster
    try:
        from dask_cuda import LocalCUDACluster
    except ImportError as error:
        raise InputError(
            f"A cluster of GPUs needs dask-cuda ({reason(error)}). "
            "Install stepgrid's `cuda` extra, or use device='cpu'."
        ) from None
    return LocalCUDACluster
