"""Grids of any repos on the hub, named by templates."""

import pytest

from stepgrid import HubCheckpoints, StepgridWarning


def sources(grid):
    return grid.to_frame()["source"].tolist()


@pytest.fixture(autouse=True)
def amber(hub):
    for branch in "main", "ckpt_010", "ckpt_002", "ckpt_100":
        hub.publish("lab/amber", branch, {})


def test_labels_come_from_the_repo_and_its_branches():
    grid = HubCheckpoints("lab/amber", revision="ckpt_{step:03d}", size="7b")
    assert (grid[0].family, grid[0].size, grid[0].seed, grid[0].step) == ("amber", "7b", 0, 2)


def test_a_range_selects_among_the_discovered_steps():
    assert HubCheckpoints("lab/amber", revision="ckpt_{step:03d}", step="5..") == HubCheckpoints(
        "lab/amber", revision="ckpt_{step:03d}", step=[10, 100]
    )


def test_a_plain_revision_is_one_checkpoint():
    assert sources(HubCheckpoints("lab/amber", revision="main")) == ["lab/amber@main"]


def test_sizes_and_seeds_fill_the_repos_name():
    several = HubCheckpoints("lab/net-{size}-seed{seed}", size=["s", "l"], seed=[1, 2], step=5)
    assert (several[0].family, sources(several)[-1]) == ("net", "lab/net-l-seed2@step5")


def test_a_repo_with_no_matching_branch_suggests_main(refused):
    with refused("revision='main'", FileNotFoundError):
        HubCheckpoints("lab/amber")


def test_a_size_placeholder_needs_its_sizes(refused):
    with refused("give each size"):
        HubCheckpoints("lab/net-{size}", step=1)


def test_several_seeds_need_a_placeholder(refused):
    with refused("several labels"):
        HubCheckpoints("lab/amber", revision="main", seed=[0, 1])


@pytest.mark.parametrize("revision", ["ckpt_{steps}", "ckpt_{Step}", "ckpt_{}", "ckpt_{a.b}"])
def test_a_misspelt_placeholder_is_refused(refused, revision):
    with refused("has the placeholder"):
        HubCheckpoints("lab/amber", revision=revision)


def test_a_hyperparameter_fills_the_repos_name():
    grid = HubCheckpoints("lab/net-lr{lr}-seed{seed}", lr=["3e-4", "1e-3"], seed=1, step=5)
    assert [c.family for c in grid] == ["net[lr=3e-4]", "net[lr=1e-3]"]
    assert sources(grid.sel(lr=0.001)) == ["lab/net-lr1e-3-seed1@step5"]


def test_a_number_does_not_say_how_a_repo_spells_it(refused):
    with refused("Give lr as text"):
        HubCheckpoints("lab/net-lr{lr}", lr=3e-4, step=5)


def test_a_hyperparameter_is_read_from_the_branches(hub):
    for branch in "wd0.10-step1", "wd0.10-step2", "wd0.3-step1":
        hub.publish("lab/net", branch, {})
    grid = HubCheckpoints("lab/net", revision="wd{wd}-step{step}")
    assert grid.to_frame()[["wd", "step"]].values.tolist() == [[0.1, 1], [0.1, 2], [0.3, 1]]
    assert HubCheckpoints("lab/net", revision="wd{wd}-step{step}", wd=0.1) == grid[:2]


def test_the_saved_list_of_branches_serves_when_the_hub_gives_none(hub):
    grid = HubCheckpoints("lab/amber", revision="ckpt_{step:03d}", size="7b")
    hub.mirror = True
    with pytest.warns(StepgridWarning, match="saved list"):
        assert HubCheckpoints("lab/amber", revision="ckpt_{step:03d}", size="7b") == grid
