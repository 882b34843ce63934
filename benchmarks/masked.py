"""Pseudo-log-likelihood of BLiMP sentences on BERT, beside the plain batched method.

The plain method passes all masked copies of ten sentences at once and takes full logits. Both
are timed from text to scores, with the model loaded.
"""

import time

import numpy as np
import pandas as pd
import torch

from stepgrid import HubCheckpoints
from stepgrid.measures._encoding import MaskedEncoder
from stepgrid.scoring.likelihood._masked import MaskedScorer

from common import DATASETS, machine, require_data, table


@torch.inference_mode()
def plain(model, tokenizer, sentences):
    totals = []
    for start in range(0, len(sentences), 10):
        batch = tokenizer(
            sentences[start : start + 10], padding=True, return_tensors="pt", return_special_tokens_mask=True
        )
        owners, columns = (batch["special_tokens_mask"] == 0).nonzero().T
        ids, rows = batch["input_ids"][owners], torch.arange(len(owners))
        targets = ids[rows, columns]
        ids[rows, columns] = tokenizer.mask_token_id
        logits = model(ids, attention_mask=batch["attention_mask"][owners]).logits[rows, columns]
        totals.extend(np.bincount(owners, logits.log_softmax(-1)[rows, targets]))
    return np.array(totals)


def fast(model, tokenizer, sentences):
    scorer = MaskedScorer(model, tokenizer.mask_token_id, "original")
    requests = MaskedEncoder(tokenizer, 512, "original").pairs([("", s) for s in sentences]).requests
    return scorer.score(scorer.plan(requests)).totals


if __name__ == "__main__":
    require_data()
    files = sorted(DATASETS.glob("nyu-mll/blimp/*/*.parquet"))[::7]
    pairs = pd.concat(pd.read_parquet(file).head(5) for file in files)
    sentences = pairs[["sentence_good", "sentence_bad"]].to_numpy().ravel().tolist()
    checkpoint = HubCheckpoints("google-bert/bert-base-uncased", revision="main")[0]
    seconds, scores = {}, {}
    for method in plain, fast:
        method(checkpoint.model, checkpoint.tokenizer, sentences[:4])
        start = time.perf_counter()
        scores[method] = method(checkpoint.model, checkpoint.tokenizer, sentences)
        seconds[method] = time.perf_counter() - start
    row = {
        "Sentences": len(sentences),
        "Plain, s": f"{seconds[plain]:.1f}",
        "stepgrid, s": f"{seconds[fast]:.1f}",
    }
    difference = np.abs(scores[plain] - scores[fast]).max()
    table(
        [
            row
            | {
                "Speed-up": f"{seconds[plain] / seconds[fast]:.1f}x",
                "Largest difference": f"{difference:.1e}",
            }
        ]
    )
    print(machine())
