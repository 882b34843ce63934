"""Fetching ahead of a sweep, and saying what a sweep would fetch."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from stepgrid._support import Cancellation, quiet, reason
from stepgrid.checkpoints import Spec
from stepgrid.errors import StepgridError
from stepgrid.weights import Branch, Fetcher, cached_listing, needed_files, resolve_branch, weight_files

_AT_ONCE = 4


def download(specs: Sequence[Spec]) -> Iterator[tuple[Spec, str]]:
    """Fill the hub cache, and note each branch's commit there. Gives each failure's reason, or ''."""
    cancellation = Cancellation()

    def one(spec: Spec) -> tuple[Spec, str]:
        try:
            Fetcher(spec, keep=True, cancellation=cancellation).fetch().release()
        except (StepgridError, OSError) as error:
            return spec, reason(error)
        return spec, ""

    with quiet(), ThreadPoolExecutor(_AT_ONCE) as pool:
        try:
            yield from pool.map(one, specs)
        finally:
            cancellation.cancel()


def download_sizes(specs: Sequence[Spec]) -> dict[Spec, int | None]:
    """About how many bytes each would fetch, or None if the hub will not say. One per model is asked."""
    typical: dict[tuple[str, str], int | None] = {}
    sizes: dict[Spec, int | None] = {}
    for spec in specs:
        source = spec.source
        saved = cached_listing(source.repo, source.revision) if isinstance(source, Branch) else None
        if not isinstance(source, Branch) or (saved and weight_files(saved.sizes)):
            sizes[spec] = 0
            continue
        if (model := (spec.family, spec.size)) not in typical:
            typical[model] = None
            with suppress(StepgridError), quiet():
                found = resolve_branch(source.repo, source.revision, patient=False)
                names = needed_files(found.sizes, weights=True, code=spec.trust_remote_code)
                typical[model] = sum(found.size(name) for name in names)
        sizes[spec] = typical[model]
    return sizes
