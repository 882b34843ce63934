"""Requests for a scorer, and a check of its scores against a plain forward pass."""

import random
from functools import cache

import numpy as np
import torch

from stepgrid.scoring.likelihood._causal import CausalScorer
from stepgrid.scoring.plan._row_plan import Request

from support import tiny
from support.reference import token_logprobs


@cache
def scorer_of(kind):
    return CausalScorer(tiny.model(kind), 64)


def questions(count=12, seed=0):
    chance = random.Random(seed)

    def some(most):
        return [chance.randrange(tiny.VOCABULARY) for _ in range(chance.randint(1, most))]

    contexts = [some(4 if i % 2 else 30) for i in range(count)]
    return [Request(context, some(4)) for context in contexts for _ in range(3)]


def assert_plain(scorer, asked, atol=1e-4, model=None):
    scores = scorer.score(scorer.plan(asked))
    logprobs, is_argmax = zip(*(token_logprobs(model or scorer.model, *r) for r in asked), strict=True)
    np.testing.assert_allclose(scores.logprobs, np.concatenate(logprobs), atol=atol)
    np.testing.assert_allclose(scores.totals, [each.sum() for each in logprobs], atol=10 * atol)
    assert scores.is_argmax.tolist() == np.concatenate(is_argmax).tolist()
    return scores


def written_alone(model, prompts, decoding):
    """By transformers, one prompt at a time. A sampled word is where a random number falls in its scores."""

    def extended(ids, count):
        inputs = torch.tensor([ids], device=model.device)
        options = {"attention_mask": torch.ones_like(inputs), "max_new_tokens": count, **decoding.options}
        return model.generate(inputs, **options, output_scores=True, return_dict_in_generate=True)

    def sampled(number, prompt):
        row = []
        for point in np.random.default_rng([decoding.seed, number]).random(decoding.max_new_tokens, "f"):
            ends = extended(prompt + row, 1).scores[0][0].double().softmax(0).cumsum(0)
            row.append(int((ends < point).sum()))
            if row[-1] == model.generation_config.eos_token_id or decoding.finished(row):
                break
        return row

    def greedy(_, prompt):
        row = extended(prompt, decoding.max_new_tokens).sequences[0, len(prompt) :].tolist()
        return row[: next((n for n in range(1, len(row)) if decoding.finished(row[:n])), None)]

    return [(sampled if decoding.options["do_sample"] else greedy)(*each) for each in enumerate(prompts)]


def run_out_of_memory_above(model, most):
    def check(_, inputs):
        if inputs[0].numel() > most:
            raise torch.OutOfMemoryError("out of memory")

    model.get_input_embeddings().register_forward_pre_hook(check)
