"""Generation in batches, against one prompt at a time."""

import pytest
import torch

from stepgrid.scoring.generation._generation import Decoding, generate
from stepgrid.scoring.likelihood._causal import CausalScorer
from stepgrid.scoring.likelihood._conditional import Seq2SeqScorer

from support import tiny
from support.scoring import questions, run_out_of_memory_above


@pytest.mark.parametrize("kind", ["gpt_neox", "gpt2", "llama", "olmo2", "gemma2", "opt", "bloom"])
def test_batched_generation_equals_one_at_a_time_even_short_of_memory(kind):
    scorer, prompts = CausalScorer(tiny.model(kind), 64), [r.context for r in questions()[::3]]
    alone = [
        scorer.model.generate(torch.tensor([p]), max_new_tokens=6, do_sample=False)[0, len(p) :].tolist()
        for p in prompts
    ]
    run_out_of_memory_above(scorer.model, 100)
    decoding = Decoding(6, 0, lambda row: row[-1] % 5 == 0, {"do_sample": False}, None)
    stops = [next((i + 1 for i, t in enumerate(row) if t % 5 == 0), None) for row in alone]
    assert generate(scorer, prompts, decoding) == [r[:stop] for r, stop in zip(alone, stops, strict=True)]


@pytest.mark.parametrize(
    "options",
    [
        {"min_length": 12},
        {"repetition_penalty": 5.0},
        {"no_repeat_ngram_size": 1},
        {"eos_token_id": list(range(0, 700, 3))},
    ],
    ids=lambda options: next(iter(options)),
)
@pytest.mark.parametrize("kind", ["gpt_neox", "t5"])
def test_no_option_of_the_models_own_sees_the_padding(kind, options):
    model, prompts = tiny.model(kind), [[5, 6], [7, 8, 9, 10, 11], list(range(20, 40)), [8, 9]]
    first_choice = int(model.generate(torch.tensor(prompts[:1]), max_new_tokens=1)[0, -1])
    model.generation_config.update(**{"eos_token_id": first_choice} | options)
    scorer = Seq2SeqScorer(model) if kind == "t5" else CausalScorer(model, 64)
    decoding = Decoding(6, first_choice, lambda _: False, {"do_sample": False}, None)
    assert generate(scorer, prompts, decoding) == [
        generate(scorer, [prompt], decoding)[0] for prompt in prompts
    ]


def test_a_padding_token_that_the_model_lacks_breaks_nothing():
    scorer, prompts = CausalScorer(tiny.model(), 64), [[5, 6], [7, 8, 9, 10]]
    known, unknown = (
        Decoding(3, pad, lambda _: False, {"do_sample": False}, None) for pad in (0, tiny.VOCABULARY)
    )
    assert generate(scorer, prompts, unknown) == generate(scorer, prompts, known)
