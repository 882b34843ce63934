"""Sweeps drawn at random, whose every cell must equal that cell computed alone, afresh, on the reference.

A draw has a few runs, which often differ in just one thing, since that is where a key that lacks a field
takes one for the other.
"""

import math
import random
import tempfile
import warnings
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import pandas as pd
import pytest
import torch
import transformers
from huggingface_hub import constants

from stepgrid import LocalCheckpoints, evaluate, open_results
from stepgrid.measures import Choices, Description, Geometry, Measure, Pairs, Surprisal, TextLoss, WeightStats
from stepgrid.transforms import Ablate, Average, Edit, Interpolate, Noise, Quantize, Steer, Transform

from support import tiny

STEPS = 0, 10, 200
TEXTS = "The author near the children is late", "The author near the doctors have left", "We think"
KINDS = "gpt_neox", "gpt2", "llama", "gemma2", "mistral", "bloom", "gpt_neo", "rwkv", "bert", "convbert"
MASKED = "bert", "convbert"
ODDITIES = "none", "zeros at the start", "another config", "another tokenizer", "half", "hooked", "rescaled"


class Run(NamedTuple):
    kind: str
    oddity: str
    transform: str = ""

    @property
    def folder(self):
        return f"{self.kind}-{self.oddity.replace(' ', '-')}"

    @property
    def family(self):
        return f"{self.folder}[transform={self.transform}]" if self.transform else self.folder

    @property
    def steps(self):
        return STEPS[1:] if "average" in self.transform else STEPS


def silence_third_token(module, inputs, output):
    return output.index_fill(1, torch.arange(output.shape[1])[2:3], 0)


def load_with_hook(path):
    model = transformers.AutoModelForCausalLM.from_pretrained(path)
    model.get_input_embeddings().register_forward_hook(silence_third_token)
    torch.rand(())  # As the initialisation of a user's own module does.
    return model


class Scores(Measure):
    def run(self, checkpoint):
        return {f"text{at}": value for at, value in enumerate(checkpoint.score(TEXTS).loglikelihoods)}


class Generates(Measure):
    def run(self, checkpoint):
        texts = checkpoint.generate(TEXTS, max_new_tokens=4).texts
        return {f"text{at}": sum(map(ord, text)) for at, text in enumerate(texts)}


class Draws(Measure):
    """Its reader and its `run` both take random numbers."""

    def __init__(self, text):
        self.text = text

    def describe(self):
        return Description(reads=[self.text])

    def reader(self, checkpoint):
        numbers = [random.random()]
        return SimpleNamespace(numbers=numbers, add=lambda batch: None)

    def run(self, checkpoint):
        return checkpoint.read().numbers[0] + random.random() + torch.rand(()).item()


class HookedLoss(TextLoss):
    def run(self, checkpoint):
        checkpoint.model.get_input_embeddings().register_forward_hook(lambda _, __, output: output * 0.5)
        return super().run(checkpoint)


@dataclass(frozen=True)
class Meddles(Measure):
    """It leaves its change in place."""

    what: str

    def run(self, checkpoint):
        if self.what == "weights":
            checkpoint.model.get_input_embeddings().weight.data.mul_(-1)
        if self.what == "configs":
            checkpoint.config.max_position_embeddings = 8
            if generation := getattr(checkpoint.model, "generation_config", None):
                generation.repetition_penalty = 5.0
        if self.what == "a class":
            torch.nn.Embedding.forward = lambda self, ids: self.weight[ids] * 2
        return checkpoint.score(TEXTS[:1]).loglikelihoods[0]


def zeroes_its_model(checkpoint):
    total = sum(weight.abs().sum().item() for weight in checkpoint.model.parameters())
    for weight in checkpoint.model.parameters():
        weight.data.zero_()
    return total


def shrinks_at_random(checkpoint):
    for weight in checkpoint.model.parameters():
        weight.data.mul_(1 - 0.1 * torch.rand(()))


class Hooks(Transform):
    """It never takes its hook away."""

    def apply(self, checkpoint):
        checkpoint.model.get_input_embeddings().register_forward_hook(silence_third_token)


class EditsOnePosition(Transform):
    def apply(self, checkpoint):
        return checkpoint.editing(Edit("residual", 1, lambda values, at: values * (at != 2)[:, None]))


TRANSFORMS = {
    "ablate": [Ablate(mlps=[0], text=TEXTS)],
    "steer": [Steer(range(32), layer=1, scale=0.05)],
    "average": [Average(last=2)],
    "interpolate": [Interpolate("first", alpha=0.3)],
    "quantize": [Quantize(bits=4)],
    "noise-then-average": [Noise(0.1), Average(last=2), EditsOnePosition()],
    "function": [shrinks_at_random],
    "hooks": [Hooks()],
    "position": [EditsOnePosition()],
}


class World:
    """The runs and tasks to draw from. A cell's value alone is worked out once."""

    def __init__(self, folder):
        self.folder, self._alone, self._grids = Path(folder), {}, {}
        short, long, pairs, facts = (self.folder / name for name in ("a.txt", "b.txt", "c.csv", "d.csv"))
        short.write_text(TEXTS[0])
        long.write_text(tiny.TEXT)
        pd.DataFrame({"good": TEXTS, "bad": [f"{text} the" for text in TEXTS]}).to_csv(pairs, index=False)
        facts.write_text("question,choices,answer\nThe cat,sat|room|is late,sat\nWe,think|the,think\n")
        self.for_any_model = {
            "scores": Scores(),
            "pairs": Pairs(pairs),
            "choices": Choices(facts),
            "weights": WeightStats(),
            "function": zeroes_its_model,
            **{f"meddles with {what}": Meddles(what) for what in ("weights", "configs", "a class")},
        }
        self.tasks = self.for_any_model | {
            "quiz": tiny.task_file(self.folder, "quiz", tiny.quiz(), metric_list=[{"metric": "acc"}]),
            "short": TextLoss(short),
            "long": TextLoss(long),
            "hooked": HookedLoss(long),
            "geometry": Geometry(long),
            "surprisal": Surprisal(long, words=["the", "cat"]),
            "generates": Generates(),
            "draws": Draws(tiny.TEXT),
        }

    def grid(self, run):
        if run.transform and run not in self._grids:
            intact = self.grid(run._replace(transform=""))
            self._grids[run] = intact.transform(*TRANSFORMS[run.transform], label=run.transform)
        if run not in self._grids:
            for step in STEPS:
                tiny.save(self.folder / run.folder / f"checkpoint-{step}", *_model_and_tokenizer(run, step))
            load = load_with_hook if run.oddity == "hooked" else None
            self._grids[run] = LocalCheckpoints(self.folder / run.folder, load=load)
        return self._grids[run]

    def alone(self, run, step, label):
        """In a sweep of its own with an empty cache, one text at a time."""
        if (run, step, label) not in self._alone:
            with tempfile.TemporaryDirectory() as home, pytest.MonkeyPatch.context() as patch:
                patch.setattr(constants, "HF_HOME", home)
                checkpoint, task = self.grid(run)[run.steps.index(step)], {label: self.tasks[label]}
                dataset = _quietly([checkpoint], task, backend="reference", batch_size=1)
            self._alone[run, step, label] = _metrics_of(dataset)
        return self._alone[run, step, label]


def _model_and_tokenizer(run, step):
    changes = {}
    if run.oddity == "another config":  # No tensor's shape shows it.
        changes = dict.fromkeys(["layer_norm_eps", "layer_norm_epsilon", "rms_norm_eps"], 0.3)
    if run.oddity == "rescaled":
        factors = {"short_factor": [1.0] * 4, "long_factor": [4.0] * 4, "factor": 4.0, "rope_theta": 1e4}
        rope = {"rope_type": "longrope", "original_max_position_embeddings": 12, **factors}
        changes = {"rope_parameters": rope}
    model = tiny.model(run.kind, step, **changes)
    for name, weight in model.named_parameters():
        if run.oddity == "zeros at the start" and step == 0 and ("output.dense" in name or "head" in name):
            weight.data.zero_()
    words = tiny.tokenizer(masked=run.kind in MASKED, size=300 if run.oddity == "another tokenizer" else 360)
    return model.half() if run.oddity == "half" else model, words


class Draw:
    def __init__(self, world, seed):
        self._world, self._chance = world, random.Random(seed)
        self.runs = [self._run_of(self._chance.choice(KINDS))]
        for _ in range(self._chance.randint(0, 2)):
            is_sibling = self._chance.random() < 0.7
            self.runs.append(self._run_of(self.runs[0].kind if is_sibling else self._chance.choice(KINDS)))
        for transform in self._chance.sample(list(TRANSFORMS), self._chance.choice([0, 0, 1, 3])):
            self.runs.append(self._chance.choice(self.runs)._replace(transform=transform))
        self.runs = list(dict.fromkeys(self.runs))
        possible = world.for_any_model if any(run.kind in MASKED for run in self.runs) else world.tasks
        self.labels = self._chance.sample(list(possible), self._chance.randint(1, 5))
        self.checkpoints = [(run, step) for run in self.runs for step in self._some_of(run.steps)]
        self.n_earlier_sweeps = self._chance.choice([0, 0, 1, 2])
        self.is_on_workers = self._chance.random() < 0.25

    def _run_of(self, kind):
        impossible = {"hooked"} if kind in MASKED else set()
        impossible |= set() if kind in ("llama", "mistral") else {"rescaled"}
        return Run(kind, self._chance.choice([own for own in ODDITIES if own not in impossible]))

    def _some_of(self, values):
        return self._chance.sample(list(values), self._chance.randint(1, len(values)))

    def differences(self, client=None):
        """Each cell's metrics that are not as they are alone. Without a `client`, no workers are used."""
        world = self._world
        cells = [(run, step, label) for run, step in self.checkpoints for label in self.labels]
        expected = {cell: world.alone(*cell) for cell in cells}
        with tempfile.TemporaryDirectory() as out:
            for _ in range(self.n_earlier_sweeps):
                self._sweep(self._some_of(self.checkpoints), self._some_of(self.labels), out, client)
            datasets = self._sweep(self.checkpoints, self.labels, out, client), _quietly_opened(out)
        return [
            (run.family, step, label, name, found.get(name), value)
            for (run, step, label), metrics in expected.items()
            for found in (_metrics_of(own.sel(family=run.family, step=step, task=label)) for own in datasets)
            for name, value in metrics.items()
            if not math.isclose(found.get(name, math.nan), value, rel_tol=2e-4, abs_tol=2e-4)
        ]

    def _sweep(self, checkpoints, labels, out, client):
        grid = [self._world.grid(run)[run.steps.index(step)] for run, step in checkpoints]
        self._chance.shuffle(grid)
        tasks = {label: self._world.tasks[label] for label in labels}
        options = {"batch_size": self._chance.choice([None, None, 1, 2, 7])}
        return _quietly(grid, tasks, out, client=client if self.is_on_workers else None, **options)

    def counts(self):
        return Counter(
            {
                "Sweeps": 1 + self.n_earlier_sweeps,
                "Cells": len(self.checkpoints) * len(self.labels),
                "Draws with several runs": len(self.runs) > 1,
                "Draws with transforms": any(run.transform for run in self.runs),
                "Draws that resume": self.n_earlier_sweeps > 0,
                "Draws on two workers": self.is_on_workers,
            }
        )


def _quietly(*arguments, **options):
    with warnings.catch_warnings(action="ignore"):
        return evaluate(*arguments, progress=False, **options)


def _quietly_opened(out):
    with warnings.catch_warnings(action="ignore"):
        return open_results(out)


def _metrics_of(cell):
    assert cell["status"].item() == "done", cell["error"].item()
    numbers = {name: values.item() for name, values in cell.items() if values.dtype.kind == "f"}
    return {name: value for name, value in numbers.items() if not math.isnan(value)}
