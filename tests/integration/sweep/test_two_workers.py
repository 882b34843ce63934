"""Sweeps on one cluster of two worker processes, which the tests share because starting it is slow."""

import os
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
from distributed import Client, get_client

from stepgrid import LocalCheckpoints, evaluate, local_cluster, to_bag, to_dataset

from support import chaos, handmade, tiny
from support.clusters import OPTIONS, listening
from support.hub import bytes_under
from support.measures import Distance
from support.stand_in import publish_tiny, stand_in_hub


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("home")


@pytest.fixture(scope="module")
def hub(home):
    with stand_in_hub(home) as server:
        yield server


@pytest.fixture(scope="module")
def client(hub):
    with local_cluster(workers=2, device="cpu") as cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture(scope="module")
def swept(hub, home, client, tmp_path_factory):
    """Forty checkpoints scored with room on disk for three, while the disk's use is sampled."""
    grid, tmp_path = publish_tiny(hub, range(2, 42)), tmp_path_factory.mktemp("swept")
    budget, samples, done = 3 * sum(map(len, tiny.files().values())), [], threading.Event()

    def sample():
        while not done.wait(0.002):
            samples.append(bytes_under(home / "scratch") + bytes_under(home / "hub"))

    with ThreadPoolExecutor() as pool:
        pool.submit(sample)
        try:
            dataset = evaluate(
                grid, "agreement", tmp_path / "a", client=client, disk_budget=budget, **OPTIONS
            )
        finally:
            done.set()
    left = bytes_under(home / "scratch")
    return SimpleNamespace(grid=grid, dataset=dataset, budget=budget, samples=samples, left_in_scratch=left)


@pytest.fixture(scope="module")
def records(swept, client):
    return to_bag(swept.grid[:4], "agreement", limit=4).compute(scheduler=client)


def test_the_cluster_listens_only_on_loopback(client):
    assert listening() == {"127.0.0.1"}


def test_the_cluster_leaves_the_callers_thread_count_alone(client):
    assert "OMP_NUM_THREADS" not in os.environ or os.environ["OMP_NUM_THREADS"] != "1"


def test_the_workers_together_keep_to_the_disk_budget(swept):
    assert swept.budget / 3 < max(swept.samples) <= swept.budget


def test_nothing_is_left_in_scratch(swept):
    assert swept.left_in_scratch == 0


def test_the_numbers_equal_those_of_a_sweep_in_process(swept):
    chaos.assert_same(swept.dataset, evaluate(swept.grid, "agreement", **OPTIONS))


def test_no_plugin_is_left_on_the_workers(swept, client):
    assert not any(
        "stepgrid" in name
        for names in client.run(lambda dask_worker: list(dask_worker.plugins)).values()
        for name in names
    )


def test_downloads_leave_no_threads_behind(swept, client):
    assert max(client.run(threading.active_count).values()) < 20


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="it is safe there")
def test_the_profiler_that_can_deadlock_a_worker_is_stopped(swept, client):
    assert not any(
        client.run(lambda dask_worker: dask_worker.periodic_callbacks["profile"].is_running()).values()
    )


def test_a_bags_records_name_their_host_and_device(records):
    assert {(record["host"], record["device"]) for record in records} == {(socket.gethostname(), "cpu")}


def test_a_bag_gives_the_same_dataset_as_the_sweep(swept, records):
    chaos.assert_same(to_dataset(records), swept.dataset.isel(step=slice(4)))


def test_the_workers_release_their_results(records, client):
    deadline = time.monotonic() + 60
    while any(client.run(lambda dask_worker: len(dask_worker.data)).values()):
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize("reference", ["last", "previous"])
def test_references_work_within_a_budget_of_one_checkpoint_for_both_workers(hub, client, reference):
    grid, budget = publish_tiny(hub, range(50, 56)), int(1.5 * sum(map(len, tiny.files().values())))
    on_workers = evaluate(grid, Distance(reference), client=client, disk_budget=budget)
    chaos.assert_same(on_workers, evaluate(grid, Distance(reference), disk_budget=budget))


def test_workers_run_the_callers_version_of_a_module_that_a_function_imports(
    run, client, tmp_path, importable
):
    def late(_):
        from lab_on_caller import probes

        return probes.VALUE

    (tmp_path / "lab_on_caller").mkdir()
    (tmp_path / "lab_on_caller" / "__init__.py").touch()
    for number in 1, 2:
        (tmp_path / "lab_on_caller" / "probes.py").write_text(f"VALUE = {number}")
        importable(tmp_path)
        assert (evaluate(run, late, tmp_path / "out", client=client)["value"] == number).all()


def test_a_function_on_a_worker_may_run_a_sweep_of_its_own(run, client):
    folder = str(run._specs[0].source.parent)

    def nested(_):
        get_client()  # This makes the cluster's client the worker's default.
        return evaluate(LocalCheckpoints(folder), lambda inner: inner.step)["value"].sum()

    assert (evaluate(run, nested, client=client)["value"] == 210).all()


def test_a_sweep_inside_a_task_is_refused_that_tasks_cluster(run, client, refused):
    with refused("cannot use that task's cluster", RuntimeError):
        evaluate(run[:1], lambda own: evaluate([own], lambda _: 1, client=get_client()), client=client)


def test_a_load_function_travels_with_the_module_that_it_needs(client, tmp_path):
    (tmp_path / "architecture.py").write_text(Path(handmade.__file__).read_text())
    (tmp_path / "mine.py").write_text("import architecture\ndef load(path): return architecture.load(path)")
    grid = LocalCheckpoints(handmade.run(tmp_path / "run"), load=f"{tmp_path}/mine.py:load")
    here, there = (evaluate(grid, "agreement", client=own, **OPTIONS)["gold_prob"] for own in (None, client))
    bag = to_dataset(to_bag(grid, "agreement", limit=4).compute(scheduler=client))["gold_prob"]
    assert there.values == pytest.approx(here.values, rel=1e-5)
    assert bag.values == pytest.approx(here.values, rel=1e-5)
