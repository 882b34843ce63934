"""No number from a broken model."""

import json
import os

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from stepgrid import LocalCheckpoints, StepgridWarning, evaluate

from support import tiny
from test_lm_eval_tasks import GENERATION, STORIES

QUERY = "gpt_neox.layers.1.attention.query_key_value.weight"


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def edit_weights(folder, change):
    weights = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
    change(weights)
    save_file(weights, folder / "model.safetensors", {"format": "pt"})


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def as_pickle(folder, content):
    (folder / "model.safetensors").unlink()
    torch.save(content, folder / "pytorch_model.bin")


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


def test_formats_agree_and_load_as_float32(tmp_path):
    model = tiny.model("gpt2").half()  # with a tied head
    tiny.save(tmp_path / "checkpoint-0", model)
    as_pickle(tiny.save(tmp_path / "checkpoint-1", model), model.state_dict())
    model.save_pretrained(tmp_path / "checkpoint-2", max_shard_size="20KB")
    tiny.tokenizer().save_pretrained(tmp_path / "checkpoint-2")
    grid = LocalCheckpoints(tmp_path)
    assert {checkpoint.model.dtype for checkpoint in grid} == {torch.float32}
    assert len(set(evaluate(grid, "agreement", limit=4)["margin"].values.ravel())) == 1


def test_berts_pooler_and_next_sentence_head_are_no_fault(tmp_path):
    tiny.save(tmp_path / "bert", transformers.BertForPreTraining(tiny.model("bert").config))
    assert (
        evaluate(LocalCheckpoints(tmp_path / "bert"), "agreement", limit=2)["method"].item()
        == "masked-original"
    )


def test_remote_code_runs_when_trusted(tmp_path, monkeypatch):
    monkeypatch.setattr(transformers.dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / "modules"))
    folder = tiny.save(tmp_path / "own", tiny.model("llama"))
    expected = evaluate(LocalCheckpoints(folder), "agreement", limit=2)["margin"].item()
    (folder / "own.py").write_text(
        "import transformers as t\n"
        "class Config(t.LlamaConfig):\n    model_type = 'trusted'\n"
        "class Model(t.LlamaForCausalLM):\n    config_class = Config\n"
    )
    edit_config(
        folder,
        model_type="trusted",
        auto_map={"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"},
    )
    grid = LocalCheckpoints(folder, trust_remote_code=True)
    assert evaluate(grid, "agreement", limit=2)["margin"].item() == pytest.approx(expected)


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_cuda_without_a_gpu_is_an_error_before_any_download(published, hub, refused):
    with refused("sees no such GPU"):
        evaluate(published(device="cuda"), "agreement", limit=2)
    with refused("sees no such GPU"):
        published(device="cuda")[0].model  # noqa: B018
    assert hub.requests == []


def test_each_tokenizer_gets_its_own_plan_and_no_more(tmp_path, monkeypatch):
    from stepgrid.scoring import _causal

    for step, size in enumerate([300, 360, 300, 360]):
        tiny.save(tmp_path / f"checkpoint-{step}", tiny.model(seed=step), tiny.tokenizer(size=size))
    grid = LocalCheckpoints(tmp_path)
    alone = [evaluate(checkpoint, "agreement", limit=8)["margin"].item() for checkpoint in grid]
    plans, pack = [], _causal.pack
    monkeypatch.setattr(_causal, "pack", lambda *arguments: plans.append(1) or pack(*arguments))
    assert evaluate(grid, "agreement", limit=8)["margin"].values.ravel().tolist() == alone
    assert len(plans) == 2


def test_a_model_is_freed_before_the_next_is_loaded(run, monkeypatch):
    import weakref

    from stepgrid.weights import _loading

    models, load_model = [], _loading.load_model

    def tracking(*arguments):
        assert not any(reference() is not None for reference in models)
        model = load_model(*arguments)
        models.extend([weakref.ref(model), weakref.ref(model.lm_head.weight)])
        return model

    monkeypatch.setattr(_loading, "load_model", tracking)
    assert (evaluate(run, "agreement", limit=2)["status"] == "done").all()
    assert [reference() for reference in models] == [None] * 6
