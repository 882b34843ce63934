"""From one model's cells to a finding for each of its tasks."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import xarray as xr

from stepgrid._support import listing
from stepgrid.analysis._inputs import chance_level, seed_means, standard_error
from stepgrid.analysis.curves import errors_against_chance
from stepgrid.analysis.judging._divergence import Divergence
from stepgrid.analysis.judging._verdicts import Finding, MeanCurve, Verdict, judge
from stepgrid.results import is_perplexity


def judge_tasks(
    model: xr.Dataset, metric: str, up: int, diverged: Mapping[str, Sequence[Divergence]]
) -> Iterator[tuple[str, Finding]]:
    """The tasks all have this metric, or else all have none. `diverged` has the model's runs, by task."""
    model = model.isel(family=0, size=0)
    is_unfinished = np.isin(model["status"].values, ["failed", "pending"])  # [seed, step, task]
    has_value = model[metric].notnull().values if metric else np.zeros_like(is_unfinished)
    is_expected = np.asarray((has_value | is_unfinished).any(0))
    curves = _mean_curves(model, metric, up, is_expected) if metric else {}
    for number, task in enumerate(model["task"].values.tolist()):
        curve = curves.get(task)
        if runs := diverged.get(task):
            finding = _diverged(runs, curve, model.sizes["seed"])
        elif curve:
            finding = curve.with_ends(judge(curve))
        elif has_value[..., number].any():
            finding = Finding(Verdict.CANNOT_TELL, "its seeds have no step in common")
        elif is_unfinished[..., number].any():
            finding = Finding(Verdict.CANNOT_TELL, "its cells failed or are pending")
        elif metric and (model["status"].values[..., number] == "done").any():
            finding = Finding(Verdict.CANNOT_TELL, f"it has no {metric}")
        else:
            finding = Finding(Verdict.NOT_EVALUATED)
        yield task, finding


def _diverged(runs: Sequence[Divergence], curve: MeanCurve | None, n_seeds: int) -> Finding:
    seeds = sorted({run.seed for run in runs})
    which = f"in seed{'s' * (len(seeds) > 1)} {listing(seeds)}" if len(seeds) < n_seeds else ""
    finding = Finding(Verdict.DIVERGED, which, min(run.step for run in runs))
    return (
        replace(curve.with_ends(finding), last=np.nan, last_step=None, is_cut_short=False)
        if curve
        else finding
    )


def _mean_curves(model: xr.Dataset, metric: str, up: int, is_expected: np.ndarray) -> dict[str, MeanCurve]:
    """`is_expected` is [step, task], and says where some seed has a value or should have."""
    summary, chance = seed_means(model, metric), chance_level(model, metric)
    means = summary[metric]
    errors = (
        errors_against_chance(summary, metric, chance).broadcast_like(means).transpose(*means.dims).values
    )
    of_items = standard_error(model, metric)
    has_item_errors = (
        np.zeros(means.shape, bool) if of_items is None else of_items.notnull().any("seed").values
    )
    # An untrained model's perplexity can overflow, and is still a first score.
    is_known = ~np.isnan(means.values) if is_perplexity(metric) else np.isfinite(means.values)
    steps, chances = model["step"].values, np.broadcast_to(chance, model.sizes["task"])
    curves = {}
    for number, task in enumerate(model["task"].values.tolist()):
        if len(known := np.flatnonzero(is_known[:, number])):
            curves[task] = MeanCurve(
                metric,
                up,
                chances[number],
                steps[known],
                means.values[known, number],
                errors[known, number],
                has_item_errors=has_item_errors[known[-1], number],
                is_cut_short=bool(is_expected[known[-1] + 1 :, number].any()),
            )
    return curves
