"""Token ids in, log-probabilities out. Internal: nothing here knows of tasks, files or Dask."""
