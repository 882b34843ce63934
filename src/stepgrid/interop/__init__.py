"""Other tools' files, in and out: lm-eval's results, training logs, exports, and lm-checkpoints' tree."""

from stepgrid.interop._export import FORMATS, export, send
from stepgrid.interop._import_logs import add_logs, import_logs
from stepgrid.interop._import_results import import_into, read_harness
from stepgrid.interop._lm_checkpoints import Tree
from stepgrid.interop._log_files import is_log_file
