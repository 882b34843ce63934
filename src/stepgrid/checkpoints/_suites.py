"""Grids over the built-in suites, and over those that installed packages add."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, Self

from stepgrid import weights
from stepgrid._support import installed_plugins, listing, load_plugin, nearest, warn
from stepgrid.checkpoints._grid import Checkpoints, specs_of
from stepgrid.checkpoints._spec import CheckpointSpec
from stepgrid.errors import InputError, NotFoundError
from stepgrid.labels import Names, Numbers, Steps, Tokens, match_labels, select
from stepgrid.suites import MULTIBERTS_STEPS, PYTHIA_STEPS, SUITES, Series
from stepgrid.weights import Branch

_DAY = 86_400  # seconds for which a finished suite's list of branches is taken as current


def suite(
    name: str,
    *,
    size: Names = None,
    seed: Numbers = None,
    step: Steps = None,
    tokens: Tokens = None,
    device: str | None = None,
    clean_cache: bool = False,
    trust_remote_code: bool = False,
) -> Checkpoints:
    """A suite, by its name. `stepgrid list` shows the built-in ones and those of installed packages.

    Selectors and options are those of `PythiaCheckpoints`.
    """
    grid = Checkpoints([])
    grid._fill(_members(name, size, seed, step, tokens), device, clean_cache, trust_remote_code)
    return grid


def suite_names() -> list[str]:
    """A package's suite never replaces a built-in one, whose labels must keep their meaning."""
    return [*SUITES, *(name for name in installed_plugins("suites") if name.lower() not in SUITES)]


class PythiaCheckpoints(Checkpoints):
    """EleutherAI's Pythia: ten sizes and 154 steps, with ten seeds up to 410m.

    Each selector is one value or a list, and None means all.

    Args:
        size: Such as "14m" or "1.4b"; 160, "160" and "160M" all mean "160m".
        step: Also "last", a `range`, "1000..8000" (both ends included), or "log:10" for ten log-spaced ones.
        seed: The standard run is seed 0.
        deduped: The models trained on the deduplicated Pile, as family "pythia-deduped".
        tokens: Selects by the tokens trained on, as in "1e9..2e10" or "..20B" (both ends included).
        device: Where models go. With None, `evaluate` uses a worker's GPU if it has one, and
            plain iteration uses the CPU.
        clean_cache: Keep nothing that is downloaded. What was cached before is used, and stays.
        trust_remote_code: Allow a checkpoint's own Python code to run.
    """

    def __init__(
        self,
        size: Names = "14m",
        step: Steps = None,
        seed: Numbers = None,
        deduped: bool = False,
        *,
        tokens: Tokens = None,
        device: str | None = None,
        clean_cache: bool = False,
        trust_remote_code: bool = False,
    ) -> None:
        members = _members("pythia-deduped" if deduped else "pythia", size, seed, step, tokens)
        self._fill(members, device, clean_cache, trust_remote_code)

    @staticmethod
    def last_step() -> int:
        return PYTHIA_STEPS[-1]

    @classmethod
    def final_checkpoints(cls, size: Names = "14m", **options: Any) -> Self:
        """The last step of each run."""
        return cls(size, cls.last_step(), **options)


class MultiBERTCheckpoints(Checkpoints):
    """Google's MultiBERTs: five seeds of BERT-base at 29 steps.

    A step may be given in thousands (20) or in full (20000). Other arguments are as in
    `PythiaCheckpoints`.
    """

    def __init__(
        self,
        step: Steps = None,
        seed: Numbers = None,
        *,
        tokens: Tokens = None,
        device: str | None = None,
        clean_cache: bool = False,
        trust_remote_code: bool = False,
    ) -> None:
        self._fill(_members("multiberts", None, seed, step, tokens), device, clean_cache, trust_remote_code)

    @staticmethod
    def last_step() -> int:
        """In thousands, as in `Checkpoint.config`."""
        return MULTIBERTS_STEPS[-1] // 1000

    @classmethod
    def final_checkpoints(cls, **options: Any) -> Self:
        """The last step of each run."""
        return cls(cls.last_step(), **options)


def _members(name: str, size: Names, seed: Numbers, step: Steps, tokens: Tokens) -> list[CheckpointSpec]:
    rows = SUITES.get(str(name).lower())
    if not rows:
        return select(_members_of_plugin(name), size=size, seed=seed, step=step, tokens=tokens)
    if size is not None:  # This goes first, so that the hub is asked about no other size.
        size = match_labels("size", size, list(dict.fromkeys(row.size for row in rows)))
        rows = [row for row in rows if row.size in size]
    specs = [
        CheckpointSpec(
            **labels,
            size=row.size,
            source=branch,
            model_name=branch.repo,
            params=row.params,
            tokens=row.tokens_per_step and row.tokens_per_step * labels["step"],
            step_unit=row.step_unit,
            masked=row.masked,
        )
        for row in rows
        for labels, branch in _branches(row)
    ]
    if not specs:
        raise NotFoundError(f"The hub lists no checkpoints of {name} in {rows[0].repo}.")
    return select(specs, size=size, seed=seed, step=step, tokens=tokens)


def _members_of_plugin(name: str) -> Sequence[CheckpointSpec]:
    names = {known.lower(): known for known in suite_names()}
    if str(name).lower() not in names:
        raise InputError(f"There is no suite {name!r}. {nearest(name, list(names.values()))}")
    offered = load_plugin("suites", names[name.lower()])
    grid = offered() if callable(offered) else offered
    if not isinstance(grid, Checkpoints):
        raise InputError(
            f"The suite {name} is a {type(grid).__name__}. Its entry point must be a function that returns a "
            "grid, such as HubCheckpoints(...)."
        )
    return specs_of(grid)


def _branches(row: Series) -> Iterator[tuple[dict[str, Any], Branch]]:
    """The family, seed and step of each of a row's checkpoints, and its branch."""
    if row.steps is not None:
        for seed in row.seeds:
            for step in row.steps:
                names = {"seed": seed, "step": step // row.step_unit}
                branch = Branch(row.repo.format(**names), row.revision.format(**names))
                yield {"family": row.family, "seed": seed, "step": step}, branch
        return
    refs = weights.ref_names(row.repo, max_age=_DAY)
    _warn_about_branches_left_out(row, refs)
    found = [(labels, Branch(row.repo, ref)) for ref in refs if (labels := row.labels_of_ref(ref))]
    yield from sorted(found, key=lambda pair: (*pair[0].values(), pair[1].revision))


def _warn_about_branches_left_out(row: Series, refs: Sequence[str]) -> None:
    """They look like steps, but no suite knows them. Ablations are such."""
    of_repo = [other for rows in SUITES.values() for other in rows if other.repo == row.repo]
    steps = (ref for ref in refs if re.search(r"step-?\d", ref))
    if strays := sorted(ref for ref in steps if not any(other.labels_of_ref(ref) for other in of_repo)):
        warn(
            f"These branches of {row.repo} are not steps of a known run, and are left out: "
            f"{listing(strays, 3)}. HubCheckpoints can name them, with revision=."
        )
