"""What is out of date and why, according to `status` and to a dry run, which must agree with the sweep."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

from stepgrid import LocalCheckpoints, evaluate, status, store
from stepgrid.measures import Choices

from support import handmade, tiny

CODE = """
from pathlib import Path

SCALE = 2

def unused():
    return 1

def helper():
    return SCALE

def size(checkpoint):
    return helper() * len(Path("extra.txt").read_text())

def halve(checkpoint):
    checkpoint.model.get_output_embeddings().weight.data /= 2
"""
STUDY = """
checkpoints: [run, {path: run, step: 10, transform: "mine.py:halve"}]
tasks: [facts.csv, quiz.yaml, "mine.py:size"]
output_dir: out
"""


@pytest.fixture
def study(tmp_path, stepgrid):
    tiny.run(tmp_path / "run", [0, 10])
    Path("facts.csv").write_text("question,choices,answer\nThe sky is,blue|loud,blue\n")
    tiny.task_file(tmp_path, "quiz", tiny.quiz(3))
    Path("mine.py").write_text(CODE)
    Path("extra.txt").write_text("abc")
    Path("study.yaml").write_text(STUDY)
    stepgrid("run study.yaml")


def edit(name, old, new):
    assert old in Path(name).read_text()
    Path(name).write_text(Path(name).read_text().replace(old, new))


def retrain():
    tiny.save("run/checkpoint-10", tiny.model(seed=99))


@pytest.mark.parametrize(
    ("change", "cause", "named", "n_cells"),
    [
        (retrain, "weights", "checkpoint's files", 6),
        (lambda: edit("facts.csv", "loud", "green"), "data", "facts.csv", 3),
        (lambda: edit("quiz.jsonl", '"answer": 0', '"answer": 1'), "data", "quiz.jsonl", 3),
        (lambda: edit("quiz.yaml", "{{question}}", "Q: {{question}}"), "task", "quiz.yaml", 3),
        (lambda: edit("mine.py", "SCALE = 2", "SCALE = 3"), "code", "mine.py", 3),
        (lambda: edit("mine.py", "/= 2", "/= 3"), "code", "mine.py", 3),
        (lambda: edit("extra.txt", "abc", "abcd"), "data", "extra.txt", 3),
    ],
)
def test_each_change_has_its_cause(study, stepgrid, change, cause, named, n_cells):
    assert stepgrid("status out").out == "Cells: 9 done.\n"
    change()
    stale = status("out").query("status == 'out of date'")
    assert (len(stale), set(stale["cause"])) == (n_cells, {cause}) and stale["detail"].str.contains(
        named
    ).all()
    assert f"{n_cells} cells out of date ({cause}: " in stepgrid("status out", 1).out
    planned = stepgrid("run study.yaml --dry-run").out
    assert f"{n_cells} cells to run" in planned and f"({cause})" in planned and named in planned
    stepgrid("run study.yaml")
    assert set(status("out")["status"]) == {"done"}


def test_an_edit_that_changes_nothing_is_no_change(study, stepgrid):
    edit("mine.py", "return 1", "return 2  # It is not used.")
    assert set(status("out")["status"]) == {"done"}
    edit("facts.csv", "blue|loud", "blue | loud")
    assert "out of date" in set(status("out")["status"])  # Only a sweep can tell.
    stepgrid("run study.yaml")
    assert set(status("out")["status"]) == {"done"}


def test_what_is_gone_stays_done_and_is_said_to_be_unchecked(study):
    shutil.rmtree("run/checkpoint-0")
    Path("facts.csv").unlink()
    cells = status("out")
    assert set(cells["status"]) == {"done"} and cells["detail"].str.contains("not here to check").sum() == 5


def test_failed_missing_and_redefined_cells(run, out):
    def fragile(checkpoint):
        return 1 / checkpoint.step

    rows = pd.DataFrame(tiny.quiz())
    with pytest.warns(match="failed"):
        evaluate(run[:2], [fragile, Choices(rows)], out)
    evaluate(run[1:], Choices(rows, separator=": "), out)
    cells = status(out).set_index(["task", "step"])
    assert cells["status"].to_dict() == {
        ("choices", 0): "out of date",
        ("choices", 10): "done",
        ("choices", 200): "done",
        ("fragile", 0): "failed",
        ("fragile", 10): "done",
        ("fragile", 200): "missing",
    }
    assert cells["cause"]["choices", 0] == "task" and "ZeroDivisionError" in cells["detail"]["fragile", 0]


def test_a_result_of_replaced_weights_stays_out_of_date_while_it_is_pending(study, stepgrid):
    retrain()
    stepgrid("run run --tasks facts.csv --output out")
    cells = status("out", family="run", step=10).set_index("task")
    assert cells["cause"].to_dict() == {"facts": "", "quiz": "weights", "size": "weights"}


def test_a_moved_branch_is_out_of_date(published, hub, out):
    evaluate(published([2, 10]), "agreement", out, limit=2)
    hub.publish("lab/tiny", "step10", tiny.files(7))
    assert status(out)["cause"].tolist() == ["", "weights"]


def test_a_checkpoint_with_its_own_loader_and_tokenizer_is_checked(tmp_path, out):
    tiny.tokenizer().save_pretrained(tmp_path / "words")
    grid = LocalCheckpoints(handmade.run(tmp_path / "run"), load=handmade.load, tokenizer=tmp_path / "words")
    evaluate(grid, "agreement", out, limit=2)
    assert status(out)[["status", "detail"]].drop_duplicates().values.tolist() == [["done", ""]]
    assert any(name.endswith("load") for name in store.provenance(out)["code"][0])
    tiny.tokenizer(size=300).save_pretrained(tmp_path / "words")
    assert set(status(out)["cause"]) == {"weights"}


def test_a_dry_run_names_the_other_reasons(study, stepgrid):
    assert "agreement: new." in stepgrid("run run --tasks agreement --output out --dry-run").out
    assert "overwrite was asked for" in stepgrid("run study.yaml --overwrite --dry-run").out
    assert "samples were not kept" in stepgrid("run study.yaml --log-samples --dry-run").out


def test_provenance_is_enough_to_repeat_a_cell(run, tmp_path, out, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(tiny.quiz()).to_json("quiz.jsonl", orient="records", lines=True)
    first = evaluate(
        run[1:2], Choices("quiz.jsonl", separator=": ", lettered=True), out, limit=4, num_fewshot=1
    )
    [cell] = store.provenance(out).itertuples()
    assert list(cell.inputs) == [str(tmp_path / "quiz.jsonl")] and cell.settings["num_fewshot"] == 1
    again = evaluate(
        LocalCheckpoints(cell.source), eval(cell.definition, {"Choices": Choices}), **cell.options
    )
    assert again["margin"].item() == first["margin"].item()


def test_cells_of_the_present_data_are_done_though_others_were_computed_since(study, stepgrid):
    edit("facts.csv", "loud", "green")
    stepgrid("run run --step 0 --tasks facts.csv --output out")
    edit("facts.csv", "green", "loud")
    assert status("out", family="run", task="facts")["status"].tolist() == ["out of date", "done"]
