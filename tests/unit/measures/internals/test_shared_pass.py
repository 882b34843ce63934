"""Measures that read the same text share one forward pass, and get the numbers that they get alone."""

import contextlib
from dataclasses import dataclass

import numpy as np
import pytest

from stepgrid import LocalCheckpoints, evaluate
from stepgrid.errors import InputError
from stepgrid.measures import Description, Geometry, LogitLens, Measure, NgramDivergence, Similarity, TextLoss
from stepgrid.scoring import Scorer
from stepgrid.scoring.states import _reading

from support import tiny

pytestmark = pytest.mark.filterwarnings("ignore::stepgrid.StepgridWarning")


class Norms:
    def __init__(self):
        self.total = 0.0

    def add(self, batch):
        self.total += batch.states[1].norm(dim=1).sum().item()


@dataclass(frozen=True)
class SumOfNorms(Measure):
    documents: tuple

    def describe(self):
        return Description(reads=self.documents)

    def reader(self, checkpoint):
        return Norms()

    def run(self, checkpoint):
        return checkpoint.read().total


@pytest.fixture
def passes(monkeypatch):
    """The number of windows in each forward pass over a text, or "scorer" for a call of that."""
    seen, read_batch, score = [], _reading._read_batch, Scorer.score
    monkeypatch.setattr(_reading, "_read_batch", lambda *a: seen.append(len(a[1])) or read_batch(*a))
    monkeypatch.setattr(Scorer, "score", lambda *a: seen.append("scorer") or score(*a))
    return seen


def assert_same_as_alone(grid, tasks, together):
    for label, task in tasks.items():
        alone = evaluate(grid, {label: task}).isel(task=0)
        for name, values in alone.items():
            if values.dtype.kind == "f":
                np.testing.assert_allclose(
                    together[name].isel(task=list(tasks).index(label)), values, 1e-5, 1e-6
                )


@pytest.mark.parametrize(
    ("kind", "changes"),
    [("gpt_neox", {}), ("gemma2", {}), ("mamba", {}), ("gpt_neox", {"is_prefix_lm": True})],
    ids=["packed", "sliding", "recurrent", "prefix"],
)
def test_together_they_give_what_they_give_alone(kind, changes, run_of, text):
    grid, options = run_of(kind, **changes), {"sequence_length": 16}
    tasks = {
        kind.__name__: kind(text, **options) for kind in (Geometry, LogitLens, NgramDivergence, Similarity)
    }
    tasks["loss"] = TextLoss(text, icl_positions=(2, 9), **options)
    together = evaluate(grid, tasks)
    assert (together["status"] == "done").all()
    assert_same_as_alone(grid, tasks, together)


def test_built_in_and_own_measures_read_each_window_once(run_of, text, documents, passes):
    tasks = [TextLoss(text), Geometry(text), LogitLens(text), SumOfNorms(tuple(documents))]
    dataset = evaluate(run_of("gpt2")[:1], tasks)
    assert sum(passes) == len(documents)
    assert dataset["method"].values.ravel().tolist() == ["causal"] * 4


def test_other_windows_get_a_pass_of_their_own(run_of, text, passes):
    evaluate(run_of("gpt2")[:1], [TextLoss(text, sequence_length=8), Geometry(text)])
    assert passes[0] == "scorer"


def test_a_reader_that_fails_costs_only_its_own_cell(run_of, text, documents):
    class Fails(SumOfNorms):
        def reader(self, checkpoint):
            reader = Norms()
            reader.total = None
            return reader

    tasks = {"loss": TextLoss(text), "geometry": Geometry(text)}
    dataset = evaluate(run_of("gpt2"), tasks | {"fails": Fails(tuple(documents))})
    assert all(
        "TypeError" in error and "in add" in error for error in dataset["error"].sel(task="fails").values.flat
    )
    assert_same_as_alone(run_of("gpt2"), tasks, dataset)


@pytest.mark.parametrize("change", ["hook", "weights", "states"])
def test_a_reader_cannot_change_what_the_others_see(change, run_of, text, documents):
    class Meddler(Norms):
        def add(self, batch):
            with contextlib.suppress(RuntimeError):
                batch.states[1].zero_()

    class Meddles(SumOfNorms):
        def reader(self, checkpoint):
            if change == "hook":
                checkpoint.model.transformer.h[0].mlp.register_forward_hook(lambda _, __, output: output * 0)
            if change == "weights":
                checkpoint.model.transformer.wte.weight.data *= 2
            return Meddler()

    tasks = {"loss": TextLoss(text), "own": SumOfNorms(tuple(documents))}
    together = evaluate(run_of("gpt2"), {"meddles": Meddles(tuple(documents)), **tasks})
    assert_same_as_alone(run_of("gpt2"), tasks, together.isel(task=[1, 2]))


def test_a_reference_that_fails_costs_only_the_cells_that_need_it(tmp_path, text):
    folder = tiny.run(tmp_path, [1, 2])
    tiny.model(hidden_size=16).config.save_pretrained(folder / "checkpoint-2")
    tasks = [Similarity(text), TextLoss(text), Geometry(text), Similarity(text, 7)]
    cells = evaluate(LocalCheckpoints(folder), dict(zip("abcd", tasks, strict=True))).sel(step=1).squeeze()
    assert cells["status"].values.tolist() == ["failed", "done", "done", "failed"]
    assert "could not be loaded" in cells["error"].values[0]
    assert "step 7, is not among this run's steps" in cells["error"].values[3]


def test_a_broken_model_gives_no_number(tmp_path, text, refused):
    model = tiny.model()
    model.gpt_neox.layers[0].mlp.dense_4h_to_h.weight.data[0, 0] = np.nan
    with refused("NaN or infinite", RuntimeError):
        evaluate(
            LocalCheckpoints(tiny.save(tmp_path, model)), [Geometry(text), LogitLens(text), TextLoss(text)]
        )


def test_one_string_is_not_taken_for_a_list_of_documents(run):
    with pytest.raises(InputError, match="must be a list of texts"):
        evaluate(run, SumOfNorms("The cat sat."))
