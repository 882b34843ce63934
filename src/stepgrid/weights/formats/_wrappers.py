"""The marks that torch.compile, DataParallel, FSDP and activation checkpointing leave in weights' names."""

import re
from collections.abc import Iterable

# A model may have a part of its own called `module`, so that counts only at the very start.
_AT_START = re.compile(r"^(?:module\.|_orig_mod\.)+")
_ANYWHERE = re.compile(r"(?:_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)\.")


def unwrapped(name: str) -> str:
    return _ANYWHERE.sub("", _AT_START.sub("", name))


def renamings(names: Iterable[str]) -> dict[str, str]:
    """For transformers' `key_mapping`: each start of a name, up to its last mark, and what replaces it."""
    ends = {name: [m.end() for mark in (_AT_START, _ANYWHERE) for m in mark.finditer(name)] for name in names}
    starts = sorted({name[: max(own)] for name, own in ends.items()}, key=len, reverse=True)
    return {f"^{re.escape(start)}": unwrapped(start) for start in starts}
