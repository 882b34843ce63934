"""Clusters whose workers die, join late or share nothing with the caller."""

import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from distributed import Client, LocalCluster

from stepgrid import StepgridWarning, evaluate, local_cluster, open_results, to_bag
from stepgrid.measures import Measure

from support import chaos, tiny
from support.clusters import OPTIONS
from support.inside import ModelPool, Workload, cluster_workers
from support.stand_in import publish_tiny, stand_in_hub


def test_a_checkpoint_that_kills_its_workers_fails_alone(published, tmp_path):
    def dies_at_step_10(checkpoint):
        if checkpoint.step == 10:
            os.kill(os.getpid(), signal.SIGKILL)
        return checkpoint.step

    import dask

    grid = published([2, 5, 10, 200])
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        local_cluster(workers=1, device="cpu") as cluster,
        Client(cluster),
        pytest.warns(StepgridWarning, match="1 of 4 cells failed"),
    ):
        dataset = evaluate(grid, dies_at_step_10, tmp_path / "out")
    assert dataset["status"].values.ravel().tolist() == ["done", "done", "failed", "done"]
    assert "killed every worker" in dataset["error"].sel(step=10).item()


def test_workers_that_join_late_and_share_no_disk_give_the_same_numbers(hub, published, datasets, tmp_path):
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


@pytest.fixture(scope="module")
def one_thread(tmp_path_factory):
    """A sweep on one worker: the downloads begun at each load, and a 1 for each plan that it received."""
    with stand_in_hub(tmp_path_factory.mktemp("home")) as hub, pytest.MonkeyPatch.context() as monkeypatch:
        fill, ahead, received = ModelPool.fill, [], []

        def counting(workload, state):
            received.append(1)
            vars(workload).update(state)

        def waiting(*arguments):
            deadline = time.monotonic() + 20
            while len(hub.downloads()) < min(len(ahead) + 2, 6) and time.monotonic() < deadline:
                time.sleep(0.01)
            ahead.append(len(hub.downloads()))
            return fill(*arguments)

        monkeypatch.setattr(ModelPool, "fill", waiting)
        monkeypatch.setattr(Workload, "__setstate__", counting, raising=False)
        with local_cluster(workers=1, device="cpu", processes=False) as cluster, Client(cluster):
            evaluate(publish_tiny(hub, range(2, 8)), "agreement", **OPTIONS)
    return SimpleNamespace(ahead=ahead, received=received)


def test_a_one_thread_worker_fetches_while_it_scores(one_thread):
    assert all(begun > loaded for loaded, begun in enumerate(one_thread.ahead[:5], start=1))
    assert len(one_thread.ahead) == 6


def test_a_worker_is_sent_the_plan_once(one_thread):
    assert one_thread.received == [1]


def test_a_cluster_that_loses_all_its_workers_is_an_error(hub, published, monkeypatch, refused):
    monkeypatch.setitem(cluster_workers.PATIENCE, "local", 1)
    grid, hub.seconds_per_download = published(), 2
    with local_cluster(workers=1, device="cpu", processes=False) as cluster, Client(cluster):
        threading.Timer(1.5, cluster.scale, [0]).start()
        with refused("no workers.*run again", RuntimeError):
            evaluate(grid, "agreement", **OPTIONS)


def test_two_callers_can_share_a_folder(published, tmp_path):
    grid = published(range(2, 10))
    command = [sys.executable, "-m", "stepgrid", "run", "lab/tiny", "--tasks", "agreement", "--limit", "4"]
    callers = [
        subprocess.Popen([*command, "--output", tmp_path / "out", "--step", steps])
        for steps in ("..7", "5..")
    ]
    assert [caller.wait() for caller in callers] == [0, 0]
    chaos.assert_same(open_results(tmp_path / "out", limit=4), evaluate(grid, "agreement", **OPTIONS))


def test_functions_and_measures_reach_workers_that_lack_their_files(run, tmp_path, monkeypatch):
    with local_cluster(workers=1, device="cpu") as cluster, Client(cluster):
        (tmp_path / "mine.py").write_text("def triple(n): return 3 * n")
        (tmp_path / "pairs.csv").write_text("good,bad\nThe cat,cat The\n")
        monkeypatch.syspath_prepend(tmp_path)
        notebook = {"__name__": "__main__"}
        exec("import mine\ndef cell(checkpoint): return mine.triple(checkpoint.step)", notebook)
        dataset = evaluate(run, [notebook["cell"], tmp_path / "pairs.csv"]).squeeze()
    assert dataset["value"].sel(task="cell").values.tolist() == [0, 30, 600]
    assert (dataset["status"] == "done").all()


@pytest.mark.parametrize("workers", [1, 2])
def test_a_bags_partitions_never_run_one_measure_at_once(run, workers):
    class Stateful(Measure):
        def run(self, checkpoint):
            self.prepared = checkpoint.step
            time.sleep(0.3)
            return self.prepared

    with local_cluster(workers=workers, device="cpu", processes=False) as cluster, Client(cluster):
        records = to_bag(run, Stateful()).compute()
    assert [record["metrics"]["value"] for record in records] == [0, 10, 200]
