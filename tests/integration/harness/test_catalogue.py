"""Names that lm-eval does not know. Finding that out takes an index of all its tasks."""

from stepgrid import evaluate
from stepgrid.cli import main


def test_a_misspelt_task_is_refused_before_any_download(published, hub, refused):
    with refused("nearest are arc_easy"):
        evaluate(published(), "arc_esy")
    assert hub.downloads("") == []


def test_a_misspelt_task_is_status_2(run, capsys):
    assert main(["run", str(run._specs[0].source), "--tasks", "agreemnt"]) == 2
    assert "nearest are agreement" in capsys.readouterr().err
