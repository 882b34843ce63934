"""All that stepgrid knows of stores and keys from earlier releases."""

from stepgrid.store.migrations._first_release import KEY_LAYOUTS, needs_correction
from stepgrid.store.migrations._format_1 import (
    from_unchecked_parquet,
    pending_in_format_1,
    read_format_1_sweep,
    upgraded,
)
from stepgrid.store.migrations._format_2 import may_read, without_source
from stepgrid.store.migrations._second_release import may_be_wrong, warn_about_doubts
