"""Documents, tokens and settings for small tasks and measures, and a short sweep."""

import numpy as np

from stepgrid import evaluate

from support import tiny

STORIES = [{"question": tiny.TEXT[i * 9 :] * (1 + i), "answer": " the cat"} for i in range(5)]
GENERATION = {
    "output_type": "generate_until",
    "generation_kwargs": {"until": ["e", "\n\n"], "max_gen_toks": 12},
    "metric_list": [{"metric": "exact_match", "aggregation": "mean", "higher_is_better": True}],
}
DOCUMENTS = [tiny.TEXT, "Café society is late again.", tiny.TEXT[::-1] * 2]
TOKENS = np.random.default_rng(0).integers(3, 360, 1000)


def sweep(grid, *arguments, **options):
    """Scores the first few items of the built-in task."""
    return evaluate(grid, "agreement", *arguments, **{"limit": 4} | options)
