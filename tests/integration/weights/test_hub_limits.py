"""The hub's rate limits and allowance, and a hub that never answers."""

import pytest

from stepgrid import HubCheckpoints, StepgridWarning, evaluate, open_results

from support import lab, tiny
from support.inside import hub_client
from support.tasks import sweep

EXPLANATION = "You've downloaded 9 TB over the last 30 days."


def test_a_checkpoint_costs_one_api_call_even_when_it_has_stored_results(hub, published, out):
    grid = published(clean_cache=True)
    for task, calls in ("a", 3), ("b", 3), ("b", 0):
        hub.requests.clear()
        evaluate(grid, {task: lambda checkpoint: checkpoint.step}, out, progress=False)
        assert len([path for path in hub.api_calls() if "/models/" in path]) == calls


def test_a_mirror_that_serves_files_only_by_commit_is_asked_where_a_branch_points(hub, published, out, loads):
    grid = published([2])
    hub.fail("resolve/step", 404, 99)
    sweep(grid, out)
    hub.publish("lab/tiny", "step2", tiny.files(99))
    with pytest.warns(StepgridWarning, match="Moved"):
        sweep(grid, out)
    assert loads == [2, 2]


@pytest.mark.parametrize("where", ["GET /api/models", "HEAD .*safetensors", "GET .*safetensors"])
def test_a_wait_for_the_rate_limit_is_announced(hub, published, where):
    grid = published([2])
    hub.fail(where, 429, 2)
    with pytest.warns(StepgridWarning, match="limiting the rate.*HF_TOKEN") as caught:
        assert sweep(grid)["status"].item() == "done"
    assert len(caught) == 1


def test_a_rate_limit_that_does_not_lift_names_the_token(hub, published, refused):
    grid = published([2])
    hub.fail("GET /api/models", 429, 99)
    with pytest.warns(StepgridWarning), refused("rate limit.*HF_TOKEN", RuntimeError):
        sweep(grid)


@pytest.mark.parametrize("where", ["refs", "revision"])
def test_a_request_that_gets_no_answer_is_made_again(hub, published, monkeypatch, where):
    published([2])
    monkeypatch.setattr(hub_client, "_TIMEOUT", 0.5)
    hub.fail(where, "hang")
    assert sweep(HubCheckpoints("lab/tiny"))["status"].item() == "done"
    assert hub.faults[0][2] == 0


def test_a_spent_allowance_stops_the_sweep_and_keeps_what_had_finished(hub, published, out, refused):
    grid = published(range(2, 22))
    spent = "|".join(hub.branches["lab/tiny"][f"step{step}"] for step in range(3, 22))
    hub.fail(f"resolve/({spent})", 402, 99, {"X-Error-Message": EXPLANATION})
    with refused(f"HTTP 402.*{EXPLANATION}.*run the same again", OSError):
        sweep(grid, out)
    statuses = open_results(out)["status"].values.ravel().tolist()
    assert statuses[0] == "done"
    assert statuses.count("pending") >= 17
    hub.faults.clear()
    with lab.unwarned():
        assert (sweep(grid, out)["status"] == "done").all()


def test_a_spent_allowance_stops_the_download_command(hub, published, stepgrid):
    published(range(2, 42))
    hub.fail("resolve", 402, 99, {"X-Error-Message": EXPLANATION})
    assert EXPLANATION in stepgrid("download lab/tiny", status=1).err
    assert len(hub.api_calls()) < 20
