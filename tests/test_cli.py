import subprocess
import sys

import pytest

from stepgrid import open_results
from stepgrid.cli._main import main

from support import tiny


@pytest.fixture
def stepgrid(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def command(line, status=0):
        capsys.readouterr()
        assert main(line.split()) == status
        return capsys.readouterr()

    return command


def test_help_loads_no_model_library():
    script = (
        "import sys, stepgrid.cli._main as m\n"
        "try: m.main(['--help'])\n"
        "finally: assert not {'torch', 'transformers', 'lm_eval'} & set(sys.modules)"
    )
    assert "usage: stepgrid" in subprocess.check_output([sys.executable, "-c", script], text=True)


def test_run_prints_a_table_and_little_else(stepgrid, hub):
    for step in 0, 512:
        hub.publish("EleutherAI/pythia-14m", f"step{step}", tiny.files(step))
    line = "run pythia --size 14m --seed 0 --step 0 512 --tasks agreement --limit 8 --output results"
    planned = stepgrid(f"{line} --dry-run").out
    assert "2 cells to run, 0 finished" in planned
    assert "EleutherAI/pythia-14m@step512" in planned
    assert hub.downloads("") == [path for path in hub.downloads("") if "/api/" in path]

    out, err = stepgrid(line)
    accuracy = open_results("results")["acc"].sel(step=512).item()
    assert "pythia 14m, seed 0" in out
    assert ["512", f"{accuracy:.4f}"] in [row.split() for row in out.splitlines()]
    assert all("cells:" in row for row in err.replace("\r", "\n").split("\n") if row)
    assert "2 done, 0 skipped, 0 failed" in err
    assert "0 done, 2 skipped" in stepgrid(line).err
    assert "0 cells to run, 2 finished" in stepgrid(f"{line} --dry-run").out
    assert stepgrid("show results --limit 8").out == out
    assert "margin" in stepgrid("show results --metric margin --step 512").out
    assert "no metric 'accuracy'" in stepgrid("show results --metric accuracy", 2).err


def test_local_templates_both_spellings_and_failed_cells(stepgrid, tmp_path):
    tiny.run(tmp_path / "runs" / "seed3", [1, 2])
    (tmp_path / "runs/seed3/checkpoint-1/model.safetensors").write_bytes(b"garbage" * 9)
    out = stepgrid("run runs/seed{seed} --tasks agreement --limit 2 --batch_size=2 --num-fewshot 0", 1).out
    assert "runs, seed 3" in out
    assert "1 done, 1 failed" in out
    assert "is corrupt" in out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run pythai --tasks agreement", "nearest are pythia"),
        ("run pythia --step 3 --tasks agreement", "nearest are 1, 2, 4"),
        ("run pythia --tasks agreemnt", "nearest are agreement"),
        ("run ./nowhere --tasks agreement", "does not exist"),
        ("run pythia --family x --tasks agreement", "--family does not apply"),
        ("run pythia --tasks agreement --workers 1 --scheduler x", "only one"),
        ("show nowhere", "holds no stepgrid results"),
    ],
)
def test_bad_input_is_status_2(stepgrid, hub, line, message):
    assert message in stepgrid(line, 2).err
    assert hub.requests == []


def test_list(stepgrid):
    assert "multiberts" in stepgrid("list").out
    assert "group blimp\n" in stepgrid("list tasks blimp").out
    listed = stepgrid("list pythia --deduped --size 1b --step log:3").out
    assert "EleutherAI/pythia-1b-deduped@step143000" in listed
    assert "3 checkpoints" in listed
