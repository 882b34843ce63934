"""Devices and disks that do not work."""

import errno
import os

import pytest
import torch
from huggingface_hub import file_download

from stepgrid import StepgridWarning
from stepgrid.results import CellResult, CheckpointLabels, Provenance, TaskInfo
from stepgrid.sweep import visible_gpus
from stepgrid.sweep._sinks import WarningSink
from stepgrid.sweep._workload import JobResult

from support.tasks import sweep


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
