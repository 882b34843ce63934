"""Guessing each row's next tokens from its own earlier text. One forward pass then checks them all."""

import numpy as np

from stepgrid.scoring._plan import Ints, places_in_runs

_MATCH = 4  # Tokens that must have occurred before.
SHORTEST_DRAFT, _LONGEST_DRAFT = 3, 31


def write_drafts(texts: Ints, rows: Ints, lengths: Ints, most: Ints) -> Ints:
    """After each row's text, put what followed the last time that it ended so. Gives the drafts' lengths."""
    own, n_places = texts[rows, : lengths.max()], lengths.max() - _MATCH
    if n_places <= 0:
        return np.zeros_like(rows)
    followers = np.arange(n_places) + _MATCH
    matches = followers < lengths[:, None]
    for back in range(1, _MATCH + 1):
        matches &= own[:, _MATCH - back : -back] == texts[rows, lengths - back][:, None]
    starts = np.where(matches, followers, 0).max(1)
    counts = np.where(starts > 0, most, 0)

    of_row, within = places_in_runs(counts)
    sources = starts[of_row] + within % (lengths - starts)[of_row]  # A loop is taken to go on.
    texts[rows[of_row], lengths[of_row] + within] = texts[rows[of_row], sources]
    return counts


def next_draft_lengths(allowed: Ints, drafted: Ints, written: Ints) -> Ints:
    """Drafts grow while they are right, since each wrong token costs as much as a right one."""
    if_right, if_wrong = np.minimum(2 * allowed + 1, _LONGEST_DRAFT), np.maximum(written, SHORTEST_DRAFT)
    return np.where(drafted == 0, allowed, np.where(written > drafted, if_right, if_wrong))
