"""Nothing that cells share changes a number: no confirmation, no pass, no model and no state."""

import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
import xarray as xr
from dask.sizeof import sizeof

from stepgrid import LocalCheckpoints, evaluate, open_items
from stepgrid.measures import Geometry, Measure, Pairs, TextLoss

from support import differential, tiny

TEXTS = ["The author near the children is late", "The author near the doctors have left", "We think"]
pytestmark = pytest.mark.filterwarnings("ignore:.*the best choices tie")


@pytest.fixture
def text(tmp_path):
    (tmp_path / "text.txt").write_text(TEXTS[0])
    return tmp_path / "text.txt"


@torch.no_grad()
def plain_loglikelihood(model, text):
    ids = torch.tensor([[0, *tiny.tokenizer().encode(text)]])
    return -torch.nn.functional.cross_entropy(
        model(ids[:, :-1]).logits[0], ids[0, 1:], reduction="sum"
    ).item()


def plain_loss(model, text):
    return -plain_loglikelihood(model, text) / len(tiny.tokenizer().encode(text))


@dataclass(frozen=True)
class Scores(Measure):
    texts: tuple = tuple(TEXTS)

    def run(self, checkpoint):
        return {f"text{at}": value for at, value in enumerate(checkpoint.score(self.texts).loglikelihoods)}


def scores_in(cell):
    return [values.item() for name, values in sorted(cell.items()) if name.startswith("text")]


class Generates(Measure):
    def run(self, checkpoint):
        return pd.DataFrame({"text": list(checkpoint.generate(TEXTS, max_new_tokens=8).texts)})


def test_layers_of_zeros_at_the_start_confirm_no_padding_for_later_steps(tmp_path):
    (tmp_path / "pairs.csv").write_text(f"good,bad\n{TEXTS[0]},{TEXTS[1]}\nWe think,We thinks\n")
    for step in 0, 100:
        model = tiny.model("convbert", step)
        for name, weight in model.named_parameters():
            weight.data *= step > 0 or "output.dense" not in name
        tiny.save(tmp_path / f"run/checkpoint-{step}", model)
    grid, task = LocalCheckpoints(tmp_path / "run"), Pairs(tmp_path / "pairs.csv")
    after, alone = evaluate(grid, task), evaluate(grid[1:], task, batch_size=1, backend="reference")
    assert after["margin"].sel(step=100).item() == pytest.approx(alone["margin"].item(), abs=1e-4)


def test_a_head_of_zeros_at_the_start_confirms_no_batches_of_prompts(tmp_path):
    for step in 0, 100:
        model = tiny.model("rwkv", step)
        model.get_output_embeddings().weight.data *= step > 0
        tiny.save(tmp_path / f"run/checkpoint-{step}", model)
    grid = LocalCheckpoints(tmp_path / "run")
    evaluate(grid, Generates(), tmp_path / "after")
    evaluate(grid[1:], Generates(), tmp_path / "alone", batch_size=1)
    after, alone = (open_items(tmp_path / name, step=100).compute()["text"] for name in ("after", "alone"))
    assert after.tolist() == alone.tolist()


def load_with_hook(path):
    def silence_third_token(module, inputs, output):
        return output.index_fill(1, torch.arange(output.shape[1])[2:3], 0)

    model = transformers.AutoModelForCausalLM.from_pretrained(path)
    model.gpt_neox.layers[0].mlp.register_forward_hook(silence_third_token)
    return model


def test_a_hooked_model_inherits_nothing_from_a_plain_one(tmp_path):
    folder = tiny.run(tmp_path / "run", [10])
    plain = LocalCheckpoints(folder, family="plain")
    hooked = LocalCheckpoints(folder, family="hooked", load=load_with_hook)
    found = evaluate(plain + hooked, Scores()).sel(family="hooked")
    expected = [plain_loglikelihood(load_with_hook(folder / "checkpoint-10"), text) for text in TEXTS]
    assert scores_in(found) == pytest.approx(expected, abs=1e-3)


def without_attention(model):
    return [
        layer.attention.dense.register_forward_pre_hook(lambda _, inputs: (inputs[0] * 0,))
        for layer in model.gpt_neox.layers
    ]


class Ablated(TextLoss):
    def run(self, checkpoint):
        without_attention(checkpoint.model)
        return super().run(checkpoint)


@pytest.mark.parametrize("order", [1, -1])
def test_a_hook_holds_for_its_own_task_though_others_read_the_same_text(run, text, order):
    tasks = dict([("base", TextLoss(text)), ("ablated", Ablated(text)), ("again", TextLoss(text))][::order])
    losses = evaluate(run[1:2], tasks)["loss"].squeeze()
    model = tiny.model(seed=10)
    assert losses.sel(task=["base", "again"]).values == pytest.approx(plain_loss(model, TEXTS[0]), abs=1e-4)
    without_attention(model)
    assert losses.sel(task="ablated").item() == pytest.approx(plain_loss(model, TEXTS[0]), abs=1e-4)


def swap_class(checkpoint):
    norm = checkpoint.model.gpt_neox.final_layer_norm
    norm.__class__ = type("Skipped", (type(norm),), {"forward": lambda self, states: states})


def patch_class(checkpoint):
    type(checkpoint.model.gpt_neox.layers[0].mlp).forward = lambda self, states: states


def patch_function(checkpoint):
    module = transformers.models.gpt_neox.modeling_gpt_neox
    module.apply_rotary_pos_emb = lambda query, key, *_, **__: (query, key)


def hook_all_modules(checkpoint):
    def halve(module, inputs, output):
        return output / 2 if isinstance(module, torch.nn.Linear) else None

    torch.nn.modules.module.register_module_forward_hook(halve)


EDITS = {
    "generation config": lambda own: setattr(own.model.generation_config, "repetition_penalty", 5.0),
    "config": lambda own: setattr(own.config, "max_position_embeddings", 4),
    "the model's config": lambda own: setattr(own.model.config, "num_hidden_layers", 1),
    "tokenizer": lambda own: own.tokenizer.add_tokens(["author near"]),
    "weights": lambda own: own.model.lm_head.weight.data.mul_(2),
    "weights through NumPy": lambda own: own.model.lm_head.weight.detach().numpy().fill(0.1),
    "a buffer": lambda own: own.model.gpt_neox.rotary_emb.inv_freq.mul_(3),
    "an attribute": lambda own: setattr(own.model.gpt_neox.final_layer_norm, "eps", 10.0),
    "a layer": lambda own: own.model.gpt_neox.layers.pop(1),
    "precision": lambda own: own.model.bfloat16(),
    "a hook": lambda own: without_attention(own.model),
    "an object's class": swap_class,
    "a class": patch_class,
    "a function of transformers": patch_function,
    "a hook on all modules": hook_all_modules,
}


@dataclass(frozen=True)
class Edits(Measure):
    what: str
    version = 1

    def run(self, checkpoint):
        EDITS[self.what](checkpoint)
        return 1


@pytest.fixture(scope="module")
def undisturbed(run, tmp_path_factory):
    out = tmp_path_factory.mktemp("undisturbed")
    return evaluate(run, {"scores": Scores(), "text": Generates()}, out), out


@pytest.mark.filterwarnings("ignore:.*changed the model's weights")
@pytest.mark.parametrize("what", EDITS)
def test_what_a_measure_edits_is_seen_by_no_other_cell(run, out, undisturbed, what):
    dataset = evaluate(run, {"edits": Edits(what), "scores": Scores(), "text": Generates()}, out)
    assert (dataset["status"] == "done").all()
    for name in "text0", "text1", "text2":
        found, expected = (own[name].sel(task="scores").values for own in (dataset, undisturbed[0]))
        np.testing.assert_allclose(found, expected, atol=1e-4)
    texts, expected = (open_items(own, task="text").compute()["text"] for own in (out, undisturbed[1]))
    assert texts.tolist() == expected.tolist()


class Counts(Measure):
    def prepare(self):
        return {"steps": []}

    def run(self, checkpoint):
        kept = checkpoint.per_tokenizer("steps", list)
        kept.append(checkpoint.step)
        self.prepared["steps"].append(checkpoint.step)
        return len(kept) + len(self.prepared["steps"])


def test_a_measure_carries_no_change_to_its_data_from_step_to_step(run):
    assert evaluate(run, Counts())["value"].values.ravel().tolist() == [2, 2, 2]


ROPES = {
    "dynamic": {"rope_type": "dynamic", "factor": 4.0},
    "longrope": {
        "rope_type": "longrope",
        "original_max_position_embeddings": 16,
        "factor": 4.0,
        "short_factor": [1.0] * 4,
        "long_factor": [4.0] * 4,
    },
}


@pytest.mark.parametrize("rope", ROPES)
def test_rotary_frequencies_are_those_of_each_text_alone(tmp_path, rope):
    def new_model():
        longest = 16 if rope == "dynamic" else 128
        parameters = ROPES[rope] | {"rope_theta": 1e4}
        return tiny.model("llama", max_position_embeddings=longest, rope_parameters=parameters)

    grid = LocalCheckpoints(tiny.save(tmp_path / "checkpoint-1", new_model()))
    texts = " ".join(TEXTS * 3), " ".join(TEXTS * 2), *TEXTS
    (tmp_path / "short.txt").write_text(TEXTS[1])
    dataset = evaluate(grid, [Scores(texts), TextLoss(tmp_path / "short.txt")], max_length=128)
    expected = [plain_loglikelihood(new_model(), text) for text in texts]
    assert scores_in(dataset.sel(task="Scores")) == pytest.approx(expected, abs=2e-3)
    assert dataset["loss"].sel(task="short").item() == pytest.approx(
        plain_loss(new_model(), TEXTS[1]), abs=1e-4
    )


def test_the_last_state_has_passed_the_norm_whatever_the_config_says(tmp_path, text):
    ranks = []
    for is_tied in True, False:
        folder = tiny.save(tmp_path / str(is_tied), tiny.model("llama", tie_last_hidden_states=is_tied))
        ranks.append(evaluate(LocalCheckpoints(folder), Geometry(text), tmp_path / f"out-{is_tied}"))
    assert ranks[0]["effective_rank"].item() == pytest.approx(ranks[1]["effective_rank"].item())


@pytest.mark.parametrize("what", ["generation config", "tokenizer", "weights", "a hook", "a layer"])
def test_a_checkpoint_that_was_edited_is_refused(tmp_path, text, refused, what):
    checkpoint = LocalCheckpoints(tiny.run(tmp_path / "run", [10]))[0]
    EDITS[what](checkpoint)
    with refused("no longer what its files hold"):
        evaluate([checkpoint], TextLoss(text))


def test_a_checkpoint_that_was_only_used_is_scored(tmp_path, text):
    checkpoint = LocalCheckpoints(tiny.run(tmp_path / "run", [10]))[0]
    checkpoint.model(**checkpoint.tokenizer(TEXTS[0], return_tensors="pt"), output_hidden_states=True)
    loss = evaluate([checkpoint], TextLoss(text))["loss"].item()
    assert loss == pytest.approx(plain_loss(checkpoint.model, TEXTS[0]), abs=1e-4)


def test_random_numbers_are_the_same_whoever_loads_the_model_or_shares_the_pass(tmp_path):
    (tmp_path / "text.txt").write_text(tiny.TEXT)
    grid = LocalCheckpoints(tiny.run(tmp_path / "run", [10]), load=differential.load_with_hook)
    draws = differential.Draws(tiny.TEXT)
    beside = evaluate(grid, [TextLoss(tmp_path / "text.txt"), draws])["value"].sel(task="Draws")
    assert beside.item() == evaluate(grid, draws)["value"].item()


def draws_while_dask_sizes_a_result(checkpoint):
    with ThreadPoolExecutor() as other_thread:
        other_thread.submit(sizeof, list(range(100))).result()
    return random.random()


def test_dask_takes_none_of_a_cells_random_numbers(run):
    assert evaluate(run[:1], draws_while_dask_sizes_a_result)["value"].item() == random.Random(0).random()


class Spectrum(Measure):
    def run(self, checkpoint):
        return checkpoint.model.lm_head.weight.detach()

    def grade(self, weight):
        return weight.norm().item()


class Zeroes(Measure):
    def run(self, checkpoint):
        return checkpoint.model.lm_head.weight.zero_().sum().item()


@pytest.mark.filterwarnings("ignore:Zeroes changed the model's weights")
def test_what_waits_to_be_graded_is_not_changed_by_the_next_task(run):
    value = evaluate(run[:1], [Spectrum(), Zeroes()])["value"].sel(task="Spectrum").item()
    assert value == pytest.approx(run[0].model.lm_head.weight.norm().item())


CHANCE = np.random.default_rng(0)


class Draws(Measure):
    def prepare(self):
        return torch.Generator().manual_seed(0), xr.DataArray([1.0])

    def run(self, checkpoint):
        checkpoint.per_tokenizer("ids", lambda: torch.randint(300, (8,)))
        generator, array = self.prepared
        array *= 2
        return (
            torch.rand(()).item()
            + torch.rand((), generator=generator).item()
            + CHANCE.random()
            + array.item()
        )


def test_no_cell_goes_on_from_the_random_numbers_or_arrays_of_the_last(run):
    assert len(set(evaluate(run, Draws())["value"].values.ravel())) == 1


def test_a_patch_that_is_made_on_import_is_refused_and_undone(run, tmp_path, refused):
    from transformers.models.gpt_neox import modeling_gpt_neox

    usual = modeling_gpt_neox.apply_rotary_pos_emb
    (tmp_path / "mine.py").write_text(
        "from transformers.models.gpt_neox import modeling_gpt_neox as neox\n"
        "neox.apply_rotary_pos_emb = lambda q, k, *_: (q, k)\n"
        "def one(checkpoint): return 1\n"
    )
    with refused("replaced .*apply_rotary_pos_emb as it was imported"):
        evaluate(run, ["agreement", f"{tmp_path}/mine.py:one"])
    assert modeling_gpt_neox.apply_rotary_pos_emb is usual
