"""lm-eval's tasks as measures. Its own code defines their prompts, filters and metrics."""

from typing import TYPE_CHECKING

from stepgrid._support import lazy_exports
from stepgrid.harness._options import HarnessOptions

if TYPE_CHECKING:
    from stepgrid.harness._catalogue import Catalogue
    from stepgrid.harness._requests import Harness, HarnessRequest

__getattr__ = lazy_exports(__name__)
