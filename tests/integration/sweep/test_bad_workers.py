"""Sweeps on two worker processes, one of which is faulty or hung."""

import ctypes
import os
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
from distributed import Client

from stepgrid import LocalCheckpoints, StepgridWarning, evaluate, local_cluster, open_results
from stepgrid.measures import Description, Measure

from support import lab
from support.inside import cluster_supervision, worker_activity
from support.stand_in import publish_tiny, stand_in_hub

# Each is run on a worker. The check of a device is the same for a CPU as for a GPU.
NO_GPU = (
    "import stepgrid.weights._devices as d; fault = d, '_use', lambda _: d.torch.ones(1, device='cuda:99')"
)
FULL_DISK = "import shutil as s; fault = s, 'disk_usage', lambda _: s._ntuple_diskusage(10**9, 10**9, 0)"
LITTLE_MEMORY = "import stepgrid.runtime._memory as d; fault = d, 'memory_of', lambda *_: 1000"
NO_MOUNT = """
import stepgrid.weights._fetch as f, dataclasses, pathlib
def elsewhere(location, role, real=f.local_files):
    return real(dataclasses.replace(location, source=pathlib.Path("/unmounted", location.source.name)), role)
fault = f, "local_files", elsewhere
"""
NO_PACKAGE = "import sys; fault = sys, 'modules', sys.modules; patch.setitem(sys.modules, 'colorsys', None)"


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    with stand_in_hub(tmp_path_factory.mktemp("home")) as server:
        yield server


@pytest.fixture(scope="module")
def cluster_client(hub):
    with local_cluster(workers=2, device="cpu") as cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture
def client(cluster_client, monkeypatch):
    monkeypatch.setattr(cluster_supervision, "LONG_JOB", 1)
    monkeypatch.setattr(cluster_supervision, "GRACE", 2)
    monkeypatch.setitem(worker_activity.SLOW_AFTER, "with others like it", 2)
    cluster_client.wait_for_workers(2)
    cluster_client.run(exec, "import stepgrid.sweep.worker._job, stepgrid.weights._loading")
    return cluster_client


@pytest.fixture
def grid(tmp_path):
    return LocalCheckpoints(lab.new_run(tmp_path / "run", range(1, 21)))


@contextmanager
def faulty(client, fault, count=1):
    def apply(dask_worker):
        dask_worker.patch = pytest.MonkeyPatch()
        exec(fault, names := {"patch": dask_worker.patch})
        dask_worker.patch.setattr(*names["fault"])
        vars(dask_worker).pop("stepgrid_state", None)  # It remembers that its device worked.
        dask_worker.metrics.pop("stepgrid", None)

    addresses = sorted(client.nthreads())[:count]
    client.run(apply, workers=addresses)
    try:
        yield addresses[0]
    finally:
        client.run(lambda dask_worker: dask_worker.patch.undo(), workers=addresses)


def swept(client, *arguments, **options):
    """The Dataset, and all that was warned of."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", StepgridWarning)
        dataset = evaluate(*arguments, client=client, progress=False, **options).squeeze(
            ["family", "size", "seed"]
        )
    return dataset, "\n".join(str(each.message) for each in caught)


def test_a_worker_with_no_usable_gpu_is_set_aside(client, grid):
    with faulty(client, NO_GPU) as address:
        dataset, warned = swept(client, grid, lambda _: os.getpid())
    assert set(dataset["value"].values.flat) == set(client.run(os.getpid).values()) - {
        client.run(os.getpid)[address]
    }
    assert warned.count(f"The worker at {address}") == 1
    assert "is set aside" in warned


def test_a_worker_with_a_full_disk_is_set_aside(client, hub):
    with faulty(client, FULL_DISK) as address:
        dataset, warned = swept(
            client, publish_tiny(hub, range(2, 10), clean_cache=True), lambda own: own.step
        )
    assert (dataset["status"] == "done").all()
    assert address in warned
    assert "STEPGRID_SCRATCH" in warned


def needs_a_package(checkpoint):
    import colorsys

    return colorsys.ONE_THIRD


@pytest.mark.parametrize(("fault", "lack"), [(NO_MOUNT, "does not exist here"), (NO_PACKAGE, "colorsys")])
def test_a_worker_that_lacks_the_files_or_a_package_is_set_aside(client, grid, fault, lack):
    with faulty(client, fault) as address:
        dataset, warned = swept(client, grid, needs_a_package)
    assert (dataset["status"] == "done").all()
    assert warned.count(f"The worker at {address} is set aside") == 1
    assert lack in warned


def test_what_every_worker_lacks_sets_none_aside(client, grid):
    with faulty(client, NO_PACKAGE, count=2):
        dataset, warned = swept(client, grid, {"needs": needs_a_package, "step": lambda own: own.step})
    assert dataset["status"].to_pandas().drop_duplicates().values.tolist() == [["failed", "done"]]
    assert "set aside" not in warned


def test_a_model_goes_to_the_worker_that_it_fits_on(client, hub):
    with faulty(client, LITTLE_MEMORY):
        dataset, warned = swept(
            client, publish_tiny(hub, range(2, 6), clean_cache=True), "agreement", limit=2
        )
    assert (dataset["status"] == "done").all()
    assert not warned


def test_if_every_worker_is_faulty_the_cells_fail_with_the_reason(client, grid, refused):
    with faulty(client, NO_GPU, count=2), refused("Every cell failed.*cpu cannot be used"):
        swept(client, grid, lambda own: own.step)


def test_a_rate_limit_on_a_worker_is_announced_to_the_caller_during_the_wait(client, hub):
    grid = publish_tiny(hub, [77], clean_cache=True)
    hub.fail("revision/step77", 429, 1, {"Retry-After": "300"})
    with lab.unwarned(), pytest.raises(StepgridWarning, match="HF_TOKEN"):
        evaluate(grid, lambda own: own.step, client=client, progress=False)


def test_a_task_that_breaks_every_gpu_costs_only_its_own_cell(client, grid):
    def breaking(checkpoint):
        if checkpoint.step == 3:
            exec(NO_GPU, names := {})
            setattr(*names["fault"])
            raise RuntimeError("CUDA error: device-side assert triggered")
        return 1

    class Before(Measure):
        """It holds back the result of the job that broke a GPU, so that other jobs report that first."""

        def describe(self):
            return Description(grades_anywhere=True)

        def run(self, checkpoint):
            return checkpoint.step

        def grade(self, step):
            time.sleep(3 * (step == 3))
            return 0

    dataset, warned = swept(client, grid, {"before": Before(), "breaking": breaking, "after": lambda _: 2})
    assert (dataset["status"] != "done").sum() == 1
    assert "broke the GPU" in (error := dataset["error"].sel(step=3, task="breaking").item())
    assert "device-side assert" in error
    assert warned.count("is being restarted") == 2


def hanging_until(gate):
    name = str(gate)  # A Path would count by its content in the key.

    def hanging(checkpoint):
        while checkpoint.step == 1 and not Path(name).exists():
            time.sleep(0.05)
        return checkpoint.step

    return hanging


def test_a_hung_task_is_named_and_holds_up_neither_its_sweep_nor_the_next(client, grid, out, tmp_path):
    def finished():
        return (
            int((open_results(out)["status"] == "done").sum())
            if list(out.glob("_store/records/*/[0-9]*"))
            else 0
        )

    with warnings.catch_warnings(record=True) as caught, ThreadPoolExecutor() as pool:
        warnings.simplefilter("always", StepgridWarning)
        hung = pool.submit(
            evaluate, grid, hanging_until(tmp_path / "gate"), out, client=client, progress=False
        )
        try:
            while not hung.done() and (
                finished() < 19 or "has been running" not in str(list(map(str, caught)))
            ):
                time.sleep(0.2)
            later = evaluate(grid, lambda own: own.step, client=client, progress=False)
        finally:
            (tmp_path / "gate").touch()
        assert (hung.result()["status"] == "done").all()
    assert (later["status"] == "done").all()
    own, others = (str(each.message) for each in caught if "has been running" in str(each.message))
    assert own.startswith("hanging has been running on run/seed0/step1 for")
    assert "timeout=" in own
    assert "for another sweep" in others


def test_a_timeout_fails_only_the_cell_that_hangs(client, grid, tmp_path):
    workers = set(client.nthreads())
    dataset, _ = swept(client, grid, [hanging_until(tmp_path / "gate"), lambda _: 1], timeout=1)
    assert (dataset["status"] != "done").sum() == 1
    assert "timeout=1 seconds" in dataset["error"].sel(step=1, task="hanging").item()
    assert set(client.nthreads()) == workers


def test_a_task_that_cannot_be_interrupted_costs_its_worker_a_restart(client, grid):
    def stuck(checkpoint):
        return ctypes.PyDLL(None).sleep(600 * (checkpoint.step == 1))  # It keeps Python's lock meanwhile.

    tasks = {"stuck": stuck, "other": lambda _: 1}
    dataset, warned = swept(client, grid, tasks, timeout=1)
    assert (dataset["status"] != "done").sum() == 1
    assert "timeout=1 seconds" in dataset["error"].sel(step=1, task="stuck").item()
    assert "is restarted" in warned
    client.wait_for_workers(2, timeout=120)


def test_a_worker_that_cannot_be_restarted_is_used_again_once_its_task_returns(client, grid):
    with (
        local_cluster(workers=1, device="cpu", processes=False) as cluster,
        Client(cluster, set_as_default=False) as own,
    ):
        dataset, warned = swept(own, grid[:3], lambda own: time.sleep(7 * (own.step == 1)) or 1, timeout=1)
    assert dataset["status"].values.ravel().tolist() == ["failed", "done", "done"]
    assert "is set aside" in warned


def test_waiting_for_a_slow_grader_is_not_the_cells_time(client, grid):
    class Slow(Measure):
        def describe(self):
            return Description(grades_anywhere=True)

        def run(self, checkpoint):
            return checkpoint.step

        def grade(self, output):
            return time.sleep(0.7) or output

    assert (swept(client, grid[:12], Slow(), timeout=2)[0]["status"] == "done").all()
