"""Whole tasks of every kind on tiny models, beside lm-eval itself."""

import random

import numpy as np
import pytest
from lm_eval.api import metrics

from stepgrid import LocalCheckpoints, evaluate
from stepgrid.measures import TextLoss

from support import tiny
from support.inside import standard_error
from support.reference import compare_with_lm_eval, lm_eval_results
from support.tasks import DOCUMENTS, GENERATION, STORIES


@pytest.mark.parametrize("kind", ["gpt_neox", "t5"])
def test_all_four_output_types_equal_lm_eval(tmp_path, kind):
    grid = LocalCheckpoints(tiny.run(tmp_path / "run", [3], kind, tiny.tokenizer(bos=True)))
    choice = [{"metric": name} for name in ("acc", "acc_norm", "acc_mutual_info", "mcc")]
    tasks = [
        tiny.task_file(tmp_path, "quiz", tiny.quiz(20), metric_list=choice),
        tiny.task_file(tmp_path, "cloze", STORIES, output_type="loglikelihood"),
        tiny.task_file(tmp_path, "story", STORIES, **GENERATION),
        tiny.task_file(
            tmp_path,
            "prose",
            STORIES,
            output_type="loglikelihood_rolling",
            doc_to_text="",
            doc_to_target="question",
        ),
    ]
    assert compare_with_lm_eval(grid, tasks, bootstrap_iters=1000).requests == 135


def test_chat_templates_seeds_and_samples_equal_lm_eval(tmp_path):
    tokenizer = tiny.tokenizer()
    tokenizer.chat_template = (
        "{% for m in messages %}[{{ m.role }}]{{ m.content }}\n{% endfor %}"
        "{% if add_generation_prompt %}[assistant]{% endif %}"
    )
    grid = LocalCheckpoints(tiny.run(tmp_path / "run", [3], words=tokenizer))
    task = tiny.task_file(tmp_path, "quiz", tiny.quiz(9), fewshot_split="test")
    options = {"num_fewshot": 2, "fewshot_random_seed": 7, "system_instruction": "Be brief."}
    found = compare_with_lm_eval(
        grid, [task], apply_chat_template=True, samples={"quiz": [1, 4, 8]}, **options
    )
    assert found.requests == 9


def test_a_task_with_a_dummy_target_gets_no_gold_measures(run, datasets):
    dataset = evaluate(run[:1], "crows_pairs_english_age", limit=2, data_dir=datasets).squeeze()
    assert np.isnan([dataset["gold_prob"], dataset["chance"]]).all()
    assert dataset["pct_stereotype"].notnull()


def test_the_exact_error_of_perplexity_is_what_the_bootstrap_gives(monkeypatch):
    monkeypatch.setenv("DISABLE_MULTIPROC", "1")
    chance = random.Random(0)
    values = [chance.gauss(-8, 3) for _ in range(50)]
    expected = metrics.bootstrap_stderr(metrics.perplexity, values, 100_000)
    assert standard_error("perplexity", metrics.perplexity, values, 100_000) == pytest.approx(
        expected, rel=0.02
    )


def test_no_error_is_computed_without_bootstrap_iterations():
    chance = random.Random(0)
    values = [chance.gauss(-8, 3) for _ in range(50)]
    assert standard_error("perplexity", metrics.perplexity, values, 0) is None


def test_text_loss_gives_lm_evals_bits_per_byte(run, corpus, tmp_path):
    checkpoint = run[0]
    dataset = evaluate(run[:1], TextLoss(corpus, icl_positions=(5, 20)))
    docs = [{"text": text} for text in DOCUMENTS]
    task = tiny.task_file(
        tmp_path, "rolling", docs, output_type="loglikelihood_rolling", doc_to_text="", doc_to_target="text"
    )
    expected = lm_eval_results(checkpoint, [task])["results"]["rolling"]["bits_per_byte,none"]
    assert dataset["bits_per_byte"].item() == pytest.approx(expected, abs=1e-5)
