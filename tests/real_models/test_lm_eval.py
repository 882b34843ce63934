"""Real checkpoints and real datasets, beside lm-eval itself."""

import numpy as np
import pytest
from distributed import Client

from stepgrid import HubCheckpoints, PythiaCheckpoints, evaluate, local_cluster, open_items

from support.reference import compare_with_lm_eval, lm_eval_results, loglikelihoods


@pytest.fixture(scope="module")
def step_1000(real):
    return real(PythiaCheckpoints("14m", step=1000, seed=0))


@pytest.fixture(scope="module")
def second_of_two(real):
    return real(PythiaCheckpoints("14m", step=[1000, 8000], seed=0))


def test_blimp_and_its_group_equal_lm_eval(step_1000, datasets):
    found = compare_with_lm_eval(step_1000, ["blimp"], limit=12, data_dir=datasets)
    assert found.requests == 67 * 12 * 2


@pytest.mark.parametrize("batch_size", [None, 1])
def test_other_tasks_equal_lm_eval_on_a_sweeps_second_checkpoint(second_of_two, datasets, batch_size):
    tasks = ["lambada_openai", "arc_easy", "winogrande", "crows_pairs_english", "crows_pairs_english_age"]
    found = compare_with_lm_eval(second_of_two, tasks, limit=30, data_dir=datasets, batch_size=batch_size)
    assert found.requests > 300


def test_few_shot_tasks_equal_lm_eval_on_a_worker_process(second_of_two, datasets):
    with local_cluster(workers=1, device="cpu") as cluster, Client(cluster) as client:
        options = {"limit": 24, "num_fewshot": 3, "gen_kwargs": {"max_gen_toks": 24}}
        found = compare_with_lm_eval(
            second_of_two, ["arc_easy", "gsm8k"], client=client, data_dir=datasets, **options
        )
    assert found.requests > 100


def test_gsm8k_as_defined_equals_lm_eval(step_1000, datasets):
    assert compare_with_lm_eval(step_1000, ["gsm8k"], limit=3, data_dir=datasets).requests == 6


def test_no_less_precise_than_lm_eval_where_logits_are_huge(real, datasets, tmp_path):
    grid, task = real(PythiaCheckpoints("14m", step=143000, seed=0)), "blimp_passive_1"
    options = {"limit": 60, "data_dir": datasets}
    exact, theirs = (
        loglikelihoods(lm_eval_results(grid[0], [task], dtype=dtype, **options)["samples"][task])
        for dtype in ("float64", "float32")
    )
    evaluate(grid, task, tmp_path, **options)
    ours = np.concatenate(open_items(tmp_path).compute()["loglikelihoods"].tolist())
    assert np.abs(ours - exact).mean() <= 1.5 * np.abs(theirs - exact).mean()


@pytest.fixture(scope="module")
def t5(real):
    return real(HubCheckpoints("google-t5/t5-small", revision="main"))


def test_t5_equals_lm_eval(t5, datasets):
    tasks = ["arc_easy", "blimp_passive_1", "lambada_openai", "gsm8k"]
    options = {"limit": 6, "num_fewshot": 0, "gen_kwargs": {"max_gen_toks": 12}}
    assert compare_with_lm_eval(t5, tasks, data_dir=datasets, **options).requests > 45


def test_t5_is_scored_as_a_seq2seq_model(t5):
    assert evaluate(t5, "agreement", limit=2)["method"].item() == "seq2seq"
