"""Writes the multitask examples of docs/span-corruption.md to the JSON Lines file that is named."""

import sys

import pandas as pd

from common import DATASETS

science = pd.read_parquet(DATASETS / "allenai/ai2_arc/ARC-Easy/test.parquet")
blanks = pd.read_parquet(DATASETS / "allenai/winogrande/winogrande_xl/validation.parquet")
examples = [
    (f"Question: {row.question}\nChoices: {'; '.join(row.choices['text'])}\nAnswer:", text)
    for row in science.itertuples()
    for label, text in zip(row.choices["label"], row.choices["text"], strict=True)
    if label == row.answerKey
] + [
    (f"{row.sentence}\nIs the blank {row.option1} or {row.option2}?", getattr(row, f"option{row.answer}"))
    for row in blanks.itertuples()
]
table = pd.DataFrame(examples, columns=["input", "target"]).sample(frac=1, random_state=0)
table.to_json(sys.argv[1], orient="records", lines=True)
