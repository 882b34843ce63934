"""Real worker processes."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psutil
import pytest
from distributed import Client, LocalCluster, WorkerPlugin

from stepgrid import (
    HubCheckpoints,
    StepgridWarning,
    evaluate,
    local_cluster,
    open_results,
    to_bag,
    to_dataset,
)
from stepgrid.results._store import Store
from stepgrid.sweep import _on_cluster

from support import chaos, tiny
from support.hub import bytes_under

OPTIONS = {"limit": 4, "progress": False}


@pytest.fixture
def client(hub):
    with local_cluster(workers=2, device="cpu") as cluster, Client(cluster, set_as_default=False) as client:
        yield client


def listening(processes):
    sockets = [c for process in processes for c in process.net_connections()]
    return {c.laddr.ip for c in sockets if c.status == psutil.CONN_LISTEN}


def test_two_workers(hub, published, home, client, tmp_path):
    """Several things at once, since starting workers is slow."""
    assert listening([psutil.Process(), *psutil.Process().children(recursive=True)]) == {"127.0.0.1"}
    assert "OMP_NUM_THREADS" not in os.environ or os.environ["OMP_NUM_THREADS"] != "1"
    grid = published(range(2, 42))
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
    assert budget / 3 < max(samples) <= budget
    assert bytes_under(home / "scratch") == 0
    chaos.assert_same(dataset, evaluate(grid, "agreement", **OPTIONS))
    assert not any(
        "stepgrid" in name
        for names in client.run(lambda dask_worker: list(dask_worker.plugins)).values()
        for name in names
    )

    records = to_bag(grid[:4], "agreement", limit=4).compute(scheduler=client)
    assert {(record["host"], record["device"]) for record in records} == {(socket.gethostname(), "cpu")}
    chaos.assert_same(to_dataset(records), dataset.isel(step=slice(4)))
    while any(client.run(lambda dask_worker: len(dask_worker.data)).values()):
        time.sleep(0.05)  # results are released


def test_killing_and_resuming(hub, client, tmp_path):
    expected = chaos.publish(hub)
    victims = {chaos.one_round(seed, hub, client, tmp_path / str(seed), expected)[0] for seed in range(3)}
    assert victims == set(chaos.VICTIMS)


def test_a_checkpoint_that_kills_its_workers_fails_alone(published, tmp_path):
    class Poison(WorkerPlugin):
        def transition(self, key, start, finish, **_):
            if finish == "executing" and "step10" in str(self.job(key).spec.source):
                os.kill(os.getpid(), signal.SIGKILL)

        def setup(self, worker):
            self.job = lambda key: worker.state.tasks[key].run_spec.args[0]

    import dask

    grid = published([2, 5, 10, 200])
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        local_cluster(workers=1, device="cpu") as cluster,
        Client(cluster) as client,
    ):
        client.register_plugin(Poison())
        with pytest.warns(StepgridWarning, match="1 of 4 cells failed"):
            dataset = evaluate(grid, "agreement", tmp_path / "out", **OPTIONS)
    assert dataset["status"].values.ravel().tolist() == ["done", "done", "failed", "done"]
    assert "killed every worker" in dataset["error"].sel(step=10).item()


def test_workers_with_no_shared_disk_that_join_late(hub, published, datasets, tmp_path):
    private = tmp_path / "data"
    private.mkdir()
    (private / "allenai").symlink_to(datasets / "allenai")
    (private / "helper.py").write_text("def ask(doc):\n    return 'Q: ' + doc['question']")
    task = tiny.task_file(private, "quiz", tiny.quiz())
    (private / "quiz.yaml").write_text(
        (private / "quiz.yaml").read_text().replace('"{{question}}"', "!function helper.ask")
    )
    grid, tasks = published(range(2, 14), clean_cache=True), ["arc_easy", task]
    expected = evaluate(grid, tasks, data_dir=private, **OPTIONS)

    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=0, **local) as cluster, Client(cluster) as client, ExitStack() as stack:

        def join_late():
            while not cluster.scheduler.tasks:
                time.sleep(0.02)
            private.rename(tmp_path / "gone")  # only the client ever saw it
            for name in "ab":
                (folder := tmp_path / name).mkdir()
                command = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address]
                command += [
                    "--nthreads",
                    "1",
                    "--no-nanny",
                    "--host",
                    "127.0.0.1",
                    "--dashboard-address",
                    "127.0.0.1:0",
                ]
                environment = os.environ | hub.environment(folder) | {"OMP_NUM_THREADS": "1"}
                worker = stack.enter_context(subprocess.Popen(command, cwd=folder, env=environment))
                stack.callback(worker.kill)

        with ThreadPoolExecutor() as pool:
            pool.submit(join_late)
            dataset = evaluate(grid, tasks, data_dir=private, client=client, **OPTIONS)
    chaos.assert_same(dataset, expected)
    assert all((tmp_path / name / "scratch").exists() for name in "ab"), "both workers took part"


def test_a_one_thread_worker_fetches_while_it_scores_and_is_sent_the_plan_once(hub, published, monkeypatch):
    from stepgrid.sweep._workload import Workload
    from stepgrid.weights import _loading

    load_model, restore, ahead, received = _loading.load_model, Workload.__setstate__, [], []

    def waiting(*arguments):
        deadline = time.monotonic() + 20
        while len(hub.downloads()) < min(len(ahead) + 2, 6) and time.monotonic() < deadline:
            time.sleep(0.01)
        ahead.append(len(hub.downloads()))
        return load_model(*arguments)

    monkeypatch.setattr(_loading, "load_model", waiting)
    monkeypatch.setattr(Workload, "__setstate__", lambda *a: received.append(1) or restore(*a))
    with local_cluster(workers=1, device="cpu", processes=False) as cluster, Client(cluster):
        evaluate(published(range(2, 8)), "agreement", **OPTIONS)
    assert (ahead, received) == ([2, 3, 4, 5, 6, 6], [1])


def test_a_cluster_that_loses_all_its_workers_is_an_error(hub, published, monkeypatch, refused):
    monkeypatch.setitem(_on_cluster.PATIENCE, "local", 1)
    grid, hub.seconds_per_download = published(), 2
    with local_cluster(workers=1, device="cpu", processes=False) as cluster, Client(cluster):
        threading.Timer(1.5, cluster.scale, [0]).start()
        with refused("no workers.*run again", RuntimeError):
            evaluate(grid, "agreement", **OPTIONS)


def test_two_callers_share_a_folder(published, tmp_path):
    grid = published(range(2, 10))
    command = [sys.executable, "-m", "stepgrid", "run", "lab/tiny", "--tasks", "agreement", "--limit", "4"]
    callers = [
        subprocess.Popen([*command, "--output", tmp_path / "out", "--step", steps])
        for steps in ("..7", "5..")
    ]
    assert [caller.wait() for caller in callers] == [0, 0]
    chaos.assert_same(open_results(tmp_path / "out", limit=4), evaluate(grid, "agreement", **OPTIONS))


@pytest.mark.parametrize("flags", [[], ["--workers", "1"]], ids=["in process", "on a cluster"])
def test_ctrl_c_keeps_what_finished_and_says_how_to_resume(hub, published, home, tmp_path, flags):
    published(range(2, 22))
    hub.seconds_per_download = 0.2
    command = [sys.executable, "-m", "stepgrid", "run", "lab/tiny", "--tasks", "agreement", "--limit", "4"]
    command += ["--clean-cache", "--output", tmp_path / "out", *flags]
    # Under a shell's background job, SIGINT would be inherited as ignored.
    terminal = {"start_new_session": True, "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with (
        subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **terminal) as process,
        ExitStack() as stack,
    ):
        stack.callback(process.kill)
        while len(Store(tmp_path / "out").files("records")) < 2:
            assert process.poll() is None
            time.sleep(0.02)
        hub.seconds_per_download = 600  # so it ends only if it abandons a download
        live = open_results(tmp_path / "out")["status"].squeeze()
        time.sleep(0.5)
        os.killpg(process.pid, signal.SIGINT)
        _, errors = process.communicate(timeout=60)
    assert live[[0, -1]].values.tolist() == ["done", "done"]
    assert "pending" in live
    assert process.returncode == 130
    assert "run the same again" in errors
    assert "Traceback" not in errors
    hub.seconds_per_download = 0
    assert (
        evaluate(HubCheckpoints("lab/tiny"), "agreement", tmp_path / "out", **OPTIONS)["status"] == "done"
    ).all()
    assert bytes_under(home / "scratch") == 0


def test_cuda_cluster_wiring_without_a_gpu(run, monkeypatch):
    dask_cuda = pytest.importorskip("dask_cuda")
    monkeypatch.setenv("DASK_CUDA_TEST_DISABLE_DEVICE_SPECIFIC", "1")
    options = {"CUDA_VISIBLE_DEVICES": "0,1", "device_memory_limit": None}
    with local_cluster(device="cuda", **options) as cluster, Client(cluster) as client:
        assert isinstance(cluster, dask_cuda.LocalCUDACluster)
        assert set(client.run(os.getenv, "CUDA_VISIBLE_DEVICES").values()) == {"0,1", "1,0"}
        assert listening([psutil.Process(), *psutil.Process().children(recursive=True)]) == {"127.0.0.1"}
        assert (evaluate(run, "agreement", **OPTIONS)["status"] == "done").all()


def test_bad_clusters_are_refused(refused):
    for options, message in [
        ({"workers": 0}, "workers must be"),
        ({"device": "tpu"}, "'cuda', 'cpu' or None"),
        ({"workers": 3, "CUDA_VISIBLE_DEVICES": "0,1"}, "GPU of its own"),
    ]:
        with refused(message):
            local_cluster(**options)
