"""A checkpoint of every public suite, fetched from the stand-in hub and scored."""

import pytest

from stepgrid import evaluate, suite

from support import tiny
from support.inside import SUITES


def sources(grid):
    return grid.to_frame()["source"].tolist()


@pytest.mark.parametrize("name", SUITES)
def test_every_suite_runs_on_the_stand_in(hub, name):
    row = SUITES[name][0]
    if not row.steps:
        stages = ["", "stage2-", "stage3-"]
        branches = [f"{stage}step1000-tokens4B" for stage in stages]
        branches += ["stage1-step-40", "lc-4k-to-32k-step-40", "lc-32k-to-64k-step-40"]
        branches += ["checkpoint-10", "step48000", "ext100", "decay100", "step_0025"]
        for repo in {own.repo for own in SUITES[name] if own.size == row.size}:
            for branch in filter(row.labels_of_ref, branches):
                hub.publish(repo, branch, {})
    grid = suite(name, size=row.size)[-1:]
    commit = hub.publish(*sources(grid)[0].split("@"), tiny.files(kind="bert" if row.masked else "gpt_neox"))
    dataset = evaluate(grid, "agreement", limit=2)
    assert [dataset[key].item() for key in ("family", "status", "commit")] == [name, "done", commit]
