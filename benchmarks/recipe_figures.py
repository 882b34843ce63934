"""Draws a recipe's figure and prints its table. Run it where the commands of that recipe's page ran."""

import argparse

import matplotlib.pyplot as plt
import numpy as np
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from stepgrid import analysis, open_items, open_results

from common import ROOT, table

PARTS = ["reward", "coverage", "syntactic", "lexical", "fluency", "discriminator"]
PARTS += ["length_guardrail", "repetition_guardrail", "entity_guardrail"]


def panels(rows, columns):
    plt.rcParams.update({"font.size": 9, "axes.spines.top": False, "axes.spines.right": False})
    return plt.subplots(rows, columns, figsize=(3.3 * columns, 2.7 * rows), layout="constrained")


def training_flops(run):
    """6 x parameters for each token trained on, and 2 x for each that a merge step read."""
    logs = EventAccumulator(f"runs/{run['family'].item()}/logs").Reload()
    merges = logs.Scalars("train/merge_tokens") if "train/merge_tokens" in logs.Tags()["scalars"] else []
    read = np.array([sum(event.value for event in merges if event.step <= step) for step in run["step"]])
    return run["flops"].values * (1 + read / 3 / np.maximum(1, run["tokens"].values))


def growing_tokens():
    results, rows = open_results("results/growing").squeeze(["size", "seed"]), []
    figure, axes = panels(1, 3)
    shown = {"bits_per_byte": "shakespeare", "vocabulary_size": "words", "boundary_precision": "words"}
    last = ["bits_per_byte", "overlap", "boundary_precision", "morpheme_precision", "morpheme_recall"]
    budget = results["flops"].sel(family="characters").max().item()  # the least of the five
    for family in "grown", "characters", "bpe", "bpe-prefixes", "bpe-slices":
        run = results.sel(family=family).dropna("step", how="all", subset=["bits_per_byte"])
        flops = training_flops(run)
        for panel, (metric, task) in zip(axes, shown.items(), strict=True):
            panel.plot(flops[1:] / 1e12, run[metric].sel(task=task)[1:], ".-", lw=1.2, label=family)
            panel.set(xlabel="Training and merging TFLOP", ylabel=metric)
        end, equal = run.isel(step=-1), np.interp(budget, flops, run["bits_per_byte"].sel(task="shakespeare"))
        rows.append(
            {
                "run": family,
                "TFLOP": f"{flops[-1] / 1e12:.1f}",
                f"bits at {budget / 1e12:.1f}": f"{equal:.3f}",
            }
            | {metric: f"{end[metric].max().item():.3f}" for metric in last}
        )
    axes[0].legend(frameon=False)
    table(rows)
    print(analysis.acquisition_agreement(open_items("results/growing", task="age-of-acquisition")))
    return figure


def span_corruption():
    figure, axes = panels(1, 3)
    open_results("results/spans", sequence_length=128).dynamics.plot("loss", ax=axes[0])
    open_results("results/spans", limit=100).dynamics.plot("acc", task="blimp", ax=axes[1])
    open_results("results/multitask").dynamics.plot("loss", ax=axes[2])
    return figure


def simplify():
    run = open_results("results/simplify").squeeze()
    figure, axes = panels(3, 3)
    for panel, part in zip(axes.flat, PARTS, strict=True):
        panel.errorbar(run["step"], run[part], run[f"{part}_stderr"], marker=".", lw=1.2, capsize=2)
        panel.set(title=part, xlabel="Training step")
    figure.set_figheight(6)
    items, (first, copied, *_, last) = open_items("results/simplify"), run["step"].values.tolist()
    rows = []
    for part in PARTS:
        change = analysis.paired_comparison(items, part, a={"step": last}, b={"step": copied}).iloc[0]
        means = {step: f"{run[part].sel(step=step).item():.2f}" for step in (first, copied, last)}
        interval = "{difference:+.2f} ({ci_low:.2f} to {ci_high:.2f})".format_map(change)
        rows.append({"part": f"`{part}`", **means, "change": interval})
    table(rows)
    return figure


if __name__ == "__main__":
    pages = {draw.__name__.replace("_", "-"): draw for draw in (growing_tokens, span_corruption, simplify)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("page", choices=pages)
    page = parser.parse_args().page
    pages[page]().savefig(ROOT / "docs" / f"{page}.png", dpi=110)
