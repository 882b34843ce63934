"""Users' functions as tasks."""

import functools
import importlib
import os
import subprocess
import sys
import threading

import pytest
import torch
from distributed import Client

from stepgrid import StepgridWarning, evaluate, local_cluster
from stepgrid.measures._fingerprint import Fingerprint

SOURCE = """
import dataclasses, functools, re
import numpy as np, pandas as pd, torch
import helper

WORDS, ARRAY, TENSOR, UNUSED = {"cat", "dog", "eel"}, np.arange(3000), torch.ones(2), 5
FRAME, PATTERN = pd.DataFrame({"a": ["p", "q"]}), re.compile("ab+")

@dataclasses.dataclass
class Probe:
    layer: int = 1
    def read(self): return self.layer + 10

@functools.lru_cache
def cached(n): return n * 20 if n < 2 else cached(n - 1)

def make(scale):
    @torch.no_grad()
    def measure(checkpoint, power=30):
        import late
        inside = [word in {"x", "y", "z"} for word in WORDS]
        values = scale, power, inside, ARRAY, TENSOR, FRAME, PATTERN
        return values, Probe().read(), cached(1), helper.f(), late.VALUE
    return measure

function = make(40)
"""
FILES = {
    "script": SOURCE,
    "helper": "OFFSET = 50\ndef f(): return OFFSET\ndef other(): return 60",
    "late": "VALUE = 70",
}
PRINT = (
    "from stepgrid.measures._fingerprint import Fingerprint as F; f = F(); print(f.of(function), f.obstacles)"
)


@pytest.fixture
def key(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.syspath_prepend(tmp_path)

    def of(old="", new=""):
        for name, text in FILES.items():
            (tmp_path / f"{name}.py").write_text(text.replace(old, new) if old else text)
            sys.modules.pop(name, None)
        importlib.invalidate_caches()
        fingerprint = Fingerprint()
        found = fingerprint.of(importlib.import_module("script").function)
        assert fingerprint.obstacles == []
        return found

    yield of
    for name in FILES:
        sys.modules.pop(name, None)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        *((n, "99") for n in ("10", "20", "30", "40", "50", "70")),
        ("eel", "elk"),
        ('"z"', '"w"'),
        ("arange", "zeros"),
        ("ones(2)", "zeros(2)"),
        ('"q"', '"r"'),
        ("ab+", "ab*"),
        ("int = 1", "int = 2"),
        ("word in {", "word not in {"),
    ],
)
def test_the_key_follows_code_values_and_helpers(key, old, new):
    assert key(old, new) != key()


@pytest.mark.parametrize(("old", "new"), [("\n\n", "\n\n# a comment\n\n"), (", 5\n", ", 6\n"), ("60", "61")])
def test_the_key_ignores_what_is_not_read(key, old, new):
    assert key(old, new) == key()


def test_the_key_is_stable_between_runs_and_folders(tmp_path):
    printed = set()
    for seed in "12":
        (folder := tmp_path / seed).mkdir()
        for name, text in (FILES | {"script": SOURCE + PRINT}).items():
            (folder / f"{name}.py").write_text(text)
        environment = os.environ | {"PYTHONHASHSEED": seed}
        printed.add(
            subprocess.check_output([sys.executable, folder / "script.py"], env=environment, text=True)
        )
    assert len(printed) == 1
    assert printed.pop().endswith(" []\n")


def test_the_key_follows_wrapped_callables_and_modules_handed_on_whole(key):
    wrapped = [functools.update_wrapper(functools.partial(norm, n), norm) for n in (1, 2)]
    assert Fingerprint().of(wrapped[0]) != Fingerprint().of(wrapped[1])
    whole = key("helper.f()", "vars(helper)")
    sys.modules["helper"].OFFSET += 1
    assert Fingerprint().of(sys.modules["script"].function) != whole


def norm(checkpoint):
    return checkpoint.model.lm_head.weight.norm()


def test_numbers_dicts_and_resuming(run, tmp_path, loads):
    tasks = {"norm": norm, "labels": lambda c: {"twice": 2 * c.step, "words": len(c.tokenizer)}}
    for _ in range(2):
        dataset = evaluate(run, tasks, tmp_path).squeeze()
    assert sorted(loads) == [0, 10, 200]
    assert dataset["twice"].sel(task="labels").values.tolist() == [0, 20, 400]
    assert dataset["value"].sel(task="norm", step=0) == norm(run[0]).item()


def test_what_cannot_be_keyed_is_computed_again(run, tmp_path, loads, refused):
    lock = threading.Lock()

    def guarded(checkpoint):
        with lock:
            return norm(checkpoint)

    for _ in range(2):
        with pytest.warns(StepgridWarning, match="guarded reads a lock"):
            evaluate(run[:1], guarded, tmp_path)
    assert loads == [0, 0]


def test_a_function_cannot_alter_other_tasks(run):
    def vandal(checkpoint):
        for weight in checkpoint.model.parameters():
            weight.data.zero_()
        checkpoint.tokenizer.add_tokens(["The", " the"])
        torch.set_default_dtype(torch.float16)
        torch.set_grad_enabled(False)
        return 1

    expected = evaluate(run, ["agreement", norm], limit=4)
    assert (
        evaluate(run, [vandal, "agreement", norm], limit=4).sel(task=["agreement", "norm"]).equals(expected)
    )
    assert (torch.get_default_dtype(), torch.is_grad_enabled()) == (torch.float32, True)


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
        ["return 1 / checkpoint.step", "must return a number", "nan", "named 'step'", "SystemExit"],
        strict=True,
    ):
        assert sign in error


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
