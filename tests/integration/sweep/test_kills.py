"""Sweeps, compactions and merges whose processes are killed."""

import pytest
from distributed import Client

from stepgrid import local_cluster

from support import chaos, killed_housekeeping
from support.stand_in import stand_in_hub


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    """The stand-in hub, a cluster of two workers, and the Dataset of an undisturbed sweep."""
    with (
        stand_in_hub(tmp_path_factory.mktemp("home")) as hub,
        local_cluster(workers=2, device="cpu") as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield hub, client, chaos.publish(hub)


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    return killed_housekeeping.Scene(tmp_path_factory.mktemp("stores"))


@pytest.mark.parametrize(("seed", "victim"), list(enumerate(chaos.VICTIMS)), ids=chaos.VICTIMS)
def test_a_sweep_resumes_after_a_kill_with_nothing_lost(scene, tmp_path, seed, victim):
    hub, client, expected = scene
    assert chaos.one_round(seed, victim, hub, client, tmp_path / "out", expected) < len(chaos.STEPS)


@pytest.mark.parametrize("victim", killed_housekeeping.VICTIMS)
def test_housekeeping_loses_nothing_to_a_kill(stores, tmp_path, victim):
    moments = {stores.one_round(seed, victim, tmp_path / str(seed)) for seed in range(3)}
    assert len(moments) > 1
