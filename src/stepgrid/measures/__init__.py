"""What to ask of a checkpoint."""
