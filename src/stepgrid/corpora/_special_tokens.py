"""The special tokens that a tokenizer puts around a text."""

from typing import Any


def tokens_around(tokenizer: Any) -> tuple[list[int], list[int]]:
    """The ids that come before the text's own, and those that come after."""
    bare, marked = (tokenizer("a", add_special_tokens=add)["input_ids"] for add in (False, True))
    starts = (start for start in range(len(marked)) if marked[start : start + len(bare)] == bare)
    start = next(starts, None) if bare else None
    return ([], []) if start is None else (marked[:start], marked[start + len(bare) :])
