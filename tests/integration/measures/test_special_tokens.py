"""Tokenizers that put tokens around a text, and lm-eval's settings for them."""

import json

import pytest
from tokenizers import processors

from stepgrid import LocalCheckpoints, StepgridWarning, evaluate, open_results
from stepgrid.measures import TargetLoss, TextLoss, WeightStats

from support import tiny
from support.measures import scores_of, seen_by_measure
from support.reference import token_logprobs

PAIR = ("The author near the children is", " late again")
CONTEXT, CONTINUATION = map(tiny.tokenizer().encode, PAIR)


@pytest.fixture(scope="module")
def grids(tmp_path_factory):
    """One model under three tokenizers."""
    appending = tiny.tokenizer()
    appending.backend_tokenizer.post_processor = processors.TemplateProcessing(
        "$A <eos>", special_tokens=[("<eos>", 0)]
    )
    tokenizers = {"bare": tiny.tokenizer(), "appending": appending, "bos": tiny.tokenizer(bos=True)}
    folder = tmp_path_factory.mktemp("tokenizers")
    return {
        name: LocalCheckpoints(tiny.save(folder / name, tiny.model(), own))
        for name, own in tokenizers.items()
    }


def plain(context):
    return pytest.approx([token_logprobs(tiny.model(), context, CONTINUATION)[0].sum()], abs=1e-4)


def test_an_appended_eos_is_left_out_with_a_notice(grids):
    with pytest.warns(StepgridWarning, match="ends every text with a special token"):
        assert scores_of(grids["appending"], [PAIR]) == plain(CONTEXT)


@pytest.mark.filterwarnings("ignore:The tokenizer of")
def test_an_appended_eos_changes_no_generation(grids):
    bare, appending = (
        seen_by_measure(grids[name], lambda c: c.generate(PAIR[:1]).texts) for name in ("bare", "appending")
    )
    assert appending == bare


@pytest.mark.filterwarnings("ignore:The tokenizer of")
@pytest.mark.parametrize("measure", [TextLoss, TargetLoss])
def test_an_appended_eos_changes_no_loss(grids, tmp_path, measure):
    (tmp_path / "a.jsonl").write_text(json.dumps({"text": PAIR[0], "input": PAIR[0], "target": PAIR[1]}))
    bare, appending = (
        evaluate(grids[name], measure(tmp_path / "a.jsonl"))["loss"].item() for name in ("bare", "appending")
    )
    assert appending == bare


@pytest.mark.parametrize(
    ("name", "add_bos_token", "start"),
    [("bare", True, [0]), ("bos", True, [1]), ("bos", None, [1]), ("bos", False, [])],
)
def test_add_bos_token_decides_the_first_token(grids, name, add_bos_token, start):
    assert scores_of(grids[name], [PAIR], add_bos_token=add_bos_token) == plain(start + CONTEXT)


def test_max_length_cuts_the_context(grids):
    assert scores_of(grids["bare"], [PAIR], max_length=5) == plain(CONTEXT[len(CONTINUATION) - 6 :])


def test_max_length_past_a_table_of_positions_is_refused(tmp_path, refused):
    with refused("max_length is 200, but .* takes at most 128", Exception):
        scores_of(LocalCheckpoints(tiny.save(tmp_path, tiny.model("gpt2"))), [PAIR], max_length=200)


def test_only_what_follows_think_end_token_counts(grids):
    def written(**options):
        return seen_by_measure(grids["bare"], lambda c: c.generate(PAIR[:1]).texts[0], **options)

    whole = written()
    mark = next(letter for letter in whole[3:] if letter.isalpha())
    assert written(think_end_token=mark) == whole.rpartition(mark)[2].lstrip() != whole


def test_they_are_settings_of_just_the_tasks_that_they_affect(grids, out):
    evaluate(grids["bare"], ["agreement", WeightStats()], out, limit=1, add_bos_token=True)
    assert open_results(out, limit=[1, None])["task"].values.tolist() == [
        "agreement[add_bos_token=true,limit=1]",
        "weights",
    ]


def test_a_models_own_stop_strings_end_its_text_whatever_else_its_config_asks(grids, tmp_path):
    whole = seen_by_measure(grids["bare"], lambda c: c.generate(PAIR[:1]).texts[0])
    stop = next(letter for letter in whole[3:] if letter.isalpha())
    folder = tiny.save(tmp_path, tiny.model())
    (folder / "generation_config.json").write_text(
        json.dumps({"stop_strings": [stop], "return_dict_in_generate": True})
    )
    assert seen_by_measure(LocalCheckpoints(folder), lambda c: c.generate(PAIR[:1]).texts) == [
        whole.partition(stop)[0]
    ]
