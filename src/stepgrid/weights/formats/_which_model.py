"""Finding the model among all that a trainer saved, which it keeps under a name of its own choosing."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from stepgrid._support import listing
from stepgrid.errors import InputError

# A model may have a part of its own called `module`, so that counts only at the very start.
_AT_START = re.compile(r"^(?:module\.|_orig_mod\.)+")
_ANYWHERE = re.compile(r"(?:_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)\.")
_NOT_WEIGHTS = re.compile(r"(optim|(lr_)?scheduler|dataloader|train_state)\w*\.")
_PEFTS_PREFIX = "base_model.model."


def unwrapped(name: str) -> str:
    return _ANYWHERE.sub("", _AT_START.sub("", name))


def renamings(names: Iterable[str]) -> dict[str, str]:
    """For transformers' `key_mapping`: each start of a name, up to its last mark, and what replaces it."""
    ends = {name: [m.end() for mark in (_AT_START, _ANYWHERE) for m in mark.finditer(name)] for name in names}
    starts = sorted({name[: max(places)] for name, places in ends.items()}, key=len, reverse=True)
    return {f"^{re.escape(start)}": unwrapped(start) for start in starts}


def keys_of_model(
    source: Path,
    shapes: Mapping[str, tuple[int, ...]],
    expected: Collection[str],
    vocabulary: int | None,
    model_key: str | None,
) -> dict[str, str]:
    """The key under which each weight is stored. `expected` are names that the model's weights have."""
    keys = {unwrapped(key): key for key in shapes if not _NOT_WEIGHTS.match(key)}
    prefixes = _prefixes_of_models(keys, expected)
    if not prefixes:
        raise InputError(
            f"The weights in {source} are called {listing(sorted(keys), 3) or 'nothing'}, but transformers "
            f"calls those of its config {listing(sorted(expected), 3)}. Check the config or, if the model "
            "is not one of transformers', give a load function."
        )
    if model_key is None:
        embeddings = [name for name, key in keys.items() if shapes[key][:-1] == (vocabulary,)]
        prefix = _only_model(source, prefixes, embeddings)
    else:
        prefix = _named_model(source, prefixes, model_key)

    inner = tuple(other for other in prefixes if other != prefix and other.startswith(prefix))
    keys = {name: key for name, key in keys.items() if name.startswith(prefix) and not name.startswith(inner)}
    if any(".base_layer." in name for name in keys):
        raise InputError(
            f"The model in {source} has PEFT's adapters, whose scale is not saved with it. Give a load "
            "function that builds the adapted model, or save the adapter with save_pretrained."
        )
    return {name.removeprefix(prefix): key for name, key in keys.items()}


def _prefixes_of_models(names: Collection[str], expected: Collection[str]) -> list[str]:
    """Wherever at least half of the expected names are found."""
    without_adapters = (name.replace(".base_layer.", ".") for name in names)
    found = Counter(
        name[: start.end()]
        for name in without_adapters
        for start in re.finditer(r"^|\.", name)
        if name[start.end() :] in expected
    )
    return [prefix for prefix, count in found.items() if 2 * count >= len(expected)]


def _only_model(source: Path, prefixes: list[str], embeddings: list[str]) -> str:
    """A model under other names than transformers' is known by its matrix with a row for each token."""
    others = [name.partition(".")[0] for name in embeddings if not name.startswith(tuple(prefixes))]
    if len(prefixes) > 1 or others:
        keys = dict.fromkeys([*map(_as_key, prefixes), *others])
        raise InputError(
            f"{source} holds several models, under {listing(map(repr, keys))}. Say which is to be scored, "
            f"as in model_key={next(iter(keys))!r} (--model-key)."
        )
    return prefixes[0]


def _named_model(source: Path, prefixes: list[str], model_key: str) -> str:
    by_key = {_as_key(prefix): prefix for prefix in prefixes}
    if model_key not in by_key:
        raise InputError(
            f"{source} has no model under {model_key!r} whose weights fit the config. Give model_key as one "
            f"of {listing(map(repr, by_key))}, or give another config or a load function."
        )
    return by_key[model_key]


def _as_key(prefix: str) -> str:
    """A full stop stands for a model that is under no name."""
    return prefix.removesuffix(_PEFTS_PREFIX).removesuffix(".") or "."
