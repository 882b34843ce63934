"""A corpus as a list of documents."""

from collections.abc import Sequence
from pathlib import Path

from stepgrid._support import listing
from stepgrid.corpora._decoding import check_size, json_lines, read_text
from stepgrid.errors import InputError

_JSON_LINES = (".jsonl", ".ndjson")
_IN_FOLDERS = (".txt", ".text", ".md", *_JSON_LINES)
_NOT_PROSE = (".csv", ".tsv", ".json", ".parquet", ".xlsx", ".bin", ".idx")


def read_documents(path: Path, field: str = "text", encoding: str | None = None) -> list[str]:
    """A text file is one document, and each line of JSON Lines is one. Blank ones are left out."""
    files = [path]
    if path.is_dir():
        visible = (
            p for p in path.rglob("*") if not any(n.startswith(".") for n in p.relative_to(path).parts)
        )
        files = sorted(p for p in visible if p.suffix.lower() in _IN_FOLDERS and p.is_file())
        check_size(path, sum(file.stat().st_size for file in files))
    elif path.suffix.lower() in _NOT_PROSE:
        raise InputError(
            f"{path} is not a corpus of text. Give a text file, JSON Lines, or a folder of those."
        )
    documents = [text for file in files for text in _documents_in(file, field, encoding) if text.strip()]
    if not documents:
        kinds = f" in files ending in {listing(_IN_FOLDERS)}" if path.is_dir() else ""
        raise InputError(f"{path} holds no text{kinds}.")
    return documents


def _documents_in(file: Path, field: str, encoding: str | None) -> list[str]:
    content = read_text(file, encoding)
    if file.suffix.lower() not in _JSON_LINES:
        return [content]
    documents = []
    for line, row in json_lines(content, file):
        keys = list(row) if isinstance(row, dict) else []
        key = field if field in keys else next((k for k in keys if k.strip().lower() == field.lower()), None)
        text = row if isinstance(row, str) else key and row[key]
        if not isinstance(text, str):
            raise InputError(
                f"{file}, line {line}, has no text under {field!r}. Its keys are {listing(keys) or 'none'}: "
                "name the right one with field=."
            )
        documents.append(whole_characters(text, f"{file}, line {line},"))
    return documents


def whole_characters(text: str, where: str) -> str:
    """JSON can spell half of a surrogate pair, which no tokenizer takes."""
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError:
            raise InputError(f"{where} holds half of a Unicode character. Mend the text.") from None
    return text


def lines_of(documents: Sequence[str]) -> list[str]:
    """The documents' lines that are not blank, with no space around them."""
    return [line for document in documents for line in map(str.strip, document.split("\n")) if line]
