"""Measures of a checkpoint's tokenizer, which load no weights."""
