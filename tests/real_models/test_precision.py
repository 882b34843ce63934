"""Each way of multiplying, on the checkpoint where rounding matters most."""

import copy

import numpy as np
import pandas as pd
import pytest
import torch

from stepgrid import PythiaCheckpoints

from support.cuda import DEVICE, cuda_scorer, in_large_tiles
from support.inside import CausalScorer, Request, choose_backend

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def checkpoint(real):
    return real(PythiaCheckpoints("14m", step=143000, seed=0))[0]


@pytest.fixture(scope="module")
def mean_error(checkpoint, datasets):
    """Of a scorer against float64, in nats a sentence, on a pair from each of BLiMP's tasks."""
    tables = [pd.read_parquet(file)[:1] for file in sorted((datasets / "nyu-mll/blimp").rglob("*.parquet"))]
    sentences = pd.concat(tables)[["sentence_good", "sentence_bad"]].to_numpy().ravel().tolist()
    requests = [Request([0], ids) for ids in checkpoint.tokenizer(sentences)["input_ids"]]
    double = copy.deepcopy(checkpoint.model).double()
    with torch.inference_mode():
        logprobs = (double(torch.tensor([[0, *ids[:-1]]])).logits[0].log_softmax(1) for _, ids in requests)
        exact = [
            float(own[range(len(own)), ids].sum()) for own, (_, ids) in zip(logprobs, requests, strict=True)
        ]
    return lambda scorer: np.abs(scorer.score(scorer.plan(requests)).totals - exact).mean()


def test_split_products_are_as_exact_as_float32(checkpoint, mean_error, monkeypatch):
    in_large_tiles(monkeypatch)
    backend = choose_backend(DEVICE, "float32", "reference")
    ieee = mean_error(CausalScorer(copy.deepcopy(checkpoint.model).to(DEVICE), 2048, backend=backend))
    ours = mean_error(scorer := cuda_scorer(copy.deepcopy(checkpoint.model), length=2048))
    print(f"IEEE float32 errs by {ieee:.2e}, and split products by {ours:.2e}.")
    assert scorer.reasons == [] and ours <= 1.5 * ieee


@pytest.mark.parametrize("name", ["cpu", "cuda"])
def test_mixed_errs_by_hundredths_of_a_nat(checkpoint, mean_error, monkeypatch, name):
    in_large_tiles(monkeypatch)
    model = copy.deepcopy(checkpoint.model)
    if name == "cuda":
        scorer = cuda_scorer(model, "mixed", 2048)
    else:
        scorer = CausalScorer(model, 2048, backend=choose_backend(model.device, "mixed"))
    error = mean_error(scorer)
    print(f"On {name}, mixed errs by {error:.2e}.")
    assert scorer.backend.name == name and error < 0.06
