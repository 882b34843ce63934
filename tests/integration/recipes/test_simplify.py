"""Training with k-SCST and its discriminator."""

import copy
import io
from contextlib import redirect_stderr
from types import SimpleNamespace

import pytest
import torch

from stepgrid import open_items, open_results
from stepgrid.cli import main

from support import tiny
from support.inside import GUARDRAILS, WEIGHTS, Rewriter, simplify_adversary, weights_of
from support.recipes import logged, sentences


def test_a_rollback_restores_the_optimizer_too(kitchen, monkeypatch):
    trainer = kitchen.trainer("Simplify", copy_steps=0, rollback_window=1, rollback_steps=3)
    scores, tripped = trainer._scores, iter([0] + [1] * 5)

    def collapsing(*texts):
        guardrails = dict.fromkeys(GUARDRAILS, next(tripped))
        return [own | guardrails for own in scores(*texts)]

    def state():
        return copy.deepcopy([weights_of(trainer.model), trainer.optimizer.state_dict()["state"]])

    monkeypatch.setattr(trainer, "_scores", collapsing)
    steps = [(trainer.step(done)["rolled_back"], state()) for done in range(6)]
    assert [rolled for rolled, _ in steps] == [0, 0, 1, 0, 0, 1]
    for later in 2, 5:
        torch.testing.assert_close(steps[later][1], steps[0][1], atol=0, rtol=0)
    with pytest.raises(AssertionError):
        torch.testing.assert_close(steps[1][1], steps[0][1])


@pytest.mark.parametrize("autocast", [False, True])
def test_the_discriminator_learns(kitchen, monkeypatch, autocast):
    monkeypatch.setattr(simplify_adversary, "_RATE", 3e-3)
    trainer, texts = kitchen.trainer("Simplify", autocast=autocast), sentences(300)
    with trainer.precision():
        assert trainer._adversary.add(texts[:100], [text.upper() for text in texts[100:]]) < 0.1
    source, rewrite = trainer._adversary.trained(["The cat sat.", "THE CAT SAT ON THE MAT."])
    assert source > 0.9 > 0.1 > rewrite


def test_the_discriminator_scores_texts_before_it_learns_from_them(kitchen):
    trainer = kitchen.trainer("Simplify", copy_steps=0)
    logs = [trainer.step(done) for done in range(5)]
    assert ["discriminator_loss" in own for own in logs] == [False, True, False, True, False]
    assert [own["discriminator"] == pytest.approx(0.2) for own in logs] == [True, True, False, False, False]


def test_the_discriminators_best_epoch_wins_and_it_starts_afresh(kitchen, monkeypatch):
    adversary, epochs = kitchen.trainer("Simplify")._adversary, []
    discriminator, texts = adversary._fresh(), sentences(20)
    original, logits = copy.deepcopy(weights_of(adversary._encoder)), discriminator.logits

    def worse_but_in_the_second_epoch(batch):
        if discriminator.model.training:
            return logits(batch)
        epochs.append(copy.deepcopy(weights_of(discriminator.model)))
        right = torch.tensor([[0.0, 1] if texts.index(text) < 4 else [1.0, 0] for text in batch])
        return right * (5 if len(epochs) == 2 else -5)

    monkeypatch.setattr(discriminator, "logits", worse_but_in_the_second_epoch)
    assert simplify_adversary.fit(discriminator, texts, [1] * 4 + [0] * 16) < 0.01
    final = weights_of(discriminator.model)
    assert [all(torch.equal(final[n], own[n]) for n in own) for own in [original, *epochs]] == [
        False,
        False,
        True,
        False,
    ]
    torch.testing.assert_close(weights_of(adversary._encoder), original, atol=0, rtol=0)


def test_k_scst_raises_whatever_is_rewarded(kitchen, monkeypatch):
    trainer = kitchen.trainer(
        "Simplify", copy_steps=0, k=8, optimizer="adam", learning_rate=0.01, discriminator_texts=9999
    )
    monkeypatch.setattr(
        trainer, "_scores", lambda _, rewrites: [parts | {"reward": float(r.count("e"))} for r in rewrites]
    )
    parts = dict.fromkeys([*WEIGHTS, *GUARDRAILS], 0.5)
    rewards = [trainer.step(done)["reward"] for done in range(30)]
    assert sum(rewards[-5:]) > 2 * sum(rewards[:5])


def test_copy_steps_teach_copying(kitchen, tmp_path):
    (tmp_path / "few.txt").write_text("The cat sat.\nWe have left.\nGo home again.")
    trainer = kitchen.trainer(
        "Simplify", corpus=tmp_path / "few.txt", split=(1, 0, 0), copy_steps=80, copy_learning_rate=0.01
    )
    for done in range(80):
        trainer.step(done)
    rewriter, texts = trainer._rewriter, ["The cat sat.", "We have left."]
    assert list(map(rewriter.text, rewriter.write(list(map(rewriter.source, texts))))) == texts


def test_each_article_gives_the_line_nearest_35_spaces(kitchen, shared, monkeypatch):
    monkeypatch.setattr(Rewriter, "shortened", lambda _, text: text)
    trainer = kitchen.trainer("Simplify", corpus=shared / "corpora" / "news", steps=None, split=(80, 20, 0))
    held_out = trainer.held_out["validation.txt"].decode().split("\n")
    assert (len(trainer._paragraphs), len(held_out), trainer.steps) == (151, 38, 2 + 30 * 151)
    assert trainer._paragraphs[0].startswith("When you see the word Amazon") and trainer._paragraphs[0].count(
        " "
    ) in range(33, 38)
    assert set(held_out).isdisjoint(trainer._to_copy)


@pytest.fixture(scope="module")
def trained(kitchen, judges, tmp_path_factory):
    """A T5 trained from the command line, what it printed, and the results of measuring it."""
    tmp_path = tmp_path_factory.mktemp("simplify")
    run, t5 = tmp_path / "run", tiny.save(tmp_path / "t5", tiny.model("t5"))
    with redirect_stderr(io.StringIO()) as said:
        assert main(kitchen.command("Simplify", run, model=t5, instruction="Shorten: ", print_steps=4)) == 0
    flags = [word for name, path in judges.items() for word in (f"--{name}", path)]
    flags += ["--max-tokens", "20", "--discriminator-model", str(run / "checkpoint-10" / "discriminator")]
    command = ["run", str(run), "--simplification", str(run / "validation.txt"), *flags]
    assert main([*command, "--output", str(tmp_path / "out")]) == 0
    return SimpleNamespace(run=run, said=said.getvalue(), out=tmp_path / "out")


def test_a_run_prints_its_best_samples_as_plain_text(trained):
    said = trained.said
    assert (
        said.count("the best sample") == 2 and "[-" in said and "coverage 0." in said and "\x1b" not in said
    )


def test_a_run_logs_where_its_time_goes(trained):
    run = trained.run
    assert {3, 10} <= logged(run, "seconds/sampling").keys() & logged(run, "seconds/coverage").keys()


def test_a_checkpoint_is_measured_as_it_was_validated(trained):
    run, last = trained.run, open_results(trained.out).sel(step=10).squeeze()
    for name in "reward", *WEIGHTS, *GUARDRAILS:
        assert last[name].item() == pytest.approx(logged(run, f"validation/{name}")[10], abs=1e-4)


def test_the_items_hold_each_source_and_its_rewrite(trained):
    items = open_items(trained.out, step=10).compute()
    assert (
        all(map(str.startswith, sentences(120)[114:], items["source"]))
        and len(items["rewrite"].dropna()) == 6
    )


def test_the_rewards_error_is_that_of_the_items(trained):
    items, last = open_items(trained.out, step=10).compute(), open_results(trained.out).sel(step=10).squeeze()
    assert items["reward"].sem() == pytest.approx(last["reward_stderr"].item())
