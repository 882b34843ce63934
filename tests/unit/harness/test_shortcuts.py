"""Each shortcut that loading takes, against the way that lm-eval or `datasets` goes without it."""

from dataclasses import replace

import datasets
import pytest
from lm_eval.tasks import TaskManager

from stepgrid.harness._fast_datasets import reading_rows_in_batches
from stepgrid.harness._lm_eval_internals import index_of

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
