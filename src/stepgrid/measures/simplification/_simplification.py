"""How well a checkpoint simplifies paragraphs, with no reference rewrites."""

import math
import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from stepgrid._support import require_extra, whole_number
from stepgrid.corpora import checked_encoding, existing, lines_of, read_documents
from stepgrid.errors import InputError
from stepgrid.measures._loaded_checkpoint import LoadedCheckpoint
from stepgrid.measures._measure import Description, Measure
from stepgrid.measures._result import Result
from stepgrid.measures.simplification._formulas import GUARDRAILS, MAX_TOKENS, WEIGHTS, RewardSettings

if TYPE_CHECKING:
    from stepgrid.measures.simplification._reward import Reward


_AT_ONCE = 16
_BETTER = {"reward": True, **dict.fromkeys(WEIGHTS, True), **dict.fromkeys(GUARDRAILS, False)}


@dataclass
class _Prepared:
    paragraphs: list[str]
    model_versions: dict[str, str]
    rewards: dict[Any, "Reward"] = field(default_factory=dict)  # By device, so that a worker loads one once.


class Simplification(Measure):
    """The simplify recipe's `reward` and each of its parts, for a greedy rewrite of each paragraph.

    `open_items` has each `source` and `rewrite`. A paragraph past `max_tokens` is cut, scored as cut,
    and counted in `n_truncated`.

    Args:
        paragraphs: A list of them, or text as for `TextLoss` with one on each line.
        instruction: Put before each paragraph. By default, the one that the checkpoint was trained with.
        discriminator_model: A trained one, such as `discriminator` in a run's last checkpoint.
            Without it there is no such metric, and `reward` counts it as 0.2.
        encoding: Of the text, such as "cp1250". By default it is detected.

    The other arguments are those of `stepgrid.recipes.Simplify`.
    """

    version = 1
    prepared: _Prepared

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
        encoding: str | None = None,
    ) -> None:
        require_extra("Simplification", "wordfreq")
        self._source: Path | list[str]
        if isinstance(paragraphs, str | os.PathLike) or not isinstance(paragraphs, Iterable):
            self._source = existing(paragraphs)
        else:
            self._source = list(paragraphs)
            if not self._source or not all(isinstance(text, str) and text.strip() for text in self._source):
                raise InputError("paragraphs must be a path, or a list of texts none of which is blank.")
        self._field, self._encoding, self._instruction = field, checked_encoding(encoding), instruction
        self._max_tokens = whole_number("max_tokens", max_tokens, least=1)
        models: Any = map(_located, (coverage_model, fluency_model, entity_model, discriminator_model))
        self._settings = RewardSettings(*models).with_options(
            total, guardrail_weight, rescale_coverage, exempt_entities
        )

    def __repr__(self) -> str:
        return f"Simplification({self._source if isinstance(self._source, Path) else 'a list'})"

    def prepare(self) -> _Prepared:
        from stepgrid.measures.simplification._reward import model_versions

        texts = self._source
        if isinstance(texts, Path):
            texts = lines_of(read_documents(texts, self._field, self._encoding))
        paragraphs = [" ".join(text.split()) for text in self.limited(texts)]
        return _Prepared(paragraphs, model_versions(self._settings))

    def describe(self) -> Description:
        # The scoring models count by their content, as data does, so their names never show in a label.
        defaults = asdict(RewardSettings()) | self._settings.models | {"max_tokens": MAX_TOKENS}
        of_rewriter = {"instruction": self._instruction, "max_tokens": self._max_tokens}
        return Description(
            label=self._source.stem if isinstance(self._source, Path) else "simplification",
            higher_is_better=_BETTER,
            follows=["limit", "dtype"],
            settings=asdict(self._settings) | of_rewriter,
            defaults=defaults,
            content=[self.prepared.model_versions, metadata.version("wordfreq"), self.prepared.paragraphs],
            kinds=["causal", "prefix", "seq2seq"],
            generates=True,
        )

    def run(self, checkpoint: LoadedCheckpoint) -> Result:
        sources, rewrites, scores = self._rewrite_and_score(checkpoint)
        names = [name for name in scores[0] if name != "discriminator" or self._settings.discriminator_model]
        parts = {name: np.array([score[name] for score in scores]) for name in names}
        metrics: dict[str, float] = {
            "n_truncated": sum(a != b for a, b in zip(sources, self.prepared.paragraphs, strict=True))
        }
        for name, values in parts.items():
            error = values.std(ddof=1) / math.sqrt(len(values)) if len(values) > 1 else math.nan
            metrics |= {name: values.mean(), f"{name}_stderr": error}
        return Result(metrics, {"source": sources, "rewrite": rewrites, **parts})

    def _rewrite_and_score(
        self, checkpoint: LoadedCheckpoint
    ) -> tuple[list[str], list[str], list[dict[str, float]]]:
        """Each paragraph as the model was shown it, its rewrite, and the parts of its reward."""
        from stepgrid.measures.simplification._reward import Reward
        from stepgrid.measures.simplification._rewriter import Rewriter

        instruction = self._instruction
        if instruction is None:
            instruction = getattr(checkpoint.config, "simplify_instruction", "")
        rewriter = Rewriter(checkpoint.model, checkpoint.tokenizer, instruction, self._max_tokens)
        rewards, device = self.prepared.rewards, checkpoint.device
        if device not in rewards:
            rewards[device] = Reward(self._settings, self.prepared.model_versions, device)
        size = min(_AT_ONCE, checkpoint.batch_size or _AT_ONCE)
        sources, rewrites, scores = list(map(rewriter.shortened, self.prepared.paragraphs)), [], []
        for first in range(0, len(sources), size):
            checkpoint.check_cancelled()
            batch = sources[first : first + size]
            written = list(map(rewriter.text, rewriter.write([rewriter.source(text) for text in batch])))
            rewrites += written
            scores += rewards[device](list(zip(batch, written, strict=True)))
        return sources, rewrites, scores


def _located(name: str | os.PathLike[str] | None) -> str | None:
    """A folder's whole path, since a worker may start elsewhere."""
    if name is None:
        return None
    path = Path(name).expanduser()
    return name if isinstance(name, str) and not path.is_dir() else str(path.absolute())
