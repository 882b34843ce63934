"""Kill a worker or the client at a random moment, resume, and check that nothing was lost."""

import os
import random
import signal
import subprocess
import sys
import time

import numpy as np
import xarray as xr

from stepgrid import HubCheckpoints, evaluate, open_items, open_results
from stepgrid.store._store import Store

from support import tiny

REPO, STEPS, LIMIT = "lab/chaos", range(10), 16
VICTIMS = ["worker", "client", "client with no cluster"]


def publish(hub):
    """Returns the Dataset of an undisturbed run."""
    for step in STEPS:
        hub.publish(REPO, f"step{step}", tiny.files(step))
    return evaluate(_grid(), "agreement", limit=LIMIT, progress=False, client=None)


def _grid():
    return HubCheckpoints(REPO, step=list(STEPS), clean_cache=True)


def one_round(seed, victim, hub, client, output, expected):
    """The environment must point at `hub`. Returns how many cells were stored at the kill."""
    chance = random.Random(seed)
    client.wait_for_workers(2)
    workers = sorted(client.run(os.getpid).values())
    command = [sys.executable, "-m", "stepgrid", "run", REPO, "--step", *map(str, STEPS)]
    command += ["--tasks", "agreement", "--limit", str(LIMIT), "--clean-cache", "--output", str(output)]
    command += [] if victim == "client with no cluster" else ["--scheduler", client.scheduler.address]
    hub.seconds_per_download, moment = (0.15, len(hub.downloads()) + chance.randint(1, len(STEPS) - 1))
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as sweep:
        while len(hub.downloads()) < moment:
            assert sweep.poll() is None, sweep.stderr.read()
            time.sleep(0.005)
        time.sleep(chance.uniform(0, 0.2))
        os.kill(chance.choice(workers) if victim == "worker" else sweep.pid, signal.SIGKILL)
        stored = len(list(output.glob("_store/records/*/[0-9]*")))
        _, errors = sweep.communicate(timeout=300)
    assert victim != "worker" or sweep.returncode == 0, errors

    while client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)):
        time.sleep(0.05)
    finished = stored_results(output)
    hub.seconds_per_download, before = 0, len(hub.downloads())
    resumed = evaluate(_grid(), "agreement", output, limit=LIMIT, client=client, progress=False)
    fetched = {path.split("/")[-2] for path in hub.downloads()[before:]}
    assert not fetched & set(finished["commit"]), "a finished checkpoint was fetched again"
    assert len(stored_results(output)) == len(STEPS), "a cell was stored twice"
    for dataset in resumed, open_results(output, limit=LIMIT):
        assert_same(dataset, expected)
    assert len(open_items(output)) == len(STEPS) * LIMIT
    return stored


def stored_results(output):
    return Store(output).records().query("status == 'done'")


def assert_same(dataset, expected):
    """Up to float32 rounding, which depends on the number of threads."""
    texts = [name for name, values in expected.items() if values.dtype == np.dtype(object)]
    assert set(dataset) == set(expected)
    xr.testing.assert_equal(dataset[texts], expected[texts])
    xr.testing.assert_allclose(dataset.drop_vars(texts), expected.drop_vars(texts), atol=1e-4)
