"""Runs whose files would have one path in the exported tree."""

import json

import pytest

from stepgrid import HubCheckpoints, LocalCheckpoints, evaluate

from support import tiny


def owners(out):
    files = sorted(out.rglob("results_*.json"))
    return {
        str(file.parent.relative_to(out)): json.loads(file.read_text())["stepgrid"]["seed"] for file in files
    }


@pytest.mark.parametrize("calls", [[[1, 2]], [[1], [2], [1, 2]]], ids=["together", "one by one"])
def test_seeds_that_share_a_repo_each_keep_their_files(hub, out, calls):
    for seed in 1, 2:
        hub.publish("lab/tiny", f"seed{seed}-step5", tiny.files(seed))
    for seeds in calls:
        evaluate(
            HubCheckpoints("lab/tiny", revision="seed{seed}-step{step}", seed=seeds, step=5), lambda _: 1, out
        )
    assert owners(out) == {"lab/tiny/step_5": 1, "lab/tiny@tiny@unknown@seed2/step_5": 2}


def test_a_family_and_a_size_that_spell_another_family_are_kept_apart(run, out):
    first, second = (spec.source for spec in run._specs[1:])
    evaluate(LocalCheckpoints(first, family="gpt-small"), lambda _: 1, out)
    evaluate(
        LocalCheckpoints(first, family="gpt", size="small")
        + LocalCheckpoints(second, family="gpt", size="small"),
        lambda _: 2,
        out,
    )
    assert set(owners(out)) == {
        "gpt-small/step_10",
        "gpt-small@gpt@small@seed0/step_10",
        "gpt-small/step_200",
    }
