"""A bisection of a curve whose values are all known."""

import numpy as np

from stepgrid.sweep._bisection import Bisection


def bisect(curve, level):
    def is_past(values):
        return level.against(values, np.full(len(values), np.nan))[1]

    search = Bisection(len(curve))
    while places := search.ends() or [search.next_place(is_past)]:
        if places == [None]:
            break
        for place in places:
            search.record(place, curve[place])
    return search, search.bracket(is_past), search.dissenting(is_past)
