"""Patching, ablating every head, and derivatives, beside plain loops over a plain model."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from stepgrid import LocalCheckpoints, StepgridWarning, evaluate, open_arrays, open_items
from stepgrid.measures import Gradients, HeadAblation, Measure, Pairs, Patching, Sharpness, TextLoss
from stepgrid.transforms import Ablate, Steer

from support import by_hand, tiny
from support.by_hand import TEXTS, Scores, ids_of, logprobs, scores_of

sweep = partial(evaluate, progress=False)
HEADS = [(layer, head) for layer in range(2) for head in range(4)]
TABLE = pd.DataFrame(
    [
        ("The author near the cat", "The author near the room", "is", "have"),
        ("We think that the cat is late", "We think that the room is late", "again today", "the farmer"),
        ("the cat sat", "the room sat", "near", "home"),
    ],
    columns=["clean", "corrupted", "answer", "wrong"],
)


def one_model(folder, kind="gpt_neox", **changes):
    model = tiny.model(kind, **changes)
    return model, LocalCheckpoints(tiny.save(folder / "run" / "checkpoint-1", model))


def arrays_of(out, task, **selectors):
    return open_arrays(out, task, **selectors).squeeze(["family", "size", "seed", "step"]).compute()


@torch.no_grad()
def logit_diff(model, column, patch=None):
    total = 0
    for row in TABLE.itertuples():
        for answer, sign in (row.answer, 1), (row.wrong, -1):
            clean, ids = (ids_of(f"{getattr(row, name)} {answer}") for name in ("clean", column))
            first = len(ids_of(row.clean))
            place, layer, index = patch or ("mlp", 0, np.s_[:0])
            new = by_hand.values_at(model, place, layer, clean[:-1])[index]
            with by_hand.hook(model, place, layer, by_hand.replacing(index, new)):
                total += sign * logprobs(model, ids[:-1])[range(first - 1, len(ids) - 1), ids[first:]].sum()
    return total.item() / len(TABLE)


@pytest.mark.parametrize(
    ("kind", "options"), [*((kind, {}) for kind in by_hand.CAUSAL), ("llama", {"batch_size": 1})]
)
def test_patching_is_that_of_a_plain_loop(tmp_path, out, kind, options):
    model, grid = one_model(tmp_path, kind)
    dataset = sweep(grid, Patching(TABLE, min_difference=0), out, **options)
    clean, corrupted = logit_diff(model, "clean"), logit_diff(model, "corrupted")
    assert [dataset["logit_diff"].item(), dataset["corrupted_logit_diff"].item()] == pytest.approx(
        [clean, corrupted], abs=1e-4
    )
    assert open_items(out)["logit_diff"].mean().compute() == pytest.approx(clean, abs=1e-4)

    def change(*patch):
        return logit_diff(model, "corrupted", patch) - corrupted

    found = arrays_of(out, "patching") * (clean - corrupted)
    assert found["head_effect"].values.ravel() == pytest.approx(
        [change("head", at, np.s_[:, head]) for at, head in HEADS], abs=2e-4
    )
    assert found["mlp_effect"].values == pytest.approx(
        [change("mlp", at, np.s_[:]) for at in range(2)], abs=2e-4
    )
    expected = [change("residual", 1, np.s_[at : at + 1]) for at in found["position"].values]
    assert found["residual_effect"].values[1] == pytest.approx(expected, abs=2e-4)


def test_attribution_is_the_slope_of_a_small_patch(tmp_path, out):
    model, grid = one_model(tmp_path, "llama")
    table = TABLE[:1]
    dataset = sweep(grid, Patching(table, "attribution", min_difference=0), out)
    model.double()
    clean, ids, (answer,), (wrong,) = (
        ids_of(table["clean"][0]),
        ids_of(table["corrupted"][0]),
        ids_of(" is")[1:],
        ids_of(" have")[1:],
    )

    def slope(place, layer, index, step=1e-3):
        shift = (by_hand.values_at(model, place, layer, clean) - by_hand.values_at(model, place, layer, ids))[
            index
        ]
        ends = []
        for sign in 1, -1:
            moved = by_hand.values_at(model, place, layer, ids)[index] + sign * step * shift
            with by_hand.hook(model, place, layer, by_hand.replacing(index, moved)), torch.no_grad():
                ends.append(logprobs(model, ids)[-1, [answer, wrong]].diff().item())
        return (ends[1] - ends[0]) / (2 * step)

    found = arrays_of(out, "patching") * (dataset["logit_diff"] - dataset["corrupted_logit_diff"]).item()
    assert found["head_effect"].values.ravel() == pytest.approx(
        [slope("head", at, np.s_[:, head]) for at, head in HEADS], abs=1e-3
    )
    assert found["mlp_effect"][0].item() == pytest.approx(slope("mlp", 0, np.s_[:]), abs=1e-3)
    assert found["residual_effect"][1, -1].item() == pytest.approx(slope("residual", 1, np.s_[-1]), abs=1e-3)


def test_effects_are_nan_where_clean_and_corrupted_hardly_differ(tmp_path, out):
    _, grid = one_model(tmp_path, lively=False)
    assert np.isfinite(sweep(grid, Patching(TABLE), out)["logit_diff"].item())
    assert all(
        effect.isnull().all() and effect.size
        for effect in arrays_of(out, "patching").data_vars.values()
        if effect.dtype.kind == "f"
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"corrupted": "the cat sat near the room"}, "row 4, has 4 tokens in its clean prompt and 7"),
        ({"wrong": "near"}, "row 4, has the same tokens"),
        ({"clean": "the cat " * 70, "corrupted": "the room " * 70}, "row 4, takes 14"),
    ],
)
def test_a_pair_that_cannot_be_patched_is_refused_by_its_row(
    hub, published, tmp_path, refused, change, message
):
    table = TABLE.copy()
    table.loc[2, list(change)] = [text.strip() for text in change.values()]
    table.to_csv(tmp_path / "ioi.csv", index=False)
    with refused(message):
        sweep(published(), Patching(tmp_path / "ioi.csv"))
    assert hub.downloads() == []


def test_patching_sees_a_transform_and_runs_on_the_cuda_back_end(tmp_path, out):
    model, grid = one_model(tmp_path)
    sweep(
        grid.transform(Steer([0.5, -0.5] * 16, layer=1)),
        Patching(TABLE, min_difference=0),
        out,
        backend="cuda",
    )
    with by_hand.hook(model, "residual", 1, lambda values: values + torch.tensor([0.5, -0.5] * 16)):
        clean, corrupted = logit_diff(model, "clean"), logit_diff(model, "corrupted")
        expected = [
            logit_diff(model, "corrupted", ("head", at, np.s_[:, head])) - corrupted for at, head in HEADS
        ]
    found = arrays_of(out, "patching")["head_effect"].values.ravel() * (clean - corrupted)
    assert found == pytest.approx(expected, abs=2e-4)


def changes_by_hand(model, rows):
    changes, intact = [], scores_of(model)
    for head in HEADS:
        with by_hand.ablated(model, heads=[head], rows=rows):
            changes.append(scores_of(model) - intact)
    return np.array(changes)


@dataclass(frozen=True)
class HalvesThenScores(Measure):
    """Were its runs not kept apart, each would halve the model again."""

    def run(self, checkpoint):
        checkpoint.model.get_output_embeddings().weight.data *= 0.5
        return Scores().run(checkpoint)


def scores_its_own_model(checkpoint):
    return {f"text{at}": value for at, value in enumerate(scores_of(checkpoint.model))}


@pytest.mark.parametrize("kind", by_hand.CAUSAL)
def test_ablating_every_head_is_a_plain_loop(tmp_path, out, kind):
    model, grid = one_model(tmp_path, kind)
    tasks = {
        "zero": HeadAblation(Scores(), to="zero"),
        "given": HeadAblation(Scores(), text=TEXTS[:1]),
        "own": HeadAblation(Scores()),
    }
    dataset = sweep(grid, tasks, out)
    assert dataset["text0"].values.ravel() == pytest.approx([scores_of(model)[0]] * 3, abs=1e-4)
    for label, rows in {
        "zero": None,
        "given": [ids_of(TEXTS[0])],
        "own": [ids_of(text)[:-1] for text in TEXTS],
    }.items():
        assert arrays_of(out, label)["text1"].values.ravel() == pytest.approx(
            changes_by_hand(model, rows)[:, 1], abs=2e-4
        )


def test_so_it_is_for_tasks_that_use_the_model_themselves(tmp_path, out):
    model, grid = one_model(tmp_path)
    tasks = [HeadAblation(task, to="zero") for task in (HalvesThenScores(), scores_its_own_model)]
    with pytest.warns(StepgridWarning, match="changed the model's weights"):
        dataset = sweep(grid, [*tasks, Scores()], out)
    assert dataset["text0"].sel(task="Scores").item() == pytest.approx(scores_of(model)[0], abs=1e-4)
    found = arrays_of(out, "scores_its_own_model/heads")["text0"].values.ravel()
    assert found == pytest.approx(changes_by_hand(model, None)[:, 0], abs=2e-4)
    model.get_output_embeddings().weight.data *= 0.5
    found = arrays_of(out, "HalvesThenScores/heads")["text0"].values.ravel()
    assert found == pytest.approx(changes_by_hand(model, None)[:, 0], abs=2e-4)


def test_any_task_or_group_gives_what_it_gives_on_each_ablated_model(tmp_path, out, quiz, corpus, loads):
    _, grid = one_model(tmp_path)
    pairs = pd.DataFrame({"good": TEXTS, "bad": [f"{text} the" for text in TEXTS], "kind": ["a", "a", "b"]})
    writes = tiny.task_file(
        tmp_path,
        "writes",
        tiny.quiz(2),
        output_type="generate_until",
        doc_to_target="question",
        generation_kwargs={"max_gen_toks": 3, "until": ["."]},
        metric_list=[{"metric": "chrf"}],
    )
    tasks = [quiz, Pairs(pairs, by="kind"), TextLoss(corpus, by_token=True), writes]
    ablations = [HeadAblation(task, to="zero") for task in tasks]
    dataset = sweep(grid, ablations, out, limit=5)
    assert loads == [1]
    ablated = [grid.transform(Ablate([head], to="zero"))[0] for head in HEADS]
    each = sweep([grid[0], *ablated], tasks, tmp_path / "each", limit=5).squeeze()
    for task, metric in {
        "quiz": "margin",
        "pairs": "margin",
        "pairs/b": "gold_prob",
        "held": "loss",
        "writes": "chrf",
    }.items():
        intact, *others = each[metric].sel(task=task).values
        assert dataset[metric].sel(task=f"{task}/heads").item() == pytest.approx(intact, abs=1e-4)
        assert arrays_of(out, f"{task}/heads")[metric].values.ravel() == pytest.approx(
            others - intact, abs=2e-4
        )
    loads.clear()
    assert sweep(grid, ablations, out, limit=5).equals(dataset)
    assert loads == []


def test_a_mean_needs_some_text(tmp_path, refused):
    with refused("Give text=, or to='zero'"):
        sweep(one_model(tmp_path)[1], HeadAblation(scores_its_own_model))


def window_losses(model, length):
    ids = ids_of(tiny.TEXT)
    for first in range(1, len(ids), length):
        stop = min(first + length, len(ids))
        row = ids[max(0, stop - length - 1) : stop]
        yield -logprobs(model, row[:-1])[range(len(row) - 1), row[1:]][first - stop :]


@pytest.fixture
def text(tmp_path):
    (tmp_path / "text.txt").write_text(tiny.TEXT)
    return tmp_path / "text.txt"


@pytest.mark.parametrize(("kind", "length"), [("gpt2", 1), ("llama", 16)])
def test_gradients_are_those_of_each_example_alone(tmp_path, out, text, kind, length):
    model, grid = one_model(tmp_path, kind)
    dataset = sweep(
        grid, [Gradients(text, sequence_length=length), TextLoss(text, sequence_length=length)], out
    )
    names, weights = zip(*model.named_parameters(), strict=True)
    losses = list(window_losses(model, length))
    by_example = [torch.autograd.grad(loss.mean(), weights) for loss in losses]
    flat = np.array([torch.cat([part.ravel() for part in parts]).double().numpy() for parts in by_example])
    sizes = np.array([len(loss) for loss in losses])
    mean = np.average(flat, 0, sizes)
    variance = np.average((flat - mean) ** 2, 0, sizes).sum() * len(flat) / (len(flat) - 1)
    if length == 1:
        assert variance == pytest.approx(flat.var(0, ddof=1).sum())
    found = dataset.sel(task="gradients")
    assert dataset["loss"].max().item() == pytest.approx(torch.cat(losses).mean().item(), abs=1e-4)
    assert found["grad_norm"].item() == pytest.approx(np.linalg.norm(mean), rel=1e-4)
    assert found["noise_scale"].item() == pytest.approx(variance / (mean @ mean), rel=1e-4)
    signal = mean @ mean - variance / len(flat)
    assert found.get("noise_scale_corrected", np.array(np.nan)).item() == pytest.approx(
        variance / signal if signal > 0 else np.nan, rel=1e-2, nan_ok=True
    )
    of_layer = np.concatenate(
        [np.full(weight.numel(), ".1." in name) for name, weight in zip(names, weights, strict=True)]
    )
    assert arrays_of(out, "gradients")["grad_norm"][1].item() == pytest.approx(
        np.linalg.norm(mean[of_layer]), rel=1e-4
    )


def test_sharpness_is_the_largest_eigenvalue_of_the_dense_hessian(tmp_path, text):
    shape = {"n_embd": 4, "n_head": 2, "n_layer": 1, "n_inner": 4, "n_positions": 32, "vocab_size": 260}
    model = tiny.model("gpt2", **shape)
    grid = LocalCheckpoints(tiny.save(tmp_path / "small", model, tiny.tokenizer(size=259)))
    text.write_text("the cat sat on it")
    ids = torch.tensor([[0, *tiny.tokenizer(size=259).encode(text.read_text())]])
    weights = dict(model.double().named_parameters())

    def loss(flat):
        parts = flat.split([weight.numel() for weight in weights.values()])
        state = {name: part.view_as(weights[name]) for name, part in zip(weights, parts, strict=True)}
        logits = torch.func.functional_call(model, state, ids[:, :-1]).logits[0]
        return torch.nn.functional.cross_entropy(logits, ids[0, 1:])

    with sdpa_kernel(SDPBackend.MATH):
        flat = torch.cat([weight.detach().ravel() for weight in weights.values()])
        hessian = torch.autograd.functional.hessian(loss, flat, vectorize=True)
    expected = torch.linalg.eigvalsh(hessian)[-1].item()
    assert sweep(grid, Sharpness(text))["sharpness"].item() == pytest.approx(expected, rel=1e-4)


class Differentiates(Measure):
    def run(self, checkpoint):
        with torch.enable_grad():
            scores = checkpoint.score_with_gradients([*TEXTS, ("We", " think")])
            scores[1].sum().backward()
        norm = checkpoint.model.get_input_embeddings().weight.grad.norm()
        return {"norm": norm, "n_tokens": len(scores[3]), "first": scores[0].sum()}


def test_a_measure_can_differentiate_packed_texts(tmp_path, monkeypatch):
    model, grid = one_model(tmp_path)
    found = sweep(grid, Differentiates())
    ids = ids_of(TEXTS[1])
    logprobs(model, ids[:-1])[range(len(ids) - 1), ids[1:]].sum().backward()
    assert found["norm"].item() == pytest.approx(
        model.get_input_embeddings().weight.grad.norm().item(), rel=1e-4
    )
    assert (found["first"].item(), found["n_tokens"].item()) == pytest.approx(
        (scores_of(model)[0], 1), abs=1e-4
    )
