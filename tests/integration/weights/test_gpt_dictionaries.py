"""The files that nanoGPT and gigaGPT save."""

from types import SimpleNamespace

import pytest
import torch

from stepgrid import LocalCheckpoints, evaluate

from support import tiny
from support.damage import Payload
from support.gpt_files import as_dictionary

IDS = torch.tensor([[5, 600, 7, 80]])


@pytest.fixture(
    scope="module",
    params=[
        (style, name, bias)
        for style, name in [("nanoGPT", "ckpt.pt"), ("gigaGPT", "checkpoint_1.mdl")]
        for bias in (True, False)
    ],
    ids=lambda case: f"{case[0]} {'with' if case[2] else 'without'} bias",
)
def saved(request, tmp_path_factory):
    """One GPT-2, saved both as a dictionary and in the usual way."""
    (style, name, bias), tmp_path = request.param, tmp_path_factory.mktemp("saved")
    model = tiny.model("gpt2", activation_function="gelu")
    for key, weight in model.named_parameters():
        if not bias and key.endswith("bias") and (style == "nanoGPT" or "ln_" not in key):
            weight.data.zero_()
    (folder := tmp_path / "run").mkdir()
    torch.save(as_dictionary(model, style, bias, 750), folder / name)
    usual = tiny.save(tmp_path / "hf", model)
    return SimpleNamespace(
        model=model, folder=folder, usual=usual, grid=LocalCheckpoints(folder, tokenizer=usual)
    )


def test_the_step_is_read_from_the_dictionary(saved):
    assert [(c.family, c.size, c.seed, c.step) for c in saved.grid] == [("run", "unknown", 0, 750)]


def test_the_loaded_model_gives_the_same_logits(saved):
    torch.testing.assert_close(saved.grid[0].model(IDS).logits, saved.model(IDS).logits)


def test_a_sweep_gives_the_same_scores(saved):
    expected = evaluate(LocalCheckpoints(saved.usual), "agreement", limit=2)["margin"].item()
    assert evaluate(saved.grid, "agreement", limit=2)["margin"].item() == pytest.approx(expected)


def test_a_task_on_text_asks_for_a_tokenizer(saved):
    with pytest.raises(RuntimeError, match="Name one with tokenizer="):
        evaluate(LocalCheckpoints(saved.folder), "agreement", limit=2)


@pytest.fixture
def dictionary():
    return as_dictionary(tiny.model("gpt2"), "gigaGPT", True, 1)


@pytest.mark.parametrize(
    ("name", "message"), [("extra.weight", "unknown weights"), ("wpe.weight", "wrong shape")]
)
def test_a_weight_that_does_not_fit_is_refused(dictionary, tmp_path, refused, name, message):
    torch.save(dictionary | {"model": dictionary["model"] | {name: torch.ones(1)}}, tmp_path / "ckpt.pt")
    with refused(message, RuntimeError):
        LocalCheckpoints(tmp_path)[0].model  # noqa: B018


def test_a_dictionary_that_would_run_code_is_refused(dictionary, tmp_path, refused):
    torch.save(dictionary | {"x": Payload(tmp_path / "ran")}, tmp_path / "ckpt.pt")
    with refused("would run code"):
        LocalCheckpoints(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_an_unknown_dictionary_says_how_to_convert(tmp_path, refused):
    torch.save({"state": 1}, tmp_path / "ckpt.pt")
    with refused("config=.*load="):
        LocalCheckpoints(tmp_path)
