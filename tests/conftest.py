import os
from pathlib import Path

import pytest
import torch
import transformers
from huggingface_hub import constants
from hypothesis import settings

from stepgrid import HubCheckpoints, LocalCheckpoints, StepgridError, read_harness
from stepgrid.weights import _hub_faults, _loading

from support import tiny
from support.hub import Hub
from support.recipes import Kitchen

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
transformers.logging.disable_progress_bar()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("there is no GPU")


@pytest.fixture(scope="session")
def shared():
    default = Path(__file__).resolve().parents[2] / "shared"
    folder = Path(os.environ.get("STEPGRID_TEST_DATA", default)).resolve()
    if not (folder / "datasets").is_dir():
        stop = pytest.fail if os.environ.get("STEPGRID_REQUIRE_TEST_DATA") else pytest.skip
        stop(f"there is no test data in {folder}; set STEPGRID_TEST_DATA")
    return folder


@pytest.fixture(scope="session")
def datasets(shared):
    return shared / "datasets"


@pytest.fixture(scope="session")
def pythia_paper(shared):
    return read_harness(shared / "published" / "pythia")


@pytest.fixture(scope="session")
def real():
    """Hands back a grid of the real hub once its files are cached, or skips."""
    from stepgrid.sweep._download import download

    def cached(grid):
        for _, refusal in download(grid._specs):
            if refusal:
                pytest.skip(f"the hub refused: {refusal}")
        return grid

    return cached


@pytest.fixture(scope="session")
def run(tmp_path_factory):
    """Three tiny checkpoints, which no test may change."""
    return LocalCheckpoints(tiny.run(tmp_path_factory.mktemp("runs") / "tiny"))


@pytest.fixture
def home(tmp_path):
    return tmp_path / "home"


@pytest.fixture
def hub(home, monkeypatch):
    """A stand-in that this process and its children take for the hub, with an empty cache."""
    server = Hub()
    for name, value in server.environment(home).items():
        monkeypatch.setenv(name, value)
    template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", server.url)
    monkeypatch.setattr(constants, "HF_HOME", str(home))
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(home / "hub"))
    monkeypatch.setattr(_hub_faults, "RETRY_DELAYS", (0.01, 0.01, 0.01))
    yield server
    server.close()


@pytest.fixture
def published(hub):
    """Three tiny checkpoints on the stand-in hub."""

    def grid(steps=(2, 10, 200), **options):
        for step in steps:
            if f"step{step}" not in hub.branches.get("lab/tiny", {}):
                hub.publish("lab/tiny", f"step{step}", tiny.files(step))
        return HubCheckpoints("lab/tiny", step=list(steps), **options)

    return grid


@pytest.fixture
def loads(monkeypatch):
    """The step of each model that this process loads."""
    steps, load_model = [], _loading.load_model

    def counting(fetched, *arguments):
        steps.append(fetched.location.step)
        return load_model(fetched, *arguments)

    monkeypatch.setattr(_loading, "load_model", counting)
    return steps


@pytest.fixture
def refused():
    """Expects one of our errors that is also the given built-in."""

    class Refusal:
        def __init__(self, match, kind=ValueError):
            self.raises, self.kind = pytest.raises(StepgridError, match=match), kind

        def __enter__(self):
            self.caught = self.raises.__enter__()

        def __exit__(self, *details):
            handled = self.raises.__exit__(*details)
            assert not handled or isinstance(self.caught.value, self.kind)
            return handled

    return Refusal


@pytest.fixture(scope="session")
def kitchen(tmp_path_factory):
    """Tiny data and models for the recipes, which no test may change."""
    return Kitchen(tmp_path_factory.mktemp("kitchen"))
