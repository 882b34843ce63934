"""Loss on targets, given their inputs."""

import os

import numpy as np

from stepgrid.corpora import Examples, checked_encoding, locate_examples, read_examples
from stepgrid.errors import RunError
from stepgrid.measures._loaded_checkpoint import LoadedCheckpoint
from stepgrid.measures._measure import Description, Measure
from stepgrid.measures._result import Result
from stepgrid.measures.losses._common import describe_loss, summed_losses


class TargetLoss(Measure):
    """`loss` and `perplexity` of targets and their end token: what the multitask recipe trains on.

    An input that does not fit loses its start, and is counted in `n_truncated`.

    Args:
        path: A table with the columns `input` and `target`, or the prefix of Megatron's
            `PREFIX_inputs_document` and `PREFIX_targets_document`.
        encoding: Of the text, such as "cp1250". By default it is detected.
    """

    version = 1
    prepared: Examples

    def __init__(self, path: str | os.PathLike[str], *, encoding: str | None = None) -> None:
        self._path, self._label = locate_examples(path)
        self._encoding = checked_encoding(encoding)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._path})"

    def prepare(self) -> Examples:
        return self.limited(read_examples(self._path, self._encoding))

    def describe(self) -> Description:
        content = ["targets", self.prepared.key]
        return describe_loss(
            {},
            label=self._label,
            follows=["limit", "max_length"],
            content=content,
            kinds=["causal", "prefix", "seq2seq"],
        )

    def _corrections(self) -> set[str]:
        return {"appended tokens"} if self.prepared.is_text else set()

    def run(self, checkpoint: LoadedCheckpoint) -> Result:
        examples, most, seq2seq = self.prepared, checkpoint.max_length, checkpoint.kind == "seq2seq"
        if examples.is_text:
            examples = checkpoint.per_tokenizer(
                ("token ids", seq2seq), lambda: self.prepared.tokenised(checkpoint.tokenizer, seq2seq=seq2seq)
            )
        pairs, n_truncated = [], 0
        for number in range(len(examples)):
            inputs, targets = examples.inputs[number], examples.targets[number]
            if len(targets) > most:
                raise RunError(
                    f"The target of example {number} has {len(targets):,} tokens, and the model takes at "
                    f"most {most:,}. Shorten it or leave it out."
                )
            room = most if seq2seq else most + 1 - len(targets)
            n_truncated += len(inputs) > room
            pairs.append((inputs[-room:], targets))
        scores = checkpoint.score_tokens(pairs)
        metrics, items = summed_losses(np.arange(len(pairs)), -scores.loglikelihoods, scores.n_tokens)
        return Result(metrics | {"n_truncated": n_truncated}, items)
