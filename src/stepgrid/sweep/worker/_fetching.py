"""Fetching one checkpoint for a job, or to be held as a reference or as a transform's parent.

A checkpoint that is held is read into memory, and its files are let go before anything else is fetched. So
no job holds files while it waits for more, and a disk budget of a single checkpoint is enough.
"""

from collections.abc import Collection
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from stepgrid import scoring, weights
from stepgrid._support import Cancellation, in_bytes, logger, quiet
from stepgrid.checkpoints import CheckpointSpec
from stepgrid.errors import InputError, StorageError
from stepgrid.runtime import SharedModel, check_before_download, may_be_too_large
from stepgrid.sweep._workload import Workload
from stepgrid.sweep.worker._state import WorkerState, holding

Held = SharedModel | Exception


class Wanted(NamedTuple):
    spec: CheckpointSpec  # An intact one.
    with_weights: bool
    device: str | None


class Fetching:
    def __init__(self, workload: Workload, worker: WorkerState, cancellation: Cancellation) -> None:
        self._workload, self._worker, self._cancellation = workload, worker, cancellation
        self._state = worker.state_of(workload)

    def fetch(self, spec: CheckpointSpec, **options: Any) -> "weights.Fetched":
        logger.debug("Fetching %s from %s.", spec.name, spec.source)
        budget = self._workload.disk_budget
        with quiet():
            return weights.Fetcher(spec, budget=budget, cancellation=self._cancellation, **options).fetch()

    def check_fit(
        self, spec: CheckpointSpec, download_size: int, *, generates: bool = False, is_reference: bool = False
    ) -> None:
        device, runtime, counts = self._worker.device(spec.device), self._state.runtime, self._state.params
        is_known = spec.params or spec.model_name in counts
        if not is_known and may_be_too_large(download_size, runtime, device):
            config = weights.peek_config(spec)
            with self._worker.turn_on_device(self._cancellation):  # It borrows torch's default dtype.
                counts[spec.model_name] = weights.count_parameters(config)
        if params := spec.params or counts.get(spec.model_name):
            check_before_download(
                spec, params, runtime, device, generates=generates, is_reference=is_reference
            )

    def hold(
        self, wanted: Collection[Wanted], for_later: Collection[CheckpointSpec]
    ) -> dict[CheckpointSpec, Held]:
        """The worker keeps what the latest job wanted, since the next is likely to want much the same."""
        state = self._state
        if not wanted:
            return {}
        with holding(state.loading_references, self._cancellation):
            state.references = {
                key: held
                for key, held in state.references.copy().items()
                if (key in wanted or key.spec in for_later) and _is_reusable(held)
            }
            for key in wanted:
                if key not in state.references:
                    state.references[key] = self.load(key, n_held=len(wanted))
            return {key.spec: state.references[key] for key in wanted}

    def hold_too(self, wanted: Wanted, fetched: "weights.Fetched", n_held: int) -> None:
        """A job's own checkpoint, which the next job would otherwise fetch again as a parent."""
        if wanted not in self._state.references:
            try:
                self._state.references[wanted] = self._read(wanted, fetched, n_held)
            except Exception as error:  # The job that wants it will meet the same fault.
                logger.debug("%s could not be kept for later. %s", wanted.spec.name, error)

    def load(self, wanted: Wanted, n_held: int = 1) -> Held:
        """`n_held` is how many are to be held together."""
        check_fit = partial(self.check_fit, replace(wanted.spec, device=wanted.device), is_reference=True)
        try:
            before_download = check_fit if wanted.with_weights else None
            with self.fetch(
                wanted.spec, weights=wanted.with_weights, before_download=before_download
            ) as fetched:
                return self._read(wanted, fetched, n_held)
        except (weights.HostError, weights.AllowanceError):
            raise  # These concern the whole job.
        except Exception as error:
            return error

    def _read(self, wanted: Wanted, fetched: "weights.Fetched", n_held: int) -> SharedModel:
        device = self._worker.device(wanted.device)
        model = SharedModel(wanted.spec, fetched, device, self._state.runtime)
        model.is_read_late = (
            wanted.with_weights and n_held > 1 and not self._fit_in_memory(wanted.spec, fetched, n_held)
        )
        # Loading changes torch's defaults for a moment, so nothing may be scored meanwhile.
        # A grader may be drawing random numbers on another thread, so those are left alone.
        with (
            self._worker.turn_on_device(self._cancellation),
            scoring.default_torch_state(device, seed=False),
            quiet(),
        ):
            model.read_into_memory(with_weights=wanted.with_weights and not model.is_read_late)
        fetched.check_unchanged()
        return model

    def _fit_in_memory(self, spec: CheckpointSpec, fetched: "weights.Fetched", n_held: int) -> bool:
        """If not, each is read whenever it is needed, which takes files that last."""
        runtime, parts = self._state.runtime, fetched.parts.values()
        file_bytes = sum((part.folder / name).stat().st_size for part in parts for name in part.weights)
        params = spec.params or file_bytes / 2  # Files take at least two bytes for each.
        # The job's own model and its transformed copy are there too.
        n_bytes, room = (
            (n_held + 2) * params * runtime.bytes_for_a_weight(),
            runtime.room_on(weights.choose_device("cpu")),
        )
        if room.suits(n_bytes) or not fetched.is_temporary:
            return room.suits(n_bytes)
        raise InputError(
            f"{n_held} checkpoints are needed together, which take up to {in_bytes(n_bytes)} of the "
            f"{in_bytes(room.size)} of memory. Leave out disk_budget and clean_cache, and they are read "
            "from the hub cache in turn."
        )


def _is_reusable(held: Held) -> bool:
    """A broken one is not fetched again for every step, but a download that failed may yet succeed."""
    return held.is_usable if isinstance(held, SharedModel) else not isinstance(held, StorageError)
