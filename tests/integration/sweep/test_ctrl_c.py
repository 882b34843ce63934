"""A sweep that is watched while it runs, stopped with Ctrl-C or SIGTERM, and resumed."""

import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from stepgrid import HubCheckpoints, evaluate, open_results

from support.clusters import OPTIONS
from support.hub import bytes_under
from support.stand_in import publish_tiny, stand_in_hub

WAYS = {
    "in process": ([], signal.SIGINT),
    "on a cluster": (["--workers", "1"], signal.SIGINT),
    "SIGTERM on a cluster": (["--workers", "1"], signal.SIGTERM),
}


@pytest.fixture(scope="module", params=WAYS.values(), ids=WAYS)
def stopped(request, tmp_path_factory):
    tmp_path, (flags, stop) = tmp_path_factory.mktemp("stopped"), request.param
    with stand_in_hub(tmp_path / "home") as hub:
        publish_tiny(hub, range(2, 22))
        hub.seconds_per_download, hub.xet = 0.2, True
        command = [
            sys.executable,
            "-m",
            "stepgrid",
            "run",
            "lab/tiny",
            "--tasks",
            "agreement",
            "--limit",
            "4",
        ]
        command += ["--clean-cache", "--output", tmp_path / "out", *flags]
        # Under a shell's background job, SIGINT would be inherited as ignored.
        terminal = {
            "start_new_session": True,
            "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        }
        with (
            subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **terminal) as process,
            ExitStack() as stack,
        ):
            stack.callback(process.kill)
            while len(list(tmp_path.glob("out/_store/records/*/[0-9]*"))) < 2:
                assert process.poll() is None
                time.sleep(0.02)
            hub.seconds_per_download = 600  # so it ends only if it abandons a download
            live = open_results(tmp_path / "out")["status"].squeeze()
            time.sleep(0.5)
            os.killpg(process.pid, stop)
            _, errors = process.communicate(timeout=60)
        hub.seconds_per_download = 0
        resumed = evaluate(HubCheckpoints("lab/tiny"), "agreement", tmp_path / "out", **OPTIONS)
    scratch = tmp_path / "home" / "scratch"
    return SimpleNamespace(
        live=live, status=process.returncode, errors=errors, resumed=resumed, scratch=scratch
    )


def test_a_running_sweep_shows_its_first_and_last_steps_and_the_rest_as_pending(stopped):
    assert stopped.live[[0, -1]].values.tolist() == ["done", "done"]
    assert "pending" in stopped.live


def test_ctrl_c_is_status_130(stopped):
    assert stopped.status == 130


def test_ctrl_c_says_how_to_resume_with_no_traceback(stopped):
    assert "run the same again" in stopped.errors
    assert "Traceback" not in stopped.errors


def test_the_next_run_finishes_the_sweep(stopped):
    assert (stopped.resumed["status"] == "done").all()


def test_the_next_run_leaves_nothing_in_scratch(stopped):
    assert bytes_under(stopped.scratch) == 0
