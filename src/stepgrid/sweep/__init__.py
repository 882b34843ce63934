"""The bag, clusters, progress and `evaluate`: the only place that schedules. Import from `stepgrid`."""
