"""The models that judge a rewrite, against plain loops."""

import pytest
import torch

from stepgrid.measures.simplification._judges import Coverage, Discriminator, Fluency, masked_words

from support import tiny

SOURCE = "The farmer probably wants doctors. We think, today, the cat sat!"


def close(value):
    return pytest.approx(value, abs=1e-6)


def test_coverage_masks_every_other_content_word():
    assert [SOURCE[a:b] for a, b in masked_words(SOURCE)] == ["farmer", "wants", ".", "think", "today", "sat"]


def test_coverage_equals_a_plain_loop(kitchen):
    judge = kitchen.trainer("Simplify")._reward._judges["coverage_model"]
    model, encode = judge._model, lambda text: tiny.tokenizer().encode(text)
    ids, masked, at = [], [], 0
    for start, stop in [*masked_words(SOURCE), (len(SOURCE), len(SOURCE))]:
        start -= SOURCE[start - 1] == " "
        kept, hidden = encode(SOURCE[at:start]), encode(SOURCE[start:stop])
        ids, masked, at = ids + kept + hidden, masked + kept + [2] * len(hidden), stop
    expected, rewrites = [], ["The cat sat.", "", "We think that the doctors have left the room."]
    for rewrite in rewrites:
        chances = (
            model(torch.tensor([[1, *encode(rewrite), 0, *masked, 0]]))
            .logits[0, -len(ids) - 1 : -1]
            .softmax(1)
        )
        ratios = [
            (p[true] / p.max()).item()
            for p, true, shown in zip(chances, ids, masked, strict=True)
            if shown == 2
        ]
        expected.append(sum(ratios) / (len(ratios) + 0.1))
    assert isinstance(judge, Coverage)
    assert judge([(SOURCE, rewrite) for rewrite in rewrites]) == pytest.approx(expected, rel=0.02)
    assert judge([("Hello", "<mask>")]) == [0]


def test_fluency_equals_a_plain_loop_and_scores_id_0():
    model, tokenizer = tiny.model("gpt2"), tiny.tokenizer()  # its end token is id 0
    texts = ["The cat sat!", "", tiny.TEXT * 3]
    rows = [torch.tensor([[0, *tokenizer.encode(text)[:79], 0]]) for text in texts]
    expected = [model(row, labels=row).loss.item() for row in rows]
    assert Fluency(model, tokenizer)(texts) == pytest.approx(expected, abs=1e-4)


def test_no_score_depends_on_its_batch(kitchen):
    trainer = kitchen.trainer("Simplify", rescale_coverage=True)
    reward, adversary = trainer._reward, trainer._adversary
    pairs = [(SOURCE, "The cat."), ("Go home.", tiny.TEXT), (SOURCE, ""), (tiny.TEXT * 9, "! ! ! " * 99)]
    assert {scores["discriminator"] for scores in reward(pairs)} == {0.2}
    reward.discriminator = Discriminator(adversary._encoder, adversary._tokenizer)
    together = reward(pairs)
    assert together[2]["coverage"] == close(0) and len({scores["discriminator"] for scores in together}) == 4
    for pair, scores in zip(pairs, together, strict=True):
        assert reward([pair]) == [pytest.approx(scores, abs=1e-3)]
