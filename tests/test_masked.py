"""Pseudo-log-likelihood, against one mask at a time."""

import numpy as np
import pytest

from stepgrid import (
    HubCheckpoints,
    LocalCheckpoints,
    MultiBERTCheckpoints,
    evaluate,
    open_items,
    open_results,
)

from support import tiny
from support.reference import pseudo_loglikelihood
from test_lm_eval_tasks import GENERATION, STORIES

DOCS = [
    {"question": "The traveler lost", "choices": ["the souvenir.", "unhappily souvenirs"], "answer": 0},
    {"question": "", "choices": ["Hooligans wrecked it.", "Hooligans wrecks it."], "answer": 0},
]


@pytest.mark.parametrize("form", ["original", "l2r"])
@pytest.mark.parametrize("model", ["tiny", "bert-base-uncased"])
def test_both_forms_equal_the_plain_loop(real, tmp_path, model, form):
    if model == "tiny":
        grid = LocalCheckpoints(tiny.run(tmp_path / "run", [1], "bert"))
    else:
        grid = real(HubCheckpoints(f"google-bert/{model}", revision="main"))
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


def test_causal_and_masked_checkpoints_give_one_dataset(run, tmp_path):
    grid = run + LocalCheckpoints(tiny.run(tmp_path / "bert", [10], "bert"))
    tasks = [  # reversed words take several tokens each, and only then do the two forms differ
        tiny.task_file(tmp_path, "cloze", STORIES, output_type="loglikelihood"),
        tiny.task_file(
            tmp_path,
            "prose",
            [{"question": tiny.TEXT[::-1] * 2}],
            output_type="loglikelihood_rolling",
            doc_to_target="question",
        ),
    ]
    for form in "original", "l2r":
        dataset = evaluate(grid, tasks, tmp_path / "out", masked_scoring=form).sel(step=10).squeeze()
        assert dataset["method"].values.tolist() == [["causal"] * 2, [f"masked-{form}"] * 2]
    assert dataset["n_truncated"].sel(family="bert", task="cloze") > 0
    stored = open_results(tmp_path / "out")["bits_per_byte"].sel(family="bert", step=10)
    assert stored.sel(task="prose") != stored.sel(task="prose[masked_scoring=l2r]")


def test_generation_is_refused_before_any_download(hub, tmp_path, refused):
    task = tiny.task_file(tmp_path, "story", STORIES, **GENERATION)
    with refused("story generates text"):
        evaluate(MultiBERTCheckpoints(), task)
    assert hub.requests == []
    hub.publish("lab/bert", "main", tiny.files(kind="bert"))
    for grid in (
        HubCheckpoints("lab/bert", revision="main"),
        LocalCheckpoints(tiny.run(tmp_path / "b", [1], "bert")),
    ):
        with refused("story generates text"):
            evaluate(grid, task)
    assert hub.downloads() == []
