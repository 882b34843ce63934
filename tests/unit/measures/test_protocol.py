"""A user's own subclass of Measure, from `prepare` to its stored result."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch

from stepgrid import StepgridWarning, evaluate, open_items, open_results
from stepgrid.measures import Description, Measure, Result, WeightStats

from support.measures import seen_by_measure
from support.reference import token_logprobs


@dataclass(frozen=True)
class Calling(Measure):
    """Runs a function of the LoadedCheckpoint."""

    function: object

    def run(self, checkpoint):
        return self.function(checkpoint)


@dataclass(frozen=True)
class Counting(Measure):
    count: int = 5

    def prepare(self):
        if self.count < 1:
            raise ValueError("There is nothing to count.")
        return self.limited(list(range(self.count)))

    def describe(self):
        return Description(
            label="counted",
            chance=0.25,
            higher_is_better={"total": True},
            settings={"count": self.count},
            defaults={"count": 5},
        )

    def run(self, checkpoint):
        return Result({"total": sum(self.prepared)}, {"number": self.prepared})


class Both(Measure):
    def describe(self):
        return Description(members={"few": Counting(2), "many": Counting(4)})

    def run(self, checkpoint): ...

    def combine(self, members):
        return {"total": members["many"].metrics["total"] - members["few"].metrics["total"]}


def test_the_default_label_is_the_name_of_the_class(run):
    assert evaluate(run[:1], Calling(lambda _: 1))["task"].values.tolist() == ["Calling"]


def test_a_description_reaches_the_dataset(run):
    dataset = evaluate(run[:1], Counting())
    assert (dataset["chance"].sel(task="counted").item(), dataset["total"].attrs["higher_is_better"]) == (
        0.25,
        1,
    )


def test_settings_and_limits_are_kept_apart(run, out):
    evaluate(run[:1], Counting(), out)
    evaluate(run[:1], Counting(), out, limit=2)
    evaluate(run[:1], Counting(3), out)
    totals = open_results(out)["total"].squeeze(drop=True).to_series().to_dict()
    assert totals == {"counted": 10, "counted[count=3]": 3, "counted[limit=2]": 1}


def test_items_are_numbered(run, out):
    evaluate(run[:1], Counting(2), out)
    assert open_items(out).compute()[["doc_id", "number"]].values.tolist() == [[0, 0], [1, 1]]


def test_prepare_refuses_bad_data_before_any_download(published, hub):
    with pytest.raises(ValueError, match="nothing to count"):
        evaluate(published(), Counting(0))
    assert hub.downloads("") == []


def test_the_users_object_is_left_as_it_was(run):
    measure = Counting()
    evaluate(run[:1], measure)
    assert vars(measure) == {"count": 5}


def test_parts_get_cells_and_are_combined(run):
    totals = evaluate(run[:1], Both())["total"].squeeze(drop=True).to_series().to_dict()
    assert totals == {"Both/few": 1, "Both/many": 6, "Both": 5}


def test_measures_share_one_model(run, loads):
    evaluate(run[:1], {"a": Calling(lambda c: c.model.num_parameters()), "b": WeightStats()})
    assert loads == [0]


def test_scores_equal_a_plain_forward_pass(run):
    scores = seen_by_measure(run, lambda c: c.score([("The author", " is late")]))
    context, continuation = map(run[0].tokenizer.encode, ["The author", " is late"])
    expected = np.asarray(token_logprobs(run[0].model, context, continuation)[0])
    np.testing.assert_allclose(scores.logprobs, expected, atol=1e-4)
    np.testing.assert_allclose(scores.loglikelihoods, [expected.sum()], atol=1e-4)


def test_generation_equals_transformers_own(run):
    written = seen_by_measure(run, lambda c: c.generate(["The author"], max_new_tokens=5).texts)
    ids = torch.tensor([run[0].tokenizer.encode("The author")])
    expected = run[0].model.generate(ids, max_new_tokens=5, do_sample=False)[0, ids.shape[1] :]
    assert written == [run[0].tokenizer.decode(expected, skip_special_tokens=True)]


def test_a_padded_rows_layers_equal_those_of_the_row_alone(run):
    texts = ["The author near the children is late", "the cat"]
    [batch] = seen_by_measure(run, lambda c: list(c.layers(texts, attention=True)))
    model, ids = run[0].model, torch.tensor([run[0].tokenizer.encode(texts[1])])
    model.set_attn_implementation("eager")
    alone, length = model(ids, output_hidden_states=True, output_attentions=True), ids.shape[1]
    assert batch.mask[1].sum() == length
    torch.testing.assert_close([s[1:, :length] for s in batch.hidden_states], list(alone.hidden_states))
    torch.testing.assert_close([a[1:, :, :length, :length] for a in batch.attentions], list(alone.attentions))


def test_work_that_depends_on_the_tokenizer_is_done_once(run):
    built = []

    class Cached(Measure):
        version = 1

        def run(self, checkpoint):
            return checkpoint.per_tokenizer("size", lambda: built.append(1) or len(checkpoint.tokenizer))

    evaluate(run, Cached())
    assert built == [1]


def test_a_warning_is_given_once_for_the_sweep(run):
    with pytest.warns(StepgridWarning, match="Mind the gap") as caught:
        evaluate(run, Calling(lambda c: c.warn("Mind the gap.") or 1))
    assert len(caught) == 1


def zero_a_weight(checkpoint):
    checkpoint.model.lm_head.weight.zero_()
    return 1


def shuffle_a_weight(checkpoint):
    weight = checkpoint.model.lm_head.weight
    return weight.copy_(weight.flip(0)).sum()


def zero_a_buffer(checkpoint):
    return checkpoint.model.base_model.rotary_emb.inv_freq.zero_().sum()


def set_an_attribute(checkpoint):
    checkpoint.model.base_model.layers[0].attention.scaling = 0.01
    return 1


def leave_a_hook(checkpoint):
    checkpoint.model.base_model.layers[0].mlp.register_forward_hook(lambda _, inputs, output: output * 0)
    return 1


@pytest.mark.filterwarnings("ignore:vandal changed the model's weights")
@pytest.mark.parametrize(
    "change",
    [
        zero_a_weight,
        shuffle_a_weight,
        zero_a_buffer,
        set_an_attribute,
        leave_a_hook,
        lambda c: c.model.train() and 1,
    ],
)
def test_a_measure_that_changes_the_model_cannot_alter_other_tasks(run, change):
    honest = {"honest": Calling(lambda c: c.score(["the cat sat"]).loglikelihoods[0])}
    after = evaluate(run[:1], {"vandal": Calling(change)} | honest)
    assert after["value"].sel(task="honest").item() == evaluate(run[:1], honest)["value"].item()


def test_a_measure_that_changes_the_tokenizer_cannot_alter_other_tasks(run):
    tasks = {
        "vandal": Calling(lambda c: c.tokenizer.add_tokens(["zzz"])),
        "size": Calling(lambda c: len(c.tokenizer)),
    }
    assert evaluate(run[:1], tasks)["value"].sel(task="size").item() == len(run[0].tokenizer)


@pytest.mark.parametrize("module", ["lm_head", "gpt_neox.layers.0.mlp"])
def test_a_hook_sees_each_text_as_a_plain_forward_pass_would(run, module):
    pairs = [("The author near", " the children"), ("The author near", " the doctors have left")]

    def ablate(_, inputs, output):
        return output.index_fill(1, torch.tensor([2]), 0)

    def ablated_and_not(checkpoint):
        with checkpoint.model.get_submodule(module).register_forward_hook(ablate):
            ablated = checkpoint.score(pairs).loglikelihoods
        return [*ablated, *checkpoint.score(pairs).loglikelihoods]

    own = run[0]
    plain = lambda: [token_logprobs(own.model, *map(own.tokenizer.encode, pair))[0].sum() for pair in pairs]  # noqa: E731
    with own.model.get_submodule(module).register_forward_hook(ablate):
        expected = plain()
    assert seen_by_measure(run, ablated_and_not) == pytest.approx(expected + plain(), abs=1e-4)
