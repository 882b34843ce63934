"""Users' functions as tasks."""

import gc
import sys
import threading
import weakref

import pytest
import torch

from stepgrid import StepgridWarning, evaluate


def norm(checkpoint):
    return checkpoint.model.lm_head.weight.norm()


def test_a_returned_number_becomes_the_value(run):
    dataset = evaluate(run[:1], {"norm": norm})
    assert dataset["value"].sel(task="norm", step=0).item() == norm(run[0]).item()


def test_a_returned_dict_becomes_metrics(run):
    dataset = evaluate(run, {"labels": lambda c: {"twice": 2 * c.step}})
    assert dataset["twice"].values.ravel().tolist() == [0, 20, 400]


def test_what_cannot_be_keyed_is_computed_again(run, tmp_path, loads, refused):
    lock = threading.Lock()

    def guarded(checkpoint):
        with lock:
            return norm(checkpoint)

    for _ in range(2):
        with pytest.warns(StepgridWarning, match="guarded reads a lock"):
            evaluate(run[:1], guarded, tmp_path)
    assert loads == [0, 0]


def test_failures_stay_in_their_cells(run):
    def fragile(checkpoint):
        return 1 / checkpoint.step

    tasks = {
        "fragile": fragile,
        "text": lambda _: "1",
        "nan": lambda _: float("nan"),
        "step": lambda _: {"step": 1},
        "exit": sys.exit,
    }
    with pytest.warns(StepgridWarning, match="9 of 10 cells failed"):
        errors = evaluate(run[:2], tasks)["error"].sel(step=0).values.ravel()
    for error, sign in zip(
        errors,
        ["in fragile", "must return a number", "nan", "named 'step'", "SystemExit"],
        strict=True,
    ):
        assert sign in error


def test_what_a_failed_task_held_is_freed_before_the_next_task(run, monkeypatch):
    monkeypatch.setattr(gc, "left_behind", [], raising=False)  # A library's module is in no key.

    def fails(_):
        tensor = torch.ones(3)
        gc.left_behind.append(weakref.ref(tensor))
        raise ValueError

    def counts_tensors(_):
        return sum(reference() is not None for reference in gc.left_behind)

    gc.disable()
    try:
        with pytest.warns(StepgridWarning, match="1 of 2 cells failed"):
            dataset = evaluate(run[:1], [fails, counts_tensors])
    finally:
        gc.enable()
    assert (len(gc.left_behind), dataset["value"].sel(task="counts_tensors").item()) == (1, 0)
