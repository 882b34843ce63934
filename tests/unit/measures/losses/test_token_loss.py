"""The loss on tokens and on text, against a plain loop."""

import pickle

import numpy as np
import pytest
import torch

from stepgrid import LocalCheckpoints, evaluate, open_items, open_results
from stepgrid.corpora import _windows
from stepgrid.measures import TextLoss, TokenLoss

from support import tiny
from support.preparing import prepared_data, prepared_task
from support.reference import token_logprobs
from support.tasks import DOCUMENTS, TOKENS
from support.token_files import write_megatron


def test_the_loss_has_its_golden_values(tmp_path):
    """A model that ignores its context, and whose logits after token i are the i-th golden row."""
    model = tiny.model("llama", vocab_size=3, num_hidden_layers=0, rms_norm_eps=0.0)
    model.model.embed_tokens.weight.data = torch.eye(3, 32)
    model.model.norm.weight.data.fill_(32**-0.5)
    model.lm_head.weight.data[:, :3] = torch.tensor([[2.0, 1, 0], [0, 0, 0], [0, 3, 1]]).T
    model.save_pretrained(tmp_path / "golden")
    np.array([0, 0, 1, 2, 2], "uint16").tofile(tmp_path / "val.bin")
    evaluate(
        LocalCheckpoints(tmp_path / "golden"),
        TokenLoss(tmp_path / "val.bin", sequence_length=1),
        tmp_path / "o",
    )
    losses = open_items(tmp_path / "o")["loss"].compute().to_numpy()[[0, 2, 3]]
    np.testing.assert_allclose(losses, [0.407606, 1.098612, 2.169846], atol=1e-6)
    np.testing.assert_allclose([losses.mean(), np.exp(losses.mean())], [1.225355, 3.405374], atol=3e-6)


@pytest.mark.parametrize("batch_size", [None, 7])
def test_token_loss_scores_every_window_and_needs_no_tokenizer(tmp_path, val, batch_size):
    (model := tiny.model()).save_pretrained(tmp_path / "bare")
    windows = [TOKENS[i : i + 33].tolist() for i in range(0, 31 * 32, 32)]
    losses = -np.array([token_logprobs(model, window[:1], window[1:])[0] for window in windows])
    indexed = write_megatron(tmp_path / "web", [[TOKENS[:100]], [TOKENS[100:]]], "<i4")
    tasks = [TokenLoss(path, sequence_length=32, icl_positions=(2, 30)) for path in (val, indexed)]
    dataset = evaluate(LocalCheckpoints(tmp_path / "bare"), tasks, batch_size=batch_size).squeeze()
    assert (dataset["task"].values.tolist(), dataset["n_items"].values.tolist()) == (["val", "web"], [31, 31])
    np.testing.assert_allclose(dataset["loss"], losses.mean(), atol=1e-5)
    np.testing.assert_allclose(dataset["perplexity"], np.exp(losses.mean()), rtol=1e-5)
    np.testing.assert_allclose(dataset["icl_score"], (losses[:, 29] - losses[:, 1]).mean(), atol=1e-4)


@pytest.fixture
def huge(val):
    """The same file, grown to 2 GB."""
    with val.open("r+b") as file:
        file.truncate(2 * 10**9)  # sparse
    return val


def test_a_huge_token_file_is_neither_loaded_nor_shipped(huge):
    import tracemalloc

    tracemalloc.start()
    task = prepared_task(TokenLoss(huge, sequence_length=32), limit=20)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert max(peak, len(pickle.dumps(task))) < 10**6


def test_windows_read_from_a_huge_file_give_the_same_loss(run, val, monkeypatch):
    expected = evaluate(run[:1], TokenLoss(val, sequence_length=32), limit=20)["loss"].item()
    with val.open("r+b") as file:
        file.truncate(2 * 10**9)  # sparse
    monkeypatch.setattr(_windows, "MOST_SHIPPED", 0)
    assert evaluate(run[:1], TokenLoss(val, sequence_length=32), limit=20)["loss"].item() == expected


def test_a_token_file_that_changes_under_a_sweep_is_refused(huge, monkeypatch, refused):
    monkeypatch.setattr(_windows, "MOST_SHIPPED", 0)
    windows = prepared_data(TokenLoss(huge, sequence_length=32), limit=20)
    with huge.open("r+b") as file:
        file.write(b"\1\0\1\0")
    with refused("has changed", RuntimeError):
        list(windows.chunks())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sequence_length": 129}, "windows of 129 tokens, but tiny takes at most 128"),
        ({}, "too few for one window"),
    ],
)
def test_windows_that_do_not_fit_are_refused_before_any_model_loads(
    run, val, loads, refused, options, message
):
    with refused(message):
        evaluate(run, TokenLoss(val, **options))
    assert loads == []


def test_an_id_outside_the_vocabulary_is_refused(run, val, refused):
    np.array([1, 2, 700], "uint16").tofile(val)
    with refused("id 700, outside the model's vocabulary"):
        evaluate(run, TokenLoss(val, sequence_length=2))


def test_text_loss_equals_a_plain_loop(run, corpus):
    checkpoint, losses, differences = run[0], [], []
    for text in DOCUMENTS:
        ids = [0, *checkpoint.tokenizer.encode(text)]
        for first in range(1, len(ids), 128):
            stop = min(first + 128, len(ids))
            losses.append(
                -token_logprobs(checkpoint.model, ids[max(0, stop - 129) : first], ids[first:stop])[0]
            )
            if len(losses[-1]) >= 20 and (first == 1 or len(losses[-1]) == 128):
                differences.append(losses[-1][19] - losses[-1][4])
    dataset = evaluate(run[:1], TextLoss(corpus, icl_positions=(5, 20)))
    assert dataset["loss"].item() == pytest.approx(np.concatenate(losses).mean(), abs=1e-5)
    assert dataset["icl_score"].item() == pytest.approx(np.mean(differences), abs=1e-4)


def test_text_loss_refuses_a_masked_model(corpus, tmp_path, refused):
    with refused("TextLoss needs a causal", RuntimeError):
        evaluate(LocalCheckpoints(tiny.run(tmp_path / "bert", [1], "bert")), TextLoss(corpus))


def test_a_measures_own_settings_are_never_mixed(run, corpus, tmp_path):
    asked = [
        evaluate(run[:1], {"t": TextLoss(corpus, sequence_length=n)}, tmp_path / "out") for n in (None, 8)
    ]
    stored = open_results(tmp_path / "out")["loss"]
    assert stored["task"].values.tolist() == ["t", "t[sequence_length=8]"]
    assert stored.values.ravel().tolist() == [ds["loss"].item() for ds in asked]
    assert open_results(tmp_path / "out", sequence_length=8)["task"].item() == "t"
