"""The wiring of a CUDA cluster, which can be checked without a GPU."""

import os

import pytest
import torch
from dask.system import CPU_COUNT
from distributed import Client

from stepgrid import LocalCheckpoints, evaluate, local_cluster

from support.clusters import OPTIONS, listening


@pytest.fixture(scope="module")
def client():
    pytest.importorskip("dask_cuda")
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("DASK_CUDA_TEST_DISABLE_DEVICE_SPECIFIC", "1")
        options = {"CUDA_VISIBLE_DEVICES": "0,1", "device_memory_limit": None}
        options["env"] = {"LAB_SETTING": "on", "MKL_NUM_THREADS": "3"}
        with local_cluster(device="cuda", **options) as cluster, Client(cluster) as client:
            yield client


def test_the_cluster_is_dask_cudas(client):
    assert isinstance(client.cluster, pytest.importorskip("dask_cuda").LocalCUDACluster)


def test_each_worker_sees_another_gpu_first(client):
    assert set(client.run(os.getenv, "CUDA_VISIBLE_DEVICES").values()) == {"0,1", "1,0"}


def test_the_cluster_listens_only_on_loopback(client):
    assert listening() == {"127.0.0.1"}


def test_the_workers_have_the_environment_that_was_asked_for(client):
    assert set(client.run(os.getenv, "LAB_SETTING").values()) == {"on"}


def test_the_workers_share_out_the_cores(client):
    assert set(client.run(os.getenv, "OMP_NUM_THREADS").values()) == {str(max(1, CPU_COUNT // 2))}
    assert set(client.run(os.getenv, "MKL_NUM_THREADS").values()) == {"3"}


def test_dask_does_not_limit_the_workers_host_memory(client):
    assert not any(client.run(lambda dask_worker: dask_worker.memory_manager.memory_limit).values())


def test_a_sweep_finishes_on_it(client, run):
    on_cpus = LocalCheckpoints(run._specs[0].source.parent, device="cpu")
    assert (evaluate(on_cpus, "agreement", **OPTIONS)["status"] == "done").all()


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
@pytest.mark.filterwarnings("ignore:The worker at")
def test_its_workers_never_fall_back_to_the_cpu(client, run, refused):
    with refused("Every cell failed.*sees no such GPU"):
        evaluate(run, "agreement", **OPTIONS)
