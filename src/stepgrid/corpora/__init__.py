"""Reading users' tables, text and token files, and cutting them into windows and corrupted spans."""

from stepgrid.corpora._cells import Unreadable
from stepgrid.corpora._compression import format_of, stem_of
from stepgrid.corpora._conllu import CONLLU_SUFFIXES, read_conllu
from stepgrid.corpora._decoding import checked_encoding, existing, parse_json, read_text
from stepgrid.corpora._documents import lines_of, read_documents
from stepgrid.corpora._examples import Examples, locate_examples, read_examples
from stepgrid.corpora._spans import Lengths, Markers, corrupt, shuffled, tokenised
from stepgrid.corpora._special_tokens import tokens_around
from stepgrid.corpora._table import Table, field_of, plain_name
from stepgrid.corpora._tables import TABLE_SUFFIXES, Source, is_frame, read_table, table_source
from stepgrid.corpora._tokens import FLAT_TYPES, Documents, is_token_file, open_tokens
from stepgrid.corpora._windows import Windows, cut_windows, require_windows, window_count
from stepgrid.corpora._words import word_spans

__all__ = [
    "CONLLU_SUFFIXES",
    "FLAT_TYPES",
    "TABLE_SUFFIXES",
    "Documents",
    "Examples",
    "Lengths",
    "Markers",
    "Source",
    "Table",
    "Unreadable",
    "Windows",
    "checked_encoding",
    "corrupt",
    "cut_windows",
    "existing",
    "field_of",
    "format_of",
    "is_frame",
    "is_token_file",
    "lines_of",
    "locate_examples",
    "open_tokens",
    "parse_json",
    "plain_name",
    "read_conllu",
    "read_documents",
    "read_examples",
    "read_table",
    "read_text",
    "require_windows",
    "shuffled",
    "stem_of",
    "table_source",
    "tokenised",
    "tokens_around",
    "window_count",
    "word_spans",
]
