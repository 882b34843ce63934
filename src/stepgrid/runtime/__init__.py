"""The one owner of a loaded model, of how it is run, and of all that is shared between cells.

A worker has one `Runtime` for each sweep, and a `SharedModel` for each checkpoint that it holds.
"""

from stepgrid.runtime._access import Access, Loan, Workbench
from stepgrid.runtime._copies import copy_of_data, copy_with_own_data, generators_put_back
from stepgrid.runtime._large_models import check_before_download, may_be_too_large
from stepgrid.runtime._library_code import LibraryCode, refusing_patches
from stepgrid.runtime._runtime import BACKENDS, RecentPlans, RunOptions, Runtime, TokenizerCache, remembered
from stepgrid.runtime._shared_model import SharedModel
from stepgrid.runtime._transformed_model import TransformedModel
