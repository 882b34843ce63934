"""The hooks and fixtures that every tier shares.

- `unit` mirrors the packages of stepgrid. It starts no process and needs no data, and `make quick` runs it.
- `integration` has whole sweeps, clusters, subprocesses, the browser, training, the shared data and the GPU.
- `real_models` has whatever needs a model from the real hub.
- `released` holds the promises made to users of earlier releases.

No test file imports another. What several of them need lies in `support` or in a conftest.
"""

import functools
import gc
import json
import os
import sys
from pathlib import Path

import pytest
import torch

if not torch.cuda.is_available():  # Triton reads this when transformers imports it.
    os.environ["TRITON_INTERPRET"] = "1"

import transformers
from hypothesis import settings

from stepgrid import LocalCheckpoints, StepgridError, read_harness
from stepgrid.cli import main
from stepgrid.runtime._model_pool import ModelPool
from stepgrid.weights import _loading

from support import refusals, tiny
from support.recipes import Kitchen
from support.stand_in import publish_tiny, stand_in_hub
from support.tasks import DOCUMENTS, TOKENS

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
transformers.logging.disable_progress_bar()
if "PYTEST_XDIST_WORKER" in os.environ:
    torch.set_num_threads(1)  # Threads that wait for a core make small models many times slower.


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("there is no GPU")


def pytest_collection_finish():
    # What the libraries made on import stays to the end, so the garbage collector need not visit it again.
    gc.freeze()


def pytest_terminal_summary(terminalreporter):
    refusals.report(terminalreporter)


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
def run(tmp_path_factory):
    """Three tiny checkpoints, which no test may change."""
    return LocalCheckpoints(tiny.run(tmp_path_factory.mktemp("runs") / "tiny"))


@pytest.fixture
def home(tmp_path):
    return tmp_path / "home"


@pytest.fixture
def hub(home):
    """A stand-in that this process and its children take for the hub, with an empty cache."""
    with stand_in_hub(home) as server:
        yield server


@pytest.fixture
def published(hub):
    """Three tiny checkpoints on the stand-in hub."""
    return functools.partial(publish_tiny, hub)


@pytest.fixture
def loads(monkeypatch):
    """The step of each model that this process loads."""
    steps, load_model, fill = [], _loading.load_model, ModelPool.fill

    def counting(fetched, *arguments):
        steps.append(fetched.location.step)
        return load_model(fetched, *arguments)

    def counting_fills(models, fetched, *arguments):
        if (model := fill(models, fetched, *arguments)) is not None:
            steps.append(fetched.location.step)
        return model

    monkeypatch.setattr(_loading, "load_model", counting)
    monkeypatch.setattr(ModelPool, "fill", counting_fills)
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


@pytest.fixture(scope="session")
def judges(kitchen):
    """Tiny models to judge simplifications, by the name of their option."""
    return {
        name: kitchen.arguments["Simplify"][name]
        for name in ("coverage_model", "fluency_model", "entity_model")
    }


@pytest.fixture
def importable(tmp_path, monkeypatch):
    """Puts a folder on the path. Each call, and the test's end, forgets what was imported from tmp_path."""

    def forget():
        for name, module in list(sys.modules.items()):
            if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(tmp_path)):
                del sys.modules[name]

    def add(folder):
        forget()
        monkeypatch.syspath_prepend(folder)

    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield add
    forget()


@pytest.fixture
def out(tmp_path):
    """A folder for results, which does not exist yet."""
    return tmp_path / "out"


@pytest.fixture
def quiz(tmp_path):
    """The file of a multiple-choice task with six items."""
    return tiny.task_file(tmp_path, "quiz", tiny.quiz(), fewshot_split="test")


@pytest.fixture
def corpus(tmp_path):
    """A file of held-out documents."""
    (tmp_path / "held.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in DOCUMENTS))
    return tmp_path / "held.jsonl"


@pytest.fixture
def val(tmp_path):
    """A flat file of held-out tokens."""
    TOKENS.astype("uint16").tofile(tmp_path / "val.bin")
    return tmp_path / "val.bin"


@pytest.fixture
def stepgrid(capsys, tmp_path, monkeypatch):
    """Runs a command line in tmp_path, checks its status, and returns what it printed."""
    monkeypatch.chdir(tmp_path)

    def command(line, status=0):
        capsys.readouterr()
        assert main(line.split()) == status
        return capsys.readouterr()

    return command
