"""No number from a broken model."""

import pytest
import torch

from stepgrid import LocalCheckpoints, StepgridWarning, evaluate

from support import tiny
from support.damage import Payload, as_pickle, edit_config, edit_weights
from support.tasks import GENERATION, STORIES

QUERY = "gpt_neox.layers.1.attention.query_key_value.weight"


def with_code(folder):
    (folder / "own.py").write_text(f"import os; os.mkdir({str(folder.parent / 'ran')!r})")
    edit_config(folder, model_type="own", auto_map={"AutoConfig": "own.Config"})


DAMAGE = {
    f"missing weights: {QUERY}": lambda f: edit_weights(f, lambda w: w.pop(QUERY)),
    f"wrong shape: {QUERY}": lambda f: edit_weights(f, lambda w: w.update({QUERY: torch.ones(3, 3)})),
    "NaN or infinite": lambda f: edit_weights(f, lambda w: w[QUERY].fill_(torch.nan)),
    "no place for: gpt_neox.layers.1": lambda f: edit_config(f, num_hidden_layers=1),
    "corrupt": lambda f: (f / "model.safetensors").write_bytes(b"garbage" * 99),
    "has no weights": lambda f: (f / "model.safetensors").unlink(),
    "has no config.json": lambda f: (f / "config.json").unlink(),
    "tokenizer": lambda f: (f / "tokenizer.json").unlink(),
    "would run code": lambda f: as_pickle(f, {"w": Payload(f.parent / "ran")}),
    "trust_remote_code=True": with_code,
}


@pytest.mark.parametrize("reason", DAMAGE)
def test_a_broken_checkpoint_fails_alone_and_is_tried_again(tmp_path, loads, reason):
    folder = tiny.run(tmp_path / "run", [1, 2])
    tasks = ["agreement", tiny.task_file(tmp_path, "story", STORIES, **GENERATION)]
    DAMAGE[reason](folder / "checkpoint-1")
    with pytest.warns(StepgridWarning, match="2 of 4 cells failed"):
        dataset = evaluate(LocalCheckpoints(folder), tasks, tmp_path / "out", limit=2)
    assert all(reason in error for error in dataset["error"].sel(step=1).values.ravel())
    assert dataset["acc"].sel(step=1).isnull().all()
    assert not (folder / "ran").exists()
    tiny.run(folder, [1])
    loads.clear()
    assert (evaluate(LocalCheckpoints(folder), tasks, tmp_path / "out", limit=2)["status"] == "done").all()
    assert loads == [1]
