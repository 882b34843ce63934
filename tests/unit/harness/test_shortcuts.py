"""Each shortcut that loading takes, against the way that lm-eval or `datasets` goes without it."""

from dataclasses import replace

from lm_eval.tasks import TaskManager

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
