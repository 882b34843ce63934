"""Activation patching: which heads, MLPs and positions tell a clean prompt from a corrupted one."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from stepgrid._support import one_of, quiet, real
from stepgrid.corpora import Source, checked_encoding, read_table, stem_of, table_source
from stepgrid.errors import InputError
from stepgrid.measures._encoding import move_space
from stepgrid.measures._loaded_checkpoint import LoadedCheckpoint
from stepgrid.measures._measure import Description, Measure
from stepgrid.measures._result import Result
from stepgrid.measures.stimuli import warn_of_spaces
from stepgrid.scoring import Edit

if TYPE_CHECKING:
    from torch import Tensor

    from stepgrid.scoring import Trace

_COLUMNS = ("clean", "corrupted", "answer", "wrong")
_DIMENSIONS = {"head": ["layer", "head"], "mlp": ["layer"], "residual": ["layer", "position"]}

Patch = tuple[str, int, int]  # A place, a layer, and the head or the position. For an MLP that is 0.


class _Pair(NamedTuple):
    where: str  # Its row, for messages.
    clean: str
    corrupted: str
    answer: str
    wrong: str


class _Target(NamedTuple):
    """A token of an answer or of a wrong one, whose log-probability goes into a pair's difference."""

    pair: int
    position: int  # At which it is predicted.
    word: int
    sign: int


@dataclass
class _Rows:
    """A pair has one clean and one corrupted row, or two of each if its answers take several tokens."""

    clean: list[list[int]] = field(default_factory=list)
    corrupted: list[list[int]] = field(default_factory=list)
    targets: list[list[_Target]] = field(default_factory=list)


class Patching(Measure):
    """Puts one part of the clean run into the corrupted run, and sees how much of the answer comes back.

    The Dataset has `logit_diff` and `corrupted_logit_diff`: the mean log-probability of `answer` minus that
    of `wrong`. `open_arrays` has (patched - corrupted) / (clean - corrupted) as `head_effect`, `mlp_effect`
    and `residual_effect`. Every prompt follows the start token, which is position 0.

    Args:
        table: A file or a DataFrame, with the columns `clean`, `corrupted`, `answer` and `wrong`.
        method: "exact", or "attribution" for a linear estimate from one backward pass.
        min_difference: In nats. Where clean and corrupted are closer than this, the effects are NaN. By
            default it is three standard errors over the rows, but no less than 0.25 and no more than 1.
        separator: Goes between a prompt and its answer, unless whitespace is already there.
        encoding: As in `Pairs`.
    """

    version = 1
    prepared: list[_Pair]

    def __init__(
        self,
        table: Source,
        method: str = "exact",
        *,
        min_difference: float | None = None,
        separator: str = " ",
        encoding: str | None = None,
    ) -> None:
        self._source, self._encoding = table_source(table), checked_encoding(encoding)
        self._method, self._separator = one_of("exact", "attribution")("method", method), separator
        self._min_difference = None if min_difference is None else real(0)("min_difference", min_difference)

    def __repr__(self) -> str:
        return f"Patching({self._source if isinstance(self._source, Path) else 'a DataFrame'})"

    def prepare(self) -> list[_Pair]:
        table = read_table(self._source, lambda names: {"clean", "corrupted"} <= names, self._encoding)
        rows = list(zip(*map(table.texts, _COLUMNS), strict=True))
        visible = ([a.rstrip(), b.rstrip(), c.lstrip(), d.lstrip()] for a, b, c, d in rows)
        warn_of_spaces(table.name, dict(zip(table.numbers, visible, strict=True)))
        return self.limited([_Pair(table.where(number), *row) for number, row in enumerate(rows)])

    def describe(self) -> Description:
        texts = [pair[1:] for pair in self.prepared]
        return Description(
            label=stem_of(self._source) if isinstance(self._source, Path) else "patching",
            higher_is_better={"logit_diff": True},
            follows=["limit"],
            settings={"patching": self._method, "min_difference": self._min_difference},
            defaults={"patching": "exact"},
            content=[texts, self._separator],
            kinds=["causal"],
            item_text=pd.DataFrame(texts, columns=_COLUMNS).rename_axis("doc_id").reset_index(),
        )

    def check(self, checkpoint: LoadedCheckpoint) -> None:
        for row, targets in zip(self._rows(checkpoint).clean, self._rows(checkpoint).targets, strict=True):
            if len(row) > checkpoint.max_length:
                raise InputError(
                    f"{self.prepared[targets[0].pair].where} takes {len(row)} tokens, and "
                    f"{checkpoint.model_name} at most {checkpoint.max_length}. Shorten it."
                )

    def run(self, checkpoint: LoadedCheckpoint) -> Result:
        rows, n_pairs = self._rows(checkpoint), len(self.prepared)
        differences = {"logit_diff": np.zeros(n_pairs), "corrupted_logit_diff": np.zeros(n_pairs)}
        for name, ids in zip(differences, (rows.clean, rows.corrupted), strict=True):
            for trace in checkpoint.trace(ids):
                pairs, tokens, words, signs = _targets_in(trace, rows)
                np.add.at(differences[name], pairs, signs * trace.logprobs(tokens, words))
        metrics = {name: values.mean() for name, values in differences.items()}
        metrics |= {f"{name}_stderr": pd.Series(values).sem() for name, values in differences.items()}

        gaps = differences["logit_diff"] - differences["corrupted_logit_diff"]
        patches = list(_patches(checkpoint, width=max(map(len, rows.clean))))
        effects = np.full(len(patches), np.nan)
        if abs(gaps.mean()) > (_noise_in(gaps) if self._min_difference is None else self._min_difference):
            effects = self._summed_changes(checkpoint, rows, patches) / gaps.sum()
        return Result(metrics, differences, _arrays_of(patches, effects))

    def _summed_changes(self, checkpoint: LoadedCheckpoint, rows: _Rows, patches: list[Patch]) -> np.ndarray:
        places, total = list(dict.fromkeys(patch[:2] for patch in patches)), np.zeros(len(patches))
        changes_in = _by_patching if self._method == "exact" else _by_attribution
        traces = checkpoint.trace(rows.clean, places), checkpoint.trace(rows.corrupted, places)
        for clean, corrupted in zip(*traces, strict=True):
            total += changes_in(clean, corrupted, rows, patches)
        return total

    def _rows(self, checkpoint: LoadedCheckpoint) -> _Rows:
        def tokenised() -> _Rows:
            rows = _Rows()
            for number, pair in enumerate(self.prepared):
                with quiet():
                    self._add_rows(rows, number, pair, checkpoint)
            return rows

        return checkpoint.per_tokenizer("rows", tokenised)

    def _add_rows(self, rows: _Rows, number: int, pair: _Pair, checkpoint: LoadedCheckpoint) -> None:
        clean, answer = self._ids(pair.clean, pair.answer, pair, checkpoint)
        corrupted, wrong = self._ids(pair.corrupted, pair.wrong, pair, checkpoint)
        if len(clean) != len(corrupted):
            raise InputError(
                f"{pair.where} has {len(clean) - 1} tokens in its clean prompt and {len(corrupted) - 1} in "
                f"its corrupted one, for {checkpoint.model_name}. Patching needs as many in each. Change a "
                "word, or delete the row."
            )
        if answer == wrong:
            raise InputError(
                f"{pair.where} has the same tokens under 'answer' and 'wrong'. Change one of them."
            )
        by_start: dict[tuple[int, ...], list[_Target]] = defaultdict(list)
        for ids, sign in (answer, 1), (wrong, -1):
            targets = (_Target(number, len(clean) - 1 + at, word, sign) for at, word in enumerate(ids))
            by_start[tuple(ids[:-1])] += targets
        for start, of_row in by_start.items():
            rows.clean.append([*clean, *start])
            rows.corrupted.append([*corrupted, *start])
            rows.targets.append(of_row)

    def _ids(
        self, prompt: str, answer: str, pair: _Pair, checkpoint: LoadedCheckpoint
    ) -> tuple[list[int], list[int]]:
        has_space = prompt[-1].isspace() or answer[0].isspace()
        prompt, answer = move_space(prompt, answer if has_space else self._separator + answer)
        before, whole = checkpoint.tokenizer([prompt, prompt + answer], add_special_tokens=False)["input_ids"]
        if whole[: len(before)] != before or whole == before:
            raise InputError(
                f"{pair.where} has an answer that merges with its prompt's last token. Change one."
            )
        start = [checkpoint.start_token_id]
        return before if before[:1] == start else start + before, whole[len(before) :]


def _noise_in(gaps: np.ndarray) -> float:
    """Even an untrained model's scores move by tenths of a nat when a word is changed."""
    return float(np.clip(3 * pd.Series(gaps).sem(), 0.25, 1)) if len(gaps) > 1 else 1


def _patches(checkpoint: LoadedCheckpoint, width: int) -> Iterator[Patch]:
    places = checkpoint.places
    if not any(map(places.layers_with, _DIMENSIONS)):
        places.n_heads(0)  # It says why.
    yield from (("head", at, head) for at in places.layers_with("head") for head in range(places.n_heads(at)))
    yield from (("mlp", at, 0) for at in places.layers_with("mlp"))
    yield from (
        ("residual", at, position) for at in places.layers_with("residual") for position in range(width)
    )


def _targets_in(trace: "Trace", rows: _Rows) -> tuple[np.ndarray, ...]:
    """Each target's pair, its token among the trace's, its word and its sign."""
    starts = np.flatnonzero(trace.positions == 0)
    found = [
        (target.pair, start + target.position, target.word, target.sign)
        for start in starts
        for target in rows.targets[trace.rows[start]]
    ]
    return tuple(np.array(found).T)


def _by_patching(clean: "Trace", corrupted: "Trace", rows: _Rows, patches: list[Patch]) -> np.ndarray:
    """Before the first token that differs, both runs are the same, and so a patch changes nothing."""
    _, tokens, words, signs = _targets_in(corrupted, rows)
    clean_ids, corrupted_ids = (
        np.concatenate(ids[clean.rows[0] : clean.rows[-1] + 1]) for ids in (rows.clean, rows.corrupted)
    )
    differing = range(
        clean.positions[clean_ids != corrupted_ids].min(initial=2**31), clean.positions.max() + 1
    )
    matters = np.array([place != "residual" or position in differing for place, _, position in patches])
    edits = [
        Edit(place, layer, partial(_put, place, part, clean.values[place, layer]))
        for (place, layer, part), is_needed in zip(patches, matters, strict=True)
        if is_needed
    ]
    changes = np.zeros(len(patches))
    if edits:
        patched = corrupted.logprobs_under(edits, tokens, words)
        changes[matters] = patched @ signs - corrupted.logprobs(tokens, words) @ signs
    return changes


def _put(place: str, part: int, clean: "Tensor", values: "Tensor", positions: "Tensor") -> "Tensor":
    if place == "head":
        values[:, part] = clean[:, part]
        return values
    return clean if place == "mlp" else clean.where((positions == part)[:, None], values)


def _by_attribution(clean: "Trace", corrupted: "Trace", rows: _Rows, patches: list[Patch]) -> np.ndarray:
    """(clean - corrupted) times the gradient in the corrupted run."""
    _, tokens, words, signs = _targets_in(corrupted, rows)
    changes: dict[Any, float] = {}
    for (place, layer), gradient in corrupted.gradients(tokens, words, signs).items():
        shift = clean.values[place, layer] - corrupted.values[place, layer]
        by_token = (shift.float() * gradient.float()).sum(-1).cpu().numpy()
        parts = np.bincount(clean.positions, by_token) if place == "residual" else np.ravel(by_token.sum(0))
        changes |= {(place, layer, part): change for part, change in enumerate(parts)}
    return np.array([changes.get(patch, 0) for patch in patches])


def _arrays_of(patches: list[Patch], effects: np.ndarray) -> dict[str, xr.DataArray]:
    table, arrays = pd.Series(effects, pd.MultiIndex.from_tuples(patches)).sort_index(), {}
    for place in dict.fromkeys(place for place, *_ in patches):
        of_place = table[place].droplevel(1) if place == "mlp" else table[place]
        arrays[f"{place}_effect"] = (
            of_place.rename_axis(_DIMENSIONS[place]).to_xarray().assign_attrs(signed=True)
        )
    return arrays
