"""stepgrid's numbers beside lm-eval's, on more items than the tests use. Fails if they differ."""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import torch

from stepgrid import PythiaCheckpoints, evaluate, open_items

from common import DATASETS, machine, require_data, table
from support.reference import CLOSE_CALL, compare_with_lm_eval, lm_eval_results, loglikelihoods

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


def near_ties(checkpoint, prompt, text):
    """The places in a greedy text where the two likeliest tokens were a close call, in characters."""
    tokenizer = checkpoint.tokenizer
    inputs = tokenizer(prompt, return_tensors="pt")
    written = checkpoint.model.generate(
        **inputs, max_new_tokens=256, do_sample=False, output_logits=True, return_dict_in_generate=True
    )
    tokens, best = (
        written.sequences[0, inputs["input_ids"].shape[1] :],
        torch.cat(written.logits).topk(2).values,
    )
    steps = torch.nonzero(best[:, 0] - best[:, 1] < CLOSE_CALL).ravel()
    return [place for step in steps if (place := len(tokenizer.decode(tokens[:step]))) <= len(text)]


def greedy_text(limit):
    """Two texts may part only at a near tie."""
    rows, options = [], {"limit": max(2, limit // 6), "data_dir": DATASETS}
    for checkpoint in PythiaCheckpoints("14m", step=[8000, 143000], seed=0):
        theirs = lm_eval_results(checkpoint, ["gsm8k"], bootstrap_iters=0, **options)["samples"]["gsm8k"]
        with tempfile.TemporaryDirectory() as folder:
            evaluate(checkpoint, "gsm8k", folder, log_samples=True, progress=False, **options)
            samples = map(json.loads, next(Path(folder).rglob("samples_gsm8k*")).read_text().splitlines())
            ours = {sample["doc_id"]: sample["resps"][0][0] for sample in samples}
        n_ties = n_differing = 0
        for sample in theirs[: len(ours)]:  # Each item comes again for the second filter.
            texts = sample["resps"][0][0], ours[sample["doc_id"]]
            ties = near_ties(checkpoint, sample["arguments"][0][0], texts[0])
            n_ties, n_differing = n_ties + len(ties), n_differing + (texts[0] != texts[1])
            assert texts[0] == texts[1] or any(texts[0][:at] == texts[1][:at] for at in ties), texts
        rows.append(
            {
                "Step": checkpoint.step,
                "Texts": len(ours),
                "Near ties": n_ties,
                "Texts that differ": n_differing,
            }
        )
    print("\nGreedy text on gsm8k:")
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
    greedy_text(limit)
    at_step_143000(limit)
    print(machine())
