"""How well a checkpoint simplifies paragraphs, with no reference rewrites."""

import math
import os
from collections.abc import Iterable
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from stepgrid._support import digest, quiet, require_extra, whole_number
from stepgrid.corpora import existing, lines_of, read_documents
from stepgrid.errors import InputError
from stepgrid.measures._options import Options, changed
from stepgrid.measures._task import Measure, Outcome, Summary, Task
from stepgrid.measures.simplification._formulas import GUARDRAILS, WEIGHTS
from stepgrid.measures.simplification._settings import MAX_TOKENS, RewardSettings
from stepgrid.results._records import TaskInfo

if TYPE_CHECKING:
    from stepgrid.measures._loaded_checkpoint import Subject
    from stepgrid.measures.simplification._reward import Reward

_AT_ONCE = 16
# Scoring models are known by their content, as data is. The other options show in a stored label.
_DEFAULTS = {"instruction": None, "max_tokens": MAX_TOKENS} | {
    name: value for name, value in asdict(RewardSettings()).items() if not name.endswith("_model")
}
_BETTER = {"reward": True, **dict.fromkeys(WEIGHTS, True), **dict.fromkeys(GUARDRAILS, False)}


class Simplification(Measure):
    """The simplify recipe's `reward` and each of its parts, for a greedy rewrite of each paragraph.

    `open_items` has each `source` and `rewrite`. A paragraph past `max_tokens` is cut, scored as cut,
    and counted in `n_truncated`.

    Args:
        paragraphs: A list of them, or text as for `TextLoss` with one on each line.
        instruction: Put before each paragraph. By default, the one that the checkpoint was trained with.
        discriminator_model: A trained one, such as `discriminator` in a run's last checkpoint.
            Without it there is no such metric, and `reward` counts it as 0.2.

    The other arguments are those of `stepgrid.recipes.Simplify`.
    """

    def __init__(
        self,
        paragraphs: Iterable[str] | str | os.PathLike[str],
        *,
        field: str = "text",
        instruction: str | None = None,
        max_tokens: int = MAX_TOKENS,
        coverage_model: str | os.PathLike[str] = RewardSettings.coverage_model,
        fluency_model: str | os.PathLike[str] = RewardSettings.fluency_model,
        entity_model: str | os.PathLike[str] = RewardSettings.entity_model,
        discriminator_model: str | os.PathLike[str] | None = None,
        total: str = RewardSettings.total,
        guardrail_weight: float = RewardSettings.guardrail_weight,
        rescale_coverage: bool = False,
        exempt_entities: Iterable[str] = (),
    ) -> None:
        require_extra("Simplification", "wordfreq")
        self._data: Path | list[str]
        if isinstance(paragraphs, str | os.PathLike) or not isinstance(paragraphs, Iterable):
            self._data = self._path = existing(paragraphs)
            self._name = self._path.stem
        else:
            self._data, self._name = list(paragraphs), "simplification"
            if not self._data or not all(isinstance(text, str) and text.strip() for text in self._data):
                raise InputError("paragraphs must be a path, or a list of texts none of which is blank.")
        self._field, self._instruction = field, instruction
        self._max_tokens = whole_number("max_tokens", max_tokens, least=1)
        models: Any = map(_located, (coverage_model, fluency_model, entity_model, discriminator_model))
        self._settings = RewardSettings(*models).with_options(
            total, guardrail_weight, rescale_coverage, exempt_entities
        )

    def _prepare(self, label: str | None, options: Options) -> list[Task | Summary]:
        from stepgrid.measures.simplification._reward import model_versions

        data = self._data
        texts = lines_of(read_documents(data, self._field)) if isinstance(data, Path) else data
        texts = [" ".join(text.split()) for text in texts[: options.count(len(texts))]]
        with quiet():
            versions = model_versions(self._settings)
        settings, variant = options.settings("limit", "dtype")
        settings |= asdict(self._settings) | {
            "instruction": self._instruction,
            "max_tokens": self._max_tokens,
        }
        variant |= changed({name: settings[name] for name in _DEFAULTS}, _DEFAULTS)
        key = digest("simplification", settings | versions, metadata.version("wordfreq"), texts)
        info = TaskInfo(label or self._name, key, settings, variant, None, _BETTER)
        return [_SimplificationTask(info, texts, self._settings, versions)]


class _SimplificationTask(Task):
    generates = True

    def __init__(
        self, info: TaskInfo, texts: list[str], settings: RewardSettings, versions: dict[str, str]
    ) -> None:
        self.info, self._texts, self._settings, self._versions = info, texts, settings, versions
        self._rewards: dict[Any, Reward] = {}  # by device; a worker loads the scoring models once

    def run(self, subject: "Subject") -> Outcome:
        from stepgrid.measures.simplification._reward import Reward
        from stepgrid.measures.simplification._rewriter import Rewriter

        subject.require_kind("Simplification", "causal", "prefix", "seq2seq")
        instruction = self.info.settings["instruction"]
        if instruction is None:
            instruction = getattr(subject.config, "simplify_instruction", "")
        rewriter = Rewriter(subject.model, subject.tokenizer, instruction, self.info.settings["max_tokens"])
        if subject.device not in self._rewards:
            self._rewards[subject.device] = Reward(self._settings, self._versions, subject.device)
        size, scores = min(_AT_ONCE, subject.options.batch_size or _AT_ONCE), []
        sources = list(map(rewriter.shortened, self._texts))
        rewrites: list[str] = []
        for first in range(0, len(self._texts), size):
            texts = sources[first : first + size]
            outputs = rewriter.write(
                [rewriter.source(text) for text in texts], cancellation=subject.cancellation
            )
            rewrites += map(rewriter.text, outputs)
            scores += self._rewards[subject.device](list(zip(texts, rewrites[first:], strict=True)))
        names = [name for name in scores[0] if name != "discriminator" or self._settings.discriminator_model]
        parts = {name: np.array([own[name] for own in scores]) for name in names}
        metrics: dict[str, float] = {
            "n_items": len(scores),
            "n_truncated": sum(a != b for a, b in zip(sources, self._texts, strict=True)),
        }
        for name, values in parts.items():
            error = values.std(ddof=1) / math.sqrt(len(values)) if len(values) > 1 else math.nan
            metrics |= {name: values.mean(), f"{name}_stderr": error}
        items = {"doc_id": np.arange(len(scores)), "source": sources, "rewrite": rewrites, **parts}
        return Outcome(metrics, items, method=subject.kind)


def _located(name: str | os.PathLike[str] | None) -> str | None:
    """A folder's whole path, since a worker may start elsewhere."""
    if name is None:
        return None
    path = Path(name).expanduser()
    return name if isinstance(name, str) and not path.is_dir() else str(path.absolute())
