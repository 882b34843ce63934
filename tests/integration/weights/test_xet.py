"""Downloads by Xet, with the real client and the stand-in hub."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import xarray as xr

from support.hub import bytes_under
from support.inside import Cancellation, Cancelled, Fetcher
from support.tasks import sweep


@pytest.fixture(autouse=True)
def by_xet(hub):
    hub.xet = True


def xorbs_asked_for(hub):
    return sum(path.startswith("/xorbs/") for _, path in hub.requests)


@pytest.mark.parametrize("clean_cache", [True, False])
def test_xet_gives_the_same_numbers_as_plain_downloads(hub, published, clean_cache):
    hub.xet = False
    plain = sweep(published(clean_cache=True))
    hub.xet, hub.requests = True, []
    xr.testing.assert_identical(sweep(published(clean_cache=clean_cache)), plain)
    assert (xorbs_asked_for(hub), hub.downloads()) == (3, [])


@pytest.mark.parametrize("where", ["v1/reconstructions", "xorbs"])
@pytest.mark.parametrize("fault", [503, "cut"])
def test_faults_that_outlast_xets_own_retries_are_retried(hub, published, where, fault):
    grid = published([2])
    hub.fail(where, fault, 5)
    assert sweep(grid)["status"].item() == "done"
    assert hub.faults[0][2] == 0


@pytest.mark.parametrize("status", [403, 503])
def test_a_lasting_fault_names_xet_and_the_way_around_it(hub, published, refused, status):
    grid = published([2])
    hub.fail("xorbs", status, 99)
    with refused(rf"Xet.*model.safetensors.*\(HTTP {status}\).*HF_HUB_DISABLE_XET=1", RuntimeError):
        sweep(grid)


@pytest.mark.parametrize("where", ["xet-read-token", "v1/reconstructions"])
def test_a_spent_allowance_is_known_on_this_route_too(hub, published, refused, where):
    grid = published([2])
    hub.fail(where, 402, 99)
    with refused("HTTP 402.*allowance", OSError):
        sweep(grid)


def test_one_failure_does_not_end_the_download_command(hub, published, stepgrid):
    published()
    hub.fail("v1/reconstructions", 404)
    printed = stepgrid("download lab/tiny", status=1)
    assert "2 of 3 checkpoints ready" in printed.out
    assert "Xet" in printed.err


def test_cancelling_stops_a_stalled_download_and_leaves_nothing(hub, published, home):
    spec, cancellation = published([2], clean_cache=True)._specs[0], Cancellation()
    hub.seconds_per_download = 600
    with ThreadPoolExecutor() as pool:
        fetching = pool.submit(Fetcher(spec, cancellation=cancellation).fetch)
        while not xorbs_asked_for(hub) and not fetching.done():
            time.sleep(0.01)
        cancellation.cancel()
        assert isinstance(fetching.exception(timeout=60), Cancelled)
    assert bytes_under(home / "scratch") == 0

    hub.seconds_per_download = 0
    assert sweep(published([2]))["status"].item() == "done"
