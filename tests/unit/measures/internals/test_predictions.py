"""The logit lens, and divergence from n-grams."""

from collections import Counter, defaultdict

import numpy as np
import pytest
import torch

from stepgrid import LocalCheckpoints, evaluate, open_arrays
from stepgrid.measures import LogitLens, NgramDivergence

from support import internals, tiny
from support.reference import token_logprobs


@torch.no_grad()
def lens_logprobs(checkpoint, documents, layer):
    """The model itself runs on, with its last layer's output replaced by an earlier layer's."""
    model, blocks = checkpoint.model, []
    last = next(own for own in model.modules() if isinstance(own, torch.nn.ModuleList))[-1]
    for ids, new in internals.rows_of(checkpoint, documents, 16):
        inputs = torch.tensor([ids[:-1]])
        states = model(inputs, output_hidden_states=True).hidden_states[layer]
        with last.register_forward_hook(
            lambda _, __, output, states=states: (
                (states, *output[1:]) if isinstance(output, tuple) else states
            )
        ):
            blocks.append(model(inputs).logits[0, new].double().log_softmax(1).numpy())
    return np.concatenate(blocks)


@pytest.mark.parametrize("kind", ["gpt2", "gpt_neox", "llama", "olmo2", "gemma2", "cohere", "opt", "bloom"])
def test_the_lens_equals_the_model_with_its_later_layers_skipped(kind, run_of, text, documents, out):
    grid = run_of(kind)[:1]
    _, arrays = internals.measured(grid, LogitLens(text, sequence_length=16), out)
    final, histories = internals.logprobs_of(grid[0], documents, 16)
    layers = [*(lens_logprobs(grid[0], documents, layer) for layer in (0, 1)), final]
    targets = [history[-1] for history in histories]
    losses = [-own[range(len(own)), targets].mean() for own in layers]
    np.testing.assert_allclose(arrays["loss"][0], losses, rtol=1e-5)
    np.testing.assert_allclose(arrays["kl"][0], [internals.kl(final, own) for own in layers], 1e-4, 1e-6)


def test_a_masked_model_has_no_lens(run_of, text, refused):
    with refused("LogitLens needs a causal or prefix model", RuntimeError):
        evaluate(run_of("bert"), LogitLens(text))


def plain_divergence(checkpoint, documents, corpus, order):
    """And how many positions were skipped. `corpus` is rows of ids."""
    following = defaultdict(Counter)
    for ids in ([0, *own] for own in corpus):
        for place in range(max(1, order - 1), len(ids)):
            following[tuple(ids[place - order + 1 : place])][ids[place]] += 1
    values = []
    for logprobs, history in zip(*internals.logprobs_of(checkpoint, documents, 16), strict=True):
        counts = following[tuple(history[-order:-1])] if len(history) >= order else Counter()
        shares = {token: count / counts.total() for token, count in counts.items()}
        values.append(
            sum(p * (np.log(p) - logprobs[token]) for token, p in shares.items()) if counts else np.nan
        )
    return np.nanmean(values), np.isnan(values).sum()


@pytest.mark.parametrize("source", ["the text itself", "other.txt", "other.bin"])
def test_divergence_from_ngrams_equals_a_plain_loop(source, run_of, text, documents, tmp_path, out):
    grid, other = run_of("gpt_neox")[:1], "The cat sat. The author near the room is late. " + tiny.TEXT[60:]
    corpus = [grid[0].tokenizer.encode(own) for own in ([other] if "other" in source else documents)]
    (tmp_path / "other.txt").write_text(other)
    np.array(corpus[0], "uint16").tofile(tmp_path / "other.bin")
    path = tmp_path / source if "other" in source else None
    metrics, arrays = internals.measured(
        grid, NgramDivergence(text, path, [4, 1, 2], sequence_length=16), out
    )
    for order, name in {1: "kl_unigram", 2: "kl_bigram", 4: "kl_4gram"}.items():
        kl, skipped = plain_divergence(grid[0], documents, corpus, order)
        assert [metrics[name], arrays["kl"].sel(order=order).item()] == pytest.approx([kl, kl], rel=1e-5)
        assert arrays["n_skipped"].sel(order=order).item() == skipped


def test_an_edit_of_the_corpus_is_computed_again(run_of, text, tmp_path, out):
    values = []
    for content in "The cat sat.", "We think so.":
        (tmp_path / "corpus.txt").write_text(content)
        values.append(evaluate(run_of("gpt2")[:1], NgramDivergence(text, tmp_path / "corpus.txt", 1), out))
    assert values[0]["kl_unigram"].item() != values[1]["kl_unigram"].item()


def test_a_corpus_of_another_tokenizer_is_refused(run_of, text, tmp_path, refused):
    np.array([1, 5000], "uint16").tofile(tmp_path / "other.bin")
    with refused("has id 5000, outside the model's vocabulary of 700"):
        evaluate(run_of("gpt2"), NgramDivergence(text, tmp_path / "other.bin"))


def test_a_corpus_with_none_of_the_contexts_is_refused(run_of, text, tmp_path, refused):
    (tmp_path / "corpus.txt").write_text("zzz")
    with refused("none of the contexts .* order 3. Give a larger corpus"):
        evaluate(run_of("gpt2"), NgramDivergence(text, tmp_path / "corpus.txt", 3))


def test_a_tokenizers_own_bos_is_not_among_the_predictions(tmp_path, text, documents, out):
    grid = LocalCheckpoints(
        tiny.run(
            tmp_path / "run", [1], "llama", words := tiny.tokenizer(bos=True), max_position_embeddings=256
        )
    )
    dataset = evaluate(grid, [LogitLens(text), NgramDivergence(text, orders=[1, 2, 3])], out)
    rows = [words.encode(document, add_special_tokens=False) for document in documents]
    assert dataset["n_items"].values.ravel().tolist() == [sum(map(len, rows))] * 2
    assert open_arrays(out, "ngrams")["n_skipped"].values.ravel().tolist() == [0, 0, len(rows)]
    expected = -np.concatenate([token_logprobs(grid[0].model, [1, 1], row)[0] for row in rows]).mean()
    assert open_arrays(out, "lens")["loss"].values.ravel()[-1] == pytest.approx(expected, rel=1e-5)
