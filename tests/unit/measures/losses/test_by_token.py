"""Each token's loss, rank and entropy."""

import numpy as np
import pytest
import torch
import xarray as xr

from stepgrid import evaluate, open_arrays
from stepgrid.corpora import _windows
from stepgrid.measures import TextLoss, TokenLoss

from support import internals
from support.tasks import DOCUMENTS, TOKENS


def assert_plain_values(arrays, logprobs, targets):
    own = logprobs[range(len(targets)), targets]
    np.testing.assert_array_equal(arrays["token_id"], targets)
    np.testing.assert_allclose(arrays["loss"], -own, atol=1e-5)
    np.testing.assert_allclose(arrays["entropy"], -(np.exp(logprobs) * logprobs).sum(1), atol=1e-5)
    fewest, most = (1 + (logprobs > own[:, None] + margin).sum(1) for margin in (1e-5, -1e-5))
    assert ((fewest <= arrays["rank"]) & (arrays["rank"] < most)).all()


def test_a_texts_tokens_come_in_order_with_their_documents(run, corpus, out):
    _, arrays = internals.measured(run[:1], TextLoss(corpus, sequence_length=16, by_token=True), out)
    logprobs, histories = internals.logprobs_of(run[0], DOCUMENTS, 16)
    assert_plain_values(arrays.squeeze(), logprobs, [history[-1] for history in histories])
    places = [(n, at) for n, text in enumerate(DOCUMENTS) for at in range(len(run[0].tokenizer.encode(text)))]
    assert list(zip(arrays["doc_id"].values[0], arrays["position"].values[0], strict=True)) == places


def test_a_token_files_windows_come_in_order_across_chunks(run, val, out, monkeypatch):
    monkeypatch.setattr(_windows, "_CHUNK", 32)
    _, arrays = internals.measured(run[:1], TokenLoss(val, sequence_length=16, by_token=True), out, limit=5)
    with torch.no_grad():
        logits = run[0].model(torch.tensor(TOKENS[:80].astype(int)).reshape(5, 16)).logits
    assert_plain_values(arrays.squeeze(), logits.flatten(0, 1).double().log_softmax(1).numpy(), TOKENS[1:81])
    assert arrays["doc_id"].values[0].tolist() == np.arange(5).repeat(16).tolist()


@pytest.mark.parametrize("kind", [TextLoss, TokenLoss])
def test_asking_later_computes_them_and_changes_no_metric(kind, run, corpus, val, out):
    path, options = corpus if kind is TextLoss else val, {"sequence_length": 16, "icl_positions": (2, 9)}
    plain, kept = (evaluate(run, {"t": kind(path, by_token=own, **options)}, out) for own in (False, True))
    xr.testing.assert_allclose(plain[["loss", "icl_score"]], kept[["loss", "icl_score"]], atol=1e-5)
    np.testing.assert_allclose(
        open_arrays(out, "t", by_token=True)["loss"].mean("token"), plain["loss"][..., 0], rtol=1e-5
    )


def test_a_window_of_no_tokens_is_refused(corpus, refused):
    with refused("sequence_length must be a whole number of 1 or more"):
        TextLoss(corpus, sequence_length=0)
