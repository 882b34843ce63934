"""The parameter and token counts that a user gives a hub or local grid."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from stepgrid._support import listing, whole_number
from stepgrid.checkpoints._spec import Spec
from stepgrid.errors import InputError

Count = int | float | Mapping[str, int | float] | None  # One number, or one for each size.


def with_counts(specs: Sequence[Spec], params: Count, tokens_per_step: Count) -> list[Spec]:
    sizes = list(dict.fromkeys(spec.size for spec in specs))
    if params is not None and not isinstance(params, Mapping) and len(sizes) > 1:
        raise InputError(
            f"params is one number, but the grid has the sizes {listing(sizes)}. "
            f"Give one for each, as in params={{{sizes[0]!r}: 14e6, ...}} or --params {sizes[0]}=14e6."
        )
    parameters, tokens = (
        _by_size("params", params, sizes),
        _by_size("tokens_per_step", tokens_per_step, sizes),
    )
    if parameters:
        specs = [replace(spec, params=parameters[spec.size]) for spec in specs]
    if tokens:
        specs = [replace(spec, tokens=tokens[spec.size] * spec.step) for spec in specs]
    return list(specs)


def _by_size(name: str, count: Count, sizes: Sequence[str]) -> dict[str, int]:
    if count is None:
        return {}
    if not isinstance(count, Mapping):
        return dict.fromkeys(sizes, whole_number(name, count, least=1))
    given = {str(size): value for size, value in count.items()}
    if missing := [size for size in sizes if size not in given]:
        raise InputError(
            f"{name} has no number for the size {listing(missing)}. Give one for each of {listing(sizes)}."
        )
    return {size: whole_number(f"{name}[{size!r}]", given[size], least=1) for size in sizes}
