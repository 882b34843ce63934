"""Fetching ahead of a sweep, and saying what a sweep would fetch."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from stepgrid import weights
from stepgrid._support import Cancellation, quiet, reason
from stepgrid.checkpoints import CheckpointSpec, intact_specs
from stepgrid.errors import StepgridError
from stepgrid.sweep._settings import Settings
from stepgrid.sweep.planning import prepare
from stepgrid.weights import Branch, has_weights, needed_files

_AT_ONCE = 4


def download(specs: Sequence[CheckpointSpec]) -> Iterator[tuple[CheckpointSpec, str]]:
    """Fill the hub cache, and note each branch's commit there. Gives each failure's reason, or ''."""
    cancellation = Cancellation()
    refusals: list[Exception] = []

    def one(spec: CheckpointSpec) -> tuple[CheckpointSpec, str]:
        if refusals:  # The caller hears of it only once the earlier downloads have ended.
            raise refusals[0]
        try:
            with quiet():
                weights.Fetcher(spec, keep=True, cancellation=cancellation).fetch().release()
        except weights.AllowanceError as error:
            refusals.append(error)
            raise
        except (StepgridError, OSError) as error:
            return spec, reason(error)
        return spec, ""

    with ThreadPoolExecutor(_AT_ONCE) as pool:
        try:
            yield from pool.map(one, specs)
        finally:
            cancellation.cancel()


def cache_datasets(tasks: Sequence[str]) -> None:
    """Preparing a task downloads its dataset, however few of its items are used."""
    prepare(tasks, Settings.checked(limit=1))


def download_sizes(specs: Sequence[CheckpointSpec]) -> dict[CheckpointSpec, int | None]:
    """About how many bytes each intact checkpoint that these need would fetch,
     or None if the hub will not say.

    The hub is asked about one checkpoint of each model, since the others are of much the same size.
    """
    by_model: dict[tuple[str, str], int | None] = {}
    sizes: dict[CheckpointSpec, int | None] = {}
    for spec in intact_specs(specs):
        if not isinstance(spec.source, Branch) or _is_cached(spec.source):
            sizes[spec] = 0
            continue
        if (model := (spec.family, spec.size)) not in by_model:
            by_model[model] = _size_on_hub(spec.source, with_code=spec.trust_remote_code)
        sizes[spec] = by_model[model]
    return sizes


def _is_cached(branch: Branch) -> bool:
    cached = weights.cached_listing(branch.repo, branch.revision)
    return bool(cached and has_weights(cached.sizes))


def _size_on_hub(branch: Branch, *, with_code: bool) -> int | None:
    with suppress(StepgridError), quiet():
        found = weights.resolve_branch(branch.repo, branch.revision, patient=False)
        names = needed_files(found.sizes, weights=True, code=with_code, read_json=found.read_json)
        return sum(map(found.size, names))
    return None
