"""The public suites: their sizes, seeds, steps and branch names."""

import pytest

from stepgrid import MultiBERTCheckpoints, PythiaCheckpoints, StepgridWarning, evaluate, suite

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


def test_a_size_gets_only_the_seeds_that_it_has():
    grid = PythiaCheckpoints(["14m", "1b"], step=0, seed=[0, 1])
    assert [(c.size, c.seed) for c in grid] == [("14m", 0), ("14m", 1), ("1b", 0)]


def test_an_unknown_suite_is_refused_with_the_nearest(refused):
    with refused("nearest are olmo2"):
        suite("olmo-2")


def test_deduplicated_pythia_is_its_own_family():
    assert PythiaCheckpoints(deduped=True)[0].family == "pythia-deduped"


def test_multiberts_steps_may_be_in_thousands_or_in_full():
    grid = MultiBERTCheckpoints(step=[20, 2000], seed=1)
    assert grid == MultiBERTCheckpoints(step=[20_000, 2_000_000], seed=1)
    assert ([c.step for c in grid], grid.steps) == ([20_000, 2_000_000], [20, 2000])


@pytest.mark.parametrize("step", [range(50), "0..40000"], ids=["in thousands", "in full"])
def test_multiberts_ranges_may_be_in_thousands_or_in_full(step):
    assert MultiBERTCheckpoints(step).steps == [0, 20, 40]


OLMO_BRANCHES = [
    "main",
    "stage1-step10000-tokens21B",
    "stage1-step300-tokens1B",
    "stage2-ingredient1-step300-tokens1B",
    "stage2-ingredient3-step300-tokens1B",
    "stage2-step1000-from-2T-ckpt",
]


@pytest.fixture
def stages(hub):
    """The two stages of OLMo 2, whose steps only the hub's branches tell."""
    for seed, branch in enumerate(OLMO_BRANCHES):
        hub.publish("allenai/OLMo-2-0425-1B", branch, tiny.files(seed))
    with pytest.warns(StepgridWarning, match="left out: stage2-step1000-from-2T-ckpt. HubCheckpoints"):
        return suite("olmo2", size="1b"), suite("olmo2-stage2", size="1B")


def test_a_merge_of_ingredients_is_a_family_of_its_own(hub):
    for seed, branch in enumerate(["stage2-ingredient1-step23842", "stage2-ingredient1+2-step23842"]):
        hub.publish("allenai/Olmo-3-1125-32B", branch, tiny.files(seed))
    grid = suite("olmo3-stage2", size="32b")
    assert [(c.family, c.seed) for c in grid] == [("olmo3-stage2", 1), ("olmo3-stage2[merged=1+2]", 0)]
    assert (evaluate(grid.sel(merged="1+2"), "agreement", limit=2)["status"] == "done").all()


def test_irregular_steps_and_seeds_are_discovered(stages):
    first, second = stages
    assert (first.checkpoints, second.seeds) == (
        [{"seed": 0, "step": 300}, {"seed": 0, "step": 10000}],
        [1, 3],
    )


def test_a_repos_branches_are_listed_only_once(stages, hub):
    assert len(hub.requests) == 1


def test_discovered_checkpoints_are_scored_under_their_labels(stages):
    first, second = stages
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


@pytest.mark.parametrize(
    ("step", "thousands"),
    [("..10000", [0]), ("..40", [0, 20, 40]), ("..40000", [0, 20, 40]), ("1900..5000", [1900, 2000])],
)
def test_a_range_of_multiberts_steps_is_in_thousands_only_if_it_can_be(step, thousands):
    assert MultiBERTCheckpoints(step=step, seed=0).steps == thousands


@pytest.mark.parametrize(
    ("name", "size", "repo", "branches", "steps"),
    [
        (
            "hubble-100b-perturbed",
            "8b",
            "allegrolab/hubble-8b-100b_toks-perturbed-hf",
            ["step48000"],
            [48000],
        ),
        ("ettin-encoder", "17m", "jhu-clsp/ettin-encoder-17m", ["step20", "ext10", "decay5"], [20]),
        ("ettin-decoder-decay", "1b", "jhu-clsp/ettin-decoder-1b", ["step20", "ext10", "decay5"], [5]),
        ("olmo3-think", "7b", "allenai/Olmo-3-7B-Think", ["step_1375", "step_0025"], [25, 1375]),
    ],
)
def test_newer_suites_read_their_steps_from_the_hub(hub, name, size, repo, branches, steps):
    for branch in "main", *branches:
        hub.publish(repo, branch, {})
    assert suite(name, size=size).steps == steps


def test_parc_has_a_repo_for_each_seed(hub):
    for seed in range(6):
        hub.publish(f"jmichaelov/parc-mamba-seed{seed}", "checkpoint-10", {})
    assert sources(suite("parc-mamba", seed=4)) == ["jmichaelov/parc-mamba-seed4@checkpoint-10"]
