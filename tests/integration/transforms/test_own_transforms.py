"""Users' transforms: what they may do, that no other family sees it, and when they are computed again."""

import copy
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pytest
import torch
import transformers

from stepgrid import LocalCheckpoints, StepgridWarning, evaluate, open_results, store
from stepgrid.measures import Measure, Similarity, TextLoss, WeightStats
from stepgrid.transforms import Ablate, Average, Edit, Interpolate, Quantize, Steer, Transform

from support import tiny
from support.by_hand import Scores, scores_in, scores_of
from support.lab import unwarned

sweep = partial(evaluate, progress=False)


def halved_by_hand(step=200):
    model = tiny.model(seed=step)
    halve(model)
    return scores_of(model)


def halve(model):
    for weight in model.parameters():
        weight.data.mul_(0.5)


def in_place(checkpoint):
    halve(checkpoint.model)


def returning(checkpoint):
    halve(other := copy.deepcopy(checkpoint.model))
    return other


def assigning(checkpoint):
    checkpoint.model = returning(checkpoint).train()


@dataclass(frozen=True)
class Undoing(Transform):
    factor: float = 0.5

    @contextmanager
    def apply(self, checkpoint):
        before = copy.deepcopy(checkpoint.model.state_dict())
        with torch.no_grad():
            for weight in checkpoint.model.parameters():
                weight *= self.factor
            yield
        checkpoint.model.load_state_dict(before)


class Undecorated(Transform):
    def apply(self, checkpoint):
        halve(checkpoint.model)
        yield
        raise ValueError("It does not matter.")


def total_of(checkpoint):
    total = sum(weight.sum().item() for weight in checkpoint.model.parameters())
    halve(checkpoint.model)
    return total


class Meddles(Measure):
    def run(self, checkpoint):
        return total_of(checkpoint)


@pytest.mark.parametrize("memory_budget", [None, "450kB"])
def test_every_form_changes_its_own_family_and_no_other(run, memory_budget):
    forms = in_place, returning, assigning, Undoing(), Undecorated()
    grid = [run[-1:].transform(form)[0] for form in forms]
    tasks = {
        "meddles": Meddles(),
        "scores": Scores(),
        "function": total_of,
        "again": lambda own: total_of(own),
    }
    with pytest.warns(StepgridWarning, match="changed the model's weights"):
        dataset = sweep([*grid[:2], run[-1], *grid[2:]], tasks, memory_budget=memory_budget).squeeze()
    total = sum(weight.sum().item() for weight in tiny.model(seed=200).parameters())
    for family in dataset["family"].values:
        expected = scores_of(tiny.model(seed=200)) if family == "tiny" else halved_by_hand()
        assert scores_in(dataset.sel(family=family, task="scores")) == pytest.approx(expected, abs=5e-4)
        totals = dataset["value"].sel(family=family).dropna("task").values
        assert totals == pytest.approx([total if family == "tiny" else total / 2] * 3, rel=1e-4)
    assert "tiny[transform=Undoing,factor=0.5]" in dataset["family"]


def test_a_model_from_a_load_function_is_whole_for_the_next_family(tmp_path):
    def load(path):
        return transformers.AutoModelForCausalLM.from_pretrained(path)

    run = LocalCheckpoints(tiny.run(tmp_path / "run", [200]), load=load)
    dataset = sweep(run.transform(in_place) + run.transform(Ablate("L0H0", to="zero")) + run, Scores())
    assert scores_in(dataset.isel(family=0)) == pytest.approx(halved_by_hand(), abs=5e-4)
    assert scores_in(dataset.isel(family=2)) == pytest.approx(scores_of(tiny.model(seed=200)), abs=5e-4)


def test_a_function_may_train_and_draws_the_same_numbers_everywhere(run):
    def finetune(checkpoint):
        model, ids = checkpoint.model.train(), torch.randint(700, (2, 9))
        model(ids, labels=ids).loss.backward()
        torch.optim.SGD(model.parameters(), lr=0.5).step()

    grid = run[-1:].transform(finetune)
    found = scores_in(sweep(grid, Scores()))
    assert found == pytest.approx(scores_of(grid[0].model), abs=5e-4)
    assert found != pytest.approx(scores_of(run[-1].model), abs=0.05)


def fails_halfway(checkpoint):
    halve(checkpoint.model)
    raise ZeroDivisionError("halfway")


def patches_a_class(checkpoint):
    torch.nn.Embedding.forward = lambda self, ids: 0 * self.weight[ids]


def adds_a_token(checkpoint):
    checkpoint.tokenizer.add_tokens(["<new>"])


def yields(checkpoint):
    yield


class Autocasts(Transform):
    def apply(self, checkpoint):
        return torch.autocast("cpu")


class MixesTokens(Transform):
    def apply(self, checkpoint):
        return checkpoint.editing(Edit("mlp", 0, lambda values, _: values - values.mean(0)))


class EditsItsConfig(Transform):
    def apply(self, checkpoint):
        checkpoint.config.layer_norm_eps = 1.0


SILENCE = Edit("mlp", 0, lambda values, _: 0 * values)


class ForgetsToEnter(Transform):
    def apply(self, checkpoint):
        checkpoint.editing(SILENCE)


class ReturnsAnEdit(Transform):
    def apply(self, checkpoint):
        return SILENCE


def returns_weights(checkpoint):
    return {name: 0 * weight for name, weight in checkpoint.model.state_dict().items()}


def returns_a_transform(checkpoint):
    return Quantize(2)


def returns_the_body(checkpoint):
    return checkpoint.model.base_model.requires_grad_(False)


def test_a_transform_that_fails_or_cannot_be_honoured_costs_only_its_own_cells(run):
    faults = {
        "ZeroDivisionError: halfway": fails_halfway,
        "the whole process shares": patches_a_class,
        "changed the tokenizer": adds_a_token,
        "subclass Transform": yields,
        "use dtype=": Autocasts(),
        "each token's own values": MixesTokens(),
        "checkpoint.model.config": EditsItsConfig(),
        "never entered": ForgetsToEnter(),
        "returning an Edit": ReturnsAnEdit(),
        "load_state_dict": returns_weights,
        "returning another transform": returns_a_transform,
        "without its output head": returns_the_body,
        "no head L1H9": Ablate(lambda _: ["L1H9"], to="zero"),
    }
    grid = [run[-1:].transform(transform)[0] for transform in faults.values()]
    with pytest.warns(StepgridWarning, match="13 of 14 cells failed"):
        dataset = sweep([*grid, run[-1]], Scores()).squeeze()
    for message, error in zip(faults, dataset["error"].values, strict=False):
        assert message in error
    assert scores_in(dataset.sel(family="tiny")) == pytest.approx(scores_of(tiny.model(seed=200)), abs=5e-4)
    assert not torch.is_autocast_enabled("cpu")


def test_what_is_no_transform_is_refused(run, refused):
    for given in Quantize, "blimp", [Quantize(4)]:
        with refused("is not a transform"):
            run.transform(given)
    with refused("label="):
        run.transform(lambda _: None) + run.transform(lambda _: None)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_only_an_edit_to_its_code_or_to_what_it_reads_computes_it_again(run, folder, out, loads):
    code = (
        "from helper import factor\ndef scale(checkpoint):\n    checkpoint.model.lm_head.weight.data *= {}\n"
    )
    Path("helper.py").write_text("factor = lambda: float(open('factor.txt').read())")

    def found(expression, factor):
        Path("mine.py").write_text(code.format(expression).replace("lm_head", "get_output_embeddings()"))
        Path("factor.txt").write_text(str(factor))
        loads.clear()
        with unwarned():
            value = sweep(run[-1:].transform("mine.py:scale"), Scores(), out)["text0"].item()
            assert open_results(out)["text0"].item() == value
        return round(value, 3), len(loads)

    first, n_loads = found("factor()", 2)
    assert n_loads == 1
    assert found("factor()", 2) == (first, 0)
    assert found("factor()", 3)[0] != first
    assert found("factor() - 1", 3) == (first, 1)


def test_an_edit_to_the_text_of_a_mean_computes_it_again(run, folder, out):
    Path("mean.txt").write_text("The cat")
    grid = run[-1:].transform(Ablate(mlps=[0], text="mean.txt"))
    first = sweep(grid, Scores(), out)["text0"].item()
    Path("mean.txt").write_text("We think that the doctors have left")
    assert sweep(grid, Scores(), out)["text0"].item() != pytest.approx(first, abs=1e-3)


def test_a_curve_of_two_versions_of_a_transform_is_warned_of(run, folder, out):
    Path("mean.txt").write_text("The cat")
    grid = run.transform(Ablate(mlps=[0], text="mean.txt"))
    sweep(grid, Scores(), out)
    Path("mean.txt").write_text("We think")
    sweep(grid[-1:], Scores(), out)
    with pytest.warns(StepgridWarning, match="two versions of its transform"):
        open_results(out)
    sweep(grid, Scores(), out)
    with unwarned():
        open_results(out)


def scaling_by(factor):
    def scale(checkpoint):
        checkpoint.model.get_output_embeddings().weight.data *= factor

    return scale


class Scale:
    def __init__(self, factor):
        self.factor = factor

    def __call__(self, checkpoint):
        scaling_by(self.factor)(checkpoint)


def test_another_transform_cannot_take_the_label_of_stored_results(run, out, refused):
    pairs = [
        (run.transform(Steer([1] * 32, layer=0)), run.transform(Steer([2] * 32, layer=0))),
        (run.transform(Average(last=2)), run[::2].transform(Average(last=2))),
        (run.transform(scaling_by(2)), run.transform(scaling_by(3))),
        (run.transform(Scale(2)), run.transform(Scale(3))),
        [run.transform(Ablate(each, to="zero")) for each in (lambda _: ["L0H0"], lambda _: ["L0H1"])],
    ]
    for first, second in pairs:
        before = sweep(first[-1:], Scores(), out)["text0"].item()
        with refused("would hide.*label="):
            sweep(second[-1:], Scores(), out)
        with pytest.warns(StepgridWarning, match="from elsewhere"):
            assert sweep(second[-1:], Scores(), out, overwrite=True)["text0"].item() != before


def test_a_cell_records_every_parent_and_follows_a_change_to_one(tmp_path, out, loads):
    run = tiny.run(tmp_path / "run")
    grid = LocalCheckpoints(run).transform(Average(last=2))
    with unwarned():  # No checkpoint is taken for a twin of its transformed self.
        before = sweep(LocalCheckpoints(run) + grid, Scores(), out)["text0"].isel(family=1).values.ravel()
    versions = store.provenance(out).set_index(["family", "step"])["version"]
    assert versions["run", 0] in versions["run[average=2]", 10]
    assert versions["run[average=2]", 10].startswith(versions["run", 10])

    tiny.save(run / "checkpoint-0", tiny.model(seed=77))
    loads.clear()
    after = sweep(grid, Scores(), out)["text0"].values.ravel()
    assert sorted(loads) == [0, 10]
    assert after[0] != before[1]
    assert after[1] == before[2]


def test_a_secret_among_its_fields_is_never_stored(run, out):
    @dataclass(frozen=True)
    class Calls(Transform):
        api_key: str

        def apply(self, checkpoint):
            pass

    dataset = sweep(run[:1].transform(Calls("opensesame")), Scores(), out)
    assert dataset["family"].item() == "tiny[transform=Calls]"
    assert "opensesame" not in store.provenance(out).to_string() + str(list(out.rglob("*")))


def test_a_reference_has_the_transform_of_its_own_family(run, corpus, tmp_path):
    grid = run.transform(Quantize(bits=3))
    for checkpoint in grid:
        tiny.save(tmp_path / "saved" / f"checkpoint-{checkpoint.step}", checkpoint.model)
    tasks = [Similarity(corpus), WeightStats(reference="previous"), TextLoss(corpus)]
    dataset = sweep(run + grid + LocalCheckpoints(tmp_path / "saved"), tasks)
    for metric in "kl", "distance", "loss":
        intact, found, expected = dataset[metric].max("task").values
        assert found == pytest.approx(expected, abs=1e-4, nan_ok=True)
        assert found != pytest.approx(intact, abs=1e-4, nan_ok=True)


def test_a_transformed_checkpoint_can_be_a_reference_or_a_parent(run):
    zeroed = run[-1:].transform(Undoing(0))[0]
    distance = sweep(run[-1:], WeightStats(reference=zeroed))
    assert distance["distance"].item() == pytest.approx(distance["weight_norm"].item())
    halfway = sweep(run[-1:].transform(Interpolate(zeroed, alpha=0.5)), Scores())
    assert scores_in(halfway) == pytest.approx(halved_by_hand(), abs=5e-4)


def test_two_parents_of_one_name_do_not_hide_each_other(run, tmp_path, out, refused):
    for seed, folder in enumerate("ab"):
        tiny.save(tmp_path / folder / "other" / "checkpoint-9", tiny.model(seed=seed))
    first, second = (Interpolate(LocalCheckpoints(tmp_path / folder / "other")[0], 0.5) for folder in "ab")
    sweep(run[-1:].transform(first), Scores(), out)
    with refused("would hide"):
        sweep(run[-1:].transform(second), Scores(), out)


def test_one_curve_has_one_transform(run, refused):
    with refused("step 200 of that curve"):
        sweep(run[:1].transform(Steer([1] * 32, 0)) + run[-1:].transform(Steer([2] * 32, 0)), Scores())


def test_an_edit_is_never_dropped_in_silence(run, refused):
    def rebuild(checkpoint):
        return type(checkpoint.model)(checkpoint.model.config)

    steered = run[-1:].transform(Steer([1] * 32, 0))
    with refused("nothing of it to interpolate"):
        run.transform(Interpolate(steered[0], 1))
    with refused("Put it first"):
        _ = steered.transform(rebuild)[0].model


def test_a_measure_that_forgets_to_enter_its_edits_fails(run, refused):
    class Forgetful(Measure):
        def run(self, checkpoint):
            checkpoint.editing(SILENCE)
            return {"value": 1}

    with refused("never entered"):
        sweep(run[-1:], Forgetful())


def test_a_family_that_would_have_no_step_is_refused(run, refused):
    with refused("Select more steps"):
        run.transform(Average([2, 9]))


def test_a_text_in_place_of_its_file_is_refused():
    with pytest.raises(FileNotFoundError, match="does not exist"):
        Ablate("L0H0", text="The cat sat. " * 50)
