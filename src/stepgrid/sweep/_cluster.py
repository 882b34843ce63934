"""A cluster on this machine, set up for scoring."""

import os
from typing import Any

from dask.system import CPU_COUNT

from stepgrid._support import reason, require_model_libraries, whole_number
from stepgrid.errors import InputError

_LOOPBACK = "127.0.0.1"
_CORES_PER_WORKER = 4  # Small models gain little from more.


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
    require_model_libraries()
    from stepgrid.sweep import cluster

    if workers is not None:
        workers = whole_number("workers", workers, least=1)
    gpus = _gpus_for(device, cluster_options.get("CUDA_VISIBLE_DEVICES"))
    options = {
        "n_workers": _count_workers(cluster_options.pop("n_workers", workers), gpus),
        "threads_per_worker": 1,
        "dashboard_address": f"{_LOOPBACK}:0",
        "worker_dashboard_address": f"{_LOOPBACK}:0",
        **cluster_options,
    }
    if gpus:  # Weights are mapped into host memory while they load, and Dask would kill a worker for that.
        options.setdefault("memory_limit", 0)
    saved = cluster.save_environment()
    if options.get("processes", True):
        options.setdefault("host", _LOOPBACK)
        options["env"] = _workers_environment(options["n_workers"], gpus) | options.get("env", {})
        if not (options.get("worker_class") or options.get("log_spilling")):
            options |= {"worker_class": cluster.RestoringNanny, "saved_environment": saved}
    try:
        cluster_class = cluster.adapted(_cluster_class(gpus), options.get("env", {}) if gpus else {})
        return cluster_class(**options)
    finally:
        cluster.restore_environment(saved)


def _gpus_for(device: str | None, chosen: Any) -> int:
    if device not in (None, "cpu", "cuda"):
        raise InputError(
            f"A cluster's device must be 'cuda', 'cpu' or None, not {device!r}. "
            "Choose GPUs with CUDA_VISIBLE_DEVICES."
        )
    gpus = 0 if device == "cpu" else visible_gpus(chosen)
    if device == "cuda" and not gpus:
        raise InputError("device='cuda', but PyTorch sees no GPU on this machine. Use device='cpu'.")
    return gpus


def _count_workers(asked: int | None, gpus: int) -> int:
    if not asked:
        return gpus or max(1, CPU_COUNT // _CORES_PER_WORKER)
    if asked > gpus > 0:
        raise InputError(f"workers={asked}, but each needs a GPU of its own and there are {gpus}.")
    return asked


def _workers_environment(workers: int, gpus: int) -> dict[str, str]:
    threads = str(max(1, CPU_COUNT // workers))
    return {"OMP_NUM_THREADS": threads, "MKL_NUM_THREADS": threads} | (
        {} if gpus else {"CUDA_VISIBLE_DEVICES": ""}
    )


def visible_gpus(chosen: Any = None) -> int:
    """How many workers dask-cuda would start. `chosen` stands in for CUDA_VISIBLE_DEVICES."""
    if chosen is not None:
        return len(chosen if isinstance(chosen, list | tuple) else str(chosen).split(","))
    import torch

    count = torch.cuda.device_count()  # This asks NVML, and so leaves CUDA uninitialised.
    named = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    # One process can use only one MIG slice, so torch counts one however many there are.
    return len(named) if count and any(name.strip().startswith("MIG-") for name in named) else count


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
