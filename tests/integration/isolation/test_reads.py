"""A result is reused only while the files and variables that its code read are as they were."""

import importlib.util
import json
import multiprocessing
import os
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import transformers

from stepgrid import LocalCheckpoints, StepgridWarning, evaluate, open_results, store
from stepgrid.measures import Measure, TextLoss, WeightStats

from support import tiny


@pytest.fixture(autouse=True)
def working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_inputs(number, monkeypatch):
    monkeypatch.setenv("ALPHA", str(number))
    Path("n.txt").write_text(str(number))
    np.save("n.npy", number)
    pd.DataFrame({"n": [number]}).to_parquet("n.parquet")
    Path("data").mkdir(exist_ok=True)
    safetensors.numpy.save_file({"n": np.array([number])}, "data/n.safetensors")
    Path("many").mkdir(exist_ok=True)
    Path("many", str(number)).touch()
    with closing(sqlite3.connect("n.db")) as database:
        database.execute(f"pragma user_version = {number}")


def in_a_thread(_):
    with ThreadPoolExecutor(1) as pool:
        return int(pool.submit(Path("n.txt").read_text).result())


def from_a_database(_):
    with closing(sqlite3.connect("n.db")) as database:
        return database.execute("pragma user_version").fetchone()[0]


class Runs(Measure):
    def run(self, checkpoint):
        return int(Path("n.txt").read_text())


class Grades(Measure):
    def run(self, checkpoint):
        return None

    def grade(self, output):
        return int(os.environ["ALPHA"])


READERS = {
    "a file": lambda _: int(Path("n.txt").read_text()),
    "NumPy": lambda _: int(np.load("n.npy")),
    "pandas": lambda _: pd.read_parquet("n.parquet")["n"].item(),
    "compiled code": lambda _: safetensors.numpy.load_file(Path("data") / "n.safetensors")["n"].item(),
    "a folder": lambda _: len(list(Path("many").glob("*"))),
    "a database": from_a_database,
    "another program": lambda _: int(subprocess.check_output(["cat", "n.txt"])),
    "a thread": in_a_thread,
    "os.environ": lambda _: int(os.environ["ALPHA"]),
    "os.getenv": lambda _: int(os.getenv("ALPHA")),
    "a measure": Runs(),
    "a grader": Grades(),
}


def sweeps_in(out):
    return len(list(out.glob("_store/sweeps/*")))


@pytest.mark.parametrize("reader", READERS)
def test_a_result_is_computed_again_when_its_input_changes_and_only_then(run, out, monkeypatch, reader):
    for number in 1, 2:
        write_inputs(number, monkeypatch)
        for _ in range(2):
            assert (evaluate(run[:2], {"n": READERS[reader]}, out)["value"] == number).all()
        assert (open_results(out)["value"] == number).all()
        assert sweeps_in(out) == number


def test_a_variable_that_was_not_set_counts_too(run, out, monkeypatch):
    def scale(_):
        return int(os.environ.get("STEPGRID_TEST_SCALE", "1"))

    evaluate(run[:1], scale, out)
    monkeypatch.setenv("STEPGRID_TEST_SCALE", "3")
    assert evaluate(run[:1], scale, out)["value"].item() == 3


def test_what_was_read_once_counts_for_every_step_that_it_served(run, out, monkeypatch):
    for number in 1, 2:
        write_inputs(number, monkeypatch)
        read_once = cache(lambda: int(Path("n.txt").read_text()))
        assert (evaluate(run, {"n": lambda _, read=read_once: read()}, out)["value"] == number).all()


def test_what_the_code_writes_or_reads_of_its_checkpoint_is_no_input(tmp_path, out):
    def notes(checkpoint):
        with Path("log.txt").open("a") as log:
            print(checkpoint.step, file=log)
        Path("scratch.txt").write_text(str(checkpoint.step))
        config = Path(f"run/checkpoint-{checkpoint.step}/config.json").read_text()
        return len(Path("scratch.txt").read_text()) + len(config) + checkpoint.model.num_parameters()

    grid = LocalCheckpoints(tiny.run(tmp_path / "run"))
    for _ in range(2):
        evaluate(grid, notes, out)
    assert len(Path("log.txt").read_text().split()) == len(grid)
    assert store.provenance(out)["reads"].tolist() == [[], [], []]


def test_a_file_that_cannot_be_followed_has_its_task_computed_every_time(run, out, monkeypatch):
    def by_a_worked_out_name(_):
        return safetensors.numpy.load_file(".".join(["data/n", "safetensors"]))["n"].item()

    for number in 1, 2:
        write_inputs(number, monkeypatch)
        with pytest.warns(StepgridWarning, match="safetensors's load_file.*computed again in every one"):
            assert evaluate(run[:1], by_a_worked_out_name, out)["value"].item() == number


def test_what_a_load_function_reads_is_followed(tmp_path, out, monkeypatch):
    def load(path):
        model = transformers.AutoModelForCausalLM.from_pretrained(path)
        model.lm_head.weight.data *= float(os.environ["ALPHA"])
        return model

    Path("text.txt").write_text(tiny.TEXT)
    grid, losses = LocalCheckpoints(tiny.run(tmp_path / "run", [1]), load=load), []
    for scale in "1", "1", "0":
        monkeypatch.setenv("ALPHA", scale)
        losses.append(evaluate(grid, TextLoss("text.txt"), out)["loss"].item())
    assert losses[2] == pytest.approx(np.log(tiny.VOCABULARY)) != losses[0]
    assert sweeps_in(out) == 2


def test_a_stale_result_is_not_shown_when_computing_it_again_fails(run, out, monkeypatch):
    write_inputs(1, monkeypatch)
    evaluate(run[:1], Runs(), out)
    Path("n.txt").write_text("one")
    with pytest.raises(RuntimeError, match="Every cell failed"):
        evaluate(run[:1], Runs(), out)
    assert open_results(out)["status"].item() == "failed"


def test_readers_are_told_of_a_curve_whose_input_changed_half_way(run, out, monkeypatch):
    for number in 1, 2:
        write_inputs(number, monkeypatch)
        evaluate(run[number : number + 1], Runs(), out)
    with pytest.warns(StepgridWarning, match="that Runs reads has changed between its cells"):
        open_results(out)


def everything_in(folder):
    texts = [path.read_text() for path in folder.rglob("*.json")]
    return "".join(texts + [pd.read_parquet(path).to_csv() for path in folder.rglob("*.parquet")])


@pytest.mark.filterwarnings("ignore:1 of 3 cells failed")
def test_neither_source_nor_a_variables_value_reaches_the_results(run, out, monkeypatch):
    def notifies(checkpoint):
        return len("https://hooks.example/in-the-source" + os.environ["ALPHA"]) / checkpoint.step

    monkeypatch.setenv("ALPHA", "in-the-environment")
    evaluate(run, notifies, out)
    assert "ZeroDivisionError" in everything_in(out)
    assert "in-the-" not in everything_in(out)
    made = store.provenance(out, step=10).iloc[0]
    [code] = made["code"].values()
    assert (code["file"], made["reads"]) == (__file__, ["ALPHA"])


def test_the_source_of_a_yaml_tasks_function_stays_out_of_the_exported_files(run, tmp_path, out):
    Path("grader.py").write_text("def score(doc, results):\n    return {'acc': len('in-the-source')}\n")
    task = Path(tiny.task_file(tmp_path, "quiz", tiny.quiz(), metric_list=[{"metric": "acc"}]))
    task.write_text(task.read_text()[:-1] + ", process_results: !function grader.score}")
    evaluate(run[:1], str(task), out)
    [file] = out.rglob("results_*.json")
    assert json.loads(file.read_text())["configs"]["quiz"]["process_results"] == "!function score"
    assert "in-the-source" not in everything_in(out)


def test_code_is_known_by_its_git_commit(run, out, tmp_path):
    def git(*words):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        return subprocess.check_output(["git", *identity, *words], text=True).strip()

    Path("mine.py").write_text("def one(checkpoint):\n    return 1\n")
    git("init", "-q"), git("add", "mine.py"), git("commit", "-qm", "Add a task")
    evaluate(run[:1], "mine.py:one", out)
    [code] = store.provenance(out)["code"].item().values()
    assert (code["file"], code["commit"]) == (str(tmp_path / "mine.py"), git("rev-parse", "HEAD"))


def judged(_):
    return transformers.AutoModelForCausalLM.from_pretrained("judge").lm_head.weight.norm().item()


def with_a_default(_):
    if not Path("words.txt").exists():
        Path("words.txt").write_text("1")
    return int(Path("words.txt").read_text())


def from_a_module_that_it_finds(_):
    spec = importlib.util.spec_from_file_location("settings", "settings.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module.N


def in_a_child(_):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return float(pool.map(np.loadtxt, ["n.txt"])[0])


def write_table(number):
    Path("table").mkdir(exist_ok=True)
    pd.DataFrame({"n": [number]}).to_parquet("table/part.parquet")


INDIRECT = {
    "a local model": (judged, lambda n: tiny.save("judge", tiny.model(seed=n))),
    "a folder of Parquet": (lambda _: int(pd.read_parquet("table")["n"].sum()), write_table),
    "a file that appears": (
        lambda _: int(Path("n.txt").exists()),
        lambda n: n == 2 and Path("n.txt").touch(),
    ),
    "its own default": (with_a_default, lambda n: n == 2 and Path("words.txt").write_text("2")),
    "a module": (from_a_module_that_it_finds, lambda n: Path("settings.py").write_text(f"N = {10**n}")),
    "a child process": (in_a_child, lambda n: Path("n.txt").write_text(str(n))),
    "a file beside the weights": (
        lambda checkpoint: int(Path(f"run/checkpoint-{checkpoint.step}/probe.txt").read_text()),
        lambda n: Path("run/checkpoint-1/probe.txt").write_text(str(n)),
    ),
}


@pytest.mark.parametrize("name", INDIRECT)
def test_what_is_read_in_a_roundabout_way_is_followed(out, name):
    (function, write), grid, values = INDIRECT[name], LocalCheckpoints(tiny.run("run", [1])), []
    for number in 1, 2:
        write(number)
        values.append(evaluate(grid, {"f": function}, out)["value"].item())
    assert values[0] != values[1] == evaluate(grid, {"f": function})["value"].item()


@cache
def remembered_number():
    return int(Path("n.txt").read_text())


def test_a_file_that_a_shared_helper_read_once_counts_for_each_task(run, out):
    tasks = {"a": lambda _: remembered_number(), "b": lambda _: 10 * remembered_number()}
    for number in 1, 2:
        Path("n.txt").write_text(str(number))
        remembered_number.cache_clear()
        assert evaluate(run[:1], tasks, out)["value"].values.ravel().tolist() == [number, 10 * number]


def test_no_key_in_a_setting_a_yaml_or_a_failed_command_is_stored(run, out, tmp_path):
    keys = ["sk-" + "a" * 24, "hf_" + "b" * 24, "c0ffee" * 4]
    quiz = Path(tiny.task_file(tmp_path, "quiz", tiny.quiz(2)))
    config = json.loads(quiz.read_text())
    config["dataset_kwargs"]["token"] = keys[1]
    quiz.write_text(json.dumps(config))
    evaluate(run[:1], quiz, out, metadata={"api_key": keys[0]})
    with pytest.warns(StepgridWarning, match="failed"):
        evaluate(
            run[:1], [WeightStats(), lambda _: subprocess.check_call(["false", "--api-key", keys[2]])], out
        )
    for file in filter(Path.is_file, out.rglob("*")):
        text = pd.read_parquet(file).to_csv() if file.suffix == ".parquet" else file.read_text()
        assert not any(key in text for key in keys)
