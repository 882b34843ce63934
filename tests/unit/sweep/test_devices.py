"""Devices that do not work, or that a model does not fit on."""

import errno
import os

import pytest
import torch
from huggingface_hub import file_download

from stepgrid import StepgridWarning, evaluate, suite
from stepgrid.results import CellResult, CheckpointLabels, Provenance, TaskInfo
from stepgrid.sweep import visible_gpus
from stepgrid.sweep._sinks import WarningSink
from stepgrid.sweep._workload import JobResult
from stepgrid.weights import _devices

from support.tasks import sweep


@pytest.fixture
def params(run):
    return run[0].model.num_parameters()


def test_a_model_that_cannot_fit_is_refused_before_its_download(hub, published, params, monkeypatch, refused):
    monkeypatch.setattr(_devices, "memory_of", lambda _: 4 * params - 1)
    with refused("parameters of lab/tiny take .* in float32, but .* has .*dtype='bfloat16' would fit"):
        sweep(published())
    assert hub.downloads() == []
    assert (sweep(published(), dtype="bfloat16")["status"] == "done").all()


def test_a_model_that_just_fits_is_not_refused(published, params, monkeypatch):
    monkeypatch.setattr(_devices, "memory_of", lambda _: 4 * params)
    assert (sweep(published())["status"] == "done").all()


def test_a_suites_count_of_parameters_is_enough_to_refuse_it(hub, monkeypatch, refused):
    hub.publish("EleutherAI/pythia-12b", "step1000", {"model.safetensors": b"weights"})
    monkeypatch.setattr(_devices, "memory_of", lambda _: 16 * 10**9)
    with refused("11.8 billion parameters.*47.4 GB in float32.*16.0 GB.*not fit in bfloat16 either"):
        sweep(suite("pythia", size="12b", seed=0, step=1000))
    assert hub.downloads() == []


def test_a_function_that_need_not_load_the_model_is_not_refused(published, monkeypatch):
    monkeypatch.setattr(_devices, "memory_of", lambda _: 1)
    assert (evaluate(published(), lambda own: own.step, progress=False)["status"] == "done").all()


@pytest.mark.parametrize("kind", [OSError, RuntimeError], ids=["plain", "Xet"])
def test_a_disk_that_fills_up_is_named_and_not_tried_again(published, monkeypatch, refused, kind):
    calls = []

    def filling(*_, **__):
        calls.append(1)
        raise kind(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(file_download, "hf_hub_download", filling)
    with refused("The disk filled up.*HF_HOME or STEPGRID_SCRATCH", RuntimeError):
        sweep(published([2]))
    assert len(calls) == 1


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_a_gpu_that_is_listed_but_does_not_work_is_not_passed_over_in_silence(run, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    with pytest.warns(StepgridWarning, match="Scoring on the CPU. cuda:0 cannot be used"):
        assert (sweep(run)["status"] == "done").all()


def test_a_worker_on_its_cpu_among_workers_on_gpus_is_named(run):
    sink, spec = WarningSink(has_store=True), run._specs[0]
    results = [
        JobResult(spec, [CellResult(CheckpointLabels(*spec.labels), TaskInfo("t"), provenance=place)])
        for place in (Provenance(host="good", device="cuda:1"), Provenance(host="bare", device="cpu"))
    ]
    sink.receive(results[0])
    with pytest.warns(StepgridWarning, match="A worker on bare has no GPU"):
        sink.receive(results[1])


@pytest.mark.parametrize(
    ("named", "torch_counts", "expected"),
    [("MIG-a,MIG-b,MIG-c", 1, 3), ("MIG-a,MIG-b", 0, 0), ("0,1,7", 2, 2), ("", 0, 0)],
)
def test_each_mig_slice_counts_as_a_gpu(monkeypatch, named, torch_counts, expected):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", named)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: torch_counts)
    assert visible_gpus() == expected
