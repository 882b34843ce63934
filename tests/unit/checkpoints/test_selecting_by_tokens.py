"""`tokens=` selects wherever the tokens are known."""

import pandas as pd
import pytest

from stepgrid import HubCheckpoints, LocalCheckpoints, PythiaCheckpoints, evaluate, open_results, to_dataset

from support import tiny


@pytest.mark.parametrize(
    "tokens", ["1e9..2e10", "1B..20B", " 1_000_000_000 .. 0.02T", ["1e9..5e9", "5e9..2e10"]]
)
def test_a_range_can_be_written_in_several_ways(tokens):
    assert PythiaCheckpoints(seed=0, tokens=tokens).steps == [512, *range(1000, 10_000, 1000)]


def test_both_ends_are_included_and_either_may_be_open():
    grid = PythiaCheckpoints(seed=0)
    assert grid.sel(tokens=f"..{2**22}").steps == [0, 1, 2]
    assert grid.sel(tokens=f"{142_000 * 2**21}..").steps == [142_000, 143_000]
    assert grid.sel(tokens=2**21).steps == [1]


def test_log_spaced_steps_are_spread_over_the_range():
    assert PythiaCheckpoints(seed=0, tokens="1e9..2e10", step="log:3").steps == [512, 2000, 9000]


def test_each_size_is_selected_by_its_own_tokens():
    grid = HubCheckpoints(
        "lab/net-{size}", size=["s", "l"], step=[1, 2, 4], tokens_per_step={"s": 10, "l": 20}, tokens="40.."
    )
    assert [(checkpoint.size, checkpoint.step) for checkpoint in grid] == [("s", 4), ("l", 2), ("l", 4)]


@pytest.mark.parametrize(
    ("tokens", "message"),
    [
        ("1e9-2e10", "must be a range"),
        ("..", "must be a range"),
        ("1e9", "nearest have 536870912, 1073741824"),
    ],
)
def test_a_selector_that_matches_nothing_is_refused(refused, tokens, message):
    with refused(message):
        PythiaCheckpoints(seed=0, tokens=tokens)


def test_a_trainers_counts_serve_in_the_grid_and_in_the_results(tmp_path, stepgrid, refused):
    run = tiny.run(tmp_path / "run", [1, 2, 3])
    with refused("tokens of run/seed0/step1.* not known.*tokens_per_step"):
        LocalCheckpoints(run, tokens="..5")
    for step in 1, 2, 3:
        (run / f"checkpoint-{step}/trainer_state.json").write_text(f'{{"num_input_tokens_seen": {step}000}}')
    evaluate(LocalCheckpoints(run, tokens="2k.."), "agreement", "out", limit=2)
    assert open_results("out")["step"].values.tolist() == [2, 3]
    assert open_results("out", tokens="..2500")["step"].values.tolist() == [2]
    assert "Cells: 1 done" in stepgrid("show out --tokens 3k").out


def test_an_analysis_sees_only_each_models_own_steps_in_the_range():
    table = pd.DataFrame({"size": list("sssll"), "step": [1, 2, 4, 1, 2], "acc": [0.9, 0.5, 0.6, 0.2, 0.3]})
    dataset = to_dataset(table.assign(tokens=[10, 20, 40, 20, 40]))
    assert dataset.dynamics.decline("acc", tokens="20..")["best"].squeeze().to_series().to_dict() == {
        "l": 0.3,
        "s": 0.6,
    }
