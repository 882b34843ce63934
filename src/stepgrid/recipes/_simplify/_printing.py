"""A rewrite as people read it: its edits, and what it scored."""

from collections.abc import Mapping
from difflib import SequenceMatcher

from stepgrid._support import printable


def edits(source: str, rewrite: str) -> str:
    """In the notation of `git diff --word-diff`."""
    old, new, shown = source.split(), rewrite.split(), []
    for kind, old_start, old_stop, new_start, new_stop in SequenceMatcher(
        None, old, new, False
    ).get_opcodes():
        removed, added = " ".join(old[old_start:old_stop]), " ".join(new[new_start:new_stop])
        shown.append(
            added if kind == "equal" else (removed and f"[-{removed}-]") + (added and f"{{+{added}+}}")
        )
    return " ".join(shown)


def describe(
    step: int, source: str, rewrite: str, scores: Mapping[str, float], seconds: Mapping[str, float]
) -> str:
    return "\n".join(
        [
            f"Step {step}, the best sample:",
            f"  {printable(edits(source, rewrite))}",
            "  " + ", ".join(f"{name} {value:.2f}" for name, value in scores.items()),
            "  seconds: "
            + ", ".join(f"{name} {value:.1f}" for name, value in seconds.items() if value >= 0.05),
        ]
    )
