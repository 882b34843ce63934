"""Reading existing lm-eval results."""

import json

import numpy as np
import pytest
import xarray as xr

from stepgrid import StepgridWarning, evaluate, open_results, read_harness
from stepgrid.cli import main

from support import tiny
from support.imported import write_results


def labels(dataset):
    return tuple(dataset[name].item() for name in ("family", "size", "seed", "step"))


def test_our_own_results_files_read_back(run, tmp_path):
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
    assert labels(read_harness(write_results(tmp_path / path, **config))) == expected


@pytest.fixture
def two_settings(tmp_path):
    for shots in 0, 5:
        write_results(tmp_path / f"net/big/r7/40_k{shots}.json")
    return tmp_path


@pytest.fixture
def templated(two_settings):
    return read_harness(two_settings, template="{family}/{size}/r{seed}/{step}_k{num_fewshot}.json")


def test_a_template_gives_the_labels(templated):
    assert labels(templated) == ("net", "big", 7, 40)


def test_a_template_gives_the_number_of_shots(templated):
    assert templated["task"].values.tolist() == ["piqa", "piqa[num_fewshot=5]"]


def test_files_that_do_not_match_the_template_are_refused(two_settings, refused):
    with refused("does not match the template"):
        read_harness(two_settings, template="{step}.json")


def test_a_file_with_no_step_is_skipped_with_a_warning(tmp_path, refused):
    with pytest.warns(StepgridWarning, match="which step"), refused("Found no lm-eval results"):
        read_harness(write_results(tmp_path / "a.json", "pretrained=EleutherAI/pythia-70m"))


def test_a_group_takes_its_members_shots(tmp_path):
    content = {"results": {name: {"acc,none": 0.5} for name in ("all", "part")}, "n-shot": {"part": 5}}
    content |= {"group_subtasks": {"all": ["part"]}, "config": {"model": "a/step1", "limit": 5.0}}
    (tmp_path / "a.json").write_text(json.dumps(content))
    assert main(["import", str(tmp_path / "a.json"), "--output", str(tmp_path / "out")]) == 0
    assert open_results(tmp_path / "out", num_fewshot=5)["task"].values.tolist() == [
        "all[limit=5]",
        "part[limit=5]",
    ]


@pytest.fixture
def rivals(tmp_path):
    """Three files for one cell, of which the first two agree."""
    model = "pretrained=lab/x,revision=step1"
    return [write_results(tmp_path / "in" / f"{n}.json", model, acc) for n, acc in enumerate([0.5, 0.5, 0.6])]


def test_two_files_may_give_one_cell_the_same_value(rivals):
    assert read_harness(rivals[:2])["acc"].item() == 0.5


def test_two_values_for_one_cell_name_both_files(rivals, tmp_path, refused):
    with refused("0.json|1.json and .*2.json give different values"):
        read_harness(tmp_path / "in")


def test_a_store_keeps_its_imported_value_and_names_the_rival(rivals, tmp_path, capsys):
    first, _, other = rivals
    for file, status in (first, 0), (first, 0), (other, 2):
        assert main(["import", str(file), "--output", str(tmp_path / "out")]) == status
    assert f"{first} and {other}" in capsys.readouterr().err
    assert len(list(tmp_path.glob("out/_store/records/*/*"))) == 1


def test_imports_join_a_store_but_never_count_as_computed(run, tmp_path, loads):
    quiz = tiny.task_file(tmp_path, "quiz", tiny.quiz(), num_fewshot=1, fewshot_split="test")
    for step, shots in (0, 1), (5, 1), (10, 0):
        write_results(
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
    assert dataset["method"].sel(task="quiz[num_fewshot=1]").values.tolist() == [
        "causal",
        "imported",
        "causal",
    ]
    np.testing.assert_array_equal(dataset["acc"].sel(task="quiz"), [np.nan, np.nan, 0.123])


def test_an_imports_label_does_not_change_when_the_task_is_computed(run, tmp_path, out):
    old = {"results": {"quiz": {"acc,none": 0.5}}, "n-shot": {"quiz": 2}}
    (tmp_path / "a.json").write_text(
        json.dumps(old | {"config": {"model_args": "pretrained=/old/checkpoint-5"}})
    )
    assert main(["import", str(tmp_path / "a.json"), "--output", str(out)]) == 0
    before = open_results(out, family="old")["task"].item()
    evaluate(run[:1], tiny.task_file(tmp_path, "quiz", tiny.quiz(), fewshot_split="test", num_fewshot=2), out)
    assert open_results(out, family="old")["task"].item() == before == "quiz[num_fewshot=2]"
    assert open_results(out)["acc"].sel(family="old", step=5, task=before).max() == 0.5
