"""A cell's number is the same in any sweep. `benchmarks/differential.py` takes many more draws."""

import pytest
from distributed import Client

from stepgrid import local_cluster

from support.differential import Draw, World
from support.inside import SharedModel, runtime_model_pool


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    return World(tmp_path_factory.mktemp("world"))


@pytest.fixture(scope="module")
def client():
    with local_cluster(workers=2, device="cpu") as cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.mark.parametrize("seed", range(8))
def test_every_cell_is_as_it_is_alone(world, client, seed):
    assert Draw(world, seed).differences(client) == []


def model_without_its_config(patch):
    whole = runtime_model_pool._architecture
    patch.setattr(runtime_model_pool, "_architecture", lambda *own: whole(*own)[:5])


def tokenizer_without_its_files(patch):
    patch.setattr(SharedModel, "tokenizer_key", property(lambda shared: ("", shared.config.model_type)))


@pytest.mark.parametrize(
    ("spoil", "oddity"),
    [
        pytest.param(model_without_its_config, "another config", marks=pytest.mark.full),
        (tokenizer_without_its_files, "another tokenizer"),
    ],
)
def test_it_notices_a_field_that_is_missing_from_a_key(world, monkeypatch, spoil, oddity):
    draws = (Draw(world, seed) for seed in range(200))
    exposed = (draw for draw in draws if len(draw.runs) > 1 and oddity in [run.oddity for run in draw.runs])
    spoil(monkeypatch)
    assert any(draw.differences() for draw in exposed)
