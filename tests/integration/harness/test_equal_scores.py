"""Single requests, encoded and scored as lm-eval would."""

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM

from stepgrid.measures import ItemError

from support import tiny
from support.inside import CausalScorer, Encoder

words = st.sampled_from([*tiny.TEXT.split()[:8], " ", " ", "\n", "é", "<bos>", "<eos>"])
texts = st.lists(words, max_size=14).map("".join)


@pytest.fixture(scope="module", params=[False, True], ids=["no BOS", "adds BOS"])
def rivals(request):
    model, tokenizer = tiny.model(), tiny.tokenizer(bos=request.param)
    return (Encoder(tokenizer, 12), CausalScorer(model, 12), HFLM(model, tokenizer=tokenizer, max_length=12))


@settings(max_examples=150)
@given(context=texts, continuation=texts)
def test_any_pair_of_texts_scores_as_in_lm_eval(rivals, context, continuation):
    encoder, scorer, harness = rivals
    assume(context.strip() or not context)  # lm-eval fails an assertion on a blank context
    request = Instance("loglikelihood", {}, (context, continuation), 0)
    try:
        [(expected, greedy)] = harness.loglikelihood([request], disable_tqdm=True)
    except (AssertionError, IndexError):
        with pytest.raises(ItemError):
            encoder.pairs([request.args])
    else:
        scores = scorer.score(scorer.plan(encoder.pairs([request.args]).requests))
        assert (scores.totals[0], scores.greedy[0]) == (pytest.approx(expected, abs=1e-4), greedy)


@settings(max_examples=40)
@given(text=texts.filter(bool))
def test_any_document_scores_as_in_lm_eval(rivals, text):
    encoder, scorer, harness = rivals
    [expected] = harness.loglikelihood_rolling([Instance("loglikelihood_rolling", {}, (text,), 0)])
    scores = scorer.score(scorer.plan(encoder.documents([text]).requests))
    assert scores.totals.sum() == pytest.approx(expected, abs=1e-3)
