"""A table that is given as a task with no measure around it."""

from stepgrid._support import listing
from stepgrid.corpora import plain_name, read_table, table_source
from stepgrid.errors import InputError
from stepgrid.measures.stimuli._base import Source
from stepgrid.measures.stimuli._choices import Choices
from stepgrid.measures.stimuli._pairs import Pairs


def pairs_or_choices(path: Source, by: str | None = None, encoding: str | None = None) -> Pairs | Choices:
    """Whichever the table's columns say that it is."""
    source = table_source(path)
    pairs, choices = Pairs(source, by=by, encoding=encoding), Choices(source, by=by, encoding=encoding)
    table = read_table(source, lambda names: pairs._is_header(names) or choices._is_header(names), encoding)
    names = {*map(plain_name, table.header)}
    if pairs._is_header(names) == choices._is_header(names):
        raise InputError(
            f"Cannot tell what {table.name} holds from its columns: {listing(table.header, 12)}. Name them "
            "with Pairs(path, good=, bad=) or Choices(path, question=, choices=, answer=). If it has no "
            "header, use Pairs(path, first=) or Choices(path, header=False). The flags are --good, --first, "
            "--no-header and so on."
        )
    return pairs if pairs._is_header(names) else choices
