"""CKA, KL and agreement with a reference."""

import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from stepgrid import LocalCheckpoints, StepgridWarning, evaluate
from stepgrid.measures import Similarity, TextLoss
from stepgrid.measures.internals._similarity import LayerPair
from stepgrid.scoring.states import _reading

from support import internals, tiny


def cka(x, y, *, debiased, batches=1):
    pair = LayerPair()
    for parts in zip(*(torch.tensor(own, dtype=torch.float64).chunk(batches) for own in (x, y)), strict=True):
        pair.add(*parts)
    return pair.cka(debiased=debiased)


def test_the_worked_example():
    x = [[1, 0], [0, 1], [1, 1], [2, 0], [0, 3], [1, 2]]
    y = [[1, 2, 0], [0, 1, 1], [2, 2, 1], [3, 1, 0], [0, 0, 2], [1, 1, 3]]
    assert cka(x, y, debiased=False) == pytest.approx(0.8461650834, abs=1e-10)
    assert cka(x, y, debiased=True) == pytest.approx(0.8392556769, abs=1e-10)


def test_independent_noise_looks_alike_only_to_plain_cka():
    x, y = np.random.default_rng(0).normal(size=(2, 256, 768))
    assert cka(x, y, debiased=False) == pytest.approx(0.745, abs=0.01)
    assert cka(x, y, debiased=True) == pytest.approx(0, abs=0.02)


@given(st.integers(0, 99), st.integers(8, 40), st.integers(1, 7), st.booleans())
def test_cka_from_sums_is_that_of_gram_matrices_however_rows_are_moved(seed, rows, batches, debiased):
    chance = np.random.default_rng(seed)
    x, y = chance.normal(size=(rows, 5)), chance.normal(size=(rows, 9))
    moved = 30 * x @ np.linalg.qr(chance.normal(size=(5, 5)))[0] + 1e6
    expected = internals.cka(x, y, debiased=debiased)
    assert cka(moved, y, debiased=debiased, batches=batches) == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize(("debiased", "pooling"), [(True, "tokens"), (False, "mean")])
@pytest.mark.parametrize("kind", internals.ARCHITECTURES)
def test_cka_equals_a_plain_loop(kind, debiased, pooling, run_of, text, documents, out):
    grid, measure = run_of(kind), Similarity(text, debiased=debiased, pooling=pooling, sequence_length=16)
    metrics, arrays = internals.measured(grid, measure, out)
    first, last = (internals.states_of(checkpoint, documents, 16, pooling) for checkpoint in grid)
    expected = [internals.cka(x, y, debiased=debiased) for x, y in zip(first, last, strict=True)]
    np.testing.assert_allclose(arrays["cka"], [expected, [1, 1, 1]], atol=1e-5)
    np.testing.assert_allclose(metrics["cka"], [np.mean(expected), 1], atol=1e-5)
    assert ("kl" in metrics) == (kind != "bert")


@pytest.mark.parametrize("kind", ["gpt_neox", "gemma2", "cohere", "opt", "mamba"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])  # Only float32 has a fused head.
def test_kl_and_agreement_equal_a_plain_loop(kind, dtype, run_of, text, documents, out):
    grid = run_of(kind)
    metrics, _ = internals.measured(grid, Similarity(text, sequence_length=16), out, dtype=dtype)
    q, p = (internals.logprobs_of(checkpoint, documents, 16)[0] for checkpoint in grid)
    np.testing.assert_allclose(metrics["kl"], [internals.kl(p, q), 0], atol=2e-6, rtol=1e-5)
    np.testing.assert_allclose(metrics["top1_agreement"], [(p.argmax(1) == q.argmax(1)).mean(), 1])


def test_sizes_are_compared_at_the_same_share_of_their_depth(run_of, text, documents, out):
    small, large = run_of("gpt_neox"), run_of("gpt_neox", hidden_size=48, num_hidden_layers=4)[1]
    metrics, arrays = internals.measured(small, Similarity(text, large, sequence_length=16), out)
    theirs, p = internals.states_of(large, documents, 16), internals.logprobs_of(large, documents, 16)[0]
    for number, checkpoint in enumerate(small):
        pairs = zip(internals.states_of(checkpoint, documents, 16), theirs[::2], strict=True)
        np.testing.assert_allclose(
            arrays["cka"][number], [internals.cka(*own, debiased=True) for own in pairs], atol=1e-5
        )
        expected = internals.kl(p, internals.logprobs_of(checkpoint, documents, 16)[0])
        assert metrics["kl"][number] == pytest.approx(expected, rel=1e-5)


def test_heads_that_are_padded_differently_give_only_cka(run_of, text):
    with pytest.warns(StepgridWarning, match="Similarity gives only CKA"):
        dataset = evaluate(run_of("gpt2"), Similarity(text, run_of("gpt2", vocab_size=720)[0]))
    assert dataset["cka"].notnull().all()
    assert "kl" not in dataset


@pytest.mark.filterwarnings("ignore::stepgrid.StepgridWarning")
def test_another_vocabulary_fails_only_the_cells_that_compare_with_it(tmp_path, text):
    tiny.run(tmp_path, [0], words=tiny.tokenizer(size=300))
    cells = evaluate(
        LocalCheckpoints(tiny.run(tmp_path, [1, 2])), [Similarity(text), TextLoss(text)]
    ).squeeze()
    assert cells["status"].values.tolist() == [["failed", "done"], ["done", "done"], ["done", "done"]]
    assert "differ, so the two would read a text as different tokens" in cells["error"].values[0, 0]


def test_a_reference_with_a_shorter_context_asks_for_a_sequence_length(run_of, tmp_path, refused):
    (tmp_path / "long.txt").write_text(tiny.TEXT * 3)
    with refused("takes at most 32. Give a sequence_length below that"):
        evaluate(run_of("gpt2"), Similarity(tmp_path / "long.txt", run_of("gpt2", n_positions=32)[0]))


@pytest.fixture
def windows_read(monkeypatch):
    counts, read_batch = [], _reading._read_batch
    monkeypatch.setattr(
        _reading,
        "_read_batch",
        lambda scorer, windows, lens: counts.append(len(windows)) or read_batch(scorer, windows, lens),
    )
    return counts


def test_a_reference_reads_the_text_once_and_leaves_no_file(run, text, windows_read, tmp_path, monkeypatch):
    monkeypatch.setenv("STEPGRID_SCRATCH", str(tmp_path))
    evaluate(run, Similarity(text))
    assert sum(windows_read) == 4 * (len(run) + 1)
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and path.stat().st_size]


@pytest.mark.parametrize("short_of", ["budget", "disk"])
def test_without_room_on_disk_it_reads_again_for_the_same_numbers(
    short_of, run, text, windows_read, monkeypatch
):
    expected = evaluate(run, Similarity(text))
    windows_read.clear()
    if short_of == "disk":
        usage = shutil.disk_usage(".")
        monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=1000))
    found = evaluate(run, Similarity(text), disk_budget="1GB" if short_of == "budget" else None)
    assert sum(windows_read) == 4 * 2 * len(run)
    for name in "cka", "kl":
        np.testing.assert_allclose(found[name], expected[name], atol=1e-6)
