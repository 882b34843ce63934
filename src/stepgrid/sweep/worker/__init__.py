"""What happens to one checkpoint, in this process or on a Dask worker. Start at `run_job`."""

from stepgrid.sweep.worker._activity import Activity, SlowCells
from stepgrid.sweep.worker._inputs import Inputs, fetch_inputs
from stepgrid.sweep.worker._job import partition, run_job
from stepgrid.sweep.worker._state import WorkerState, check_nesting, current_worker_state, is_inside_task
