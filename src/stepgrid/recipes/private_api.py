"""What this package offers to the rest of stepgrid. None of it is public, and any of it may change."""

from stepgrid.recipes._option_fields import options_of

__all__ = ["options_of"]
