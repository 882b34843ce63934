"""What a recipe refuses before it trains."""

import math
import sys

import pytest


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        *(
            (name, {"corpus": "empty.txt"}, "holds no text")
            for name in ("GrowingTokens", "SpanCorruption", "Simplify")
        ),
        ("Multitask", {"examples": "empty.csv"}, "no rows"),
        ("GrowingTokens", {"corpus": "title.txt", "drop_titles": True}, "holds no text once"),
        ("GrowingTokens", {"sequence_length": 10_000}, "too few for one row"),
        ("GrowingTokens", {"width": 15}, "multiple of heads"),
        ("GrowingTokens", {"vocabulary": "grow"}, "Choose from grown"),
        ("GrowingTokens", {"vocabulary": "characters", "merges": 5}, "merges has no effect"),
        ("GrowingTokens", {"warmup_steps": 3}, "whole round"),
        ("GrowingTokens", {"steps": 3}, "would never grow"),
        ("GrowingTokens", {"corpus": "."}, "lies inside the corpus"),
        ("Multitask", {"warmup_steps": 8}, "leaves none"),
        ("SpanCorruption", {"sequence_length": 12}, "too short for one span"),
        ("SpanCorruption", {"sequence_length": 200}, "at most 128"),
        ("SpanCorruption", {"sentinels": 1}, "2 spans"),
        ("SpanCorruption", {"corpus": "title.txt", "split": (1, 0, 0)}, "too few for one window"),
        ("SpanCorruption", {"model": "masked"}, "needs a causal or prefix model"),
        ("SpanCorruption", {"corpus": "large.bin"}, "token id 600"),
        ("Multitask", {"sequence_length": 5}, "Every training example is too long"),
        ("Multitask", {"split": (0, 1, 1)}, "nothing to train on"),
        ("Multitask", {"learning_rate": math.nan}, "learning_rate must be a number"),
        ("Multitask", {"save_steps": "log"}, "unless it is 'log:N'"),
        ("Multitask", {"steps": None}, "steps must be"),
        ("Simplify", {"k": 1}, "2 or more"),
        ("Simplify", {"max_tokens": 90}, "Lower max_tokens"),
        ("Simplify", {"model": "masked"}, "can generate"),
        ("Simplify", {"fluency_model": "masked"}, "must be a causal"),
        ("Simplify", {"entity_model": "masked"}, "must be a token classifier"),
        ("Simplify", {"exempt_entities": ["PERSON"]}, "Choose from NUMBER, PER"),
        ("Simplify", {"total": "product", "guardrail_weight": 2}, "no weights"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(
    kitchen, tmp_path, monkeypatch, refused, name, changes, message
):
    monkeypatch.chdir(tmp_path)
    for file, text in {"empty.txt": " \n", "empty.csv": "input,target\n", "title.txt": " = A = "}.items():
        (tmp_path / file).write_text(text)
    (tmp_path / "large.bin").write_bytes(
        (600).to_bytes(2, "little") * 500
    )  # known to the model, not its tokenizer
    (tmp_path / "masked").symlink_to(kitchen.folder / "masked")
    with refused(message):
        kitchen.train(name, "run", **changes)
    assert not (tmp_path / "run").exists()


def test_a_missing_extra_is_named(kitchen, tmp_path, monkeypatch, refused):
    monkeypatch.setitem(sys.modules, "unidecode", None)
    with refused(r"needs unidecode.*stepgrid\[recipes\]", RuntimeError):
        kitchen.train("GrowingTokens", tmp_path)
