"""No result hides, overwrites or is taken for another, and what is dropped is gone."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import transformers
import xarray as xr

from stepgrid import LocalCheckpoints, StepgridWarning, evaluate, open_arrays, open_items, open_results, store
from stepgrid.measures import Choices, Description, Geometry, Measure, TextLoss, WeightStats

from support import tiny
from support.measures import Distance

pytestmark = pytest.mark.filterwarnings("ignore:.*the best choices tie")


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder, text in ("news", "The cat sat. We think so."), ("code", "def answer(room): return room"):
        Path(folder).mkdir()
        Path(folder, "val.txt").write_text(text)
        Path(folder, "pairs.csv").write_text(f'good,bad\n"{text}",{folder}\n')
        Path(folder, "mine.py").write_text(f"def size(checkpoint):\n    return {len(text)}\n")
        tiny.task_file(Path(folder).absolute(), "quiz", tiny.quiz(len(text) // 4))
    Path("facts.csv").write_text("question,choices,answer\nThe cat,sat|room,sat\nWe,think|the,think\n")


FROM_A_FOLDER = {
    "a text": lambda folder: TextLoss(f"{folder}/val.txt"),
    "a measure with a fixed label": lambda folder: Geometry(f"{folder}/val.txt"),
    "a table": lambda folder: f"{folder}/pairs.csv",
    "YAML": lambda folder: f"{folder}/quiz.yaml",
    "code": lambda folder: f"{folder}/mine.py:size",
}


@pytest.mark.parametrize("kind", FROM_A_FOLDER)
def test_a_second_file_cannot_take_the_label_of_the_first(run, out, refused, kind):
    [label] = evaluate(run[:1], FROM_A_FOLDER[kind]("news"), out)["task"].values
    with refused(f"The label '{label}' belongs to the stored results of .*news"):
        evaluate(run[:1], FROM_A_FOLDER[kind]("code"), out)
    evaluate(run[:1], {"other": FROM_A_FOLDER[kind]("code")}, out)
    assert set(open_results(out)["task"].values) == {label, "other"}


def test_a_file_may_be_edited_moved_or_replaced_on_purpose(run, out):
    losses = [evaluate(run[:1], TextLoss("news/val.txt"), out)["loss"].item()]
    Path("news/val.txt").write_text("Today the farmer wants to go home.")
    losses.append(evaluate(run[:1], TextLoss("news/val.txt"), out)["loss"].item())
    shutil.move("news", "moved/news")
    Path("moved/news/val.txt").write_text("The doctors have left.")
    losses.append(evaluate(run[:1], TextLoss("moved/news/val.txt"), out)["loss"].item())
    losses.append(evaluate(run[:1], {"val": TextLoss("code/val.txt")}, out)["loss"].item())
    assert len(set(losses)) == 4
    assert open_results(out)["loss"].item() == losses[-1]


@pytest.mark.parametrize(
    ("task", "option"),
    [
        (WeightStats(), {"num_fewshot": 2}),
        (WeightStats(), {"apply_chat_template": True}),
        (WeightStats(), {"system_instruction": "Answer."}),
        ("facts.csv", {"random_seed": 7}),
        ("news/quiz.yaml", {"gen_kwargs": {"temperature": 0.5}}),
        ("news/quiz.yaml", {"think_end_token": "</think>"}),
        ("agreement", {"num_fewshot": 2}),
        ("news/mine.py:size", {"limit": 3}),
        (WeightStats(), {"max_length": 16}),
    ],
)
def test_an_option_that_no_task_takes_is_refused(run, refused, task, option):
    with refused(f"{next(iter(option))}=.* would have no effect"):
        evaluate(run[:1], task, **option)


def test_an_option_that_one_task_takes_is_accepted(run, quiz):
    dataset = evaluate(
        run[:1], [Choices("facts.csv", num_fewshot=0), quiz], num_fewshot=1, apply_chat_template=False
    )
    settings = json.loads(dataset.attrs["settings"])
    assert (settings["quiz"]["num_fewshot"], "num_fewshot" in settings["facts"]) == (1, False)


def references_in(dataset):
    return dataset["reference_step"].fillna(-1).values.ravel().tolist()


def test_a_comparison_across_a_wider_gap_is_kept_out_of_the_curve(run, out):
    task = {"distance": Distance("previous")}
    evaluate(run[:2], task, out)
    wide = evaluate([run[0], run[2]], task, out)
    assert references_in(wide) == [-1, 0]
    with pytest.warns(StepgridWarning, match="1 cell of distance.* had another reference"):
        shown = open_results(out)
    assert shown["status"].values.ravel().tolist() == ["done", "done", "pending"]
    assert np.isnan(shown["distance"].sel(step=200).item())
    from_start = open_results(out, reference_step=0)
    assert from_start["distance"].sel(step=200).item() == wide["distance"].sel(step=200).item()


@pytest.mark.filterwarnings("error::stepgrid.StepgridWarning")
@pytest.mark.parametrize(
    ("reference", "part", "expected"),
    [("previous", [0, 2], [-1, 0, 10]), ("last", [0, 1], [200] * 3), ("first", [1, 2], [0] * 3)],
)
def test_a_sweep_of_some_steps_leaves_the_whole_curve_as_it_was(run, out, reference, part, expected):
    task = {"weights": WeightStats(reference=reference)}
    whole = evaluate(run, task, out)
    evaluate([run[at] for at in part], task, out)
    shown = open_results(out)
    assert references_in(shown) == references_in(whole) == expected
    np.testing.assert_array_equal(shown["distance"].values, whole["distance"].values)


def test_arrays_say_what_they_were_compared_with(run, out):
    class Difference(Distance):
        def run(self, checkpoint):
            return xr.Dataset({"gap": ("layer", [checkpoint.step - checkpoint.reference.step])})

    evaluate(run, {"gap": Difference("first")}, out)
    assert references_in(open_arrays(out, "gap")) == [0, 0, 0]


@pytest.mark.parametrize("name", ["results_news_quiz.json", "samples_quiz.jsonl"])
def test_files_of_lm_checkpoints_are_never_overwritten(run, out, name):
    task = {"quiz" if name.startswith("samples") else "news_quiz": "news/quiz.yaml"}
    (old := out / "tiny/step_0" / name).parent.mkdir(parents=True)
    old.write_text('{"results": {"quiz": {"acc,none": 0.123}}}')
    with pytest.warns(StepgridWarning, match="did not write are left as they are"):
        evaluate(run[:1], task, out, log_samples=True)
    evaluate(run[:1], task, out, log_samples=True, overwrite=True)
    assert "0.123" in old.read_text()
    assert len(list(out.rglob(name))) == 2


def test_exported_samples_stay_only_beside_the_results_that_they_are_of(run, out, quiz):
    evaluate(run[:1], quiz, out, log_samples=True)
    evaluate(run[:1], quiz, out)
    assert list(out.rglob("samples_quiz.jsonl"))
    evaluate(run[:1], quiz, out, num_fewshot=2)
    assert not list(out.rglob("samples_quiz.jsonl"))
    evaluate(run[:1], quiz, out, log_samples=True)
    assert list(out.rglob("samples_quiz.jsonl"))


def text_in(folder):
    tables = [pd.read_parquet(path).to_csv() for path in folder.rglob("*.parquet")]
    return "".join(tables + [path.read_text() for path in folder.rglob("*.jsonl")])


def private(checkpoint):
    return pd.DataFrame({"note": ["PRIVATE-ROW"]})


def test_a_drop_erases_rows_from_the_files_that_other_tasks_share(run, tmp_path, out, quiz):
    secret = tiny.task_file(tmp_path, "secret", [{"question": "PRIVATE", "choices": ["a", "b"], "answer": 0}])
    evaluate(run, [private, secret, quiz], out, log_samples=True)
    kept = open_items(out, task="quiz").compute().dropna(axis=1).reset_index(drop=True)
    store.merge(out, into="earlier")
    store.drop(out, task=["private", "secret"], yes=True)
    store.merge(out, into="copy")
    for folder in out, Path("copy"):
        assert "PRIVATE" not in text_in(folder)
        pd.testing.assert_frame_equal(open_items(folder).compute().reset_index(drop=True), kept)
        assert store.check(folder).empty
    assert len(list(out.rglob("samples_quiz.jsonl"))) == len(run)
    store.merge("earlier", into=out)
    assert len(open_items(out, task="quiz").compute()) == len(kept)
    assert open_items(out, task="private").compute()["note"].tolist() == ["PRIVATE-ROW"] * len(run)


def test_a_drop_during_a_sweep_leaves_the_later_cells_their_text(run, out):
    class Words(Measure):
        version = 1

        def describe(self):
            return Description(item_text=pd.DataFrame({"word": ["a", "b"]}))

        def run(self, checkpoint):
            if checkpoint.step == 0:  # The last step is scored first.
                store.drop(out, task="Words", yes=True)
            return pd.DataFrame({"x": [1.0, 2.0]})

    evaluate(run, Words(), out)
    assert open_items(out, text=True).compute()["word"].tolist() == ["a", "b"] * 2


def test_another_column_another_folder_of_tasks_or_another_run_takes_no_label(run, out, refused):
    Path("both.jsonl").write_text(json.dumps({"en": "The cat sat.", "de": "Die Katze sass."}))
    evaluate(
        run[:1],
        [TextLoss("both.jsonl", field="en"), TextLoss("news/val.txt"), "quiz"],
        out,
        include_path="news",
    )
    with refused("field en, which those of .*field de would hide"):
        evaluate(run[:1], TextLoss("both.jsonl", field="de"), out)
    with refused("news/quiz.yaml"):
        evaluate(run[:1], "quiz", out, include_path="code")
    with refused("news/val.txt"):
        evaluate(LocalCheckpoints(tiny.run("other", [1])), TextLoss("code/val.txt"), out)


def test_a_load_function_does_not_hide_the_plain_models_results(out, refused):
    def load(path):
        return transformers.AutoModelForCausalLM.from_pretrained(path)

    evaluate(LocalCheckpoints(tiny.run("run", [1])), TextLoss("news/val.txt"), out)
    with refused("family of its own"):
        evaluate(LocalCheckpoints("run", load=load), TextLoss("news/val.txt"), out)


def test_two_branches_of_a_run_are_not_one_that_was_moved(out, refused):
    evaluate(LocalCheckpoints(tiny.run("a/run", [10, 20])), TextLoss("news/val.txt"), out)
    shutil.copytree("a/run/checkpoint-10", "b/run/checkpoint-10")
    tiny.save("b/run/checkpoint-20", tiny.model(seed=99))
    with refused("would be shared"):
        evaluate(LocalCheckpoints("b/run"), TextLoss("news/val.txt"), out)


def test_a_drop_erases_text_that_shares_its_key_and_samples_that_were_renamed(run, out):
    Path("private.csv").write_text("good,bad,patient\nThe cat is.,The cat are.,Secret\n")
    Path("public.csv").write_text("good,bad\nThe cat is.,The cat are.\n")
    evaluate(run[:1], ["private.csv", "public.csv", "news/quiz.yaml"], out, log_samples=True)
    store.rename(out, task="quiz", to="exam")
    store.drop(out, task=["private", "exam"], yes=True)
    assert not list(out.rglob("samples_quiz.jsonl"))
    assert not any("Secret" in pd.read_parquet(file).to_csv() for file in out.rglob("*.parquet"))
    assert open_items(out, text=True).compute()["good"].tolist() == ["The cat is."]
