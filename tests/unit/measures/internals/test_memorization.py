"""Memorization."""

import json

import numpy as np
import pytest
import torch

from stepgrid import LocalCheckpoints, evaluate, open_items
from stepgrid.corpora import Documents
from stepgrid.measures import Memorization

from support import tiny
from support.reference import token_logprobs


@torch.no_grad()
def greedy(model, ids, count):
    for _ in range(count):
        ids = [*ids, int(model(torch.tensor([ids])).logits[0, -1].argmax())]
    return ids


def items_of(grid, measure, out, **options):
    dataset = evaluate(grid[:1], measure, out, **options).squeeze()
    return dataset, open_items(out).compute().sort_values("doc_id")


@pytest.fixture(scope="module")
def planted(run):
    """The model's own continuations of 6 tokens, spoiled at token 0, 3 and 5, and then one left whole."""
    rows = np.array([greedy(run[0].model, list(range(first, first + 4)), 6) for first in (10, 20, 30, 40)])
    for row, place in enumerate([0, 3, 5]):
        rows[row, 4 + place] = (rows[row, 4 + place] + 1) % tiny.VOCABULARY
    return rows


def test_one_pass_gives_what_greedy_decoding_gives(run, planted, tmp_path, out):
    planted.astype("uint16").tofile(tmp_path / "train.bin")
    dataset, items = items_of(run, Memorization(tmp_path / "train.bin", prompt=4, continuation=6), out)
    assert items["matched_prefix"].tolist() == [0, 3, 5, 6]
    assert items["extractable"].tolist() == [0, 0, 0, 1]
    assert items["start"].tolist() == [0, 10, 20, 30]
    assert [dataset["extractable"], dataset["matched_prefix"]] == [0.25, 3.5]


def test_each_indexed_document_gives_its_start_and_short_ones_are_counted(run, planted, tmp_path, out):
    documents = Documents.of([[*planted[3], *planted[0]], [1, 2, 3], planted[1]])
    for name, content in documents.as_files("train").items():
        (tmp_path / name).write_bytes(content)
    dataset, items = items_of(run, Memorization(tmp_path / "train", prompt=4, continuation=6), out)
    assert items[["text_id", "matched_prefix"]].to_numpy().tolist() == [[0, 6], [2, 3]]
    assert dataset["n_too_short"] == 1


@pytest.mark.parametrize(
    ("name", "stride", "starts"),
    [("a.jsonl", None, [0]), ("a.txt", None, [0, 10, 20]), ("a.jsonl", 7, [0, 7, 14])],
)
def test_text_is_scored_as_its_ids_with_no_bos(name, stride, starts, tmp_path, out):
    grid = LocalCheckpoints(tiny.run(tmp_path / "run", [1], "llama", words := tiny.tokenizer(bos=True)))
    (tmp_path / name).write_text(tiny.TEXT if name == "a.txt" else json.dumps({"text": tiny.TEXT}))
    _, items = items_of(grid, Memorization(tmp_path / name, 4, 6, stride=stride), out, limit=3)
    ids = words.encode(tiny.TEXT, add_special_tokens=False)
    expected = [
        -token_logprobs(grid[0].model, ids[at : at + 4], ids[at + 4 : at + 10])[0].mean() for at in starts
    ]
    np.testing.assert_allclose(items["loss"], expected, rtol=1e-5)


def test_documents_that_are_all_too_short_are_refused(run, tmp_path, refused):
    (tmp_path / "a.txt").write_text("The cat sat.")
    with refused("No document of a.txt has the 64 tokens"):
        evaluate(run, Memorization(tmp_path / "a.txt"))


def test_ids_of_another_tokenizer_are_refused(run, tmp_path, loads, refused):
    np.full(64, 9000, "uint16").tofile(tmp_path / "a.bin")
    with refused("has id 9000, outside the model's vocabulary of 700"):
        evaluate(run, Memorization(tmp_path / "a.bin"))
    assert loads == []
