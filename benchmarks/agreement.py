"""stepgrid's numbers beside lm-eval's, on more items than the tests use. Fails if they differ."""

import argparse
import tempfile

import numpy as np

from stepgrid import PythiaCheckpoints, evaluate, open_items

from common import DATASETS, machine, require_data, table
from support.reference import compare_with_lm_eval, lm_eval_results, loglikelihoods

CASES = [  # task, shots, share of --limit
    ("blimp", None, 0.2),
    ("lambada_openai", None, 1),
    ("arc_easy", None, 1),
    ("winogrande", None, 1),
    ("crows_pairs_english", None, 1),
    ("arc_easy", 5, 0.3),
    ("gsm8k", 5, 0.08),
]


def at_step_1000(limit):
    grid, rows = PythiaCheckpoints("14m", step=1000, seed=0), []
    for task, shots, share in CASES:
        options = {"limit": max(2, int(limit * share)), "num_fewshot": shots, "data_dir": DATASETS}
        found = compare_with_lm_eval(grid, [task], **options)
        rows.append(
            {
                "Task": f"`{task}`" + (f", {shots} shots" if shots else ""),
                "Limit": options["limit"],
                "Largest difference": "same text" if task == "gsm8k" else f"{found.worst:.1e}",
                "Close calls": found.close_calls,
                "Of those, flipped": found.flipped,
            }
        )
    table(rows)


def at_step_143000(limit):
    grid, rows = PythiaCheckpoints("14m", step=143000, seed=0), []
    for task in "blimp_passive_1", "lambada_openai", "arc_easy":
        options = {"limit": limit // 3, "data_dir": DATASETS}
        exact, theirs = (
            loglikelihoods(
                lm_eval_results(grid[0], [task], dtype=dtype, bootstrap_iters=0, **options)["samples"][task]
            )
            for dtype in ("float64", "float32")
        )
        with tempfile.TemporaryDirectory() as folder:
            evaluate(grid, task, folder, progress=False, **options)
            ours = np.concatenate(open_items(folder).compute()["loglikelihoods"].tolist())
        theirs, ours = np.abs(theirs - exact).mean(), np.abs(ours - exact).mean()
        rows.append(
            {
                "Task": f"`{task}`",
                "lm-eval": f"{theirs:.1e}",
                "stepgrid": f"{ours:.1e}",
                "Ratio": f"{ours / theirs:.2f}",
            }
        )
        assert ours <= 1.5 * theirs, rows
    print("\nMean error against float64 at step 143000:")
    table(rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--limit", type=int, default=300)
    limit = parser.parse_args().limit
    require_data()
    at_step_1000(limit)
    at_step_143000(limit)
    print(machine())
