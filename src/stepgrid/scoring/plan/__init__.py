"""Laying requests out as rows for a model. It needs no torch, and depends on no weights."""

from stepgrid.scoring.plan._edit import PLACES, Edit
from stepgrid.scoring.plan._packing import PackingLimits, TreePlan, pack
from stepgrid.scoring.plan._row_plan import (
    SAMPLING_METHOD,
    Bools,
    Floats,
    Ints,
    MaskedRequest,
    Request,
    RowPlan,
    Targets,
    TokenLogprobs,
    cells_of,
    flatten,
    offsets_of,
    places_in_runs,
)
from stepgrid.scoring.plan._windows import Window, windows_of_requests
