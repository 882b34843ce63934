"""Span corruption and multitask fine-tuning. The rows' golden values are in test_corpora.py."""

import json
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import GPT2Tokenizer

from stepgrid import LocalCheckpoints, StepgridWarning, evaluate
from stepgrid.corpora._tokens import Documents, open_tokens
from stepgrid.measures import SpanLoss, TargetLoss
from stepgrid.recipes._prefix._shuffling import ShuffledWindows
from stepgrid.recipes._splits import Split

from support import tiny
from support.recipes import logged, sentences

pytestmark = pytest.mark.filterwarnings("ignore:With .* part empty")


def write(folder, name, documents):
    for file, data in Documents.of(documents).as_files(name).items():
        (folder / file).write_bytes(data)
    return folder / name


def plain_losses(model, inputs, targets, *, prefix=True):
    """One example alone, with every logit computed."""
    ids = torch.tensor([[*inputs, *targets]]).long()
    mask = torch.full((ids.shape[1],) * 2, -1e30).triu(1)
    mask[: len(inputs), : len(inputs)] *= not prefix
    logits = model(ids, attention_mask=mask[None, None]).logits[0, len(inputs) - 1 : -1]
    return torch.nn.functional.cross_entropy(logits, ids[0, len(inputs) :], reduction="none")


@given(st.integers(20, 500), st.tuples(st.integers(50, 99), st.integers(0, 50), st.integers(0, 50)))
def test_a_split_has_every_document_once(count, weights):
    documents = list(range(count))
    parts = [documents[part] for part in Split.of(count, weights, "document")]
    assert [d for part in parts for d in part] == documents
    assert all(abs(len(part) - count * w / sum(weights)) <= 2 for part, w in zip(parts, weights, strict=True))


def test_an_overshoot_comes_off_every_boundary_but_the_first():
    assert Split.of(11, (1, 1, 1), "document") == (slice(0, 3), slice(3, 7), slice(7, 11))
    with pytest.warns(StepgridWarning, match="leaves the validation part empty"):
        assert not Split.of(3, (95, 5, 0), "document").held_out


@given(st.lists(st.integers(0, 30), min_size=1, max_size=9), st.integers(1, 12), st.integers(1, 60))
def test_windows_equal_the_plain_method(sizes, length, rows):
    documents = [[100 * n + i for i in range(size)] for n, size in enumerate([15, *sizes])]
    tokens, epochs, generator = sum(map(len, documents)), 1, np.random.RandomState(7)
    while (epochs * tokens - 1) // length < rows:
        epochs += 1
    earlier, total = ((epochs - 1) * tokens - 1) // length, (epochs * tokens - 1) // length
    apart = epochs > 1 and rows - earlier < int(0.95 * ((tokens - 1) // length))
    copies = [list(range(len(documents))) * n for n in ([epochs - 1, 1] if apart else [epochs])]
    stream = [t for part in copies for d in generator.permutation(part) for t in documents[d]]
    ranges = [range(earlier), range(earlier, total)] if apart else [range(total)]
    order = [int(j) for part in ranges for j in generator.permutation(part)]
    windows = ShuffledWindows(Documents.of(documents), length, rows, 7)
    assert [windows[r].tolist() for r in range(rows)] == [
        stream[j * length :][: length + 1] for j in order[:rows]
    ]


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


@pytest.mark.parametrize("vocabulary", [360, 400, 700])  # no spare rows, too few, and enough
def test_an_adapted_model_is_saved_and_scored_as_a_prefix_model(kitchen, tmp_path, vocabulary):
    base = tiny.save(tmp_path / "base", tiny.model(vocab_size=vocabulary))
    run = tmp_path / "run"
    grid = kitchen.train("SpanCorruption", run, model=base, steps=30, save_steps=30, seed=3)
    tokenizer = grid[-1].tokenizer
    assert tokenizer.sep_token_id not in (None, tokenizer.eos_token_id)
    assert len(set(tokenizer.extra_special_tokens)) == 100 and len(tokenizer) == len(tiny.tokenizer()) + 101
    old, new = (c.model.get_input_embeddings().weight for c in (LocalCheckpoints(base)[0], grid[0]))
    known = len(tiny.tokenizer())
    assert torch.equal(old[:known], new[:known]) and len(new[known:].unique(dim=0)) == len(new) - known
    ds = evaluate(
        grid, SpanLoss(run / "validation.jsonl", sequence_length=48, seed=3), progress=False
    ).squeeze()
    assert set(ds["method"].values) == {"prefix"} and ds["loss"][-1] < ds["loss"][0] - 1
    assert list(logged(run, "validation/loss").values()) == pytest.approx(ds["loss"].values, abs=1e-4)
    again = kitchen.trainer("SpanCorruption", model=run / "checkpoint-30")
    assert again.tokenizer.get_vocab() == tokenizer.get_vocab()


@pytest.mark.parametrize("length", [48, 49, 64, 128])
def test_span_rows_are_shuffled_stable_and_never_of_validation_data(kitchen, tmp_path, length):
    documents = [[3 + n] * 40 for n in range(100)]
    trainer = kitchen.trainer(
        "SpanCorruption", corpus=write(tmp_path, "ids", documents), sequence_length=length, steps=60
    )
    batches = [trainer.batch(done) for done in range(60)]

    def words(rows):
        return {token for [(inputs, targets)] in rows for token in inputs + targets if token < 200}

    assert words(row for batch in batches for row in batch) == set(range(3, 98))
    assert words(trainer.validation_rows) <= set(range(98, 103)) and words(trainer.validation_rows)
    assert all(len(words(batch)) >= 4 for batch in batches) and batches[5] == trainer.batch(5)
    assert len(trainer.losses(batches[0])) == 4 * (trainer._lengths.targets + 1)  # no padding is scored
    assert sorted(path.name for path in tmp_path.iterdir()) == ["ids.bin", "ids.idx"]  # no cache to go stale


@pytest.mark.parametrize("flat", [False, True])
def test_span_corruption_from_token_files(kitchen, shared, tmp_path, flat):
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


def test_multitask_never_trains_on_validation_examples(kitchen, tmp_path):
    write(tmp_path, "pair_inputs_document", [[n] * (1 + n % 7) for n in range(100)])
    write(tmp_path, "pair_targets_document", [[n, 200] for n in range(100)])
    trainer = kitchen.trainer("Multitask", examples=tmp_path / "pair", split=(80, 10, 10))
    seen = [int(inputs[0]) for done in range(9) for row in trainer.batch(done) for inputs, _ in row]
    assert sorted(seen[:80]) == sorted(seen[80:160]) == list(range(80)) and seen[:80] != seen[80:160]
    assert [inputs[0] for row in trainer.validation_rows for inputs, _ in row] == list(range(80, 90))
    assert Counter(name.partition("_")[0] for name in trainer.held_out) == {"validation": 4, "test": 4}


def test_multitask_on_the_real_megatron_pair(kitchen, shared, tmp_path):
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


def test_target_loss_on_t5_and_on_long_inputs(run, tmp_path, refused):
    path, t5 = tmp_path / "pairs.jsonl", LocalCheckpoints(tiny.run(tmp_path / "t5", [1], "t5"))
    path.write_text(json.dumps({"prompt": "the cat " * 100 + "<eos>", "completion": "sat"}))
    inputs, labels = t5[0].tokenizer(["the cat " * 100 + "<eos>", "sat"], split_special_tokens=True)[
        "input_ids"
    ]
    expected = t5[0].model(torch.tensor([inputs]), labels=torch.tensor([[*labels, 0]])).loss.item()
    assert evaluate(t5, TargetLoss(path), progress=False)["loss"].item() == pytest.approx(expected, abs=1e-4)
    assert evaluate(run[:1], TargetLoss(path), progress=False)["n_truncated"].item() == 1
    path.write_text(json.dumps({"input": "sat", "target": "the cat " * 100}))
    with refused("target of example 0", RuntimeError):
        evaluate(run[:1], TargetLoss(path), progress=False)


def test_faulty_examples_are_refused(run, tmp_path, refused):
    (tmp_path / "pairs.csv").write_text("question,answer\na,b\n")
    with refused("needs the columns 'input' and 'target'"):
        evaluate(run, TargetLoss(tmp_path / "pairs.csv"))
    write(tmp_path, "pair_inputs_document", [[1], [2]])
    for targets, message in ([[1]], "2 inputs but 1 targets"), ([[1], []], "Example 1 .* empty"):
        write(tmp_path, "pair_targets_document", targets)
        with refused(message):
            evaluate(run, TargetLoss(tmp_path / "pair_targets_document.bin"))


def test_validation_data_that_fills_no_row_is_reported(kitchen):
    with pytest.warns(StepgridWarning, match="shorter than one row"):
        assert kitchen.trainer("SpanCorruption", split=(99, 1, 0)).validate() == {}
