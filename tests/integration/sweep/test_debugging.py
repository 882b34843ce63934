"""What can be seen of a sweep, and of what went wrong in it."""

import logging
import warnings

import pytest
import transformers

from stepgrid import StepgridWarning, evaluate
from stepgrid.measures import WeightStats

from support.inside import weights_loading


def test_each_checkpoint_is_logged(run, caplog):
    with caplog.at_level(logging.INFO, "stepgrid"):
        evaluate(run[:1], WeightStats())
    assert caplog.messages[0] == "1 cell to compute, and 0 finished."
    assert caplog.messages[1].startswith("Finished 1 cell of tiny/seed0/step0 on ")


@pytest.mark.parametrize(("owner", "name"), [(WeightStats, "run"), (weights_loading, "load_model")])
def test_an_unexpected_exception_keeps_its_traceback(run, monkeypatch, owner, name):
    def faulty(*_):
        return {}["missing"]

    monkeypatch.setattr(owner, name, faulty)
    with pytest.warns(StepgridWarning, match="1 of 2 cells failed"):
        error = evaluate(run[:1], [WeightStats(), lambda _: 1])["error"].sel(task="weights").item()
    assert error.startswith("KeyError: 'missing'") and "in faulty" in error


def test_a_users_prints_and_warnings_are_heard(run, capsys):
    def noisy(_):
        print("printed")
        warnings.warn("warned", stacklevel=1)
        return 1

    with pytest.warns(UserWarning, match="warned"):
        evaluate(run[:1], noisy)
    assert "printed" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["lab", "transformers.generation"])
def test_what_a_users_code_logs_or_makes_a_library_log_is_heard(run, caplog, monkeypatch, name):
    monkeypatch.setattr(transformers.logging.get_logger(), "propagate", True)
    evaluate(run[:1], lambda _: logging.getLogger(name).warning("logged") or 1)
    assert "logged" in caplog.messages
