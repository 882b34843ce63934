"""The loss on the targets of examples."""

import json

import pytest
import torch

from stepgrid import LocalCheckpoints, evaluate
from stepgrid.measures import TargetLoss

from support import tiny
from support.token_files import write_documents


@pytest.fixture
def path(tmp_path):
    """One example, whose input is longer than a tiny causal model takes."""
    path = tmp_path / "pairs.jsonl"
    path.write_text(json.dumps({"prompt": "the cat " * 100 + "<eos>", "completion": "sat"}))
    return path


def test_target_loss_on_t5_equals_the_models_own(path, tmp_path):
    t5 = LocalCheckpoints(tiny.run(tmp_path / "t5", [1], "t5"))
    inputs, labels = t5[0].tokenizer(["the cat " * 100 + "<eos>", "sat"], split_special_tokens=True)[
        "input_ids"
    ]
    expected = t5[0].model(torch.tensor([inputs]), labels=torch.tensor([[*labels, 0]])).loss.item()
    assert evaluate(t5, TargetLoss(path), progress=False)["loss"].item() == pytest.approx(expected, abs=1e-4)


def test_a_long_input_is_cut_and_counted(run, path):
    assert evaluate(run[:1], TargetLoss(path), progress=False)["n_truncated"].item() == 1


def test_a_long_target_is_refused(run, path, refused):
    path.write_text(json.dumps({"input": "sat", "target": "the cat " * 100}))
    with refused("target of example 0", RuntimeError):
        evaluate(run[:1], TargetLoss(path), progress=False)


def test_examples_without_the_needed_columns_are_refused(run, tmp_path, refused):
    (tmp_path / "pairs.csv").write_text("question,answer\na,b\n")
    with refused("needs the columns 'input' and 'target'"):
        evaluate(run, TargetLoss(tmp_path / "pairs.csv"))


@pytest.mark.parametrize(
    ("targets", "message"), [([[1]], "2 inputs but 1 targets"), ([[1], []], "Example 1 .* empty")]
)
def test_a_missing_or_empty_target_is_refused(run, tmp_path, refused, targets, message):
    write_documents(tmp_path, "pair_inputs_document", [[1], [2]])
    write_documents(tmp_path, "pair_targets_document", targets)
    with refused(message):
        evaluate(run, TargetLoss(tmp_path / "pair_targets_document.bin"))
