"""Models that only the user's own function can load."""

import functools
import threading

import pytest
import torch
import transformers

from stepgrid import LocalCheckpoints, evaluate, open_items
from stepgrid.measures import Measure, Pairs, TokenLoss

from support import handmade, tiny
from support.tasks import TOKENS

GOOD, BAD = "The doctors have left the room.", "The doctors is late."


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return handmade.run(tmp_path_factory.mktemp("handmade"))


def own_logprob(model, ids):
    ids = torch.as_tensor(ids).long()
    with torch.no_grad():
        return float(model(ids[None, :-1])[0].log_softmax(-1).gather(1, ids[1:, None]).sum())


def test_scores_are_those_of_the_modules_own_logits(folder, tmp_path, out):
    (tmp_path / "pairs.csv").write_text(f"good,bad\n{GOOD},{BAD}\n")
    evaluate(LocalCheckpoints(folder, load=handmade.load), Pairs(tmp_path / "pairs.csv"), out)
    items = open_items(out).compute().set_index("step")
    for step in 5, 50:
        model = handmade.load(folder / f"step{step}.pt")
        expected = [own_logprob(model, [0, *tiny.tokenizer().encode(text)]) for text in (GOOD, BAD)]
        assert list(items.loc[step, "loglikelihoods"]) == pytest.approx(expected, rel=1e-5)


def test_token_files_need_no_config(folder, val):
    grid = LocalCheckpoints(folder / "step5.pt", load=handmade.load)
    loss = evaluate(grid, TokenLoss(val, sequence_length=len(TOKENS) - 1))["loss"].item()
    expected = -own_logprob(handmade.load(folder / "step5.pt"), TOKENS.astype(int)) / (len(TOKENS) - 1)
    assert loss == pytest.approx(expected, rel=1e-5)


def test_prompts_of_different_lengths_are_continued_as_each_would_be_alone(folder):
    written = []

    class Write(Measure):
        version = 1

        def run(self, checkpoint):
            written.extend(checkpoint.generate([GOOD, BAD], max_new_tokens=4).texts)
            return 0

    evaluate(LocalCheckpoints(folder / "step5.pt", load=handmade.load), Write())
    model, words = handmade.load(folder / "step5.pt"), tiny.tokenizer()
    for prompt, text in zip([GOOD, BAD], written, strict=True):
        ids = words.encode(prompt)
        for _ in range(4):
            ids.append(int(model(torch.tensor([ids]))[0, -1].argmax()))
        assert text == words.decode(ids[-4:])


def scaled(path, factor):
    model = handmade.load(path)
    model.out.weight.data *= factor
    return model


def test_the_function_is_part_of_the_key(folder, val, out, loads):
    def loss(factor):
        grid = LocalCheckpoints(folder, step=5, load=functools.partial(scaled, factor=factor))
        return evaluate(grid, TokenLoss(val, sequence_length=16), out)["loss"].item()

    assert loss(1) == loss(1) != loss(2)
    assert loads == [5, 5]


class LastOnly(handmade.Recurrent):
    def forward(self, tokens):
        return super().forward(tokens)[:, -1:], None


class Backwards(handmade.Recurrent):
    def forward(self, tokens):
        return super().forward(tokens.flip(1))


@pytest.mark.parametrize(
    ("load", "message"),
    [
        (lambda path: LastOnly(), r"shape \[2, 1, 700\]. It must give logits for every token"),
        (lambda path: Backwards(), "lets each token see those after it"),
        (lambda path: torch.load(path), "must return a torch module"),
        (lambda path: 1 / 0, "could not load .*step5.pt.*ZeroDivisionError"),
        (lambda path: tiny.model(), "Give its gpt_neox config too"),
    ],
)
def test_a_module_that_cannot_be_scored_gives_no_number(folder, val, refused, load, message):
    with refused(f"(?s){message}", Exception):
        evaluate(LocalCheckpoints(folder, step=5, load=load), TokenLoss(val, sequence_length=16))


def test_one_of_transformers_models_is_used_as_it_is(run, val):
    source = run.to_frame()["source"][1]
    grid = LocalCheckpoints(source, load=transformers.AutoModelForCausalLM.from_pretrained)
    task = TokenLoss(val, sequence_length=16)
    assert evaluate(grid, task)["loss"].item() == evaluate(run[1:2], task)["loss"].item()


def test_a_function_that_cannot_be_keyed_is_refused(folder, refused):
    lock = threading.Lock()
    with refused("no telling whether it has changed"):
        LocalCheckpoints(folder, load=lambda path: lock)
    with refused("load must be a function"):
        LocalCheckpoints(folder, load="load")
