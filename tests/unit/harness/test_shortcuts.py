"""Each shortcut that loading takes, against the way that lm-eval or `datasets` goes without it."""

import gc
from dataclasses import replace

import datasets
import lm_eval.api.task
import pandas as pd
import pytest
from lm_eval import utils
from lm_eval.tasks import TaskManager

from stepgrid._support import collecting_rarely
from stepgrid.harness._lm_eval_internals import (
    index_of,
    loading_tasks,
    reading_each_card_once,
    reading_rows_in_batches,
    reusing_templates,
)

TASK_FILES = {
    "plain.yaml": "task: plain\ntag: [one, two]\nprocess_docs: !function utils.missing",
    "sub/plain_again.yaml": "task: plain\ntag: lost",
    "_template": "tag: one\ntask: unnamed",
    "sub/_template": "include: ../_template\ntag: three",
    "first.yaml": "include: _template\ntask: first",
    "own_tag.yaml": "include: _template\ntask: own_tag\ntag: two",
    "sub/second.yaml": "include: _template\ntask: second",
    "sub/no_name.yaml": "include: _template",
    "sub/linked": "include: _template\ntask: linked",
    "several.yaml": "include: [_template, plain.yaml]\ntask: several",
    "group.yaml": "group: all\ntask: [plain, first]",
    "class.yaml": "task: coded\nclass: !function task.Missing",
    "cycle.yaml": "include: cycle.yaml\ntask: cycle",
    "diamond.yaml": "include: [_template, sub/_template]\ntask: diamond",
    "orphan.yaml": "include: missing\ntask: orphan",
    "broken.yaml": "task: broken\nchoices: [",
    "list.yaml": "- task",
    "empty.yaml": "",
}
CARD = """---
configs:
- {config_name: cats, data_files: [{split: test, path: cats.csv}]}
- {config_name: dogs, data_files: [{split: test, path: dogs.csv}]}
dataset_info:
- {config_name: dogs, features: [{name: text, dtype: {class_label: {names: [cats, dogs]}}}]}
---
"""


def test_the_index_is_lm_evals(tmp_path):
    (tmp_path / "sub").mkdir()
    for name, text in TASK_FILES.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "link.yaml").symlink_to(tmp_path / "sub/linked")
    expected = TaskManager(include_path=tmp_path, include_defaults=False).task_index
    assert expected["three"].tags == {"second", "unnamed", "linked"}
    assert list(index_of(tmp_path).items()) == [(n, replace(e, cfg=None)) for n, e in expected.items()]


@pytest.mark.parametrize(
    "view",
    [
        lambda rows: rows,
        lambda rows: rows.select([]),
        lambda rows: rows.shuffle(seed=0, keep_in_memory=True),
        lambda rows: rows.select_columns(["nested", "text"]),
        lambda rows: rows.remove_columns(rows.column_names),
        lambda rows: rows.with_format(None, columns=["label"]),
        lambda rows: rows.with_format(None, columns=["label"], output_all_columns=True),
        lambda rows: rows.with_format("numpy", columns=["label"]),
        lambda rows: rows.with_transform(lambda batch: {"size": [len(batch["text"])] * len(batch["text"])}),
    ],
)
def test_rows_in_batches_are_the_same_rows(view):
    docs = [
        {"text": None if i % 7 else str(i), "label": i % 2, "nested": {"b": [0.5] * (i % 3), "a": None}}
        for i in range(300)
    ]
    rows = view(datasets.Dataset.from_list(docs).cast_column("label", datasets.ClassLabel(2)))
    expected = repr(list(rows))
    with reading_rows_in_batches():
        assert repr(list(rows)) == expected


def test_a_card_is_read_once_and_gives_the_same_subsets(tmp_path, monkeypatch):
    (folder := tmp_path / "pets").mkdir()
    (folder / "README.md").write_text(CARD)
    for name in "cats", "dogs":
        pd.DataFrame({"text": [name]}).to_csv(folder / f"{name}.csv", index=False)

    def subsets(cache):
        names = "cats", "dogs", "cats"
        loaded = [datasets.load_dataset(str(folder), name, cache_dir=tmp_path / cache) for name in names]
        return [subset["test"].to_list() for subset in loaded]

    expected = subsets("slow")
    assert expected == [[{"text": "cats"}], [{"text": 1}], [{"text": "cats"}]]
    read_card, reads = datasets.load.dataset_module_factory, []
    monkeypatch.setattr(
        datasets.load, "dataset_module_factory", lambda *a, **k: reads.append(a) or read_card(*a, **k)
    )
    with reading_each_card_once():
        assert subsets("fast") == expected
    assert len(reads) == 1


def test_a_reused_template_sees_the_same_names(monkeypatch):
    template = "{{ range(count) | list }} {{ dict }} {{ added | default('none') }}"
    for doc in {"count": 2}, {"count": 3, "dict": "hidden"}:
        expected = utils.apply_template(template, doc)
        with reusing_templates():
            assert utils.apply_template(template, doc) == expected
        monkeypatch.setitem(utils.env.globals, "added", "later")


@pytest.mark.parametrize("text", ["['a', \"b's\"]", "[['a'], 'b']", "[]", "[1, 2]"])
def test_choices_that_were_parsed_before_are_still_new_lists(text):
    expected = lm_eval.api.task.ast.literal_eval(text)
    with loading_tasks(datasets.load_dataset, 0, 0):
        for _ in range(3):
            choices = lm_eval.api.task.ast.literal_eval(text)
            assert choices == expected
            for part in [*choices, choices]:
                if isinstance(part, list):
                    part.append("changed")


def test_the_collector_is_left_as_it_was():
    before = gc.get_threshold()
    with pytest.raises(KeyError), collecting_rarely():
        raise KeyError
    assert gc.get_threshold() == before
