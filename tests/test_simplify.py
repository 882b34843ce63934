"""k-SCST, and the measure of what it teaches."""

import copy

import pytest
import torch
from distributed import Client
from hypothesis import given
from hypothesis import strategies as st

from stepgrid import LocalCheckpoints, StepgridWarning, evaluate, local_cluster, open_items, open_results
from stepgrid.cli._main import main
from stepgrid.measures import Simplification
from stepgrid.measures.simplification import _rewriter
from stepgrid.measures.simplification._formulas import GUARDRAILS, WEIGHTS
from stepgrid.measures.simplification._rewriter import Bans, Rewriter
from stepgrid.recipes._simplify import _adversary
from stepgrid.recipes._simplify._control import Rollback, k_scst_loss, next_temperature
from stepgrid.recipes._simplify._printing import edits
from stepgrid.recipes._trainer import weights_of

from support import tiny
from support.recipes import logged, sentences

KINDS = [("gpt2", {}), ("gpt_neox", {}), ("gpt_neox", {"is_prefix_lm": True}), ("bloom", {}), ("t5", {})]


@pytest.fixture
def judges(kitchen):
    return {
        name: kitchen.arguments["Simplify"][name]
        for name in ("coverage_model", "fluency_model", "entity_model")
    }


def plain_bans(source, output):
    def grams(tokens, n):
        return {tuple(tokens[i : i + n]) for i in range(len(tokens) - n + 1)}

    return [
        t
        for t in sorted({*source, *output})
        if (*output[-7:], t) in grams(source, 8) or (*output[-5:], t) in grams(output, 6)
    ]


def plain_logits(model, prompt, source, output):
    """Of the next token, with no cache and no batch."""
    if model.config.is_encoder_decoder:
        logits = model(torch.tensor([prompt]), decoder_input_ids=torch.tensor([[0, *output]])).logits
    else:
        ids, mask = torch.tensor([prompt + output]), None
        if getattr(model.config, "is_prefix_lm", False):
            mask = torch.full((1, 1, ids.shape[1], ids.shape[1]), -1e30).triu(1)
            mask[..., : len(prompt)] = 0
        logits = model(ids, attention_mask=mask).logits
    logits = logits[0, -1].detach()
    logits[plain_bans(source, output)] -= 1000
    return logits


def test_golden_loss():
    rewards, log_probabilities = torch.tensor([[-2.0, -4, -9]]), torch.tensor([[-10.0, -12, -8]])
    assert k_scst_loss(rewards, log_probabilities).item() == pytest.approx(3.333333)
    both = torch.cat([rewards, rewards + 50]), log_probabilities.repeat(2, 1)
    assert k_scst_loss(*both).item() == pytest.approx(3.333333)  # each paragraph has its own baseline


@given(st.lists(st.integers(0, 1), max_size=30), st.lists(st.integers(0, 1), max_size=30))
def test_bans_equal_the_plain_rule(source, output):
    bans = Bans(source)
    for done, token in enumerate(output):
        assert bans.next == plain_bans(source, output[:done])
        bans.add(token)


@pytest.mark.parametrize(("kind", "changes"), KINDS)
def test_greedy_rewrites_equal_a_plain_loop(kind, changes):
    rewriter = Rewriter(tiny.model(kind, **changes), tiny.tokenizer(), "Go:", 20)
    sources = [rewriter.source(text) for text in ("The cat sat.", tiny.TEXT, "We think that")]
    assert len(sources[1]) == 20
    for source, output in zip(sources, rewriter.write(sources), strict=True):
        prompt, expected = [*tiny.tokenizer().encode("Go: "), *source, 0], []
        while len(expected) < 20 and 0 not in expected:
            expected.append(int(plain_logits(rewriter.model, prompt, source, expected).argmax()))
        assert output == expected


@pytest.mark.parametrize(("kind", "changes"), KINDS)
def test_samples_are_scored_as_they_were_drawn_with_their_end_token(monkeypatch, kind, changes):
    model = tiny.model(kind, vocab_size=3, **changes)  # so that outputs end, and run into the bans
    rewriter, drawn, draw = Rewriter(model, tiny.tokenizer(), "", 30), [], _rewriter._drawn

    def recording(logits):
        chosen = draw(logits - torch.tensor([3.0, 0, 0]))  # the end comes later
        drawn.append((logits.log_softmax(1).gather(1, chosen)[:, 0], logits.min()))
        return chosen

    monkeypatch.setattr(_rewriter, "_drawn", recording)
    torch.manual_seed(0)
    sources = [[1, 2, 2, 1, 1, 1, 2, 1, 2, 2, 2, 2][: 9 + n % 3] for n in range(24)]
    outputs = rewriter.write(sources, 1.7)
    assert any(output[-1] == 0 for output in outputs) and min(lowest for _, lowest in drawn) < -500
    expected = [
        sum(step[row].item() for step, _ in drawn[: len(output)]) for row, output in enumerate(outputs)
    ]
    assert rewriter.log_probabilities(sources, outputs, 1.7).tolist() == pytest.approx(expected, abs=1e-3)


def test_the_temperature_is_steered_within_bounds():
    path = [1.0]
    for distinct in 0.7, 0.2, 0.2, 0.2, 0.8, 1, 1, 1:
        path.append(next_temperature(path[-1], distinct, 1.3))
    assert path == [1, 1.1, 1.2, 1.3, 1.3, 1.2, 1.1, 1, 1]


def test_rollback_counts_steps():
    rollback, rewards = Rollback(window=2, every=4), [-1, -19, -3, -17, -1, -19, -30, -30, -30, -30, -30, -1]
    answers = {
        n: rollback.observe(n, reward, lambda n=n: f"state {n}") for n, reward in enumerate(rewards, 1)
    }
    assert {n: state for n, state in answers.items() if state} == {8: "state 5", 12: "state 5"}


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


def test_a_better_discriminator_is_no_collapse(kitchen):
    trainer, parts = kitchen.trainer("Simplify"), dict.fromkeys([*WEIGHTS, *GUARDRAILS], 0.5)
    assert trainer._steady_reward(parts) == trainer._steady_reward(parts | {"discriminator": 0.001})


@pytest.mark.parametrize("autocast", [False, True])
def test_the_discriminator_learns(kitchen, monkeypatch, autocast):
    monkeypatch.setattr(_adversary, "_RATE", 3e-3)
    trainer, texts = kitchen.trainer("Simplify", autocast=autocast), sentences(300)
    with trainer.precision():
        assert trainer._adversary.add(texts[:100], [text.upper() for text in texts[100:]]) < 0.1
    source, rewrite = trainer._adversary.trained(["The cat sat.", "THE CAT SAT ON THE MAT."])
    assert source > 0.9 > 0.1 > rewrite


def test_a_long_paragraph_is_scored_as_it_was_cut(kitchen):
    with pytest.warns(StepgridWarning, match="120 of 120 paragraphs will be cut"):
        trainer = kitchen.trainer("Simplify", max_tokens=5)
    assert (
        trainer._paragraphs[0]
        == tiny.tokenizer().decode(tiny.tokenizer().encode(sentences(1)[0])[:5]).strip()
    )


def test_lamb_is_the_papers(kitchen):
    trainer = kitchen.trainer("Simplify")
    trainer.optimizer, weights = trainer._scst_optimizer(), list(trainer.model.parameters())
    expected, moments = [w.detach().clone() for w in weights], [[0, 0] for _ in weights]
    assert max(w.norm() for w in expected) > 10
    for _ in range(2):
        gradients = [torch.randn_like(w) for w in weights]
        trainer.update(sum((w * g).sum() for w, g in zip(weights, gradients, strict=True)), 0.01)
        for w, g, m in zip(expected, gradients, moments, strict=True):
            m[:] = 0.9 * m[0] + 0.1 * g, 0.999 * m[1] + 0.001 * g**2
            step = m[0] / (m[1].sqrt() + 1e-6) + (0.01 * w if w.ndim > 1 else 0)
            w -= 0.01 * min(w.norm(), 10) / step.norm() * step
    torch.testing.assert_close(weights, expected)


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
    assert _adversary.fit(discriminator, texts, [1] * 4 + [0] * 16) < 0.01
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


def test_edits():
    assert edits("A very big dog ran", "A big cat ran off") == "A [-very-] big [-dog-]{+cat+} ran {+off+}"


def test_a_run_prints_examples_and_is_measured_as_it_was_validated(kitchen, judges, tmp_path, capsys):
    run, t5 = tmp_path / "run", tiny.save(tmp_path / "t5", tiny.model("t5"))
    assert main(kitchen.command("Simplify", run, model=t5, instruction="Shorten: ", print_steps=4)) == 0
    said = capsys.readouterr().err
    assert (
        said.count("the best sample") == 2 and "[-" in said and "coverage 0." in said and "\x1b" not in said
    )
    assert {3, 10} <= logged(run, "seconds/sampling").keys() & logged(run, "seconds/coverage").keys()
    flags = [word for name, path in judges.items() for word in (f"--{name}", path)]
    flags += ["--max-tokens", "20", "--discriminator-model", str(run / "checkpoint-10" / "discriminator")]
    assert (
        main(
            [
                "run",
                str(run),
                "--simplification",
                str(run / "validation.txt"),
                *flags,
                "--output",
                str(tmp_path / "out"),
            ]
        )
        == 0
    )
    last = open_results(tmp_path / "out").sel(step=10).squeeze()
    for name in "reward", *WEIGHTS, *GUARDRAILS:
        assert last[name].item() == pytest.approx(logged(run, f"validation/{name}")[10], abs=1e-4)
    items = open_items(tmp_path / "out", step=10).compute()
    assert (
        all(map(str.startswith, sentences(120)[114:], items["source"]))
        and len(items["rewrite"].dropna()) == 6
    )
    assert items["reward"].sem() == pytest.approx(last["reward_stderr"].item())


def test_the_measure_is_the_same_at_any_batch_size_and_on_a_cluster(run, judges, tmp_path, refused):
    measure = Simplification([*sentences(4), tiny.TEXT], max_tokens=30, **judges)
    ds = evaluate(run, measure, progress=False)
    assert (
        "discriminator" not in ds
        and (ds["n_truncated"] == 1).all()
        and not ds["length_guardrail"].attrs["higher_is_better"]
    )
    with local_cluster(workers=1, processes=False) as cluster, Client(cluster) as client:
        alone = evaluate(run, measure, batch_size=1, client=client, progress=False)
    assert alone["reward"].values == pytest.approx(ds["reward"].values, abs=1e-3)
    with refused("generates text"):
        evaluate(LocalCheckpoints(judges["coverage_model"]), measure)
    with refused("must be a trained classifier"):
        evaluate(run, Simplification(["A text."], discriminator_model=judges["coverage_model"], **judges))
    with refused("none of which is blank"):
        Simplification(["A text.", " "])
