"""Every kind of lm-eval task, on tiny models."""

import json
import math
import random
from pathlib import Path

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from lm_eval.api import metrics
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM

from stepgrid import LocalCheckpoints, StepgridWarning, evaluate, open_items
from stepgrid.harness._stderr import standard_error
from stepgrid.measures._encoding import Encoder
from stepgrid.measures._task import ItemError
from stepgrid.scoring._causal import CausalScorer

from support import tiny
from support.reference import compare_with_lm_eval

STORIES = [{"question": tiny.TEXT[i * 9 :] * (1 + i), "answer": " the cat"} for i in range(5)]
GENERATION = {
    "output_type": "generate_until",
    "generation_kwargs": {"until": ["e", "\n\n"], "max_gen_toks": 12},
    "metric_list": [{"metric": "exact_match", "aggregation": "mean", "higher_is_better": True}],
}
words = st.sampled_from([*tiny.TEXT.split()[:8], " ", " ", "\n", "é", "<bos>", "<eos>"])
texts = st.lists(words, max_size=14).map("".join)


@pytest.fixture(scope="module", params=[False, True], ids=["no BOS", "adds BOS"])
def rivals(request):
    model, tokenizer = tiny.model(), tiny.tokenizer(bos=request.param)
    return (Encoder(tokenizer, 12), CausalScorer(model, 12), HFLM(model, tokenizer=tokenizer, max_length=12))


@settings(max_examples=150)
@given(context=texts, continuation=texts)
def test_any_pair_of_texts_scores_as_in_lm_eval(rivals, context, continuation):
    encoder, scorer, harness = rivals
    assume(context.strip() or not context)  # lm-eval fails an assertion on a blank context
    request = Instance("loglikelihood", {}, (context, continuation), 0)
    try:
        [(expected, greedy)] = harness.loglikelihood([request], disable_tqdm=True)
    except (AssertionError, IndexError):
        with pytest.raises(ItemError):
            encoder.pairs([request.args])
    else:
        scores = scorer.score(scorer.plan(encoder.pairs([request.args]).requests))
        assert (scores.totals[0], scores.greedy[0]) == (pytest.approx(expected, abs=1e-4), greedy)


@settings(max_examples=40)
@given(text=texts.filter(bool))
def test_any_document_scores_as_in_lm_eval(rivals, text):
    encoder, scorer, harness = rivals
    [expected] = harness.loglikelihood_rolling([Instance("loglikelihood_rolling", {}, (text,), 0)])
    scores = scorer.score(scorer.plan(encoder.documents([text]).requests))
    assert scores.totals.sum() == pytest.approx(expected, abs=1e-3)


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


def test_smooth_measures_follow_their_definitions(run, tmp_path):
    docs = tiny.quiz()
    dataset = evaluate(run[:1], tiny.task_file(tmp_path, "quiz", docs), tmp_path / "out").squeeze()
    rows = open_items(tmp_path / "out").compute()["loglikelihoods"].tolist()
    expected = []
    for doc, scores in zip(docs, rows, strict=True):
        gold = scores.pop(doc["answer"])
        size = len(f" {doc['choices'][doc['answer']]}".encode())
        share = 1 / (1 + sum(math.exp(score - gold) for score in scores))
        expected.append([share, gold - max(scores), -gold / math.log(2) / size])
    got = [dataset[name].item() for name in ("gold_prob", "margin", "gold_bpb")]
    np.testing.assert_allclose(got, np.mean(expected, axis=0))
    assert (dataset["chance"].item(), dataset["tie_rate"].item()) == (pytest.approx(1 / 3), 0)


def test_a_task_with_a_dummy_target_gets_no_gold_measures(run, datasets):
    dataset = evaluate(run[:1], "crows_pairs_english_age", limit=2, data_dir=datasets).squeeze()
    assert np.isnan([dataset["gold_prob"], dataset["chance"]]).all()
    assert dataset["pct_stereotype"].notnull()


def test_ties_keep_lm_evals_accuracy_and_are_warned_of(run, tmp_path):
    docs = [{"question": "The", "choices": ["cat", "cat"], "answer": 0}] * 2
    with pytest.warns(StepgridWarning, match="tie"):
        dataset = evaluate(run[:1], tiny.task_file(tmp_path, "same", docs))
    assert (dataset["acc"].item(), dataset["tie_rate"].item()) == (1, 1)


def test_truncated_items_are_counted(run, tmp_path):
    docs = [*tiny.quiz(2), {"question": tiny.TEXT * 9, "choices": ["a", "b"], "answer": 0}]
    tasks = [tiny.task_file(tmp_path, "long", docs), tiny.task_file(tmp_path, "story", STORIES, **GENERATION)]
    too_long = sum(len(run[0].tokenizer.encode(story["question"])) > 128 - 12 for story in STORIES)
    assert 0 < too_long < len(STORIES)
    assert evaluate(run[:1], tasks)["n_truncated"].values.ravel().tolist() == [1, too_long]


def test_a_vanishing_continuation_names_its_item_and_fails_only_its_task(run, tmp_path):
    docs = [{"question": "The cat", "answer": " sat"}, {"question": "We think that th", "answer": "e"}]
    task = tiny.task_file(tmp_path, "seam", docs, output_type="loglikelihood")
    with pytest.warns(StepgridWarning, match="1 of 2 cells failed"):
        dataset = evaluate(run[:1], [task, "agreement"], limit=4).squeeze()
    assert dataset["status"].values.tolist() == ["failed", "done"]
    assert "Item 1 of seam" in dataset["error"][0].item()
    assert "vanishes" in dataset["error"][0].item()


@pytest.fixture
def family(tmp_path):
    """Two tasks with a tag, in a group weighted by size."""
    for name, count in ("small", 3), ("large", 9):
        tiny.task_file(tmp_path, name, tiny.quiz(count), tag="quizzes")
    rules = [{"metric": "acc", "weight_by_size": True}]
    group = {"group": "both", "task": ["small", "large"], "aggregate_metric_list": rules}
    (tmp_path / "both.yaml").write_text(json.dumps(group))
    return tmp_path


@pytest.mark.parametrize(
    ("tasks", "labels"),
    [
        ("both", ["small", "large", "both"]),
        ("both.yaml", ["small", "large", "both"]),
        ("quizzes", ["large", "small"]),
        ({"mine": "small"}, ["mine"]),
        ({"g": "both", "t": "quizzes"}, ["g/small", "g/large", "g", "t/large", "t/small"]),
    ],
)
def test_labels(run, family, monkeypatch, tasks, labels):
    monkeypatch.chdir(family)
    assert evaluate(run[:1], tasks, include_path=family)["task"].values.tolist() == labels


def test_a_group_is_made_from_stored_members_without_loading(run, family, loads):
    whole = evaluate(run[:1], "both", include_path=family).squeeze()
    for name in "acc", "gold_prob":
        assert whole[name][2] == pytest.approx((3 * whole[name][0] + 9 * whole[name][1]) / 12)
    assert whole["n_items"][2] == 12
    evaluate(run[:1], "small", family / "out", include_path=family)
    evaluate(run[:1], "large", family / "out", include_path=family)
    loads.clear()
    assert evaluate(run[:1], "both", family / "out", include_path=family).squeeze().equals(whole)
    assert loads == []


def test_a_group_fails_with_its_member(run, family):
    docs = [{"question": "The", "choices": [tiny.TEXT * 9, "b"], "answer": 0}]
    tiny.task_file(family, "small", docs)
    with pytest.warns(StepgridWarning, match="2 of 3 cells failed"):
        dataset = evaluate(run[:1], "both", include_path=family).squeeze()
    assert "Its member small failed" in dataset["error"].sel(task="both").item()


def test_sampling_is_seeded_whatever_the_batch_size(run, tmp_path):
    task = tiny.task_file(tmp_path, "story", STORIES, **GENERATION)

    def sample(name, **options):
        evaluate(run[:1], task, tmp_path / name, gen_kwargs="do_sample=True,temperature=1.0", **options)
        return open_items(tmp_path / name)["response"].compute().tolist()

    assert sample("a") == sample("b", batch_size=2) != sample("c", torch_random_seed=1)


def test_the_exact_error_of_perplexity_is_what_the_bootstrap_gives(monkeypatch):
    monkeypatch.setenv("DISABLE_MULTIPROC", "1")
    chance = random.Random(0)
    values = [chance.gauss(-8, 3) for _ in range(50)]
    expected = metrics.bootstrap_stderr(metrics.perplexity, values, 100_000)
    assert standard_error("perplexity", metrics.perplexity, values, 100_000) == pytest.approx(
        expected, rel=0.02
    )
    assert standard_error("perplexity", metrics.perplexity, values, 0) is None


def test_unsafe_tasks_are_refused_before_their_code_runs(run, tmp_path, refused):
    (tmp_path / "code.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (tmp_path / "risky.yaml").write_text("task: risky\nunsafe_code: true\ndoc_to_text: !function code.f")
    (tmp_path / "wrapper.yaml").write_text("group: wrapper\ntask: [risky]")
    for task in "risky", "wrapper", tmp_path / "risky.yaml":
        with refused("confirm_run_unsafe_code"):
            evaluate(run, task, include_path=tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("tasks", "options", "message"),
    [
        ("arc_esy", {}, "nearest are arc_easy"),
        ([], {}, "No tasks"),
        (["agreement", "agreement"], {}, "repeated"),
        ({"a[1]": "agreement"}, {}, "square brackets"),
        ([3], {}, "not a task"),
        ("agreement", {"limit": 0}, "limit"),
        ("agreement", {"batch_size": -1}, "batch_size"),
        ("agreement", {"dtype": "int8"}, "float32"),
        ("agreement", {"num_fewshots": 1}, "nearest are num_fewshot"),
        ("agreement", {"use_cache": "db"}, "cannot be honoured"),
        ("agreement", {"device": "cpu"}, "belongs to the grid"),
        ("agreement", {"samples": {"other": [0]}}, "samples names other"),
        ("agreement", {"samples": {"agreement": [400]}}, "which has 400"),
        ("agreement", {"disk_budget": "lots"}, "such as '50GB'"),
        ("agreement", {"log_samples": True}, "needs an output_dir"),
    ],
)
def test_bad_input_is_refused_before_any_download(published, hub, refused, tasks, options, message):
    with refused(message):
        evaluate(published([1]), tasks, **options)
    assert hub.requests == []


def test_a_broken_task_file_is_named(run, tmp_path, refused):
    task = Path(tiny.task_file(tmp_path, "quiz", tiny.quiz()))
    (tmp_path / "quiz.jsonl").unlink()
    with refused("dataset json could not be loaded"):
        evaluate(run, task)
    task.write_text("task: [unclosed")
    with refused("quiz.yaml cannot be read"):
        evaluate(run, task)
    with refused("no task file", FileNotFoundError):
        evaluate(run, tmp_path / "absent.yaml")
