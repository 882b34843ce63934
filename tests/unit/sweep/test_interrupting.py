"""Timeouts, slow cells and SIGTERM, in the caller's own process."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from stepgrid import LocalCheckpoints, StepgridWarning, evaluate, open_results
from stepgrid._support import TimedOut, time_limit
from stepgrid.measures import Measure
from stepgrid.sweep.worker import _activity

from support import lab


@pytest.fixture
def grid(tmp_path):
    return LocalCheckpoints(lab.new_run(tmp_path / "run"))


def sleeping(checkpoint):
    time.sleep(600 * (checkpoint.step == 2))
    return 1


def spinning(checkpoint):
    while checkpoint.step == 2:
        pass
    return 1


def swallowing(checkpoint):
    try:
        return sleeping(checkpoint)
    except BaseException:
        return 0


@pytest.mark.parametrize("function", [sleeping, spinning, swallowing])
def test_a_timeout_fails_only_the_cell_that_hangs(grid, function):
    with pytest.warns(StepgridWarning, match="1 of 6 cells failed.*timeout=0.5 seconds"):
        dataset = evaluate(grid, {"hangs": function, "quick": lambda _: 1}, timeout=0.5, progress=False)
    assert dataset["status"].sel(step=2, task="hangs").item() == "failed"
    assert signal.getsignal(signal.SIGURG) is signal.SIG_DFL


@pytest.mark.filterwarnings("ignore:1 of 3 cells failed")
def test_a_timeout_works_off_the_main_thread(grid):
    with ThreadPoolExecutor() as pool:
        dataset = pool.submit(evaluate, grid, spinning, timeout=0.5, progress=False).result()
    assert dataset["status"].values.ravel().tolist() == ["done", "failed", "done"]


@pytest.mark.filterwarnings("ignore:1 of 2 cells failed")
def test_the_next_task_does_not_get_a_model_that_a_stopped_one_left_changed(run):
    class Ablating(Measure):
        def run(self, checkpoint):
            checkpoint.model.get_output_embeddings().weight.data.zero_()
            time.sleep(600)

    alone = evaluate(run[:1], "agreement", limit=4, progress=False)
    after = evaluate(run[:1], [Ablating(), "agreement"], limit=4, timeout=3, progress=False)
    assert after["margin"].sel(task="agreement").item() == alone["margin"].item()


def test_a_timeout_never_leaves_a_module_half_imported(tmp_path, importable):
    (tmp_path / "slow_to_import.py").write_text("import time\ntime.sleep(0.5)\nVALUE = 1")
    importable(tmp_path)
    with pytest.raises(TimedOut), time_limit(0.1):
        import slow_to_import

        time.sleep(600)
    assert slow_to_import.VALUE == 1


def test_a_timeout_is_no_part_of_a_results_key(tmp_path, out):
    run = lab.new_run(tmp_path / "run")
    lab.sweep(run, lab.task(1), out, timeout=60)
    assert lab.sweep(run, lab.task(1), out)[1] == []


@pytest.mark.parametrize("timeout", [0, -1, "soon", True])
def test_a_timeout_must_be_a_number_of_seconds(grid, refused, timeout):
    with refused("timeout must be a number"):
        evaluate(grid, sleeping, timeout=timeout)


def test_a_cell_that_takes_unusually_long_is_named_while_it_runs(grid, monkeypatch):
    monkeypatch.setitem(_activity.SLOW_AFTER, "with others like it", 0.5)
    with pytest.warns(StepgridWarning) as caught:
        evaluate(grid, sleeping, timeout=3, progress=False)
    assert str(caught[0].message).startswith("sleeping has been running on run/seed0/step2 for")


def test_sigterm_stops_a_sweep_as_ctrl_c_does(grid, out):
    def terminated(checkpoint):
        if checkpoint.step == 2:
            os.kill(os.getpid(), signal.SIGTERM)
        return 1

    with pytest.raises(KeyboardInterrupt, match="to resume"):
        evaluate(grid, terminated, out, progress=False)
    assert open_results(out)["status"].values.ravel().tolist() == ["done", "pending", "done"]
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL


def test_a_programs_own_handler_of_sigterm_is_left_alone(grid):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    try:
        dataset = evaluate(grid, lambda _: signal.getsignal(signal.SIGTERM) is signal.SIG_IGN, progress=False)
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
    assert (dataset["value"] == 1).all()
