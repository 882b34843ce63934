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


def test_an_unknown_placeholder_is_refused(refused):
    with refused("placeholder"):
        HubCheckpoints("lab/amber", revision="epoch{epoch}")


def test_the_saved_list_of_branches_serves_when_the_hub_gives_none(hub):
    grid = HubCheckpoints("lab/amber", revision="ckpt_{step:03d}", size="7b")
    hub.mirror = True
    with pytest.warns(StepgridWarning, match="saved list"):
        assert HubCheckpoints("lab/amber", revision="ckpt_{step:03d}", size="7b") == grid
