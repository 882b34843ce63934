"""Scoring with a model that reads its context both ways."""

import numpy as np
import torch

from stepgrid.scoring.likelihood._conditional import PrefixScorer

from support import tiny
from support.scoring import questions


@torch.no_grad()
def test_a_prefix_model_reads_its_context_both_ways():
    model, asked, expected = tiny.model(), questions(4), []
    for context, continuation in asked:
        ids = [*context, *continuation]
        mask = torch.full((len(ids), len(ids)), -1e30).triu(1)
        mask[:, : len(context)] = 0
        logits = model(torch.tensor([ids]), attention_mask=mask[None, None]).logits[0].log_softmax(-1)
        expected.append(sum(logits[len(context) - 1 + i, t] for i, t in enumerate(continuation)))
    scorer = PrefixScorer(model, 64)
    np.testing.assert_allclose(scorer.score(scorer.plan(asked)).totals, expected, atol=1e-4)


def test_a_model_without_attention_is_refused(refused):
    with refused("cannot be used as a prefix", RuntimeError):
        PrefixScorer(tiny.model("mamba"), 64)
