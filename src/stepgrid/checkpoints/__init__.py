"""Grids of checkpoints, and fetching and loading their weights. Import the grids from `stepgrid`."""
