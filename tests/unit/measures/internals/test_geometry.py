"""The geometry of each layer's states."""

import numpy as np
import pytest
import torch

from stepgrid import LocalCheckpoints, StepgridWarning, evaluate
from stepgrid.measures import Geometry
from stepgrid.measures.internals._geometry import _Cloud

from support import internals, tiny
from support.measures import seen_by_measure

pytestmark = pytest.mark.filterwarnings("ignore:The spectral slope needs over 100 features")


def statistics_of(rows, batches=3):
    cloud = _Cloud()
    for batch in torch.tensor(rows).chunk(batches):
        cloud.add(batch)
    return cloud.statistics()


@pytest.mark.parametrize("pooling", ["tokens", "last", "mean"])
@pytest.mark.parametrize("kind", internals.ARCHITECTURES)
def test_geometry_equals_a_plain_loop(kind, pooling, run_of, text, documents, out):
    grid = run_of(kind)[:1]
    metrics, arrays = internals.measured(grid, Geometry(text, pooling=pooling, sequence_length=16), out)
    states = internals.states_of(grid[0], documents, 16, pooling)
    expected = list(map(internals.geometry, states))
    assert metrics["n_items"] == len(states[0])
    for name, last in expected[-1].items():
        np.testing.assert_allclose(arrays[name][0], [layer[name] for layer in expected], 1e-4, 1e-6)
        assert metrics[name] == pytest.approx(last, rel=1e-4, abs=1e-6)


def test_the_slope_is_weighted_by_the_inverse_of_the_rank():
    rows = np.random.default_rng(0).normal(size=(400, 130)) * np.exp(-np.arange(130) / 30)
    ranks = np.arange(12, 101)
    x, y = np.log(ranks), np.log(np.linalg.svd(rows - rows.mean(0), compute_uv=False)[11:100] ** 2)
    covariance = np.cov(x, y, aweights=1 / ranks)
    assert statistics_of(rows)["spectral_slope"] == pytest.approx(-covariance[0, 1] / covariance[0, 0])


def test_states_that_span_too_few_dimensions_have_no_slope():
    rows = np.random.default_rng(0).normal(size=(60, 130)).repeat(5, 0)
    assert np.isnan(statistics_of(rows)["spectral_slope"])


def test_a_huge_mean_costs_no_precision():
    rows = np.random.default_rng(0).normal(size=(200, 8))
    assert statistics_of(rows + 1e8)["rankme"] == pytest.approx(statistics_of(rows)["rankme"], rel=1e-7)


def test_equal_rows_have_rank_0_and_anisotropy_1():
    found = statistics_of(np.full((9, 4), 0.1))
    assert (found["effective_rank"], found["rankme"], found["anisotropy"]) == pytest.approx((0, 0, 1))


def test_a_tokenizers_own_bos_is_left_out_like_the_start_token(tmp_path, text, documents):
    words = tiny.tokenizer(bos=True)
    dataset = evaluate(
        LocalCheckpoints(tiny.run(tmp_path, [1], "llama", words)), Geometry(text, sequence_length=16)
    )
    assert dataset["n_items"].item() == sum(len(words.tokenize(document)) for document in documents)


def test_a_window_as_long_as_the_model_takes_lacks_only_its_last_state(run_of, tmp_path):
    grid = run_of("gpt2")[:1]
    (tmp_path / "long.txt").write_text(long := tiny.TEXT * 6)
    n_tokens = len(grid[0].tokenizer.encode(long))
    assert evaluate(grid, Geometry(tmp_path / "long.txt"))["n_items"].item() == n_tokens - -(-n_tokens // 128)


def test_an_encoder_decoder_gives_its_encoders_layers(run_of, text, out):
    _, arrays = internals.measured(run_of("t5")[:1], Geometry(text), out)
    assert (arrays["effective_rank"] > 1).values.tolist() == [[True] * 3]


def test_a_narrow_model_has_no_slope_and_says_so(run_of, text):
    with pytest.warns(StepgridWarning, match="needs over 100 features"):
        assert "spectral_slope" not in evaluate(run_of("gpt2")[:1], Geometry(text))


@pytest.mark.parametrize(
    ("pooling", "message"),
    [("tokens", "101 tokens.*Give more text"), ("last", "101 windows.*pooling='tokens'")],
)
def test_too_little_text_is_refused_before_a_model_is_loaded(
    pooling, message, run_of, tmp_path, loads, refused
):
    (tmp_path / "short.txt").write_text("The cat sat.")
    with refused(f"The spectral slope needs at least {message}"):
        evaluate(run_of("gpt2", n_embd=128)[:1], Geometry(tmp_path / "short.txt", pooling=pooling))
    assert loads == []


@pytest.mark.parametrize("kind", ["mamba", "rwkv"])
def test_layer_0_is_the_embeddings_even_where_transformers_leaves_them_out(
    kind, text, documents, tmp_path, out, monkeypatch
):
    monkeypatch.setitem(tiny.CONFIGS, "rwkv", {"hidden_size": 32, "num_hidden_layers": 2})
    grid = LocalCheckpoints(tiny.run(tmp_path / "run", [1], kind))
    _, arrays = internals.measured(grid, Geometry(text), out)
    table = grid[0].model.get_input_embeddings().weight.detach().double().numpy()
    embeddings = table[np.concatenate([grid[0].tokenizer.encode(own) for own in documents])]
    assert arrays.sizes["layer"] == 3
    assert arrays["rankme"][0, 0] == pytest.approx(internals.geometry(embeddings)["rankme"], rel=1e-5)
    from_layers = seen_by_measure(grid, lambda checkpoint: next(checkpoint.layers([[5, 6]])).hidden_states[0])
    np.testing.assert_allclose(from_layers[0], table[5:7])
