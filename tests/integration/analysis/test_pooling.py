"""Groups, intervals and errors pool a metric's items as the Dataset does, or refuse."""

import json

import numpy as np
import pandas as pd
import pytest

from stepgrid import StepgridWarning, analysis, evaluate, open_items, open_results, to_dataset
from stepgrid.measures import Choices, Result, TextLoss
from stepgrid.results import summarise_items, to_item_table

from support import tiny
from support.tasks import GENERATION, STORIES

PARTS = {"long": [tiny.TEXT, tiny.TEXT[:90]], "short": ["zzqx", "qq", "x y z"]}
PARTS["all"] = PARTS["long"] + PARTS["short"]
LOSSES = ["loss", "perplexity", "bits_per_byte"]
ROLLING = {"output_type": "loglikelihood_rolling", "doc_to_text": "", "doc_to_target": "{{text}}"}


def text_losses(folder):
    for name, texts in PARTS.items():
        (folder / f"{name}.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    return [TextLoss(folder / f"{name}.jsonl") for name in PARTS]


def rolling_tasks(folder):
    docs = {
        name: [{"text": text, "is_long": text in PARTS["long"]} for text in texts]
        for name, texts in PARTS.items()
    }
    return [tiny.task_file(folder, name, docs[name], **ROLLING) for name in PARTS]


@pytest.mark.parametrize(
    ("make", "metrics"),
    [(text_losses, LOSSES), (rolling_tasks, ["word_perplexity", "byte_perplexity", "bits_per_byte"])],
)
def test_a_loss_is_pooled_by_its_tokens_words_or_bytes(run, tmp_path, out, make, metrics):
    dataset = evaluate(run[:2], make(tmp_path), out)
    items, whole = open_items(out, task="all"), dataset.sel(task="all")
    uncounted = dataset.drop_vars(
        ["n_tokens", "n_words", "n_bytes"], errors="ignore"
    )  # As earlier releases left it.
    for metric in metrics:
        expected = pytest.approx(whole[metric].values.ravel(), rel=1e-5)
        for each in dataset, uncounted:
            assert each.dynamics.group({"both": ["long", "short"]})[metric].values.ravel() == expected
        assert analysis.seed_item_bootstrap(items, metric)["mean"].values == expected
        found = analysis.paired_comparison(items, metric, a={"step": 0}, b={"step": 10})
        assert found[["a", "b"]].values.ravel() == expected
        assert (whole[f"{metric}_stderr"] > 0).all()


def test_a_field_splits_a_loss_into_its_parts(run, tmp_path, out):
    dataset = evaluate(run[:1], rolling_tasks(tmp_path), out)
    parts = dataset.dynamics.group("is_long", task="all")
    for name in "byte_perplexity", "bits_per_byte", "bits_per_byte_stderr", "n_bytes":
        np.testing.assert_allclose(
            parts[name].sel(task=["True", "False"]), dataset[name].sel(task=["long", "short"]), 1e-5
        )


def test_the_error_of_a_loss_is_what_resampling_documents_gives():
    chance = np.random.default_rng(0)
    tokens = chance.integers(1, 100, 400)
    losses = 3 + chance.normal(size=400) / tokens**0.3
    draws = chance.integers(400, size=(4000, 400))
    resampled = (losses * tokens)[draws].sum(1) / tokens[draws].sum(1)
    _, added = summarise_items(
        {"loss": np.average(losses, weights=tokens)}, to_item_table({"loss": losses, "n_tokens": tokens})
    )
    assert added == pytest.approx({"loss_stderr": resampled.std(), "n_tokens": tokens.sum()}, rel=0.04)


def test_every_metric_that_has_items_has_an_error(run, quiz, out):
    rows = pd.DataFrame(tiny.quiz(8)).assign(half=[*"xy"] * 4)
    dataset = evaluate(run[:1], {"quiz": quiz, "own": Choices(rows, by="half")}, out).squeeze()
    for task, items in {"quiz": "quiz", "own/x": "own/x", "own": "own"}.items():
        scores = open_items(out, task=items).compute()
        for metric in "acc", "gold_prob", "margin", "gold_bpb", "tie_rate":
            assert dataset[f"{metric}_stderr"].sel(task=task) == pytest.approx(scores[metric].sem())


def test_a_loss_with_no_count_of_tokens_is_not_pooled(refused):
    rows = pd.DataFrame({"step": 1, "task": [*"ab"], "loss": [1.0, 9], "n_items": 5})
    with refused("loss needs n_tokens.*weights='tasks'"):
        to_dataset(rows).dynamics.group({"g": ["a", "b"]})
    assert to_dataset(rows.assign(n_tokens=[90, 10])).dynamics.group({"g": ["a", "b"]})[
        "loss"
    ].item() == pytest.approx(1.8)
    assert to_dataset(rows).dynamics.group({"g": ["a", "b"]}, weights="tasks")["loss"].item() == 5


def test_lm_evals_bleu_is_not_averaged(run, tmp_path, out, refused):
    metrics = [
        *GENERATION["metric_list"],
        {"metric": "bleu", "aggregation": "bleu", "higher_is_better": True},
    ]
    tasks = [
        tiny.task_file(tmp_path, name, STORIES[:2], **GENERATION | {"metric_list": metrics}) for name in "ab"
    ]
    dataset = evaluate(run[:2], tasks, out, bootstrap_iters=2)
    with pytest.warns(StepgridWarning, match="bleu is no mean of its items"):
        grouped = dataset.dynamics.group({"g": ["a", "b"]})
    assert grouped["bleu"].isnull().all() and grouped["exact_match"].notnull().all()
    with refused("whole corpus"):
        analysis.seed_item_bootstrap(open_items(out), "bleu")


def test_the_items_and_not_the_name_say_how_a_metric_is_pooled(run, out, refused):
    def mine(checkpoint):
        values = np.array([1.0, 2, 9]) + checkpoint.step
        items = {"score": values, "loss": values, "n_tokens": [1, 1, 98], "f1": values, "correct": [0, 1, 1]}
        return Result(
            {"score": np.median(values), "loss": values.mean(), "f1": values.mean(), "acc": 2 / 3}, items
        )

    evaluate(run[:2], {"a": mine, "b": mine}, out)
    with pytest.warns(StepgridWarning, match="NaN: score is no mean of its items. For"):
        grouped = open_results(out).dynamics.group({"g": ["a", "b"]}, step=0)
    assert [grouped[name].item() for name in ("loss", "f1", "acc")] == pytest.approx([4, 4, 2 / 3])
    items = open_items(out, task="a")
    assert analysis.seed_item_bootstrap(items, "loss")["mean"].tolist() == [4, 14]
    with refused("score of a is a score of a whole corpus"):
        analysis.paired_comparison(items, "score", a={"step": 0}, b={"step": 10})
