"""Which checkpoints exist: grids, selection, the layouts of runs, versions and auditing."""

from stepgrid.checkpoints._audit import audit
from stepgrid.checkpoints._chains import Chain, parents_named_in, simple_values
from stepgrid.checkpoints._checkpoint import Checkpoint
from stepgrid.checkpoints._given_transforms import (
    HAS_EDITS,
    GivenTransform,
    name_of,
    refuse_unapplied,
    with_keys,
)
from stepgrid.checkpoints._grid import Checkpoints, specs_of
from stepgrid.checkpoints._hub_grid import HubCheckpoints
from stepgrid.checkpoints._layouts import is_lightnings_last, is_marked_as_whole, is_recent
from stepgrid.checkpoints._live_runs import LiveRuns, Values
from stepgrid.checkpoints._local_grid import LocalCheckpoints
from stepgrid.checkpoints._local_specs import fetch_named
from stepgrid.checkpoints._spec import CheckpointSpec, Derivation, intact_specs
from stepgrid.checkpoints._steps import step_in_name
from stepgrid.checkpoints._suites import MultiBERTCheckpoints, PythiaCheckpoints, suite, suite_names
from stepgrid.checkpoints._trainer_files import have_forked, steps_between_saves
from stepgrid.checkpoints._versions import changed_weights, current_versions
