"""The results that the Pythia and PolyPythias papers published."""

import json

import pandas as pd
import pytest

from stepgrid import StepgridWarning, to_dataset


def test_the_smallest_pythia_declines_on_lambada(pythia_paper):
    declines = pythia_paper.dynamics.decline("acc").to_dataframe().sort_values("z")
    assert declines.loc["pythia", "70m", 0, "lambada_openai"]["z"] > 5
    found = declines.loc["pythia", "70m", 0, "lambada_openai"]
    assert found[["best_step", "best", "last"]].tolist() == pytest.approx([53000, 0.2534, 0.1846], abs=1e-4)


def test_only_pythia_2_8b_has_unexpected_twins(pythia_paper):
    odd = pythia_paper.dynamics.twins().query("not expected")
    assert set(odd["size"]) == set(odd["twin_size"]) == {"2.8b"}
    assert odd["step"].tolist() == odd["twin_step"].tolist() == [*(2**n for n in range(1, 10)), 1000]


def test_the_training_maps_have_two_outliers(shared):
    with pytest.warns(StepgridWarning, match="group"):
        dataset = to_dataset(pd.read_csv(shared / "published/polypythias-training-maps.tsv", sep="\t"))
    assert dataset.dynamics.outlier_runs("score")["seed"].tolist() == [3, 4]


def test_the_pythia_papers_files_make_one_grid_in_order_of_size(pythia_paper):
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


def test_every_cell_is_marked_as_imported(pythia_paper):
    assert (pythia_paper["method"] == "imported").all()


def test_every_checkpoint_has_its_flops(pythia_paper):
    assert pythia_paper["flops"].notnull().all()


def test_every_number_equals_its_files(shared, pythia_paper):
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
