"""The wiring of a CUDA cluster, which can be checked without a GPU."""

import os

import pytest
from distributed import Client

from stepgrid import evaluate, local_cluster

from support.clusters import OPTIONS, listening


@pytest.fixture(scope="module")
def client():
    pytest.importorskip("dask_cuda")
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("DASK_CUDA_TEST_DISABLE_DEVICE_SPECIFIC", "1")
        options = {"CUDA_VISIBLE_DEVICES": "0,1", "device_memory_limit": None}
        with local_cluster(device="cuda", **options) as cluster, Client(cluster) as client:
            yield client


def test_the_cluster_is_dask_cudas(client):
    assert isinstance(client.cluster, pytest.importorskip("dask_cuda").LocalCUDACluster)


def test_each_worker_sees_another_gpu_first(client):
    assert set(client.run(os.getenv, "CUDA_VISIBLE_DEVICES").values()) == {"0,1", "1,0"}


def test_the_cluster_listens_only_on_loopback(client):
    assert listening() == {"127.0.0.1"}


def test_a_sweep_finishes_on_it(client, run):
    assert (evaluate(run, "agreement", **OPTIONS)["status"] == "done").all()
