"""Faults of the first release that gave a wrong number for some checkpoints and the right one for others.

A change of key would compute every cell again. Instead, each cell records the rules that it was computed
under. One from before these corrections is computed again only if a fault could have touched both its task
and its checkpoint.
"""

import json
import re
from functools import cached_property
from typing import Any

from stepgrid import scoring, weights
from stepgrid.corpora import tokens_around
from stepgrid.measures._measure import Description, Measure

_EMBEDDINGS = re.compile(r"embed|lm_head|wte|shared|\.decoder\.(lora|base_layer)|output_projection")
# Their scores depended on padding, or on tokens that they should not have seen.
_MISSCORED_TYPES = {
    *("axk2", "cpmant", "deepseek_v32", "deepseek_v4", "doge", "glm_moe_dsa", "hy_v4"),
    *("big_bird", "convbert", "fnet", "funnel", "mobilebert", "nystromformer", "reformer", "yoso"),
}
# Their scoring was not packed, but they are known to have generated the same text in any batch.
_PADDED_EXACTLY = {"bloom", "gpt_neo", "mpt", "mt5", "t5", "umt5"}


def corrections_for(measure: Measure, description: Description) -> frozenset[str]:
    """The faults that could have touched a task. A built-in may know of more in its `_corrections` method."""
    names = set(measure._corrections()) if hasattr(measure, "_corrections") else set()
    if description.needs_weights:
        names.add("adapter")
    return frozenset(names)


class CheckpointTraits:
    """What a checkpoint's small files say of the faults that it was open to."""

    def __init__(self, fetched: "weights.Fetched") -> None:
        self._fetched = fetched

    def all(self) -> dict[str, Any]:
        return {
            "appended tokens": self._appends_tokens(),
            "adapter": self._adapts_tied_embeddings(),
            "generation": self._generation_sees_padding(),
            "model type": self._config.model_type,
        }

    @cached_property
    def _config(self) -> Any:
        return weights.load_config(self._fetched)

    def _appends_tokens(self) -> bool:
        is_decoder = weights.kind_of(self._config) in ("causal", "prefix")
        return (
            is_decoder
            and weights.can_tokenize(self._fetched)
            and bool(tokens_around(weights.load_tokenizer(self._fetched))[1])
        )

    def _adapts_tied_embeddings(self) -> bool:
        if not self._fetched.location.base or not getattr(self._config, "tie_word_embeddings", True):
            return False
        names = weights.read_adapter(self._fetched.parts["model"].folder)
        return any(map(_EMBEDDINGS.search, names))

    def _generation_sees_padding(self) -> bool:
        folder = (self._fetched.parts.get("base") or self._fetched.parts["model"]).folder
        if (file := folder / "generation_config.json").is_file():
            options = json.loads(file.read_bytes())
        else:  # Older configs hold these options themselves.
            stated = (
                json.loads((folder / "config.json").read_bytes())
                if (folder / "config.json").is_file()
                else {}
            )
            options = {
                name: stated.get(name) for name in ("min_length", "no_repeat_ngram_size", "bad_words_ids")
            }
        return scoring.options_see_padding(options, {})


def needs_correction(corrections: frozenset[str], traits: dict[str, Any], method: str, path: str) -> bool:
    """Whether a cell from before the corrections may be wrong. `method` and `path` say how it was scored."""
    if corrections & {"graders", "generation options"} or any(traits.get(name) for name in corrections):
        return True
    model_type = traits.get("model type")
    padded_exactly = model_type in (None, *_PADDED_EXACTLY) or (path == "packed" and model_type != "git")
    if "generation" in corrections and not padded_exactly:
        return True
    return bool(method) and model_type in _MISSCORED_TYPES
