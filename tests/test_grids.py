import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepgrid import (
    Checkpoints,
    HubCheckpoints,
    MultiBERTCheckpoints,
    PythiaCheckpoints,
    StepgridWarning,
    evaluate,
    suite,
)
from stepgrid.suites._table import SUITES
from stepgrid.sweep._order import coarse_to_fine

from support import tiny


def sources(grid):
    return grid.to_frame()["source"].tolist()


@pytest.mark.parametrize(
    ("name", "options", "count", "last"),
    [
        (
            "pythia",
            {"size": ["14m", "31m", "70m", "160m", "410m"]},
            7700,
            "EleutherAI/pythia-410m-seed9@step143000",
        ),
        ("pythia", {"size": "12B"}, 154, "EleutherAI/pythia-12b@step143000"),
        ("pythia-deduped", {"size": 1.4}, 154, "EleutherAI/pythia-1.4b-deduped@step143000"),
        ("pythia-v0", {"size": 70}, 143, "EleutherAI/pythia-70m-v0@step143000"),
        ("multiberts", {}, 145, "google/multiberts-seed_4-step_2000k@main"),
        ("smollm2", {"size": "135M"}, 8, "HuggingFaceTB/SmolLM2-135M-intermediate-checkpoints@step-1920000"),
        ("crfm", {"size": "small"}, 5 * 609, "stanford-crfm/expanse-gpt2-small-x777@checkpoint-400000"),
    ],
)
def test_fixed_suites_need_no_hub(hub, name, options, count, last):
    grid = suite(name, **options)
    assert (len(grid), sources(grid)[-1]) == (count, last)
    assert hub.requests == []


def test_a_grid_is_a_sequence():
    grid = PythiaCheckpoints(["70m", "14m"], step=[0, 1000], seed=np.arange(2))
    assert [(c.size, c.seed, c.step) for c in grid][:3] == [("70m", 0, 0), ("70m", 0, 1000), ("70m", 1, 0)]
    assert grid[:3] + grid[3:] == grid == pickle.loads(pickle.dumps(grid)) == Checkpoints(list(grid))
    assert grid[-1] in grid
    assert list(grid.sel(size=14, seed=1, step=1000)) == [grid[-1]]
    assert grid.to_frame().iloc[-1][["params", "tokens"]].tolist() == [14_067_712, 2_097_152_000]
    assert "8 checkpoints" in repr(grid)
    assert PythiaCheckpoints(deduped=True)[0].family == "pythia-deduped"


def test_seeds_that_only_some_sizes_have():
    grid = PythiaCheckpoints(["14m", "1b"], step=0, seed=[0, 1])
    assert [(c.size, c.seed) for c in grid] == [("14m", 0), ("14m", 1), ("1b", 0)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": "15m"}, "Choose from 14m, 31m"),
        ({"step": 1500}, "nearest are 512, 1000, 2000"),
        ({"seed": 10}, "Choose from 0, 1"),
        ({"size": "1b", "seed": 1}, r"Choose from 0\."),
        ({"step": []}, "selects nothing"),
        ({"size": []}, "selects nothing"),
        ({"step": range(600, 700)}, "no step in range"),
        ({"step": "early"}, "log:N"),
        ({"step": True}, "whole number"),
        ({"device": "gpu"}, "device must be"),
    ],
)
def test_unknown_labels_are_refused(refused, options, message):
    with refused(message):
        PythiaCheckpoints(**options)


def test_empty_and_clashing_grids_are_refused(refused):
    with refused("empty"):
        evaluate(PythiaCheckpoints()[:0], "agreement")
    with refused("Expected a grid"):
        evaluate("pythia", "agreement")
    with refused("nearest are olmo2"):
        suite("olmo-2")
    impostor = HubCheckpoints("lab/x", family="pythia", size="14m", step=0)
    with refused("Both EleutherAI/pythia-14m@step0 and lab/x@step0"):
        PythiaCheckpoints() + impostor


@pytest.mark.parametrize(
    ("step", "steps"),
    [
        (range(100, 2001), [128, 256, 512, 1000, 2000]),
        (range(0, 143001, 50000), [0, 50000, 100000]),
        ("512..2000", [512, 1000, 2000]),
        (["..2", "142000.."], [0, 1, 2, 142000, 143000]),
        ("log:5", [0, 16, 256, 6000, 143000]),
        ("5 log-spaced steps", [0, 16, 256, 6000, 143000]),
    ],
)
def test_ranges_and_log_spaced_steps(step, steps):
    assert PythiaCheckpoints(step=step, seed=0).steps == steps


@given(st.integers(1, 200))
def test_log_spacing_gives_as_many_as_asked(count):
    steps = PythiaCheckpoints("1b", step=f"log:{count}").steps
    assert (len(steps), steps[-1]) == (min(count, 154), 143000)


@given(st.integers(1, 154), st.integers(1, 200))
def test_split_partitions_exactly_and_keeps_options(length, n):
    grid = PythiaCheckpoints("1b", device="cuda", clean_cache=True)[:length]
    parts = grid.split(n)
    assert [c for part in parts for c in part] == list(grid)
    assert len(parts) == min(n, length)
    assert max(map(len, parts)) - min(map(len, parts)) <= 1
    assert all(isinstance(part, PythiaCheckpoints) for part in parts)


def test_multiberts_steps_in_thousands_or_in_full():
    grid = MultiBERTCheckpoints(step=[20, 2000], seed=1)
    assert grid == MultiBERTCheckpoints(step=[20_000, 2_000_000], seed=1)
    assert ([c.step for c in grid], grid.steps) == ([20_000, 2_000_000], [20, 2000])
    for step in range(50), "0..40000":
        assert MultiBERTCheckpoints(step).steps == [0, 20, 40]


def test_coarse_to_fine():
    order = coarse_to_fine(PythiaCheckpoints(seed=[0, 1])._specs)
    assert [(s.seed, s.step) for s in order[:4]] == [(0, 143000), (1, 143000), (0, 0), (1, 0)]
    early = sorted(spec.step for spec in order[:18] if spec.seed == 0)
    assert sum(step < 1000 for step in early) >= 3
    assert max(np.diff(early)) < 143000 / 2
    assert len(set(order)) == 308


OLMO_BRANCHES = [
    "main",
    "stage1-step10000-tokens21B",
    "stage1-step300-tokens1B",
    "stage2-ingredient1-step300-tokens1B",
    "stage2-ingredient3-step300-tokens1B",
    "stage2-step1000-from-2T-ckpt",
]


def test_irregular_steps_are_discovered_and_cached(hub):
    for seed, branch in enumerate(OLMO_BRANCHES):
        hub.publish("allenai/OLMo-2-0425-1B", branch, tiny.files(seed))
    first, second = suite("olmo2", size="1b"), suite("olmo2-stage2", size="1B")
    assert (first.checkpoints, second.seeds) == (
        [{"seed": 0, "step": 300}, {"seed": 0, "step": 10000}],
        [1, 3],
    )
    assert len(hub.requests) == 1
    dataset = evaluate(first + second, "agreement", limit=2)
    assert dataset["family"].values.tolist() == ["olmo2", "olmo2-stage2"]
    assert (dataset["status"] == "done").sum() == 4
    assert dataset["tokens"].sel(family="olmo2", step=300).item() == 300 * 2**21


@pytest.mark.parametrize(
    ("name", "repo", "branches", "steps"),
    [
        ("olmo", "allenai/OLMo-7B-hf", ["step1000-tokens4B", "step0-tokens0B"], [0, 1000]),
        ("olmo3-stage3", "allenai/Olmo-3-1025-7B", ["stage1-step10000", "stage3-step1000"], [1000]),
        ("olmoe", "allenai/OLMoE-1B-7B-0924", ["step5000-tokens20B", "fp32"], [5000]),
        (
            "smollm3",
            "HuggingFaceTB/SmolLM3-3B-checkpoints",
            ["stage1-step-40000", "stage2-step-4200000", "lc-4k-to-32k-step-4000"],
            [40000, 4200000],
        ),
    ],
)
def test_each_discovered_suite_reads_its_branch_names(hub, name, repo, branches, steps):
    for branch in branches:
        hub.publish(repo, branch, {})
    assert suite(name, size="7b" if name in ("olmo", "olmo3-stage3") else None).steps == steps


@pytest.mark.parametrize("name", SUITES)
def test_every_suite_runs_on_the_stand_in(hub, name):
    row = SUITES[name][0]
    if not row.steps:
        stages = ["", "stage2-", "stage3-"]
        branches = [f"{stage}step1000-tokens4B" for stage in stages]
        for branch in *branches, "stage1-step-40", "lc-4k-to-32k-step-40", "lc-32k-to-64k-step-40":
            hub.publish(row.repo, branch, {})
    grid = suite(name, size=row.size)[-1:]
    commit = hub.publish(*sources(grid)[0].split("@"), tiny.files(kind="bert" if row.masked else "gpt_neox"))
    dataset = evaluate(grid, "agreement", limit=2)
    assert [dataset[key].item() for key in ("family", "status", "commit")] == [name, "done", commit]


def test_hub_templates(hub, refused):
    for branch in "main", "ckpt_010", "ckpt_002", "ckpt_100":
        hub.publish("lab/amber", branch, {})
    grid = HubCheckpoints("lab/amber", revision="ckpt_{step:03d}", size="7b")
    assert (grid[0].family, grid[0].size, grid[0].seed, grid[0].step) == ("amber", "7b", 0, 2)
    assert HubCheckpoints("lab/amber", revision="ckpt_{step:03d}", step="5..") == HubCheckpoints(
        "lab/amber", revision="ckpt_{step:03d}", step=[10, 100]
    )
    assert sources(HubCheckpoints("lab/amber", revision="main")) == ["lab/amber@main"]
    several = HubCheckpoints("lab/net-{size}-seed{seed}", size=["s", "l"], seed=[1, 2], step=5)
    assert (several[0].family, sources(several)[-1]) == ("net", "lab/net-l-seed2@step5")
    with refused("revision='main'", FileNotFoundError):
        HubCheckpoints("lab/amber")
    with refused("give each size"):
        HubCheckpoints("lab/net-{size}", step=1)
    with refused("several labels"):
        HubCheckpoints("lab/amber", revision="main", seed=[0, 1])
    with refused("placeholder"):
        HubCheckpoints("lab/amber", revision="epoch{epoch}")
    hub.mirror = True
    with pytest.warns(StepgridWarning, match="saved list"):
        assert HubCheckpoints("lab/amber", revision="ckpt_{step:03d}", size="7b") == grid
