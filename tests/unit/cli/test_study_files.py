"""A study, written down in a YAML file."""

import pytest

from stepgrid import evaluate, open_results
from stepgrid.cli import main
from stepgrid.measures import TextLoss

from support import lab, tiny

STUDY = """\
checkpoints:
  - path: runs/lr{lr}
    lr: 3e-4
    step: 10..
  - path: runs/lr1e-3
    family: 2026-12-01
tasks:
  - task: ../quiz.yaml
    num_fewshot: 1
    limit: 3
  - measure: TextLoss
    path: ../held.jsonl
    sequence_length: 16
    as: précis
  - measure: mine.py:Scaled
    factor: 2
  - measure: mine.py:shifted
    by: 0.5
limit: 2
output_dir: results
"""
MINE = """\
from dataclasses import dataclass
from stepgrid.measures import Measure
import beside

@dataclass(frozen=True)
class Scaled(Measure):
    factor: float

    def run(self, checkpoint):
        return self.factor * beside.step_of(checkpoint)

def shifted(checkpoint, by=0):
    return checkpoint.step + by
"""


@pytest.fixture
def lab_folder(tmp_path, quiz, corpus):
    (folder := tmp_path / "lab").mkdir()
    (folder / "study.yaml").write_text(STUDY)
    (folder / "mine.py").write_text(MINE)
    (folder / "beside.py").write_text("def step_of(checkpoint): return checkpoint.step")
    return folder


@pytest.fixture
def trained(lab_folder):
    tiny.run(lab_folder / "runs/lr3e-4", [0, 10])
    tiny.run(lab_folder / "runs/lr1e-3", [200])
    return lab_folder


def test_each_task_has_its_own_options_and_paths_start_at_the_file(trained, stepgrid, run, quiz, corpus):
    stepgrid("run lab/study.yaml")
    found = open_results(trained / "results")
    assert found["family"].values.tolist() == ["2026-12-01", "runs[lr=3e-4]"]
    found = found.sel(family="runs[lr=3e-4]", step=10).squeeze()
    assert found["value"].sel(task=["Scaled", "shifted"]).values.tolist() == [20, 10.5]
    choices = evaluate(run[1:2], quiz, num_fewshot=1, limit=3)["gold_prob"].item()
    assert found["gold_prob"].sel(task="quiz[limit=3,num_fewshot=1]").item() == choices
    loss = evaluate(run[1:2], TextLoss(corpus, sequence_length=16), limit=2)["loss"].item()
    assert found["loss"].sel(task="précis[limit=2,sequence_length=16]").item() == loss


def test_flags_override_the_file_and_their_paths_start_here(trained, stepgrid, out, tmp_path):
    stepgrid("run lab/study.yaml --limit 1 --output out --where lr=1e-3 --step 200")
    found = open_results(out)
    assert found["family"].values.tolist() == ["2026-12-01", "runs[lr=1e-3]"]
    assert "quiz[limit=1,num_fewshot=1]" in found["task"]
    stepgrid("run lab/study.yaml --tasks quiz.yaml --output other")
    assert open_results(tmp_path / "other")["task"].item() == "quiz[limit=2]"
    assert not (trained / "results").exists()


def test_a_study_can_watch_its_runs_and_import_their_logs(tmp_path, stepgrid):
    for name in "a", "b":
        lab.train(tmp_path / "lab" / name, 2, marked=True, log_history=[{"step": 1, "loss": 4.0}])
    (tmp_path / "lab/mine.py").write_text("def step(checkpoint): return checkpoint.step")
    (tmp_path / "lab/study.yml").write_text(
        "checkpoints: [a, {path: b, seed: 3}]\ntasks: mine.py:step\noutput_dir: out\n"
        "watch: {until_idle: 0}\nlogs: true\ncluster: {device: cpu}"
    )
    stepgrid("run lab/study.yml")
    found = open_results(tmp_path / "lab/out")
    for labels in {"family": "a", "seed": 0}, {"family": "b", "seed": 3}:
        assert (found["value"].sel(labels).max(), found["loss"].sel(labels).max()) == (2, 4)


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        (
            "output_dir",
            "outptu_dir",
            "line 20: 'outptu_dir' is not a key of a study. The nearest is 'output_dir'",
        ),
        (
            "step: 10",
            "steps: 10",
            "line 4: 'steps' is not a key of a grid with `path`. The nearest is 'step'",
        ),
        (
            "- path: runs/lr1",
            "- paht: runs/lr1",
            "line 5: 'paht' is not a key of a grid. The nearest is 'path'",
        ),
        ("num_fewshot", "num_fewshots", "line 9: 'num_fewshots' is not a key of the task"),
        (
            "sequence_length",
            "seq_length",
            "line 13: 'seq_length' is not a key of the measure TextLoss. The n",
        ),
        ("factor:", "facter:", "line 16: 'facter' is not a key of the measure mine.py:Scaled. The nearest"),
        ("    factor: 2\n", "", "line 15: Scaled needs the key 'factor'"),
        ("TextLoss", "TextLos", "line 11: There is no measure 'TextLos'. The nearest are TextLoss"),
        ("limit: 2", "limit: lots", "line 19: limit"),
        ("limit: 2", "cluster: {worker: 2}", "line 19: 'worker' is not a key of the cluster"),
        ("limit: 2", "logs: no", "line 19: logs must be True or False"),
        ("limit: 2", "output_dir: twice", "line 20, is not valid YAML: found duplicate key"),
        ("limit: 2", "limit: !!python/object/apply:os.getpid []", "line 19: "),
        ("    lr: 3e-4", "\tlr: 3e-4", "line 3, is not valid YAML"),
        ("lr: 3e-4", "lr: 3e-5", "line 2: There is no lr"),
    ],
)
def test_a_mistake_is_refused_with_its_line(lab_folder, stepgrid, right, wrong, message):
    lab.new_run(lab_folder / "runs/lr3e-4", [10])
    lab.new_run(lab_folder / "runs/lr1e-3", [10])
    (lab_folder / "study.yaml").write_text(
        STUDY.replace(right, wrong).replace("task: ../quiz.yaml", "task: agreement")
    )
    assert f"lab/study.yaml, {message}" in stepgrid("run lab/study.yaml", status=2).err
    assert not (lab_folder / "results").exists()


def test_help_is_brief_and_a_second_help_has_every_flag(capsys):
    texts = []
    for flag in "--help", "--help-all":
        with pytest.raises(SystemExit):
            main(["run", flag])
        texts.append(capsys.readouterr().out)
    assert texts[0].count("\n  --") <= 20 < 80 <= texts[1].count("\n  --")
    assert ("--watch" in texts[0], "--text-loss" in texts[0], "--text-loss" in texts[1]) == (
        True,
        False,
        True,
    )


def test_a_flag_selects_among_a_studys_grids_and_relabels_none(tmp_path, stepgrid, out):
    for name in "runs/seed0", "runs/seed1", "baseline":
        lab.train(tmp_path / name, 2)
    (tmp_path / "mine.py").write_text("def step(checkpoint): return checkpoint.step")
    (tmp_path / "study.yml").write_text("checkpoints: ['runs/seed{seed}', baseline]\ntasks: mine.py:step")
    stepgrid("run study.yml --seed 1 --output out")
    assert (open_results(out)["family"].item(), open_results(out)["seed"].item()) == ("runs", 1)
    assert "No grid" in stepgrid("run study.yml --size large", status=2).err


@pytest.mark.parametrize("option", ["family: 3.10", "size: 1e9", "tokenizer: 3"])
def test_a_name_that_yaml_reads_as_a_number_is_refused(tmp_path, stepgrid, option):
    (tmp_path / "study.yml").write_text(f"checkpoints:\n  - path: run\n    {option}\ntasks: agreement")
    assert "line 3: Expected text" in stepgrid("run study.yml", status=2).err


def doubling(first, next_one):
    return f"a0: &a0 {first}\n" + "".join(
        f"a{n + 1}: &a{n + 1} {next_one.format(f'*a{n}')}\n" for n in range(60)
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("tasks: " + "[" * 1000 + "]" * 1000, "nested more than 32"),
        (doubling("[1]", "[{0}]"), "nested more than 32"),
        (doubling("[1]", "[{0}, {0}]"), "over 20,000 values"),
        (doubling("{b: 1}", "{{<<: [{0}, {0}, {0}]}}"), "over 20,000 values"),
        (f"a: &a {'x' * 300_000}\nb: [{'*a, ' * 5000}]", "over 20,000 values"),
        ("path: 2026-31-12", "Put quotes"),
        ("tasks: &own [*own]", "within its own anchor"),
        ("#" * 2_000_000, "has over 1"),
    ],
    ids=["deep", "deep by aliases", "wide by aliases", "merges", "long text", "no date", "endless", "long"],
)
def test_a_file_that_stands_for_too_much_is_refused(tmp_path, stepgrid, text, cause):
    (tmp_path / "study.yaml").write_text(text)
    assert cause in stepgrid("run study.yaml", 2).err
