"""Records, the store, the Dataset and item tables. Import the functions from `stepgrid`."""
