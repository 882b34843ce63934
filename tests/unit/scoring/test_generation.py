"""Generation in batches, against one prompt at a time."""

import pytest
import torch

from stepgrid.scoring._causal import CausalScorer
from stepgrid.scoring._generation import Decoding, generate

from support import tiny
from support.scoring import questions, run_out_of_memory_above


@pytest.mark.parametrize("kind", ["gpt_neox", "gpt2", "llama", "olmo2", "gemma2", "opt", "bloom"])
def test_batched_generation_equals_one_at_a_time_even_short_of_memory(kind, monkeypatch):
    monkeypatch.setattr("stepgrid.scoring._generation._PREFILL", 16)
    scorer, prompts = CausalScorer(tiny.model(kind), 64), [r.context for r in questions()[::3]]
    alone = [
        scorer.model.generate(torch.tensor([p]), max_new_tokens=6, do_sample=False)[0, len(p) :].tolist()
        for p in prompts
    ]
    run_out_of_memory_above(scorer.model, 100)
    decoding = Decoding(6, 0, lambda row: row[-1] % 5 == 0, {"do_sample": False}, None)
    stops = [next((i + 1 for i, t in enumerate(row) if t % 5 == 0), None) for row in alone]
    assert generate(scorer, prompts, decoding) == [r[:stop] for r, stop in zip(alone, stops, strict=True)]
