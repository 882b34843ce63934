"""A made-up lab, whose checkpoints are a few bytes and whose tasks say what they were computed from."""

import json
import shutil
import sys
import warnings
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from stepgrid import LocalCheckpoints, StepgridWarning, evaluate, open_results
from stepgrid.measures import Result


class Score(NamedTuple):
    step: int
    definition: int
    weights: int

    @property
    def number(self):
        return self.step * 1e8 + self.definition * 1e4 + self.weights

    @classmethod
    def of(cls, number):
        return cls(int(number // 1e8), int(number % 1e8 // 1e4), int(number % 1e4))


def task(definition, fails_at=()):
    """Its value is a Score's number. It is interrupted once the budget of calls is spent."""

    def score(checkpoint):
        # They are kept on a library's module, of which nothing is part of a function's key.
        log, budget = getattr(sys, "lab_sweep", ([], -1))
        sys.lab_sweep = log, budget - 1
        if budget == 0:
            raise KeyboardInterrupt
        if checkpoint.step in fails_at:
            raise NameError("a typo")
        weights = int((checkpoint._spec.source / "pytorch_model.bin").read_text().split()[0])
        value = checkpoint.step * 1e8 + definition * 1e4 + weights
        log.append(value)
        return Result({"value": value}, items={"value": [value]})

    return score


def train(run, step, weights=0, *, marked=False, **state):
    (folder := run / f"checkpoint-{step}").mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text("{}")
    (folder / "pytorch_model.bin").write_text(f"{weights} at step {step:>16}")
    if marked:
        (folder / "trainer_state.json").write_text(json.dumps({"global_step": step, **state}))


def rotate(run, step):
    shutil.rmtree(run / f"checkpoint-{step}")


def new_run(run, steps=(1, 2, 3), weights=0):
    for step in steps:
        train(run, step, weights)
    return run


def sweep(run, tasks, out, *, budget=-1, step=None, family=None, **options):
    """Returns the Dataset, or None if the sweep was interrupted, and the Scores that were computed."""
    log = []
    sys.lab_sweep = log, budget
    try:
        dataset = evaluate(
            LocalCheckpoints(run, step=step, family=family), tasks, out, progress=False, **options
        )
    except KeyboardInterrupt:
        dataset = None
    finally:
        del sys.lab_sweep
    return dataset, list(map(Score.of, log))


def cells_of(dataset):
    """By step and task, each cell's Score, or else its status."""
    dataset = dataset.squeeze(["family", "size", "seed"])
    return {
        (int(dataset["step"][row]), dataset["task"].values[column]): (
            Score.of(dataset["value"].values[row, column]) if status == "done" else status
        )
        for (row, column), status in np.ndenumerate(dataset["status"].values)
        if status != "absent"
    }


def curve(out, task="f", **selectors):
    return list(cells_of(open_results(out, task=task, **selectors)).values())


@contextmanager
def unwarned():
    with warnings.catch_warnings():
        warnings.simplefilter("error", StepgridWarning)
        yield
