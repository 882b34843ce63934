"""Examples of an input and a target, from a table or from Megatron's parallel datasets."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from stepgrid._support import listing
from stepgrid.corpora._decoding import existing, stem_of
from stepgrid.corpora._table_formats import read_table
from stepgrid.corpora._tokens import Documents, open_tokens
from stepgrid.errors import InputError

_COLUMNS = [("input", "target"), ("inputs", "targets"), ("prompt", "completion")]
_OF_A_PAIR = re.compile(r"_(inputs|targets)_document(\.bin|\.idx)?$")


@dataclass(frozen=True)
class Examples:
    """Lists of text, or `Documents` of token ids."""

    inputs: Any
    targets: Any

    def __len__(self) -> int:
        return len(self.inputs)

    def __getitem__(self, part: slice) -> "Examples":
        return Examples(self.inputs[part], self.targets[part])

    @property
    def is_text(self) -> bool:
        return isinstance(self.inputs, list)

    @property
    def key(self) -> Any:
        return [side if self.is_text else side.key for side in (self.inputs, self.targets)]

    def tokenised(self, tokenizer: Any, *, seq2seq: bool = False) -> "Examples":
        """A target ends with EOS. In one row with its input, it follows a space or the input's line break."""
        if not self.is_text:
            return self
        if (end := tokenizer.eos_token_id) is None:
            raise InputError("The tokenizer has no EOS token to end a target with. Set one.")
        inputs = [text.rstrip(" ") for text in self.inputs]
        targets = [
            target if seq2seq or before.endswith("\n") or target[0].isspace() else f" {target}"
            for before, target in zip(inputs, self.targets, strict=True)
        ]
        input_ids = tokenizer(inputs, split_special_tokens=True)["input_ids"]
        if not seq2seq and (appended := tokens_around(tokenizer)[1]):  # The row goes on after its input.
            input_ids = [ids[: -len(appended)] for ids in input_ids]
        target_ids = tokenizer(targets, add_special_tokens=False, split_special_tokens=True)["input_ids"]
        return Examples(
            Documents.of([ids or [end] for ids in input_ids]),
            Documents.of([[*ids, end] for ids in target_ids]),
        )

    def as_files(self, stem: str) -> dict[str, Any]:
        """In a form that `read_examples` reads."""
        if not self.is_text:
            inputs = self.inputs.as_files(f"{stem}_inputs_document")
            return inputs | self.targets.as_files(f"{stem}_targets_document")
        pairs = zip(self.inputs, self.targets, strict=True)
        lines = (json.dumps({"input": text, "target": target}) + "\n" for text, target in pairs)
        return {f"{stem}.jsonl": "".join(lines).encode()}


def locate_examples(path: Any) -> tuple[Path, str]:
    """A table, or the prefix of a Megatron pair (either file of which stands for it); and its name."""
    prefix = Path(_OF_A_PAIR.sub("", str(path))).expanduser().absolute()
    if not prefix.is_file() and Path(f"{prefix}_inputs_document.idx").exists():
        return prefix, prefix.name
    table = existing(path)
    if table.is_dir() or table.suffix in (".bin", ".idx"):
        raise InputError(
            f"{path} is neither a table nor one of PREFIX_inputs_document and PREFIX_targets_document."
        )
    return table, stem_of(table)


def read_examples(path: Path, encoding: str | None = None) -> Examples:
    if not path.is_file():
        return _megatron(path)
    table = read_table(path, lambda names: any(names >= {*pair} for pair in _COLUMNS), encoding)
    for pair in _COLUMNS:
        if table.has(*pair):
            return Examples(*map(table.texts, pair))
    raise InputError(f"{path} needs the columns 'input' and 'target', but has {listing(table.header)}.")


def _megatron(prefix: Path) -> Examples:
    inputs, targets = (open_tokens(Path(f"{prefix}_{side}_document.idx")).documents() for side in _COLUMNS[1])
    if len(inputs) != len(targets):
        raise InputError(
            f"{prefix} has {len(inputs):,} inputs but {len(targets):,} targets. Build both again."
        )
    if len(empty := np.flatnonzero(inputs.lengths * targets.lengths == 0)):
        raise InputError(f"Example {empty[0]} of {prefix} has an empty input or target. Leave it out.")
    return Examples(inputs, targets)


def tokens_around(tokenizer: Any) -> tuple[list[int], list[int]]:
    """The ids that come before the text's own, and those that come after."""
    bare, marked = (tokenizer("a", add_special_tokens=add)["input_ids"] for add in (False, True))
    starts = (start for start in range(len(marked)) if marked[start : start + len(bare)] == bare)
    start = next(starts, None) if bare else None
    return ([], []) if start is None else (marked[:start], marked[start + len(bare) :])
