"""Sweeps whose processes are killed."""

import pytest
from distributed import Client

from stepgrid import local_cluster

from support import chaos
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


@pytest.mark.parametrize(("seed", "victim"), list(enumerate(chaos.VICTIMS)), ids=chaos.VICTIMS)
def test_a_sweep_resumes_after_a_kill_with_nothing_lost(scene, tmp_path, seed, victim):
    hub, client, expected = scene
    assert chaos.one_round(seed, hub, client, tmp_path / "out", expected)[0] == victim
