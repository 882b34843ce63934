"""How rewrites are written and scored."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from support import tiny
from support.inside import Bans, Rewriter, simplification_rewriter

KINDS = [("gpt2", {}), ("gpt_neox", {}), ("gpt_neox", {"is_prefix_lm": True}), ("bloom", {}), ("t5", {})]


def plain_bans(source, output):
    def grams(tokens, n):
        return {tuple(tokens[i : i + n]) for i in range(len(tokens) - n + 1)}

    return [
        t
        for t in sorted({*source, *output})
        if (*output[-7:], t) in grams(source, 8) or (*output[-5:], t) in grams(output, 6)
    ]


def plain_logits(model, prompt, source, output):
    """Of the next token, with no cache and no batch."""
    if model.config.is_encoder_decoder:
        logits = model(torch.tensor([prompt]), decoder_input_ids=torch.tensor([[0, *output]])).logits
    else:
        ids, mask = torch.tensor([prompt + output]), None
        if getattr(model.config, "is_prefix_lm", False):
            mask = torch.full((1, 1, ids.shape[1], ids.shape[1]), -1e30).triu(1)
            mask[..., : len(prompt)] = 0
        logits = model(ids, attention_mask=mask).logits
    logits = logits[0, -1].detach()
    logits[plain_bans(source, output)] -= 1000
    return logits


@given(st.lists(st.integers(0, 1), max_size=30), st.lists(st.integers(0, 1), max_size=30))
def test_bans_equal_the_plain_rule(source, output):
    bans = Bans(source)
    for done, token in enumerate(output):
        assert bans.next == plain_bans(source, output[:done])
        bans.add(token)


@pytest.mark.parametrize(("kind", "changes"), KINDS)
def test_greedy_rewrites_equal_a_plain_loop(kind, changes):
    rewriter = Rewriter(tiny.model(kind, **changes), tiny.tokenizer(), "Go:", 20)
    sources = [rewriter.source(text) for text in ("The cat sat.", tiny.TEXT, "We think that")]
    assert len(sources[1]) == 20
    for source, output in zip(sources, rewriter.write(sources), strict=True):
        prompt, expected = [*tiny.tokenizer().encode("Go: "), *source, 0], []
        while len(expected) < 20 and 0 not in expected:
            expected.append(int(plain_logits(rewriter.model, prompt, source, expected).argmax()))
        assert output == expected


@pytest.mark.parametrize(("kind", "changes"), KINDS)
def test_samples_are_scored_as_they_were_drawn_with_their_end_token(monkeypatch, kind, changes):
    model = tiny.model(kind, vocab_size=3, **changes)  # so that outputs end, and run into the bans
    rewriter, drawn, draw = Rewriter(model, tiny.tokenizer(), "", 30), [], simplification_rewriter._drawn

    def recording(logits):
        chosen = draw(logits - torch.tensor([3.0, 0, 0]))  # the end comes later
        drawn.append((logits.log_softmax(1).gather(1, chosen)[:, 0], logits.min()))
        return chosen

    monkeypatch.setattr(simplification_rewriter, "_drawn", recording)
    torch.manual_seed(0)
    sources = [[1, 2, 2, 1, 1, 1, 2, 1, 2, 2, 2, 2][: 9 + n % 3] for n in range(24)]
    outputs = rewriter.write(sources, 1.7)
    assert any(output[-1] == 0 for output in outputs) and min(lowest for _, lowest in drawn) < -500
    expected = [
        sum(step[row].item() for step, _ in drawn[: len(output)]) for row, output in enumerate(outputs)
    ]
    assert rewriter.log_probabilities(sources, outputs, 1.7).tolist() == pytest.approx(expected, abs=1e-3)
