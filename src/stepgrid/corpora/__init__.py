"""Reading users' tables, text and token files, and cutting them into windows and corrupted spans."""

from stepgrid.corpora._cells import MISSING, Unreadable, refuse_unclear_numbers
from stepgrid.corpora._conllu import CONLLU_SUFFIXES, read_conllu
from stepgrid.corpora._decoding import checked_encoding, existing, parse_json, read_text, stem_of, suffix_of
from stepgrid.corpora._documents import lines_of, read_documents, word_spans
from stepgrid.corpora._examples import Examples, locate_examples, read_examples, tokens_around
from stepgrid.corpora._spans import Lengths, Markers, corrupt, shuffled, tokenised
from stepgrid.corpora._table import Table, field_of, plain_name
from stepgrid.corpora._table_formats import TABLE_SUFFIXES, Source, is_frame, read_table, table_source
from stepgrid.corpora._tokens import FLAT_TYPES, Documents, is_token_file, open_tokens
from stepgrid.corpora._windows import Windows, cut_windows, require_windows, window_count
