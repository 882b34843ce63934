"""Bytes to text and JSON, however the file was saved, within stated limits."""

import codecs
import json
import os
import re
from pathlib import Path
from typing import Any

from stepgrid._support import in_bytes
from stepgrid.errors import InputError, NotFoundError

MOST_BYTES = 10**9
MOST_NESTING = 64

# UTF-32's little-endian mark begins with UTF-16's.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_UTF8_SEQUENCE = re.compile(rb"[\xc2\xc3][\xa0-\xbf]|\xe2\x80[\x90-\xa6]")


def existing(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"Expected the path of a file, not {path!r:.80}.")
    if not (found := Path(path).expanduser()).exists():
        raise NotFoundError(f"{path} does not exist. Check the path.")
    return found.absolute()


def check_size(name: object, size: int) -> None:
    if size > MOST_BYTES:
        raise InputError(
            f"{name} holds {in_bytes(size)}, and the limit is {in_bytes(MOST_BYTES)}. "
            "Use a part of it; a corpus this large is best tokenised and given to TokenLoss."
        )


def read_text(path: Path) -> str:
    """UTF-8, UTF-16, UTF-32 or Windows-1252, with no byte-order mark and every line ending in \\n."""
    if not path.is_file():
        raise InputError(f"{path} is not a file.")
    check_size(path, path.stat().st_size)
    data = path.read_bytes()
    encoding = next((name for mark, name in _MARKS.items() if data.startswith(mark)), None)
    start = data[:4096]
    if not encoding and start.count(0) > len(start) // 4:
        encoding = "utf-16-be" if start[::2].count(0) > start[1::2].count(0) else "utf-16-le"
    try:
        text = data.decode(encoding or "utf-8")
    except UnicodeDecodeError as error:
        # Windows-1252 would read almost anything, so it is tried only with no sign of another.
        unlikely = encoding or _UTF8_SEQUENCE.search(data) or re.search(rb"[\xc0-\xff]{4}", data)
        text = "\0" if unlikely else data.decode("cp1252", errors="replace").replace("\ufffd", "\0")
        if "\0" in text:
            line = data.count(b"\n", 0, error.start) + 1
            raise InputError(
                f"{path}, line {line}, is in an unknown encoding or mixes two. Save it as UTF-8."
            ) from None
    if "\0" in text:
        raise InputError(f"{path} is not text: it holds NUL bytes. Save it as UTF-8 text.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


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


def json_lines(path: Path) -> list[tuple[int, Any]]:
    """Each line that is not blank, with its number."""
    lines = enumerate(read_text(path).split("\n"), start=1)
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
