"""Training a GPT-2 whose vocabulary grows."""
