"""`stepgrid compare`, on a sweep over two learning rates and three seeds."""

import pandas as pd
import pytest

from stepgrid import LocalCheckpoints, analysis, evaluate, open_items
from stepgrid.measures import Choices

from support import tiny

RATES = "--a lr=3e-4 --b lr=1e-3"


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    for number, (lr, seed, step) in enumerate(
        (lr, s, k) for lr in ("3e-4", "1e-3") for s in range(3) for k in (1, 9)
    ):
        tiny.save(folder / f"runs/lr{lr}/seed{seed}/checkpoint-{step}", tiny.model(seed=number))
    grid = LocalCheckpoints(f"{folder}/runs/lr{{lr}}/seed{{seed}}/checkpoint-{{step}}")
    rows = pd.DataFrame(tiny.quiz(12)).assign(half=[*"xxy"] * 4, passage=[*"pqrs"] * 3)

    def norm(checkpoint):
        return checkpoint.seed / 10 + ("3e-4" in checkpoint.family)

    evaluate(grid, {"quiz": Choices(rows, by="half"), "norm": norm}, folder / "results")
    return folder / "results"


def test_one_command_answers_in_a_sentence(results, stepgrid):
    items = open_items(results, task="quiz").assign(task="quiz")
    sides = {"a": {"lr": 3e-4, "step": 9}, "b": {"lr": 1e-3, "step": 9}}
    expected = analysis.paired_comparison(items, "margin", **sides)["answer"].item()
    assert stepgrid(f"compare {results} {RATES} --task quiz --metric margin").out == expected + "\n"
    assert "3 seeds a side and 12 items" in expected


def test_a_task_with_no_items_is_compared_over_seeds(results, stepgrid):
    of_quiz, of_norm = sorted(stepgrid(f"compare {results} {RATES}").out.split("\n\n"), reverse=True)
    assert "lr=3e-4 has the higher value" in of_norm and of_quiz.startswith("On quiz, for runs at step 9,")


def test_clusters_members_steps_and_a_plot(results, stepgrid, tmp_path):
    assert (
        "12 items in 4 clusters" in stepgrid(f"compare {results} {RATES} --task quiz --cluster passage").out
    )
    printed = stepgrid(f"compare {results} {RATES} --task quiz --members --step 1 9 --output d.png").out
    assert printed.count("On quiz") == 6 and (tmp_path / "d.png").read_bytes().startswith(b"\x89PNG")
    assert stepgrid(f"compare {results} --a step=9 --b step=1 --task quiz").out.count("step 9 has") >= 2


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--a lr=3e-4 --b lr=7", "There is no lr '7'"),
        ("--a 3e-4 --b 1e-3", "as in lr=3e-4"),
        (f"{RATES} --cluster passage", "norm has no items"),
    ],
)
def test_a_bad_comparison_exits_with_its_cause(results, stepgrid, flags, cause):
    assert cause in stepgrid(f"compare {results} {flags}", 2).err
