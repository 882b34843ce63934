"""Which of a checkpoint's files loading needs. Branches also hold optimizer states and spare formats."""

import fnmatch
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

ReadJson = Callable[[str], Mapping[str, Any] | None]  # Gives the content of one of the checkpoint's files.

NAMED_TEMPLATES = "additional_chat_templates"  # A folder.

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
_WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin", "adapter_model.safetensors", "adapter_model.bin")


def _matching(names: Collection[str], patterns: Collection[str]) -> list[str]:
    return sorted(name for name in filter(_any_of(tuple(patterns)).match, names) if "/" not in name)


@cache
def _any_of(patterns: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, patterns)))


def tokenizer_files(names: Collection[str]) -> list[str]:
    templates = sorted(name for name in names if re.fullmatch(rf"{NAMED_TEMPLATES}/[^/]+\.jinja", name))
    return _matching(names, _TOKENIZER) + templates


def has_tokenizer(names: Collection[str]) -> bool:
    """Byte-level tokenizers have a config and no vocabulary."""
    return bool(_matching(names, (*_VOCABULARIES, "tokenizer_config.json")))


def has_config(names: Collection[str]) -> bool:
    return "config.json" in names or "adapter_config.json" in names


def has_weights(names: Collection[str]) -> bool:
    """An index counts only beside some file that could be one of its shards."""
    return any(
        single in names or (f"{single}.index.json" in names and _matching(names, [f"*{Path(single).suffix}"]))
        for single in _WEIGHT_FILES
    )


def weight_sets(names: Collection[str], read_json: ReadJson) -> Iterator[list[str]]:
    """Each form in which the weights are present: a single file, or the shards that an index names."""
    return (files for _, files in _forms(names, read_json))


def weight_files(names: Collection[str], read_json: ReadJson) -> list[str]:
    """Those that transformers loads. Some of an index's may be missing."""
    return next(weight_sets(names, read_json), [])


def needed_files(
    names: Collection[str], *, weights: bool, code: bool, read_json: ReadJson = lambda name: None
) -> list[str]:
    """Small files come first, so that wherever the weights are, the rest is too."""
    files = sorted([*_matching(names, (*_CONFIGS, *(["*.py"] if code else []))), *tokenizer_files(names)])
    index, loaded = next(_forms(names, read_json), ([], [])) if weights else ([], [])
    return [*files, *index, *loaded]


def _forms(names: Collection[str], read_json: ReadJson) -> Iterator[tuple[list[str], list[str]]]:
    """The index, if it has one, and the files of each."""
    for single in _WEIGHT_FILES:
        if single in names:
            yield [], [single]
        index = f"{single}.index.json"
        if index in names and (shards := _shards_in(read_json(index) or {})):
            yield [index], shards


def _shards_in(index: Mapping[str, Any]) -> list[str]:
    """None that lies outside the checkpoint's folder."""
    weight_map = index.get("weight_map")
    names = set(map(str, weight_map.values())) if isinstance(weight_map, dict) else set()
    is_outside = any(Path(name).is_absolute() or ".." in Path(name).parts for name in names)
    return [] if is_outside else sorted(names)
