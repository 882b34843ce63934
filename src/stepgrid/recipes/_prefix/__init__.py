"""Turning a causal model into a prefix language model, and fine-tuning it."""
