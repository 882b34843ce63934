"""Whole models on the cuda back end, and its guard against planted faults."""

import copy

import numpy as np
import pytest
import torch

from stepgrid.scoring import (
    CausalScorer,
    Decoding,
    NotFiniteError,
    StoredWeight,
    choose_backend,
    generate,
    read_windows,
    windows_of_requests,
)
from stepgrid.scoring.likelihood import _scorer

from support import tiny
from support.cuda import DEVICE, RecordedGraph, cuda_scorer, stand_in_for_graphs
from support.scoring import assert_plain, questions, written_alone

pytest.importorskip("triton")

from stepgrid.scoring.backends import _cuda, _cuda_graphs, _cuda_head, _cuda_products

PROMPTS = [[5, 6], [7, 8, 9, 10], [7, 8, 9, 11], [30]]
SMALL = {"vocab_size": 128, "num_hidden_layers": 1}  # The interpreter is slow.
with_stand_in = pytest.mark.skipif(DEVICE.type == "cuda", reason="there are real graphs")


def pair(kind="gpt_neox", stored=torch.float16, dtype="float32", **changes):
    """A scorer, and a plain model with its weights."""
    plain = tiny.model(kind, **changes)
    for weight in plain.parameters():
        weight.data = weight.data.to(stored).float()
    return cuda_scorer(copy.deepcopy(plain), dtype), plain


@pytest.fixture
def graphs(monkeypatch):
    if DEVICE.type == "cpu":
        stand_in_for_graphs(monkeypatch)


@pytest.mark.parametrize(
    ("kind", "stored"),
    [
        ("gpt_neox", torch.float16),
        ("gpt2", torch.float16),
        ("llama", torch.bfloat16),
        ("opt", torch.float32),
        ("gemma2", torch.bfloat16),
        ("bloom", torch.float16),
        ("mamba", torch.float16),
    ],
)
def test_each_architecture_equals_a_plain_pass(kind, stored):
    scorer, plain = pair(kind, stored)
    assert_plain(scorer, questions(5), model=plain)
    assert scorer.reasons == [] and scorer.backend.name == "cuda"
    narrow = [own.source.dtype.itemsize for own in scorer.model.parameters() if isinstance(own, StoredWeight)]
    assert set(narrow) == (set() if stored == torch.float32 else {2})


def test_trees_get_no_mask_unless_the_model_needs_its_own_attention(monkeypatch):
    (usual, _), (capped, _), masks = pair(), pair("gemma2"), []
    tree_mask = _scorer.tree_mask
    monkeypatch.setattr(_scorer, "tree_mask", lambda *given: masks.append(1) or tree_mask(*given))
    usual._score_all(usual.plan(questions(3)))
    assert masks == []
    capped._score_all(capped.plan(questions(3)))
    assert masks


@pytest.mark.parametrize("dtype", ["mixed", "float16", "bfloat16"])
def test_every_precision_keeps_the_fast_paths(dtype):
    model = tiny.model()
    scorer = cuda_scorer(copy.deepcopy(model).to(getattr(torch, dtype, torch.float32)), dtype)
    plan = scorer.plan(questions(5))
    error = np.abs(scorer.score(plan).logprobs - CausalScorer(model, 128).score(plan).logprobs).mean()
    assert 1e-5 < error < (0.03 if dtype == "bfloat16" else 0.003)
    assert scorer.reasons == [] and scorer.may_skip_tree_mask
    assert isinstance(scorer.softmax, _cuda_head.SplitSoftmax)


def test_states_far_beyond_float16_do_not_overflow():
    plain = tiny.model()
    for layer in plain.gpt_neox.layers:
        layer.mlp.dense_h_to_4h.weight.data *= 1e6
        layer.mlp.dense_4h_to_h.weight.data /= 1e6
    scorer = cuda_scorer(copy.deepcopy(plain))
    assert_plain(scorer, questions(3), model=plain)
    assert scorer.reasons == []


@pytest.mark.parametrize("options", [{"do_sample": False}, {"do_sample": True}], ids=["greedy", "sampled"])
def test_replayed_graphs_write_what_transformers_writes(graphs, options):
    scorer, plain = pair("llama", **SMALL)
    decoding = Decoding(9, 0, lambda row: len(row) > 5 and row[-1] % 3 == 0, options, 3)
    assert generate(scorer, PROMPTS * 2, decoding) == written_alone(plain, PROMPTS * 2, decoding)
    assert scorer.reasons == []
    assert DEVICE.type == "cuda" or RecordedGraph.replays >= 4


@with_stand_in
def test_a_model_that_waits_for_the_device_generates_without_graphs(graphs):
    scorer, plain = pair(**SMALL)
    scorer.model.gpt_neox.final_layer_norm.register_forward_hook(lambda _, x, y: y + 0 * y.sum().item())
    decoding = Decoding(5, 0, lambda _: False, {"do_sample": False}, 3)
    assert generate(scorer, PROMPTS, decoding) == written_alone(plain, PROMPTS, decoding)
    assert scorer.reasons == [] and RecordedGraph.replays == 0


def spoil(owner, name, change):
    def plant(monkeypatch):
        usual = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given, **options: change(usual(*given, **options)))

    return plant


def only_in_large_batches(product):
    product[200:] *= 1.01
    return product


def fail(_):
    raise RuntimeError("PTX assembly aborted")


FAULTS = {
    "a lost low part": (spoil(_cuda, "split", lambda own: own._replace(low=None)), "differs"),
    "a wrong end of a large batch": (spoil(_cuda, "multiply", only_in_large_batches), "differs"),
    "wrong attention": (spoil(_cuda, "attend_in_trees", lambda own: own.roll(1, 1)), "differs"),
    "a wrong sum": (
        spoil(_cuda_head.Summary, "of_segments", lambda own: own._replace(log_sums=own.log_sums + 1e-3)),
        "differs",
    ),
    "a wrong argmax": (
        spoil(_cuda_head.Summary, "of_segments", lambda own: own._replace(argmaxes=own.argmaxes ^ 1)),
        "NaN",
    ),
    "an overflow": (spoil(_cuda, "multiply", lambda own: own * torch.inf), "NaN"),
    "a kernel that fails": (spoil(_cuda_products, "launch", fail), "PTX assembly aborted"),
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_gives_way_to_the_reference(monkeypatch, fault):
    (scorer, plain), (plant, reason) = pair(num_hidden_layers=1), FAULTS[fault]
    plant(monkeypatch)
    assert_plain(scorer, questions(30), model=plain)
    assert scorer.backend.name == "reference"
    assert len(scorer.reasons) == 1 and reason in scorer.reasons[0]


def test_a_fault_is_caught_in_mixed_too(monkeypatch):
    scorer, plain = pair(dtype="mixed")
    spoil(_cuda, "multiply", lambda own: own * 1.05)(monkeypatch)
    assert_plain(scorer, questions(4), atol=0.01, model=plain)
    assert scorer.backend.name == "reference" and scorer.backend.is_mixed


def test_a_graph_that_reads_stale_inputs_gives_way_to_the_reference(graphs, monkeypatch):
    scorer, plain = pair(**SMALL)
    spoil(_cuda_graphs, "_Captured", lambda own: own._replace(inputs=copy.deepcopy(own.inputs)))(monkeypatch)
    decoding = Decoding(8, 0, lambda _: False, {"do_sample": False}, 3)
    assert generate(scorer, PROMPTS, decoding) == written_alone(plain, PROMPTS, decoding)
    assert "differs" in scorer.reasons[0]


@pytest.mark.parametrize("fault", [None, "a lost low part"])
def test_reading_a_text_is_guarded_too(monkeypatch, fault):
    scorer, plain = pair()
    if fault:
        FAULTS[fault][0](monkeypatch)
    windows = windows_of_requests([([1], list(range(n, n + 40))) for n in (2, 90)], [0, 1], [])
    [found], [expected] = (
        read_windows(own, windows, with_states=True) for own in (scorer, CausalScorer(plain, 128))
    )
    torch.testing.assert_close(found.states[-1].cpu(), expected.states[-1], atol=2e-5, rtol=0)
    torch.testing.assert_close(
        found.predictions.logprobs.cpu(), expected.predictions.logprobs, atol=2e-5, rtol=0
    )
    assert len(scorer.reasons) == bool(fault)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_model_that_has_diverged_still_gives_no_number():
    scorer, _ = pair(num_hidden_layers=1)
    scorer.model.gpt_neox.final_layer_norm.bias.data[0] = torch.nan
    with pytest.raises(NotFiniteError):
        scorer.score(scorer.plan(questions(2)))


@pytest.mark.parametrize(("capability", "name"), [((7, 5), "reference"), ((8, 0), "cuda"), ((9, 0), "cuda")])
def test_it_is_the_default_on_a_gpu_that_can_run_it(monkeypatch, capability, name):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    chosen = [choose_backend(torch.device("cuda:0"), dtype) for dtype in ("float32", "bfloat16", "float64")]
    assert [own.name for own in chosen] == [name, name, "reference"]
    assert all(own.takes_shortcuts for own in chosen)
