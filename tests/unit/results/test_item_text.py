"""Items with their text, which is stored once for each task."""

import shutil
from dataclasses import dataclass

import pandas as pd
import pytest

from stepgrid import StepgridWarning, evaluate, open_items, open_results, store
from stepgrid.measures import Description, Measure, Pairs, Result

from support import tiny

PAIRS = pd.DataFrame(
    {
        "good": ["the cat sat", "a dog ran", "the bird flew", "we saw it"],
        "bad": ["the cat sit", "a dog run", "the bird fly", "we seen it"],
        "kind": ["=x", "y", "=x", "y"],
        "acc": [0.1, 0.2, 0.3, 0.4],
        "step": [{"a": 1}, None, [1, "b"], "c"],
    }
)


def text_files(out):
    return sorted(out.glob("_store/text/*"))


def items(out, **selectors):
    return open_items(out, text=True, **selectors).compute().sort_values(["step", "doc_id"])


@pytest.fixture
def stored(run, out):
    evaluate(run, {"mine": Pairs(PAIRS, by="kind")}, out, progress=False)
    return out


def test_a_group_selects_its_members_and_each_row_has_its_own_text(stored):
    found = items(stored, task="mine", step="last")
    assert (set(found["step"]), found["task"].tolist()) == ({200}, ["mine/=x", "mine/y"] * 2)
    assert found["choices"].tolist() == PAIRS[["good", "bad"]].values.tolist()
    assert found["item_acc"].tolist() == PAIRS["acc"].tolist()
    assert found["item_step"].fillna("").tolist() == ['{"a": 1}', "", '[1, "b"]', "c"]
    assert (found["acc"] == (found["choice"] == found["gold"])).all()
    assert len(text_files(stored)) == 2
    assert open_items(stored, text=True)["good"].compute().tolist().count("a dog ran") == 3


@pytest.mark.parametrize("log_samples", [False, True], ids=["graded on arrays", "graded by lm-eval"])
def test_the_text_is_what_was_scored(run, quiz, out, tmp_path, log_samples):
    options = {"num_fewshot": 1, "samples": {"quiz": [1, 4]}, "progress": False}
    evaluate(run[:1], quiz, tmp_path / "first", **options)  # The second sweep finds the task prepared.
    evaluate(run[:1], quiz, out, log_samples=log_samples, **options)
    found = items(out)
    assert found["doc_id"].tolist() == [1, 4]
    pairs = [(row.prompt, choice) for row in found.itertuples() for choice in row.choices]

    @dataclass(frozen=True)
    class Again(Measure):
        def run(self, checkpoint):
            return checkpoint.score(pairs).loglikelihoods.sum()

    assert evaluate(run[:1], Again())["value"].item() == pytest.approx(
        found["loglikelihoods"].explode().sum()
    )


def test_choices_that_differ_in_their_context_share_the_prompt(run, tmp_path, out):
    docs = [{"options": ["It is Mary who", "It is Maria who"], "answer": 1}]
    task = tiny.task_file(
        tmp_path, "who", docs, doc_to_text="answer", doc_to_choice="options", doc_to_target="sat down"
    )
    evaluate(run[:1], task, out, progress=False)
    [row] = items(out).itertuples()
    assert (row.prompt, list(row.choices), row.gold) == (
        "It is",
        [" Mary who sat down", " Maria who sat down"],
        1,
    )


def test_running_again_adds_or_corrects_text_and_computes_nothing(stored, run, loads):
    shutil.rmtree(stored / "_store/text")
    with pytest.warns(StepgridWarning, match="No text is stored.*run the same sweep again"):
        assert "prompt" not in items(stored)
    loads.clear()
    for notes, count in ("old", 2), ("old", 2), ("new", 4), ("old", 6):
        evaluate(run, {"mine": Pairs(PAIRS.assign(notes=notes), by="kind")}, stored, progress=False)
        assert (set(items(stored)["notes"]), len(text_files(stored))) == ({notes}, count)
    assert loads == []


def test_damaged_text_is_named_and_written_again(stored, run):
    text_files(stored)[0].write_bytes(b"spoilt")
    assert store.check(stored)["fault"].tolist() == ["damaged"]
    evaluate(run, {"mine": Pairs(PAIRS, by="kind")}, stored, progress=False)
    assert store.check(stored).empty
    assert items(stored)["good"].notna().all()


def test_text_follows_housekeeping(stored, tmp_path):
    store.rename(stored, task="mine", to="ours")
    store.merge(stored, tmp_path / "both")
    store.compact(tmp_path / "both")
    assert items(tmp_path / "both", task="ours", step=0)["good"].tolist() == PAIRS["good"].tolist()
    before = text_files(stored)
    store.drop(stored, step=0, yes=True)
    assert text_files(stored) == before
    store.drop(stored, task="ours", yes=True)
    assert text_files(stored) == []


def test_a_users_measure_can_give_text(run, out, refused):
    @dataclass(frozen=True)
    class Words(Measure):
        ids: tuple

        def describe(self):
            return Description(item_text=pd.DataFrame({"doc_id": self.ids, "word": ["cat", "dog"]}))

        def run(self, checkpoint):
            return Result(items={"doc_id": [3, 7, 9], "score": [1.0, 2.0, 3.0]})

    evaluate(run[:1], Words((7, 3)), out, progress=False)
    assert items(out)["word"].fillna("").tolist() == ["dog", "cat", ""]
    with refused("a different whole number"):
        evaluate(run[:1], Words((3, 3)), out)


def test_no_text_is_kept_where_no_items_are(run, quiz, out):
    evaluate(run[:1], quiz, out, items=False, progress=False)
    assert text_files(out) == []


def test_a_plain_name_means_the_only_task_that_has_it(run, quiz, out, refused):
    evaluate(run, quiz, out, limit=3, progress=False)
    assert open_results(out).dynamics.decline("acc", task="quiz")["task"] == "quiz[limit=3]"
    evaluate(run, quiz, out, limit=4, progress=False)
    with refused(r"'quiz' could be quiz\[limit=3\], quiz\[limit=4\]"):
        open_results(out).dynamics.plot("acc", task="quiz")


def test_a_renamed_task_keeps_its_own_text_where_another_has_its_key(run, out):
    tasks = {name: Pairs(PAIRS.assign(kind=name)) for name in ("first", "second")}
    evaluate(run[:1], tasks, out, progress=False)
    for name in tasks:
        store.rename(out, task=name, to=f"new {name}")
        assert set(items(out, task=f"new {name}")["kind"]) == {name}


def test_a_full_label_is_understood_when_its_setting_is_selected(run, out):
    evaluate(run[:1], {"mine": Pairs(PAIRS)}, out, limit=2, progress=False)
    assert open_results(out, task="mine[limit=2]", limit=2)["task"].item() == "mine"
