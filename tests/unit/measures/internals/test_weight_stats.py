"""Statistics of a model's weights."""

import numpy as np
import pytest
import torch

from stepgrid import LocalCheckpoints, StepgridWarning, evaluate, open_arrays, open_items
from stepgrid.measures import WeightStats

from support import tiny


@pytest.fixture(scope="module")
def model():
    """Its head has four singular values of 3, and no others."""
    model = tiny.model()
    model.lm_head.weight.data = torch.eye(tiny.VOCABULARY, 32) * torch.tensor([3.0] * 4 + [0] * 28)
    return model


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("weights")


@pytest.fixture(scope="module")
def dataset(model, folder):
    return evaluate(LocalCheckpoints(tiny.save(folder / "m", model)), WeightStats(), folder / "out")


@pytest.fixture(scope="module")
def items(dataset, folder):
    return open_items(folder / "out").compute().set_index("matrix")


def test_a_planted_matrix_has_its_norms_and_rank(items):
    assert items.loc[
        "lm_head.weight", ["weight_norm", "spectral_norm", "effective_rank"]
    ].tolist() == pytest.approx([6, 3, 4])


def test_the_effective_rank_follows_its_definition(model, items):
    shares = np.linalg.svd(model.gpt_neox.embed_in.weight.detach(), compute_uv=False)
    shares /= shares.sum()
    assert items["effective_rank"].iloc[0] == pytest.approx(
        np.exp(-(shares * np.log(shares)).sum()), rel=1e-5
    )


def test_the_cells_norm_is_of_all_the_weights(model, dataset):
    assert dataset["weight_norm"].item() == pytest.approx(
        torch.cat([p.ravel() for p in model.parameters()]).norm().item(), rel=1e-5
    )


def test_the_cells_rank_is_the_mean_of_the_matrices(dataset, items):
    assert dataset["effective_rank"].item() == pytest.approx(items["effective_rank"].mean())


def test_a_run_that_does_not_descend_from_its_first_step_has_cosines_near_0(tmp_path, out):
    first, trained = tiny.model(seed=0), tiny.model(seed=0)
    for weight in trained.parameters():
        weight.data *= 3
    for step, own in enumerate([first, trained, tiny.model(seed=1)]):
        tiny.save(tmp_path / f"run/checkpoint-{step}", own)
    dataset = evaluate(LocalCheckpoints(tmp_path / "run"), WeightStats(reference="first"), out).squeeze()
    np.testing.assert_allclose(dataset["cosine"], [1, 1, 0], atol=0.03)
    np.testing.assert_allclose(dataset["distance"][:2], [0, 2 * dataset["weight_norm"][0]], rtol=1e-6)
    items = open_items(out, step=1).compute()
    np.testing.assert_allclose(items["distance"], items["weight_norm"] * 2 / 3, rtol=1e-6)
    cosines = open_arrays(out, "weights")["cosine"].squeeze().sel(step=1).to_series()
    assert cosines.to_dict() == pytest.approx(dict.fromkeys(items["matrix"], 1))


def test_a_reference_is_a_setting_even_when_it_is_the_last(run, out):
    evaluate(run, WeightStats(), out)
    evaluate(run, WeightStats(reference="last"), out)
    assert set(open_items(out).compute()["task"]) == {"weights", "weights[reference=last]"}


def test_matrices_that_have_grown_are_left_out_with_a_warning(run_of):
    with pytest.warns(StepgridWarning, match="lacks transformer.wte.weight in that shape"):
        dataset = evaluate(run_of("gpt2"), WeightStats(reference=run_of("gpt2", vocab_size=720)[0]))
    assert dataset["cosine"].notnull().all()


def test_a_reference_of_another_architecture_is_refused(run_of, refused):
    with refused("Choose a reference of the same architecture"):
        evaluate(run_of("gpt2"), WeightStats(reference=run_of("llama")[0]))
