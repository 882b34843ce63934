"""Which of a checkpoint's files loading needs. Branches also hold optimizer states and spare formats."""

import fnmatch
import re
from collections.abc import Collection
from functools import cache

_VOCABULARIES = ("tokenizer.json", "vocab.json", "vocab.txt", "*.model", "*.tiktoken")
_TOKENIZER = (
    *_VOCABULARIES,
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "merges.txt",
    "bpe.codes",
    "tekken.json",
    "*.spm",
    "chat_template.*",
)
_CONFIGS = ("config.json", "generation_config.json", "adapter_config.json")

# In transformers' order of preference.
_WEIGHT_FORMATS = (
    ("model", ".safetensors"),
    ("pytorch_model", ".bin"),
    ("adapter_model", ".safetensors"),
    ("adapter_model", ".bin"),
)


def _matching(names: Collection[str], patterns: Collection[str]) -> list[str]:
    return sorted(name for name in filter(_any_of(tuple(patterns)).match, names) if "/" not in name)


@cache
def _any_of(patterns: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, patterns)))


def tokenizer_files(names: Collection[str]) -> list[str]:
    return _matching(names, _TOKENIZER)


def has_tokenizer(names: Collection[str]) -> bool:
    """Byte-level tokenizers have a config and no vocabulary."""
    return bool(_matching(names, (*_VOCABULARIES, "tokenizer_config.json")))


def has_config(names: Collection[str]) -> bool:
    return "config.json" in names or "adapter_config.json" in names


def weight_sets(names: Collection[str]) -> list[list[str]]:
    """Each form in which the weights are present: a single file, or shards. The first is loaded."""
    sets = []
    for stem, suffix in _WEIGHT_FORMATS:
        sets.append(_matching(names, [stem + suffix]))
        if f"{stem}{suffix}.index.json" in names:
            sets.append(_matching(names, [f"{stem}[-_]*{suffix}"]))
    return [files for files in sets if files]


def weight_files(names: Collection[str]) -> list[str]:
    return next(iter(weight_sets(names)), [])


def needed_files(names: Collection[str], *, weights: bool, code: bool) -> list[str]:
    """Small files come first, so that wherever the weights are, the rest is too."""
    files = _matching(names, (*_CONFIGS, *_TOKENIZER, *(["*.py"] if code else [])))
    if weights:
        loaded = weight_files(names)
        for stem, suffix in _WEIGHT_FORMATS:
            if _matching(loaded, [f"{stem}[-_]*{suffix}"]):
                files.append(f"{stem}{suffix}.index.json")
        files += loaded
    return files
