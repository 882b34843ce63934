"""Following a run while it trains."""

from stepgrid.sweep.watch._watch import Watch, watch
