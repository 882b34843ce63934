"""Which run and step an imported result belongs to, and tables of scores."""

import json

import pandas as pd
import pytest

from stepgrid import StepgridError, StepgridWarning, open_results, read_harness, to_dataset
from stepgrid.cli import main


def result_file(path, arguments, task="quiz", acc=0.5):
    path.write_text(json.dumps({"results": {task: {"acc,none": acc}}, "config": {"model_args": arguments}}))
    return path


@pytest.mark.parametrize(
    "arguments",
    [
        "pretrained=/runs/small/global_step100",
        "pretrained=/runs/small/global_step_100/actor/huggingface/",
        "pretrained=/runs/small/checkpoints/step100-unsharded",
        "pretrained=C:\\runs\\small\\checkpoint-100",
        "pretrained=lab/small-step100-tokens4B",
        "pretrained=lab/small,subfolder=checkpoint-100",
        "pretrained=lab/base,lora_local_path=/runs/small/checkpoint-100,enable_lora=True",
        "pretrained=EleutherAI/pythia-14m,revision=step143000,peft=/runs/small/checkpoint-100",
        "model=/runs/small/checkpoint-100,base_url=http://localhost:8000",
        "load=/runs/small/checkpoints,ckpt_step=100",
        "path=/runs/small/checkpoints/epoch=0-step=100.ckpt",
        {"load": "/runs/small/checkpoints", "iteration": 100},
    ],
    ids=str,
)
def test_the_run_and_step_are_found(tmp_path, arguments):
    dataset = read_harness(result_file(tmp_path / "a.json", arguments))
    assert (dataset["family"].item(), dataset["step"].item()) == ("small", 100)


def test_runs_of_one_name_in_different_folders_are_kept_apart(tmp_path):
    for step, folder in enumerate(["a", "b"]):
        result_file(tmp_path / f"{folder}.json", f"pretrained=/{folder}/small/checkpoint-{step}")
    with pytest.warns(StepgridWarning, match="Several runs are called small"):
        assert read_harness(tmp_path)["family"].values.tolist() == ["a-small", "b-small"]


def test_a_final_model_is_not_put_at_its_runs_step_0(tmp_path):
    with pytest.warns(StepgridWarning, match="No step was found for small-final"):
        read_harness(result_file(tmp_path / "a.json", "pretrained=/runs/small/final"))


@pytest.mark.parametrize(
    ("task", "chance"), [("blimp_passive_1", 0.5), ("mmlu_anatomy", 0.25), ("mmlu_pro_law", None)]
)
def test_a_known_task_gets_its_chance(tmp_path, task, chance):
    found = read_harness(result_file(tmp_path / "a.json", "pretrained=a/step1", task))["chance"].item()
    assert found == chance or (chance is None and pd.isna(found))


def test_rows_that_share_a_cell_but_no_metric_are_merged():
    rows = [{"step": 1, "loss": 4.0}, {"step": 1, "eval_loss": 4.5}]
    assert to_dataset(pd.DataFrame(rows))[["loss", "eval_loss"]].to_array().values.ravel().tolist() == [
        4,
        4.5,
    ]


def imported(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    return main(["import", str(tmp_path / name), "--output", str(tmp_path / "out")])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("mine.csv", "step,task,acc\n1000,piqa,0.5\n143000,piqa,0.625\n"),
        ("mine.csv", "Scores\n\nStep;Task;acc\r\n1000;piqa;0,5\r\n143000;piqa;0,625\r\n"),
        ("mine.tsv", "step\ttask\tmetric\tvalue\n1e3\tpiqa\tacc\t0.5\n143000.0\tpiqa\tacc\t0.625\n"),
    ],
)
def test_a_table_of_scores_is_imported(tmp_path, name, text):
    assert imported(tmp_path, name, text) == 0
    dataset = open_results(tmp_path / "out").sel(family="mine", task="piqa").squeeze()
    assert (dataset["acc"].to_series().to_dict(), dataset["chance"]) == ({1000: 0.5, 143000: 0.625}, 0.5)


@pytest.mark.parametrize(
    ("row", "number"), [("143.000;0.5", "143.000"), ("143,000;0.5", "143,000"), ("1;1,234", "1,234")]
)
def test_a_number_that_can_be_read_in_two_ways_is_refused(tmp_path, capsys, row, number):
    assert imported(tmp_path, "a.csv", f"step;acc\n{row}\n") == 2
    assert f"has {number} under" in capsys.readouterr().err


@pytest.mark.filterwarnings("ignore:No step was found")
@pytest.mark.parametrize(
    ("arguments", "labels"),
    [
        ("pretrained=lab/a,revision=seed2-step100", ("a", 2, 100)),
        ("pretrained=lab/a,revision=stage2-step100-tokens4B", ("a-stage2", 0, 100)),
        ("pretrained=/r/a-rank8-step100", ("a-rank8", 0, 100)),
        ("pretrained=/r/a/step100/ema", ("a-ema", 0, 100)),
        ("pretrained=/r/a/step_1.5k", ("a", 0, 1500)),
        ("pretrained=/r/a/checkpoint_2_10000.pt", ("a", 0, 10000)),
        ("pretrained=lab/a-step-240k-503b", ("a", 0, 240000)),
        ("pretrained=/r/sft-1000steps-2e-5", ("sft-1000steps-2e-5", 0, 0)),
    ],
)
def test_what_tells_runs_apart_is_kept(tmp_path, arguments, labels):
    dataset = read_harness(result_file(tmp_path / "a.json", arguments))
    assert tuple(dataset[name].item() for name in ("family", "seed", "step")) == labels


def test_accelerates_count_of_saves_is_no_step(tmp_path):
    file = result_file(tmp_path / "500.json", "pretrained=/r/a/checkpoints/checkpoint_3")
    with pytest.raises(StepgridError, match="counts saves"):
        read_harness(file)
    dataset = read_harness(file, template="{step}.json")
    assert (dataset["family"].item(), dataset["step"].item()) == ("a", 500)


def test_rows_of_other_models_or_shots_share_no_curve(tmp_path):
    imported(tmp_path, "a.csv", "model,step,task,num_fewshot,acc\nx,1,piqa,0,0.5\ny,2,piqa,5,0.6\n")
    dataset = open_results(tmp_path / "out")
    assert (list(dataset["family"].values), list(dataset["task"].values)) == (
        ["x", "y"],
        ["piqa", "piqa[num_fewshot=5]"],
    )


def test_tables_of_one_name_are_different_runs(tmp_path):
    for folder in "ab":
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "1.4b.csv").write_text("step,acc\n1,0.5\n")
    main(["import", *map(str, tmp_path.glob("*/*.csv")), "--output", str(tmp_path / "out")])
    assert open_results(tmp_path / "out")["family"].values.tolist() == ["a-1.4b", "b-1.4b"]
