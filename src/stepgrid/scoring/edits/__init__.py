"""Reading and editing the residual stream, heads, attention and MLPs of any architecture."""

from stepgrid.scoring.edits._editor import Editor, require_token_by_token
from stepgrid.scoring.edits._in_turn import EditsInTurn
from stepgrid.scoring.edits._places import Places
from stepgrid.scoring.edits._traces import Trace, traces
