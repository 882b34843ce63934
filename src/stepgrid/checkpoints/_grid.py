"""The grid: an immutable, lazy sequence of checkpoints."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Self, overload

from stepgrid._support import counted, listing, whole_number
from stepgrid.checkpoints._chains import Chain
from stepgrid.checkpoints._checkpoint import Checkpoint
from stepgrid.checkpoints._spec import CheckpointSpec, how_to_run
from stepgrid.checkpoints._versions import versions_for_key
from stepgrid.errors import InputError
from stepgrid.labels import UNNAMED, Names, Numbers, Steps, Tokens, hyperparameter_columns, model_name, select
from stepgrid.suites import Labels

if TYPE_CHECKING:
    import pandas as pd


_TITLES = {"pythia": "Pythia"}


class Checkpoints(Sequence[Checkpoint]):
    """A grid of checkpoints. It holds no weights: each `Checkpoint` taken from it is a new one.

    Build one with `PythiaCheckpoints`, `MultiBERTCheckpoints`, `suite`, `HubCheckpoints` or
    `LocalCheckpoints`, or from checkpoints of other grids: `Checkpoints([grid[0], grid[-1]])`.
    """

    def __init__(self, checkpoints: Iterable[Checkpoint]) -> None:
        members = list(checkpoints) if isinstance(checkpoints, Iterable) else [checkpoints]
        if not all(isinstance(member, Checkpoint) for member in members):
            raise InputError(
                f"Expected a grid of checkpoints, not {checkpoints!r:.80}. "
                "Build one with PythiaCheckpoints, suite, HubCheckpoints or LocalCheckpoints."
            )
        self._specs = _distinct(member._unedited_spec() for member in members)

    def _fill(
        self, specs: Iterable[CheckpointSpec], device: str | None, clean_cache: bool, trust_remote_code: bool
    ) -> None:
        options = how_to_run(device, clean_cache, trust_remote_code)
        self._specs = _distinct(replace(spec, **options) for spec in specs)

    def _with(self, specs: Iterable[CheckpointSpec]) -> Self:
        part = copy.copy(self)
        part._specs = tuple(specs)
        return part

    def __len__(self) -> int:
        return len(self._specs)

    def __iter__(self) -> Iterator[Checkpoint]:
        return map(Checkpoint, self._specs)

    @overload
    def __getitem__(self, index: int) -> Checkpoint: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: int | slice) -> Checkpoint | Self:
        if isinstance(index, slice):
            return self._with(self._specs[index])
        return Checkpoint(self._specs[index])

    def __add__(self, other: "Checkpoints") -> "Checkpoints":
        return Checkpoints([*self, *other]) if isinstance(other, Checkpoints) else NotImplemented

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Checkpoints) and self._specs == other._specs

    def __hash__(self) -> int:
        return hash(self._specs)

    def _stepgrid_identity(self) -> Any:
        """For the key of code that holds it."""
        return versions_for_key(self._specs)

    def sel(
        self,
        *,
        family: Names = None,
        size: Names = None,
        seed: Numbers = None,
        step: Steps = None,
        tokens: Tokens = None,
        **hyperparameters: Any,
    ) -> Self:
        """The part with these labels. Each selector is one value or a list; None means all."""
        labels: dict[str, Any] = {"family": family, "size": size, "seed": seed, "step": step}
        return self._with(select(self._specs, **labels, tokens=tokens, hyperparameters=hyperparameters))

    def transform(self, *transforms: Any, label: str | None = None) -> "Checkpoints":
        """The same checkpoints with a changed model, as a family of their own, such as `pythia[bits=4]`.

        Args:
            *transforms: Applied in order. Each is one of `stepgrid.transforms`, a function that edits the
                model of the `Checkpoint` that it is given, or the name of either, as in "mine.py:name".
            label: In place of the transforms' own labels, as in `pythia[transform=control]`.
        """
        return self._transformed(Chain(transforms, label))

    def _transformed(self, chain: Chain) -> "Checkpoints":
        specs = chain.specs_from(self._specs)
        used = {derivation.given for spec in specs for derivation in spec.derivations}
        if self and not all(map(used.issuperset, chain.variants)):
            raise InputError(
                "No step of this grid has all the checkpoints that the transform needs, such as those before "
                "it. Select more steps first."
            )
        return Checkpoints(map(Checkpoint, specs))

    def split(self, n: int) -> list[Self]:
        """Up to `n` consecutive parts, none empty, whose lengths differ by one at most."""
        n = min(whole_number("n", n, least=1), len(self))
        cuts = [-(-len(self) * i // n) for i in range(n + 1)] if n else []
        return [self[start:stop] for start, stop in pairwise(cuts)]

    def to_frame(self) -> "pd.DataFrame":
        """A row for each checkpoint: its labels, where it is, its counts and its hyperparameters."""
        import pandas as pd

        rows = [(*s.labels, str(s.source), s.params, s.tokens) for s in self._specs]
        columns = ["family", "size", "seed", "step", "source", "params", "tokens"]
        hyperparameters = hyperparameter_columns([spec.family for spec in self._specs], taken=columns)
        frame = pd.DataFrame(rows, columns=columns).astype({"params": float, "tokens": float})
        return pd.concat([frame, pd.DataFrame(hyperparameters, frame.index)], axis=1)

    @property
    def name(self) -> str:
        """Such as 'Pythia 160m'."""
        models = dict.fromkeys((spec.family, spec.size) for spec in self._specs)
        return " + ".join(
            "MultiBERTs" if family == "multiberts" else model_name(_TITLES.get(family, family), size)
            for family, size in models
        )

    @property
    def seeds(self) -> list[int]:
        return list(dict.fromkeys(spec.seed for spec in self._specs))

    @property
    def steps(self) -> list[int]:
        """As in `Checkpoint.config`: in thousands for MultiBERTs."""
        return list(dict.fromkeys(spec.short_step for spec in self._specs))

    @property
    def checkpoints(self) -> list[dict[str, int]]:
        """The `seed` and `step` of each checkpoint, as in `Checkpoint.config`."""
        return [{"seed": spec.seed, "step": spec.short_step} for spec in self._specs]

    def __repr__(self) -> str:
        lines = [f"<{type(self).__name__}: {counted(len(self), 'checkpoint')}>"]
        for name in ("family", "size", "seed", "step") if self._specs else ():
            values = list(dict.fromkeys(getattr(spec, name) for spec in self._specs))
            if len(values) > 10:
                values = [*values[:4], "...", f"{values[-1]} ({len(values)} in all)"]
            if values != [UNNAMED]:
                lines.append(f"  {name:<7}{listing(values, 10)}")
        return "\n".join(lines)


def specs_of(checkpoints: Iterable[Checkpoint] | Checkpoint) -> tuple[CheckpointSpec, ...]:
    """The members of what a user passed as a grid."""
    grid = checkpoints if isinstance(checkpoints, Checkpoints) else Checkpoints(checkpoints)  # type: ignore[arg-type]
    if not grid:
        raise InputError("The grid is empty. Select at least one checkpoint.")
    return grid._specs


def _distinct(specs: Iterable[CheckpointSpec]) -> tuple[CheckpointSpec, ...]:
    seen: dict[Labels, CheckpointSpec] = {}
    for spec in specs:
        if (other := seen.get(spec.labels)) and spec.derivation:
            raise InputError(
                f"Two checkpoints would be {spec.name}. Leave one out, or tell the transforms apart with "
                "grid.transform(..., label=...)."
            )
        if other:
            raise InputError(
                f"Both {other.source} and {spec.source} claim to be {model_name(spec.family, spec.size)}, "
                f"seed {spec.seed}, step {spec.step}. Leave one out, or give it another family or seed."
            )
        seen[spec.labels] = spec
    return tuple(seen.values())
