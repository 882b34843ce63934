"""Checks that are made both on tiny models and on real ones."""

import math

import numpy as np
import pytest

from stepgrid import evaluate, open_items
from stepgrid.measures import Surprisal

from support import tiny
from support.reference import pseudo_loglikelihood, token_logprobs

DOCS = [
    {"question": "The traveler lost", "choices": ["the souvenir.", "unhappily souvenirs"], "answer": 0},
    {"question": "", "choices": ["Hooligans wrecked it.", "Hooligans wrecks it."], "answer": 0},
]


def assert_masked_scores_equal_the_plain_loop(grid, form, tmp_path):
    task, checkpoint = tiny.task_file(tmp_path, "quiz", DOCS), grid[0]
    assert evaluate(grid, task, tmp_path / "out", masked_scoring=form)["method"].item() == f"masked-{form}"
    expected = [
        [
            pseudo_loglikelihood(checkpoint.model, checkpoint.tokenizer, doc["question"], f" {c}", form)
            for c in doc["choices"]
        ]
        for doc in DOCS
    ]
    got = open_items(tmp_path / "out").compute()["loglikelihoods"].tolist()
    np.testing.assert_allclose(got, expected, atol=1e-3)


def assert_surprisal_is_summed_over_tokens(grid, tmp_path):
    (tmp_path / "lines.txt").write_text(
        "Zebras like the zebras.\n\nNo match here.\nWe ate ice cream, naïvely\n"
    )
    with pytest.warns(UserWarning, match="lacks 1 word.*ant"):
        task = Surprisal(tmp_path / "lines.txt", words=["zebras", "ice cream", "naïvely", "ant"])
        dataset = evaluate(grid, task, tmp_path / "out")
    checkpoint, items = grid[0], open_items(tmp_path / "out").compute()
    pieces = [
        ("", "Zebras"),
        ("Zebras like the", " zebras"),
        ("We ate", " ice cream"),
        ("We ate ice cream,", " naïvely"),
    ]
    encode = checkpoint.tokenizer.encode
    expected = [
        -token_logprobs(checkpoint.model, [0, *encode(a)], encode(b))[0].sum() / math.log(2)
        for a, b in pieces
    ]
    np.testing.assert_allclose(items["surprisal"], expected, atol=1e-3)
    assert items[["word", "text_id", "position"]].values.tolist() == [
        ["zebras", 0, 0],
        ["zebras", 0, 3],
        ["ice cream", 2, 2],
        ["naïvely", 2, 4],
    ]
    assert dataset["surprisal"].item() == pytest.approx(np.mean(expected), abs=1e-3)
