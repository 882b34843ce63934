"""The examples of docs/writing-a-measure.md, as they stand, on their own two workers."""

import re
import runpy
from contextlib import chdir, nullcontext
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import matplotlib
import pytest
import torch

import stepgrid
from stepgrid import PythiaCheckpoints, open_arrays, open_items, open_results
from stepgrid.measures import Description, Measure
from stepgrid.store import Store

from support.reference import token_logprobs

PAGE = Path(__file__).parents[2] / "docs" / "writing-a-measure.md"
SCRIPTS = dict(
    zip(
        ["norms", "drift", "cloze"],
        re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL),
        strict=False,
    )
)
EDITS = {
    "norms": ("norm(dim=-1)", "norm(p=1, dim=-1)"),
    "drift": ("torch.dist(here, there)", "torch.dist(here, there, 1)"),
    "cloze": ("America", "Mexico"),
}


@pytest.fixture(scope="module")
def grid(real):
    return real(PythiaCheckpoints("14m", seed=0, step=[0, 512, 1000, 8000, 143000]))


@pytest.fixture(scope="module")
def run_script(grid):
    """The scripts share one cluster, since starting one takes longer than they do."""
    matplotlib.use("agg")

    def run(folder, source):
        (folder / "script.py").write_text(source)
        with chdir(folder):
            runpy.run_path("script.py", run_name="__main__")
        return len(Store(folder / "results").records().query("status == 'done'"))

    with (
        stepgrid.local_cluster(workers=2, device="cpu") as cluster,
        pytest.MonkeyPatch.context() as monkeypatch,
    ):
        monkeypatch.setattr(stepgrid, "local_cluster", lambda workers: nullcontext(cluster))
        yield run


@pytest.fixture(scope="module")
def done(run_script, tmp_path_factory):
    folders = {name: tmp_path_factory.mktemp(name) for name in SCRIPTS}
    for name, source in SCRIPTS.items():
        run_script(folders[name], source)
    return SimpleNamespace(**folders)


@pytest.mark.parametrize("name", SCRIPTS)
def test_it_resumes_and_is_computed_again_when_edited(run_script, tmp_path, name):
    source = SCRIPTS[name]
    versions = [source, f"# A comment.\n{source}", source.replace(*EDITS[name])]
    assert [run_script(tmp_path, version) for version in versions] == [5, 5, 10]


def test_the_norms_equal_a_plain_forward_pass(done, grid):
    checkpoint = grid[2]
    ids = checkpoint.tokenizer("The keys to the cabinet are on the table.", return_tensors="pt")
    states = checkpoint.model(**ids, output_hidden_states=True).hidden_states
    norms = open_arrays(done.norms / "results", "norms", step=1000)["norm"].values.ravel()
    assert norms == pytest.approx([layer.norm(dim=-1).mean().item() for layer in states], rel=1e-4)


def test_the_distance_equals_a_plain_loop(done, grid):
    pairs = zip(grid[0].model.parameters(), grid[-1].model.parameters(), strict=True)
    expected = torch.stack([(one.double() - other).square().sum() for one, other in pairs]).sum().sqrt()
    assert open_results(done.drift / "results", step=0)["distance"].item() == pytest.approx(expected.item())


def test_the_items_equal_a_plain_forward_pass(done, grid):
    checkpoint = grid[2]
    expected = sum(
        token_logprobs(checkpoint.model, *map(checkpoint.tokenizer.encode, ["Once upon a", " time"]))[0]
    )
    items = open_items(done.cloze / "results", step=1000).compute().set_index("word")
    assert items.loc["time", "logprob"] == pytest.approx(float(expected), abs=1e-3)


def test_the_reader_equals_a_plain_forward_pass(grid, tmp_path):
    names = {
        "dataclass": dataclass,
        "Path": Path,
        "Measure": Measure,
        "Description": Description,
        "__name__": __name__,
    }
    exec(re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)[3], names)
    (tmp_path / "text.txt").write_text(text := "The keys to the cabinet are on the table.")
    ids = torch.tensor([[0, *grid[2].tokenizer.encode(text)]])
    expected = (grid[2].model(ids, output_hidden_states=True).hidden_states[-1][0, 1:] > 0).float().mean()
    found = stepgrid.evaluate(grid[2], names["PositiveShare"](tmp_path / "text.txt"))
    assert found["value"].item() == pytest.approx(expected.item(), abs=1e-3)
