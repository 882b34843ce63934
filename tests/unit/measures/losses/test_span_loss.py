"""The loss on corrupted spans, against a plain loop."""

import numpy as np
import pytest

from stepgrid import LocalCheckpoints, evaluate
from stepgrid.corpora._spans import Markers
from stepgrid.measures import SpanLoss

from support import tiny
from support.losses import sentinel_tokenizer, span_loss_by_hand
from support.tasks import DOCUMENTS, TOKENS


@pytest.mark.parametrize(("kind", "method"), [("t5", "seq2seq"), ("gpt_neox", "prefix")])
def test_span_loss_equals_a_plain_loop(tmp_path, corpus, val, kind, method):
    tokenizer = sentinel_tokenizer()
    grid = LocalCheckpoints(tiny.run(tmp_path / "run", [1, 2], kind, tokenizer, is_prefix_lm=kind != "t5"))
    dataset = evaluate(grid, [SpanLoss(path, sequence_length=64) for path in (corpus, val)]).squeeze()
    markers = Markers(
        [tokenizer.convert_tokens_to_ids(f"<extra_id_{i}>") for i in range(12)], tokenizer.sep_token_id, 0
    )
    stream = [token for text in DOCUMENTS for token in [*tokenizer.encode(text), 0]]
    expected = [
        [span_loss_by_hand(c, tokens, 64, markers) for tokens in (stream, TOKENS.tolist())] for c in grid
    ]
    np.testing.assert_allclose(dataset["loss"], expected, atol=1e-4)
    assert (dataset["method"] == method).all()


def test_span_loss_refuses_a_causal_model(run, corpus, refused):
    with refused("SpanLoss needs a seq2seq or prefix model", RuntimeError):
        evaluate(run, SpanLoss(corpus, sequence_length=64))


def test_span_loss_refuses_a_tokenizer_without_sentinels(corpus, tmp_path, refused):
    with refused("0 sentinels"):
        evaluate(LocalCheckpoints(tiny.run(tmp_path / "t5", [1], "t5")), SpanLoss(corpus, sequence_length=64))
