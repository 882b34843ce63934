"""Statistics of a model's weights."""

import numpy as np
import pytest
import torch

from stepgrid import LocalCheckpoints, evaluate, open_items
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
