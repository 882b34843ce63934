"""The loss, the controls and the optimizer of k-SCST."""

import pytest
import torch

from stepgrid import StepgridWarning
from stepgrid.measures.simplification._formulas import GUARDRAILS, WEIGHTS
from stepgrid.recipes._simplify._adversary import Rollback, k_scst_loss, next_temperature
from stepgrid.recipes._simplify._trainer import edits

from support import tiny
from support.recipes import sentences


def test_the_loss_has_its_golden_value():
    rewards, log_probabilities = torch.tensor([[-2.0, -4, -9]]), torch.tensor([[-10.0, -12, -8]])
    assert k_scst_loss(rewards, log_probabilities).item() == pytest.approx(3.333333)


def test_each_paragraph_has_its_own_baseline():
    rewards, log_probabilities = torch.tensor([[-2.0, -4, -9]]), torch.tensor([[-10.0, -12, -8]])
    both = torch.cat([rewards, rewards + 50]), log_probabilities.repeat(2, 1)
    assert k_scst_loss(*both).item() == pytest.approx(3.333333)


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


def test_a_better_discriminator_is_no_collapse(kitchen):
    trainer, parts = kitchen.trainer("Simplify"), dict.fromkeys([*WEIGHTS, *GUARDRAILS], 0.5)
    assert trainer._steady_reward(parts) == trainer._steady_reward(parts | {"discriminator": 0.001})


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


def test_edits_mark_removed_and_added_words():
    assert edits("A very big dog ran", "A big cat ran off") == "A [-very-] big [-dog-]{+cat+} ran {+off+}"
