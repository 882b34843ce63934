"""What transforms cost a sweep, and that they work wherever a grid does."""

import os
import shutil
from collections import Counter
from functools import partial
from pathlib import Path

import pytest
from distributed import Client

from stepgrid import (
    HubCheckpoints,
    LocalCheckpoints,
    StepgridWarning,
    audit,
    evaluate,
    local_cluster,
    locate,
    open_results,
    to_bag,
    watch,
)
from stepgrid.measures import TextLoss
from stepgrid.transforms import Ablate, Average, Interpolate, Noise, Quantize, Steer

from support import tiny
from support.by_hand import Scores
from support.hub import bytes_under
from support.lab import unwarned
from support.watching import held_in

sweep = partial(evaluate, progress=False)
STEPS = range(1, 9)


def ten_transforms(grid):
    edits = grid.transform(Ablate("L0H0", to="zero")) + grid.transform(Steer([1] * 32, layer=[0, 1]))
    return edits + grid.transform(Quantize(bits=[3, 4, 8])) + grid.transform(Noise([0.1, 0.2], seed=[0, 1]))


def one_checkpoint():
    return int(1.1 * sum(map(len, tiny.files().values())))


def test_ten_transforms_cost_one_fetch_and_one_load(hub, published, loads, out):
    grid = published(clean_cache=True)
    dataset = sweep(grid + ten_transforms(grid), Scores(), out)
    assert dataset["status"].size == (dataset["status"] == "done").sum() == 33
    assert (len(hub.downloads()), sorted(loads)) == (3, [2, 10, 200])
    assert len(list(out.rglob("results_*.json"))) == 33
    with unwarned():
        assert sweep(grid + ten_transforms(grid), Scores(), out).equals(dataset)
    assert len(hub.downloads()) == len(loads) == 3


@pytest.mark.parametrize("with_intact", [False, True])
def test_a_moving_average_fetches_each_once_within_a_budget_of_one(hub, home, published, with_intact):
    grid = published(STEPS)
    averaged = grid.transform(Average(last=[2, 4]))

    def on_disk(checkpoint):
        return bytes_under(Path(os.environ["STEPGRID_SCRATCH"]))

    dataset = sweep(
        grid + averaged if with_intact else averaged, [Scores(), on_disk], disk_budget=one_checkpoint()
    )
    assert set(Counter(hub.downloads()).values()) == {1}
    assert 0 < dataset["value"].max() <= one_checkpoint()
    alone = sweep(averaged[-1:], Scores())
    assert dataset["text0"].isel(family=-1, step=-1, task=0).item() == pytest.approx(alone["text0"].item())


def test_parents_that_do_not_fit_in_memory_are_read_in_turn(published, refused):
    grid = published(STEPS).transform(Average(last=8))
    with refused("Leave out disk_budget", RuntimeError):
        sweep(grid, Scores(), memory_budget="2MB", disk_budget="1GB")
    expected = sweep(grid, Scores())["text0"].item()
    assert sweep(grid, Scores(), memory_budget="2MB")["text0"].item() == pytest.approx(expected)


def test_a_parent_that_cannot_be_had_fails_only_the_cells_that_need_it(hub, published):
    grid = published((1, 2, 3))
    hub.publish("lab/tiny", "step1", tiny.files() | {"model.safetensors": b"broken"})
    with pytest.warns(StepgridWarning, match="2 of 5 cells failed"):
        dataset = sweep(grid + grid.transform(Average(last=2)), Scores()).squeeze()
    assert dataset["status"].values.tolist() == [["failed", "done", "done"], ["absent", "failed", "done"]]
    assert "Its parent, tiny/seed0/step1" in dataset["error"].values[1, 1]


def test_stored_averages_stand_when_the_hub_is_silent(hub, published, out):
    grid = published(clean_cache=True).transform(Average(last=2))
    dataset = sweep(grid, Scores(), out)
    hub.fail(".", 503, times=10**6)
    with pytest.warns(StepgridWarning, match="stored commits stand"):
        assert sweep(grid, Scores(), out).equals(dataset)


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (Ablate("L2H0", to="zero"), "no layer 2. The layers are 0 to 1"),
        (Ablate("L1H4", to="zero"), "no head L1H4"),
        (Ablate(mlps=[5], to="zero"), "no layer 5"),
        (Steer([1] * 31, layer=0), "has 31 values, but the residual stream has 32"),
        (Steer([1] * 32, layer=2), "no layer 2"),
        (Average(last=2), r"step10 cannot be merged.*\[32, 64\]"),
        (Interpolate("first", 0.5), "cannot be merged"),
    ],
)
def test_what_the_config_rules_out_is_refused_before_any_weights_are_fetched(
    hub, published, refused, transform, message
):
    hub.publish("lab/tiny", "step200", tiny.files(intermediate_size=48))
    with refused(message):
        sweep(published().transform(transform), Scores())
    assert hub.downloads() == []


def test_a_model_with_no_heads_is_refused_before_any_weights_are_fetched(hub, refused):
    hub.publish("lab/mamba", "step1", tiny.files(kind="mamba"))
    with refused("has no attention heads"):
        sweep(HubCheckpoints("lab/mamba", step=1).transform(Ablate("L0H0", to="zero")), Scores())
    assert hub.downloads() == []


def test_a_bag_has_one_partition_for_a_checkpoint_and_its_transforms(run):
    grid = run + run.transform(Average(last=2))
    bag = to_bag(grid, Scores())
    found = {(record["family"], record["step"]): record["metrics"]["text0"] for record in bag.compute()}
    expected = sweep(grid, Scores())["text0"].squeeze(drop=True).to_series().dropna()
    assert bag.npartitions == 3
    assert found == pytest.approx(expected.to_dict())
    assert audit(grid).equals(audit(run))


def kills_its_worker(checkpoint):
    if checkpoint.step == 8:
        os._exit(1)


@pytest.mark.full
def test_workers_take_stretches_of_a_moving_average_and_outlive_a_transform(hub, published):
    grid = published(STEPS)
    averaged = grid.transform(Average(last=2))
    with local_cluster(workers=2, device="cpu") as cluster, Client(cluster, set_as_default=False) as client:
        dataset = sweep(averaged, Scores(), client=client, disk_budget=2 * one_checkpoint() + 40_000)
        assert len(hub.downloads()) <= len(STEPS) + 2
        with pytest.warns(StepgridWarning, match="1 of 2 cells failed"):
            partly = sweep(grid[-1:].transform(kills_its_worker) + grid[-1:], Scores(), client=client)
    assert dataset["text0"].values == pytest.approx(sweep(averaged, Scores())["text0"].values, abs=1e-4)
    assert partly["status"].values.ravel().tolist() == ["failed", "done"]


def test_locate_searches_each_family(tmp_path, corpus, out):
    run = LocalCheckpoints(tiny.run(tmp_path / "run", STEPS))
    grid = run + run.transform(Average(last=3))

    def step(checkpoint):
        return checkpoint.step + 0 * checkpoint.model.num_parameters()

    found = locate(grid, step, "value", threshold=4.5, higher_is_better=True, output_dir=out, progress=False)
    assert found["step"].values.ravel().tolist() == [5, 5]


def add_step(run, step):
    (tiny.save(run / f"checkpoint-{step}", tiny.model(seed=step)) / "trainer_state.json").write_text(
        f'{{"global_step": {step}}}'
    )


def test_a_watch_averages_checkpoints_that_the_trainer_has_deleted(tmp_path, out, monkeypatch):
    run, options = (
        tmp_path / "run",
        {"transform": Average(last=3), "intact": True, "until_idle": 0.1, "every": 0.02},
    )

    def trains_on(checkpoint):
        """As a trainer that keeps only its latest checkpoint."""
        if checkpoint.step in (1, 2, 3) and checkpoint.family == "run":
            shutil.rmtree(f"{run}/checkpoint-{checkpoint.step}")
            add_step(run, checkpoint.step + 1)
        return 0

    add_step(run, 1)
    with pytest.warns(StepgridWarning, match="2 checkpoints that later steps' transforms need"):
        watch(run, [Scores(), trains_on], out, progress=False, **options)
    add_step(run, 5)
    with pytest.warns(StepgridWarning, match="1 checkpoint that later"):
        watch(run, Scores(), out, progress=False, **options)
    assert len(held_in(out)) == 1

    whole = LocalCheckpoints(tiny.run(tmp_path / "whole" / "run", range(1, 6)))
    expected = sweep(whole + whole.transform(Average(last=3)), Scores())["text0"]
    assert open_results(out, task="Scores")["text0"].values == pytest.approx(expected.values, nan_ok=True)


def test_a_later_watch_leaves_an_average_whose_parents_have_gone(tmp_path, out):
    for step in 1, 2, 3:
        add_step(run := tmp_path / "run", step)
    watching = partial(watch, run, Scores(), out, transform=Average(last=2), until_idle=0.1, progress=False)
    with unwarned():
        before = watching()["text0"].values.ravel()
    shutil.rmtree(run / "checkpoint-2")
    add_step(run, 4)
    assert watching()["text0"].values.ravel()[:2].tolist() == before.tolist()
    assert held_in(out) == []


def test_a_watch_refuses_what_it_could_never_finish(tmp_path, out, refused):
    for step in 1, 2, 3:
        add_step(run := tmp_path / "run", step)
    watching = partial(watch, run, Scores(), out, until_idle=0.1, progress=False)
    with refused("yet to come"):
        watching(transform=Interpolate("last", 0.5))
    with refused("no room for another checkpoint"), pytest.warns(StepgridWarning, match="still holds"):
        watching(transform=Average(last=3), disk_budget=2 * one_checkpoint())


STUDY = """
checkpoints:
  - run
  - path: run
    transform:
      - Average: {last: 2}
      - Quantize: {bits: [4, 8]}
  - path: run
    transform: {Ablate: {heads: "mine.py:choose", text: held.jsonl}}
    as: chosen
  - path: run
    transform: {"mine.py:scale": {by: 2}}
tasks:
  - {measure: TextLoss, path: held.jsonl}
  - {measure: HeadAblation, task: {measure: TextLoss, path: held.jsonl}, to: zero, limit: 1}
output_dir: out
"""
MINE = """
def choose(checkpoint):
    from helper import HEADS
    return HEADS

def scale(checkpoint, by):
    checkpoint.model.get_output_embeddings().weight.data *= by
"""


@pytest.mark.parametrize("flags", ["", "--watch --until-idle 0.1"], ids=["run", "watch"])
def test_a_study_file_names_transforms(tmp_path, corpus, stepgrid, flags):
    for step in 1, 2:
        add_step(tmp_path / "run", step)
    for name, text in {"study.yaml": STUDY, "mine.py": MINE, "helper.py": "HEADS = ['L1H1']"}.items():
        (tmp_path / name).write_text(text)
    stepgrid(f"run study.yaml {flags}")
    found = open_results(tmp_path / "out")
    assert set(found["task"].values) == {"held", "held/heads[limit=1,to=zero]"}
    run = LocalCheckpoints(tmp_path / "run")
    grid = (
        run
        + run.transform(Average(2), Quantize([4, 8]))
        + run.transform(Ablate("L1H1", text=corpus), label="chosen")
    )
    expected = sweep(grid, TextLoss(corpus))["loss"]
    assert found["loss"].sel(family=expected["family"], task=["held"]).values == pytest.approx(
        expected.values, nan_ok=True
    )
    assert "run[transform=scale,by=2]" in found["family"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (
            "transform: {Quantise: {bits: 4}}",
            "line 3: There is no transform 'Quantise'. Choose from Ablate",
        ),
        ("transform: {Quantize: {bit: 4}}", "line 3: The transform cannot take these values"),
        ("transform: {Quantize: {bits: 1}}", "line 3: bits must be"),
        ("transform: {Quantize: {bits: 4}, Noise: {scale: 1}}", "List several with dashes"),
        ("transform: Quantize", "missing 1 required"),
        ("as: mine", "give `family`"),
    ],
)
def test_a_fault_in_a_studys_transform_is_named_with_its_line(tmp_path, stepgrid, line, message):
    (tmp_path / "study.yaml").write_text(f"checkpoints:\n  - path: run\n    {line}\ntasks: [agreement]\n")
    assert message in stepgrid("run study.yaml", status=2).err
