"""Existing lm-eval results."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
import xarray as xr

from stepgrid import StepgridWarning, evaluate, open_results, read_harness
from stepgrid.cli._main import main

from support import tiny


def write(path, model_args="", acc=0.5, task="piqa", **config):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        json.dumps({"results": {task: {"acc": acc}}, "config": {"model_args": model_args, **config}})
    )
    return path


def labels(dataset):
    return tuple(dataset[name].item() for name in ("family", "size", "seed", "step"))


def test_the_pythia_papers_files(shared, pythia_paper):
    assert dict(pythia_paper.sizes) == {"family": 2, "size": 8, "seed": 1, "step": 27, "task": 87}
    assert pythia_paper["size"].values.tolist() == [
        "70m",
        "160m",
        "410m",
        "1b",
        "1.4b",
        "2.8b",
        "6.9b",
        "12b",
    ]
    assert (pythia_paper["method"] == "imported").all()
    assert pythia_paper["flops"].notnull().all()
    files = list((shared / "published/pythia").rglob("*.json"))
    assert len(files) == 432
    for file in files:
        size, _, variant = file.parts[-3].removeprefix("pythia-").partition("-")
        family = "pythia-deduped" if variant == "deduped" else "pythia"
        cell = pythia_paper.sel(family=family, size=size, seed=0, step=int(file.stem.rpartition("step")[2]))
        got = {
            (task, name): value
            for name in cell
            for task, value in zip(cell["task"].values, cell[name].values, strict=True)
        }
        for task, metrics in json.loads(file.read_text())["results"].items():
            assert all(
                got[task, name.replace("ppl", "perplexity")] == value for name, value in metrics.items()
            )


def test_files_from_lm_evals_own_command(run, tmp_path):
    quiz = tiny.task_file(tmp_path, "quiz", tiny.quiz())
    command = [
        sys.executable,
        "-m",
        "lm_eval",
        "--model",
        "hf",
        "--model_args",
        f"pretrained={run._specs[1].source}",
    ]
    command += [
        "--tasks",
        "quiz",
        "--include_path",
        tmp_path,
        "--device",
        "cpu",
        "--output_path",
        tmp_path / "out",
        "--log_samples",
    ]
    subprocess.run(command, check=True, capture_output=True, env=os.environ | {"HF_HUB_OFFLINE": "1"})
    with pytest.warns(StepgridWarning, match="Skipped 1 file.*samples_quiz"):
        imported = read_harness(tmp_path / "out")
    names = ["acc", "acc_stderr", "acc_norm", "n_items"]
    xr.testing.assert_allclose(
        imported[names].reset_coords(drop=True), evaluate(run[1:2], quiz)[names].reset_coords(drop=True)
    )


def test_our_own_tree(run, tmp_path):
    dataset = evaluate(run, "agreement", tmp_path, limit=4)
    xr.testing.assert_equal(
        read_harness(tmp_path)["acc"].drop_vars("chance"), dataset["acc"].drop_vars("chance")
    )


@pytest.mark.parametrize(
    ("path", "config", "expected"),
    [
        (
            "step9/a.json",
            {"model_args": "pretrained=EleutherAI/pythia-160m-seed3,revision=step512"},
            ("pythia", "160m", 3, 512),
        ),
        (
            "EleutherAI/pythia-14m-seed1/step_8/results_piqa.json",
            {"model": "EleutherAI/pythia-14m-seed1", "model_args": None, "model_revision": "main"},
            ("pythia", "14m", 1, 8),
        ),
        ("EleutherAI/pythia-70m/step_8/results_piqa.json", {"model": "hf"}, ("pythia", "70m", 0, 8)),
        (
            "google/multiberts-seed_2-step_20k/step_20/r.json",
            {"model": "google/multiberts-seed_2-step_20k"},
            ("multiberts", "base", 2, 20000),
        ),
        (
            "a.json",
            {
                "model_args": {
                    "pretrained": "allenai/OLMo-2-0425-1B",
                    "revision": "stage2-ingredient3-step100-tokens1B",
                }
            },
            ("olmo2-stage2", "1b", 3, 100),
        ),
        (
            "a.json",
            {"model_args": "pretrained=stanford-crfm/caprica-gpt2-small-x81,revision=checkpoint-50"},
            ("crfm", "small", 81, 50),
        ),
        ("a.json", {"model_args": "pretrained=/data/mine/checkpoint-70/"}, ("mine", "unknown", 0, 70)),
    ],
)
def test_labels_come_from_the_config_and_then_the_path(tmp_path, path, config, expected):
    assert labels(read_harness(write(tmp_path / path, **config))) == expected


def test_templates_and_settings(tmp_path, refused):
    for shots in 0, 5:
        write(tmp_path / f"net/big/r7/40_k{shots}.json")
    dataset = read_harness(tmp_path, template="{family}/{size}/r{seed}/{step}_k{num_fewshot}.json")
    assert labels(dataset) == ("net", "big", 7, 40)
    assert dataset["task"].values.tolist() == ["piqa", "piqa[num_fewshot=5]"]
    with refused("does not match the template"):
        read_harness(tmp_path, template="{step}.json")
    with pytest.warns(StepgridWarning, match="which step"), refused("Found no lm-eval results"):
        read_harness(write(tmp_path / "a.json", "pretrained=EleutherAI/pythia-70m"))


def test_a_group_takes_its_members_shots(tmp_path):
    content = {"results": {name: {"acc,none": 0.5} for name in ("all", "part")}, "n-shot": {"part": 5}}
    content |= {"group_subtasks": {"all": ["part"]}, "config": {"model": "a/step1", "limit": 5.0}}
    (tmp_path / "a.json").write_text(json.dumps(content))
    assert main(["import", str(tmp_path / "a.json"), "--output", str(tmp_path / "out")]) == 0
    assert open_results(tmp_path / "out", num_fewshot=5)["task"].values.tolist() == [
        "all[limit=5]",
        "part[limit=5]",
    ]


def test_two_values_for_one_cell_name_both_files(tmp_path, refused, capsys):
    model = "pretrained=lab/x,revision=step1"
    first, same, other = (
        write(tmp_path / "in" / f"{n}.json", model, acc) for n, acc in enumerate([0.5, 0.5, 0.6])
    )
    assert read_harness([first, same])["acc"].item() == 0.5
    with refused("0.json|1.json and .*2.json give different values"):
        read_harness(tmp_path / "in")
    for file, status in (first, 0), (first, 0), (other, 2):
        assert main(["import", str(file), "--output", str(tmp_path / "out")]) == status
    assert f"{first} and {other}" in capsys.readouterr().err
    assert len(list(tmp_path.glob("out/_store/records/*/*"))) == 1


def test_imports_join_a_store_but_never_count_as_computed(run, tmp_path, loads):
    quiz = tiny.task_file(tmp_path, "quiz", tiny.quiz(), num_fewshot=1, fewshot_split="test")
    for step, shots in (0, 1), (5, 1), (10, 0):
        write(
            tmp_path / "in" / f"{step}.json",
            f"pretrained=tiny,revision=step{step}",
            0.123,
            "quiz",
            num_fewshot=shots,
        )
    assert main(["import", str(tmp_path / "in"), "--output", str(tmp_path / "out")]) == 0
    evaluate(run[:2], quiz, tmp_path / "out")
    assert sorted(loads) == [0, 10]
    with pytest.warns(StepgridWarning, match="imported"):
        dataset = open_results(tmp_path / "out").squeeze()
    assert dataset["method"].sel(task="quiz").values.tolist() == ["causal", "imported", "causal"]
    np.testing.assert_array_equal(dataset["acc"].sel(task="quiz[num_fewshot=0]"), [np.nan, np.nan, 0.123])
