"""Loss on targets, given their inputs."""

import os
from itertools import islice

import numpy as np
import pandas as pd

from stepgrid.corpora import Examples, checked_encoding, locate_examples, read_examples
from stepgrid.errors import InputError, RunError
from stepgrid.measures._loaded_checkpoint import LoadedCheckpoint
from stepgrid.measures._measure import Description, Measure
from stepgrid.measures._prompts import Example, Prompting, readable, rendered
from stepgrid.measures._result import Result
from stepgrid.measures.losses._common import describe_loss, summed_losses


class TargetLoss(Measure):
    """`loss` and `perplexity` of targets and their end token: what the multitask recipe trains on.

    An input that does not fit loses its start, and is counted in `n_truncated`.

    Args:
        path: A table with the columns `input` and `target`, or the prefix of Megatron's
            `PREFIX_inputs_document` and `PREFIX_targets_document`.
        encoding: Of the text, such as "cp1250". By default it is detected.
        examples, num_fewshot, apply_chat_template: As in `Choices`.
    """

    version = 1
    prepared: Examples

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        encoding: str | None = None,
        examples: str | os.PathLike[str] | None = None,
        num_fewshot: int | None = None,
        apply_chat_template: bool | str | None = None,
    ) -> None:
        self._path, self._label = locate_examples(path)
        self._encoding = checked_encoding(encoding)
        source = None if examples is None else locate_examples(examples)[0]
        self._prompting = Prompting(source, num_fewshot, apply_chat_template)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._path})"

    def prepare(self) -> Examples:
        examples, prompting = read_examples(self._path, self._encoding), self._prompting
        kept = self.limited(examples)
        if prompting.is_plain:
            return kept
        shown = _solved(read_examples(prompting.examples, self._encoding)) if prompting.examples else None
        prompts = prompting.prompts(_solved(examples), shown)
        return Examples(list(islice(prompts, len(kept))), kept.targets)

    def describe(self) -> Description:
        content = ["targets", self.prepared.key]
        text = None
        if self.prepared.is_text:
            text = pd.DataFrame(
                {"prompt": list(map(readable, self.prepared.inputs)), "target": self.prepared.targets}
            )
        return describe_loss(
            self._prompting.settings,
            item_text=text,
            label=self._label,
            follows=["limit", "max_length"],
            content=content,
            kinds=["causal", "prefix", "seq2seq"],
        )

    def _corrections(self) -> set[str]:
        return {"appended tokens"} if self.prepared.is_text else set()

    def run(self, checkpoint: LoadedCheckpoint) -> Result:
        if template := self._prompting.apply_chat_template:
            return self._in_a_chat(checkpoint, template)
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

    def _in_a_chat(self, checkpoint: LoadedCheckpoint, template: bool | str) -> Result:
        """A template's own special tokens must stay whole, so the text is tokenised by lm-eval's rules."""
        prompts = rendered(self.prepared.inputs, checkpoint, template)
        if (end := checkpoint.per_tokenizer("end", lambda: checkpoint.tokenizer.eos_token)) is None:
            raise InputError("The tokenizer has no EOS token to end a target with. Set one.")
        scores = checkpoint.score(
            zip(prompts, (target + end for target in self.prepared.targets), strict=True)
        )
        metrics, items = summed_losses(np.arange(len(prompts)), -scores.loglikelihoods, scores.n_tokens)
        return Result(
            metrics | {"n_truncated": scores.is_truncated.sum()}, items | {"rendered_prompt": prompts}
        )


def _solved(examples: Examples) -> list[Example]:
    """With the space that a target gets when it is scored."""
    if not examples.is_text:
        raise InputError(
            "Few-shot examples and chats need text, and not token ids. Give a table, or give this TargetLoss "
            "num_fewshot=0 and apply_chat_template=False."
        )
    return [
        Example(text, target, "" if text.endswith((" ", "\n")) or target[0].isspace() else " ", text)
        for text, target in zip(examples.inputs, examples.targets, strict=True)
    ]
