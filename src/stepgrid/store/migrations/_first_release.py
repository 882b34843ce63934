"""What is particular to cells of the first release: how their keys were made, and which faults they met."""

from collections.abc import Callable, Sequence
from typing import Any

# The first release hashed each built-in's settings and content in a layout of its own. While a built-in
# is at version 1 it keeps that layout, so that results stored by that release stay finished. The table is
# by class name, so renaming one of these classes must rename its entry too.
KEY_LAYOUTS: dict[str, Callable[[Any, Any], Sequence[Any]]] = {
    **dict.fromkeys(
        ["Pairs", "Choices", "Condition"], lambda settings, content: ("choices", settings, content)
    ),
    **dict.fromkeys(
        ["TextLoss", "TokenLoss", "SpanLoss", "TargetLoss"], lambda settings, content: (settings, content)
    ),
    "Surprisal": lambda settings, content: ("surprisal", settings, *content),
    "WeightStats": lambda settings, _: ("weights", settings),
    "Simplification": lambda settings, content: ("simplification", settings | content[0], *content[1:]),
    "Morphemes": lambda settings, content: ("_morphemes", settings, content),
    "WordBoundaries": lambda settings, content: ("_boundaries", settings, content),
    "WordAcquisition": lambda settings, content: ("_acquisition", settings, content),
    "VocabularyOverlap": lambda settings, content: ("_overlap", settings, content),
    **dict.fromkeys(["HarnessTask", "HarnessGroup"], lambda settings, content: (settings, *content)),
    "Function": lambda settings, content: (content[0], settings, *content[1:]),
}
# Their scores depended on padding, or on tokens that they should not have seen.
_MISSCORED_TYPES = {
    *("axk2", "cpmant", "deepseek_v32", "deepseek_v4", "doge", "glm_moe_dsa", "hy_v4"),
    *("big_bird", "convbert", "fnet", "funnel", "mobilebert", "nystromformer", "reformer", "yoso"),
}
# Their scoring was not packed, but they are known to have generated the same text in any batch.
_PADDED_EXACTLY = {"bloom", "gpt_neo", "mpt", "mt5", "t5", "umt5"}


def needs_correction(corrections: frozenset[str], traits: dict[str, Any], method: str, path: str) -> bool:
    """Whether a cell from before the corrections may be wrong. `method` and `path` say how it was scored."""
    if corrections & {"graders", "generation options"} or any(traits.get(name) for name in corrections):
        return True
    model_type = traits.get("model type")
    padded_exactly = model_type in (None, *_PADDED_EXACTLY) or (path == "packed" and model_type != "git")
    if "generation" in corrections and not padded_exactly:
        return True
    return bool(method) and model_type in _MISSCORED_TYPES
