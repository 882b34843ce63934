"""The cluster that a command asks for."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from stepgrid import local_cluster
from stepgrid._support import reason, tune_allocator_for_scoring
from stepgrid.errors import InputError
from stepgrid.sweep import visible_gpus

# A terminal sends Ctrl-C to the workers too. Only this process should answer it, and then close them.
_LEAVE_CTRL_C = "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)"


@contextmanager
def client_for(values: Mapping[str, Any], *, verbose: bool, needed: bool = True) -> Iterator[Any]:
    """None if this process is to do the work. `values` may have `scheduler`, `workers` and `device`."""
    scheduler, workers, device = map(values.get, ("scheduler", "workers", "device"))
    tune_allocator_for_scoring()
    if not (needed and (scheduler or workers is not None or _several_gpus(device))):
        yield None
        return
    from distributed import Client

    with ExitStack() as stack:
        if scheduler:
            try:
                client = stack.enter_context(Client(scheduler, timeout=15))
            except (OSError, ValueError) as error:
                raise InputError(f"No scheduler answers at {scheduler}. {reason(error)}") from None
        else:
            cluster = local_cluster(
                workers=workers,
                device=device,
                silence_logs=logging.WARNING if verbose else logging.CRITICAL,
                preload=[_LEAVE_CTRL_C],
            )
            client = stack.enter_context(Client(stack.enter_context(cluster)))
        # Shutting down logs every task that it cuts short.
        stack.callback(logging.getLogger("distributed").setLevel, logging.CRITICAL)
        if not verbose:  # It logs each request to a worker that SIGTERM has ended.
            logging.getLogger("asyncio").setLevel(logging.CRITICAL)
        yield client


def _several_gpus(device: str | None) -> bool:
    """A single GPU is served as well from this process, and needs no dask-cuda."""
    return device == "cuda" and visible_gpus() != 1
