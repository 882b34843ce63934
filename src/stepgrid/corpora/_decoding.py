"""Bytes to text and JSON, however the file was saved, within stated limits."""

import json
import os
import re
from pathlib import Path
from typing import Any

import charset_normalizer

from stepgrid._support import warn
from stepgrid.corpora._compression import read_bytes
from stepgrid.errors import InputError, NotFoundError

MOST_NESTING = 64

# With every encoding that it knows to choose from, the detector misreads many short files.
_DETECTED = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
_NAME_IT = "Save it as UTF-8, or name its encoding with encoding= (--encoding)."


def existing(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"Expected the path of a file, not {path!r:.80}.")
    if not (found := Path(path).expanduser()).exists():
        raise NotFoundError(f"{path} does not exist. Check the path.")
    return found.absolute()


def checked_encoding(encoding: str | None) -> str | None:
    """An `encoding` argument, which must be None or a name that Python knows."""
    if encoding is not None:
        try:
            "".encode(encoding)
        except (LookupError, TypeError):
            raise InputError(f"There is no encoding {encoding!r}. Give one such as 'cp1250'.") from None
    return encoding


def read_text(path: Path, encoding: str | None = None) -> str:
    """A file's text, with no byte-order mark and with every line ending in \\n."""
    text = _decode_as(path, encoding) if encoding else _decode_as_detected(path)
    if "\0" in text:
        raise InputError(f"{path} is not text: it holds NUL bytes. {_NAME_IT}")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _decode_as(path: Path, encoding: str) -> str:
    try:
        return read_bytes(path).decode(encoding).removeprefix("\ufeff")
    except UnicodeError as error:
        raise InputError(f"{path} is not in {encoding} ({error}). Check encoding=.") from None


def _decode_as_detected(path: Path) -> str:
    # The default threshold rejects tables and code as too messy to be text. A charset that the text
    # declares is ignored, since a corpus may quote any.
    match = charset_normalizer.from_bytes(
        read_bytes(path), cp_isolation=_DETECTED, threshold=0.5, preemptive_behaviour=False
    ).best()
    if match is None:
        raise InputError(f"{path} is not text, or is in an unknown encoding. {_NAME_IT}")
    text = str(match)
    if not match.bom and match.encoding not in ("ascii", "utf_8"):
        words = (word[0] for word in re.finditer(r"[^\s,;\"]+", text))
        example = next((word for word in words if not word.isascii()), text)
        warn(
            f"{path} was read as {match.encoding}, which gives {example[:30]!r}. If that is wrong, "
            "save it as UTF-8, or name its encoding with encoding= (--encoding)."
        )
    return text


def parse_json(text: str, where: str) -> Any:
    """Numbers are kept as written, so that a stimulus such as 1.50 stays what it is."""
    try:
        value = json.loads(
            text, parse_float=str, parse_int=str, parse_constant=_constant, object_pairs_hook=_unique
        )
        too_deep = text.count("[") + text.count("{") > MOST_NESTING and _deeper(value, MOST_NESTING)
    except RecursionError:
        too_deep = True
    except ValueError as error:
        raise InputError(f"{where} is not valid JSON: {error}.") from None
    if too_deep:
        raise InputError(f"{where} is nested more than {MOST_NESTING} deep. Flatten it.")
    return value


def json_lines(text: str, path: Path) -> list[tuple[int, Any]]:
    """The value on each line that is not blank, with the line's number."""
    lines = enumerate(text.split("\n"), start=1)
    return [(n, parse_json(line.lstrip("\ufeff"), f"{path}, line {n},")) for n, line in lines if line.strip()]


def _constant(name: str) -> str | None:
    return None if name == "NaN" else name  # Python writes a missing value as NaN


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(value := dict(pairs)) < len(pairs):
        keys = [key for key, _ in pairs]
        raise ValueError(f"the key {next(k for k in keys if keys.count(k) > 1)!r} occurs twice")
    return value


def _deeper(value: Any, depth: int) -> bool:
    if not isinstance(value, list | dict):
        return False
    items = value.values() if isinstance(value, dict) else value
    return depth == 0 or any(_deeper(item, depth - 1) for item in items)
