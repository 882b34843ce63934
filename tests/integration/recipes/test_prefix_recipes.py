"""Span corruption and multitask fine-tuning."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from transformers import GPT2Tokenizer

from stepgrid import LocalCheckpoints, StepgridWarning, evaluate
from stepgrid.measures import SpanLoss, TargetLoss

from support import tiny
from support.inside import open_tokens
from support.losses import plain_losses
from support.recipes import logged, sentences

pytestmark = pytest.mark.filterwarnings("ignore:With .* part empty")


@pytest.mark.parametrize("kind", ["gpt2", "gpt_neox", "llama"])  # learned positions, and rotary ones
@pytest.mark.parametrize("prefix", [True, False])
def test_packed_rows_give_each_examples_own_loss_and_gradient(kitchen, tmp_path, kind, prefix):
    trainer = kitchen.trainer("Multitask", model=tiny.save(tmp_path, tiny.model(kind)), prefix=prefix)
    rows, model = trainer.batch(0), trainer.model.eval()
    packed = trainer.losses(rows)
    plain = torch.cat([plain_losses(model, *example, prefix=prefix) for row in rows for example in row])
    assert max(map(len, rows)) > 1 and torch.allclose(packed, plain, atol=1e-4)
    for ours, theirs in zip(
        *(torch.autograd.grad(x.mean(), model.parameters()) for x in (packed, plain)), strict=True
    ):
        assert torch.allclose(ours, theirs, atol=1e-4)


@pytest.mark.parametrize("kind", ["bloom", "mamba"])
def test_a_model_that_would_ignore_the_mask_is_refused(kitchen, tmp_path, refused, kind):
    with refused("custom attention mask", RuntimeError):
        kitchen.trainer("SpanCorruption", model=tiny.save(tmp_path, tiny.model(kind)))


@pytest.fixture(scope="module", params=[360, 400, 700], ids=["no spare rows", "too few", "enough"])
def adapted(request, kitchen, tmp_path_factory):
    """A run of span corruption, on a model whose embedding may have room for the new tokens."""
    vocabulary, tmp_path = request.param, tmp_path_factory.mktemp("adapted")
    base = tiny.save(tmp_path / "base", tiny.model(vocab_size=vocabulary))
    run = tmp_path / "run"
    grid = kitchen.train("SpanCorruption", run, model=base, steps=30, save_steps=30, seed=3)
    ds = evaluate(
        grid, SpanLoss(run / "validation.jsonl", sequence_length=48, seed=3), progress=False
    ).squeeze()
    return SimpleNamespace(base=base, run=run, grid=grid, dataset=ds)


def test_the_tokenizer_gains_a_separator_and_sentinels(adapted):
    tokenizer = adapted.grid[-1].tokenizer
    assert tokenizer.sep_token_id not in (None, tokenizer.eos_token_id)
    assert len(set(tokenizer.extra_special_tokens)) == 100 and len(tokenizer) == len(tiny.tokenizer()) + 101


def test_old_embeddings_are_kept_and_new_ones_all_differ(adapted):
    base, grid = adapted.base, adapted.grid
    old, new = (c.model.get_input_embeddings().weight for c in (LocalCheckpoints(base)[0], grid[0]))
    known = len(tiny.tokenizer())
    assert torch.equal(old[:known], new[:known]) and len(new[known:].unique(dim=0)) == len(new) - known


def test_an_adapted_model_is_scored_as_a_prefix_model(adapted):
    assert set(adapted.dataset["method"].values) == {"prefix"}


def test_span_corruption_lowers_the_span_loss(adapted):
    assert adapted.dataset["loss"][-1] < adapted.dataset["loss"][0] - 1


def test_the_logged_validation_loss_is_the_span_loss(adapted):
    expected = adapted.dataset["loss"].values
    assert list(logged(adapted.run, "validation/loss").values()) == pytest.approx(expected, abs=1e-4)


def test_adapting_again_adds_no_tokens(kitchen, adapted):
    again = kitchen.trainer("SpanCorruption", model=adapted.run / "checkpoint-30")
    assert again.tokenizer.get_vocab() == adapted.grid[-1].tokenizer.get_vocab()


@pytest.mark.parametrize("flat", [False, True])
def test_span_corruption_learns_from_token_files(kitchen, shared, tmp_path, flat):
    corpus_folder = shared / "corpora" / "megatron"
    corpus = corpus_folder / "meg-gpt2-openwebtext_text_document"
    documents, options = open_tokens(corpus).documents(), {}
    held_out = documents[990:].tokens
    if flat:
        documents.tokens[:10_000].astype("uint32").tofile(corpus := tmp_path / "flat.bin")
        held_out, options = documents.tokens[9900:10_000], {"token_dtype": "uint32"}
    words = GPT2Tokenizer(
        *(str(corpus_folder / f"gpt2-tiny-{name}") for name in ("vocab.json", "merges.txt"))
    )
    model = tiny.save(tmp_path / "base", tiny.model(vocab_size=len(words)), words)
    grid = kitchen.train(
        "SpanCorruption", tmp_path / "run", corpus=corpus, model=model, split=(99, 1, 0), **options
    )
    assert np.array_equal(open_tokens(tmp_path / "run" / "validation").tokens, held_out)
    loss = evaluate(
        grid, SpanLoss(tmp_path / "run" / "validation.idx", sequence_length=48), limit=20, progress=False
    )["loss"]
    assert loss.isel(step=-1) < loss.isel(step=0)


def test_multitask_learns_from_the_real_megatron_pair(kitchen, shared, tmp_path):
    model = tiny.save(tmp_path / "base", tiny.model("gpt2", vocab_size=250_880, n_embd=8))
    examples = shared / "corpora" / "megatron" / "ag_news_prompt"
    with pytest.warns(StepgridWarning, match=r"Skipping \d+ of 95 training examples"):
        grid = kitchen.train(
            "Multitask", tmp_path / "run", examples=examples, model=model, sequence_length=80, save_steps=8
        )
    ds = evaluate(grid, TargetLoss(tmp_path / "run" / "validation"), progress=False).squeeze()
    assert ds["n_items"][0] == 5 and ds["loss"][-1] < ds["loss"][0]


@pytest.mark.parametrize("prefix", [True, False])
def test_multitask_lowers_the_loss_that_target_loss_measures(kitchen, tmp_path, prefix):
    grid = kitchen.train("Multitask", tmp_path, prefix=prefix, steps=30, save_steps=30)
    ds = evaluate(grid, TargetLoss(tmp_path / "validation.jsonl"), progress=False).squeeze()
    assert (
        set(ds["method"].values) == {"prefix" if prefix else "causal"} and ds["loss"][-1] < ds["loss"][0] - 1
    )
    assert list(logged(tmp_path, "validation/loss").values()) == pytest.approx(ds["loss"].values, abs=1e-4)
    encode, last = tiny.tokenizer().encode, grid[-1].model
    pairs = [(encode(line), [*encode(f" {line.split()[0].lower()}"), 0]) for line in sentences(120)[114:]]
    plain = torch.cat([plain_losses(last, *pair, prefix=prefix) for pair in pairs]).mean().item()
    assert ds["loss"][-1] == pytest.approx(plain, abs=1e-4)
