"""Loss on targets, given their inputs."""

import os
from typing import TYPE_CHECKING, Any

import numpy as np

from stepgrid.corpora import Examples, locate_examples, read_examples
from stepgrid.errors import RunError
from stepgrid.measures._options import Options
from stepgrid.measures._task import Measure, Outcome, Summary, Task
from stepgrid.measures.losses._token_loss import loss_info, summed_losses
from stepgrid.results._records import TaskInfo
from stepgrid.scoring import Request

if TYPE_CHECKING:
    from stepgrid.measures._loaded_checkpoint import Subject


class TargetLoss(Measure):
    """`loss` and `perplexity` of targets and their end token: what the multitask recipe trains on.

    An input that does not fit loses its start, and is counted in `n_truncated`.

    Args:
        path: A table with the columns `input` and `target`, or the prefix of Megatron's
            `PREFIX_inputs_document` and `PREFIX_targets_document`.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path, self._name = locate_examples(path)

    def _prepare(self, label: str | None, options: Options) -> list[Task | Summary]:
        examples = read_examples(self._path)
        examples = examples[: options.count(len(examples))]
        return [
            _TargetLossTask(loss_info(label or self._name, options, ["targets", examples.key], {}), examples)
        ]


class _TargetLossTask(Task):
    def __init__(self, info: TaskInfo, examples: Examples) -> None:
        self.info, self._examples = info, examples

    def run(self, subject: "Subject") -> Outcome:
        subject.require_kind("TargetLoss", "causal", "prefix", "seq2seq")
        plan, truncated = subject.once(
            self.info.key, lambda: self._plan(subject), text=self._examples.is_text
        )
        scores = subject.scorer.score(plan)
        metrics, items = summed_losses(
            np.arange(len(self._examples)), -scores.totals, np.diff(scores.offsets)
        )
        return subject.outcome(metrics | {"n_truncated": truncated}, items=items)

    def _plan(self, subject: "Subject") -> tuple[Any, int]:
        examples, most, seq2seq = self._examples, subject.max_length, subject.kind == "seq2seq"
        if examples.is_text:
            examples = examples.tokenised(subject.tokenizer, seq2seq=seq2seq)
        requests, truncated = [], 0
        for number in range(len(examples)):
            inputs, targets = examples.inputs[number].tolist(), examples.targets[number].tolist()
            if len(targets) > most:
                raise RunError(
                    f"The target of example {number} has {len(targets):,} tokens, and the model takes at "
                    f"most {most:,}. Shorten it or leave it out."
                )
            room = most if seq2seq else most + 1 - len(targets)
            truncated += len(inputs) > room
            requests.append(Request(inputs[-room:], targets))
        return subject.scorer.plan(requests), truncated
