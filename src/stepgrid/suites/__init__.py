"""The table of public suites. Internal: users reach it through `stepgrid.suite`."""
