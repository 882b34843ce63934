"""Each built-in transform gives what the same change gives on a plain model."""

import numpy as np
import pytest
import torch

from stepgrid import LocalCheckpoints, evaluate
from stepgrid.measures import Measure
from stepgrid.transforms import Ablate, Average, Interpolate, Noise, Quantize, Steer

from support import by_hand, tiny
from support.by_hand import TEXTS, Scores, ids_of, scores_in, scores_of

STEPS = 0, 10, 200
VECTOR = np.linspace(-1, 1, 32)
ROWS = [ids_of(text) for text in TEXTS]


def ablated(model, **what):
    with by_hand.ablated(model, **what):
        return scores_of(model)


def steered(model, scale):
    with by_hand.hook(model, "residual", 1, lambda values: values + scale * torch.tensor(VECTOR).float()):
        return scores_of(model)


def merged(models, *shares):
    return scores_of(by_hand.merged(models, shares))


def quantized_then_averaged(models):
    return merged([by_hand.quantized(model, 3) for model in models], 0, 0.5, 0.5)


# By label: the transforms, and the scores of the last step given fresh models of all three.
CASES = {
    "ablate=L0H1+L1H0+L1H3,to=zero": (
        [Ablate(["L1H3", "L0H1", (1, 0)], to="zero")],
        lambda models: ablated(models[2], heads=[(0, 1), (1, 0), (1, 3)]),
    ),
    "ablate=L0H2+MLP1": (
        [Ablate("L0H2", mlps=1, text=TEXTS)],
        lambda models: ablated(models[2], heads=[(0, 2)], mlps=[1], rows=ROWS),
    ),
    "ablate=lambda": (
        [Ablate(lambda checkpoint: [(1, checkpoint.step // 100)], text=ROWS[:2])],
        lambda models: ablated(models[2], heads=[(1, 2)], rows=ROWS[:2]),
    ),
    "steer=vector,layer=1,scale=-2": (
        [Steer(VECTOR, layer=1, scale=-2)],
        lambda models: steered(models[2], -2),
    ),
    "average=3": ([Average(last=3)], lambda models: merged(models, 1 / 3, 1 / 3, 1 / 3)),
    "average=3,weights=linear": ([Average(3, "linear")], lambda models: merged(models, 1 / 6, 2 / 6, 3 / 6)),
    "average=3,decay=0.5": ([Average(3, 0.5)], lambda models: merged(models, 1 / 7, 2 / 7, 4 / 7)),
    "average=2,weights=3:1": ([Average(2, [3, 1])], lambda models: merged(models, 0, 0.75, 0.25)),
    "interpolate=0,alpha=0.25": ([Interpolate("first", 0.25)], lambda models: merged(models, 0.25, 0, 0.75)),
    "bits=4": ([Quantize(bits=4)], lambda models: scores_of(by_hand.quantized(models[2], 4))),
    "bits=3,group_size=12": (
        [Quantize(3, 12)],
        lambda models: scores_of(by_hand.quantized(models[2], 3, 12)),
    ),
    "noise=0.2,noise_seed=3": (
        [Noise(0.2, seed=3)],
        lambda models: scores_of(by_hand.noisy(models[2], 0.2, 3)),
    ),
    "bits=3,average=2": ([Quantize(bits=3), Average(last=2)], quantized_then_averaged),
    "average=2,bits=3": (
        [Average(last=2), Quantize(bits=3)],
        lambda models: scores_of(by_hand.quantized(by_hand.merged(models, [0, 0.5, 0.5]), 3)),
    ),
}


@pytest.mark.parametrize("kind", by_hand.CAUSAL)
def test_each_is_the_change_made_by_hand(tmp_path, kind):
    run = LocalCheckpoints(tiny.run(tmp_path / "run", STEPS, kind))
    grid = [run.transform(*transforms)[-1] for transforms, _ in CASES.values()]
    dataset = evaluate([*grid, run[-1]], Scores(), progress=False)
    assert list(dataset["family"].values) == [*(f"run[{label}]" for label in CASES), "run"]
    for label, (_, expected) in CASES.items():
        models = [tiny.model(kind, step) for step in STEPS]
        assert scores_in(dataset.sel(family=f"run[{label}]")) == pytest.approx(expected(models), abs=5e-4), (
            label
        )
    assert scores_in(dataset.sel(family="run")) == pytest.approx(scores_of(tiny.model(kind, 200)), abs=5e-4)
    assert dataset.attrs["scoring_paths"] == ("padded" if kind == "bloom" else "packed")


@pytest.mark.parametrize("label", ["ablate=L0H2+MLP1", "bits=3,average=2", "noise=0.2,noise_seed=3"])
def test_a_transformed_checkpoints_own_model_has_the_change(run, label):
    transforms, expected = CASES[label]
    found = scores_of(run.transform(*transforms)[-1].model)
    assert found == pytest.approx(expected([tiny.model(seed=step) for step in STEPS]), abs=5e-4)


@pytest.mark.parametrize(
    "options", [{"backend": "cuda"}, {"memory_budget": "300kB"}, {"dtype": "float64"}], ids=str
)
def test_so_it_is_in_other_ways_of_running(run, options):
    labels = ["ablate=L0H2+MLP1", "steer=vector,layer=1,scale=-2", "bits=4"]
    grid = [run.transform(*CASES[label][0])[-1] for label in labels]
    dataset = evaluate([*grid, run[-1]], Scores(), progress=False, **options)
    for label in labels:
        expected = CASES[label][1]([tiny.model(seed=step) for step in STEPS])
        assert scores_in(dataset.sel(family=f"tiny[{label}]")) == pytest.approx(expected, abs=5e-4)
    assert scores_in(dataset.sel(family="tiny")) == pytest.approx(scores_of(tiny.model(seed=200)), abs=5e-4)
    assert dataset.attrs["backend"] == options.get("backend", "cpu")


def test_a_masked_models_heads_are_ablated(tmp_path):
    model = tiny.model("bert")
    run = LocalCheckpoints(tiny.save(tmp_path / "bert", model))
    model.bert.encoder.layer[1].attention.output.dense.weight.data[:, 8:16] = 0
    edited = LocalCheckpoints(tiny.save(tmp_path / "edited", model))
    dataset = evaluate(run + run.transform(Ablate("L1H1", to="zero")) + edited, Scores(), progress=False)
    intact, found, expected = (scores_in(dataset.isel(family=at)) for at in range(3))
    assert found == pytest.approx(expected, abs=1e-4)
    assert found != pytest.approx(intact, abs=1e-2)


def test_a_steering_vector_may_be_a_file_or_be_found_at_each_step(run, tmp_path):
    def first_state(checkpoint):
        [trace] = checkpoint.trace([ROWS[0]], keep=[("residual", 1)])
        return trace.values["residual", 1][-1]

    np.save(tmp_path / "happy.npy", by_hand.values_at(tiny.model(seed=200), "residual", 1, ROWS[0])[-1])
    last = run[-1:]
    grid = last.transform(Steer(first_state, layer=0)) + last.transform(
        Steer(tmp_path / "happy.npy", layer=0)
    )
    dataset = evaluate(grid, Scores(), progress=False)
    assert list(dataset["steer"].values) == ["first_state", "happy"]
    assert scores_in(dataset.isel(family=0)) == pytest.approx(scores_in(dataset.isel(family=1)), abs=1e-4)


def test_a_uniform_average_is_a_linear_decay_of_the_updates(run):
    first, second, third = (checkpoint.model.gpt_neox.embed_in.weight.detach() for checkpoint in run)
    found = run.transform(Average(last=3))[0].model.gpt_neox.embed_in.weight
    assert torch.allclose(found, first + 2 / 3 * (second - first) + 1 / 3 * (third - second), atol=1e-6)


def test_a_list_gives_a_family_for_each_value_and_a_coordinate(run):
    grid = run + run.transform(Interpolate("last", alpha=np.linspace(0, 1, 3)))
    dataset = evaluate(grid, Scores(), progress=False).squeeze()
    assert dataset["alpha"].values[1:].tolist() == [0, 0.5, 1]
    values = dataset["text0"].values
    assert values[1] == pytest.approx(values[0], abs=1e-4)
    assert values[3] == pytest.approx([values[0, -1]] * 3, abs=1e-4)
    assert [checkpoint.step for checkpoint in grid.sel(alpha=0.5)] == list(STEPS)


def test_a_step_with_too_few_before_it_has_no_cell(run, refused):
    assert [each.step for each in run.transform(Average(last=[2, 3]))] == [10, 200, 200]
    assert [each.step for each in run.transform(Interpolate("previous", 0.5))] == [10, 200]
    with refused("Select more steps"):
        run.transform(Average(last=4))


def test_a_runs_own_hyperparameter_is_never_written_over(tmp_path):
    tiny.run(tmp_path / "runs" / "alpha7", steps=(1, 2))
    run = LocalCheckpoints(tmp_path / "runs" / "alpha{alpha}")
    assert run.transform(Interpolate(2, 0.5))[0].family == "runs[alpha=7,interpolate=2,transform_alpha=0.5]"
    assert run.transform(Noise(0.1), Noise(0.2))[0].family == "runs[alpha=7,noise=0.1+0.2,noise_seed=0+0]"
    labelled = run.transform(Quantize(bits=[4, 8], group_size=2), label="mine")
    assert {each.family for each in labelled} == {
        f"runs[alpha=7,transform=mine,bits={bits}]" for bits in (4, 8)
    }


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Ablate(), "Say what to ablate"),
        (lambda: Ablate(["L0H0"]), "text='wiki.txt'"),
        (lambda: Ablate(["3.2"], to="zero"), "names no head"),
        (lambda: Ablate((3, 2), to="zero"), "names no head"),
        (lambda: Ablate(["L0H0"], to="zero", text=TEXTS), "no effect"),
        (lambda: Ablate(["L0H0"], text=[[1.5]]), "rows of token ids"),
        (lambda: Ablate(mlps=[-1], to="zero"), "whole number"),
        (lambda: Steer(np.ones((2, 3)), layer=0), "one row of finite numbers"),
        (lambda: Steer([np.nan], layer=0), "one row of finite numbers"),
        (lambda: Average(last=0), "whole number of 1"),
        (lambda: Average(3, [1, 2]), "that many weights"),
        (lambda: Average(3, "cosine"), "'linear'"),
        (lambda: Interpolate("best", 0.5), "'previous'"),
        (lambda: Quantize(bits=1), "2 or more"),
        (lambda: Noise(-1), "0 or more"),
    ],
)
def test_a_bad_argument_is_refused_at_once(refused, make, message):
    with refused(message):
        make()


def test_experts_are_not_left_unquantized_in_silence(tmp_path, refused, monkeypatch):
    monkeypatch.setitem(tiny.CONFIGS, "mixtral", tiny.CONFIGS["llama"] | {"num_local_experts": 2})
    run = LocalCheckpoints(tiny.save(tmp_path / "moe", tiny.model("mixtral")))
    with refused("several matrices"):
        evaluate(run.transform(Quantize(bits=4)), Scores(), progress=False)


class Writes(Measure):
    def run(self, checkpoint):
        texts = checkpoint.generate(TEXTS, max_new_tokens=5).texts
        return {f"text{at}": sum(map(ord, text)) for at, text in enumerate(texts)}


def test_generation_is_steered(run):
    model, tokenizer, expected = tiny.model(seed=200), tiny.tokenizer(), []
    with by_hand.hook(model, "residual", 1, lambda values: values + torch.tensor(VECTOR).float()):
        for ids in (torch.tensor([tokenizer.encode(text)]) for text in TEXTS):
            written = model.generate(ids, max_new_tokens=5, do_sample=False)[0, ids.shape[1] :]
            expected.append(sum(map(ord, tokenizer.decode(written, skip_special_tokens=True))))
    dataset = evaluate(run[-1:] + run[-1:].transform(Steer(VECTOR, layer=1)), Writes(), progress=False)
    assert (
        scores_in(dataset.isel(family=1)).tolist() == expected != scores_in(dataset.isel(family=0)).tolist()
    )
