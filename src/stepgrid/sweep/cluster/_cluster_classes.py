"""Dask's cluster classes, changed so that they leave the caller's environment and Dask config alone."""

import os
from collections.abc import Mapping
from typing import Any

import dask
from distributed import Nanny

# Dask gives up on a worker that takes 15 seconds to come back, and importing torch can take that long.
_PATIENCE = {"distributed.deploy.lost-worker-timeout": "10 minutes"}

SavedEnvironment = Mapping[str, str | None]


def save_environment() -> SavedEnvironment:
    """The variables that Dask sets in this process, for its workers to inherit."""
    names = [
        *dask.config.get("distributed.nanny.pre-spawn-environ", {}),
        "PYTHONHASHSEED",
        "__DASK_PARENT_PID",
    ]
    return {name: os.environ.get(name) for name in names}


def restore_environment(saved: SavedEnvironment) -> None:
    for name, value in saved.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


class RestoringNanny(Nanny):
    """Each time it starts a worker, Dask's own leaves behind settings that limit torch to one thread."""

    def __init__(self, *arguments: Any, saved_environment: SavedEnvironment, **options: Any) -> None:
        self._saved_environment = saved_environment
        super().__init__(*arguments, **options)

    async def instantiate(self) -> Any:
        try:
            return await super().instantiate()
        finally:
            restore_environment(self._saved_environment)


def adapted(cluster_class: Any, environment: Mapping[str, str]) -> Any:
    """A subclass that waits for a restarting worker, and that keeps the workers' environment.

    Dask has only a global setting for the first, and dask-cuda replaces `env` with its choice of GPU.
    """

    def new_worker_spec(cluster: Any) -> Any:
        specs = cluster_class.new_worker_spec(cluster)
        for options in (spec["options"] for spec in specs.values() if environment):
            options["env"] = {**environment, **options["env"]}
        return specs

    def update_worker_status(cluster: Any, *arguments: Any) -> None:
        with dask.config.set(_PATIENCE):
            cluster_class._update_worker_status(cluster, *arguments)

    methods = {"_update_worker_status": update_worker_status, "new_worker_spec": new_worker_spec}
    return type(cluster_class.__name__, (cluster_class,), methods)
