"""Few-shot, chat and lettered prompts against lm-eval's, and pass@k."""

import json
from itertools import combinations

import numpy as np
import pandas as pd
import pytest

from stepgrid import LocalCheckpoints, evaluate, open_items, open_results
from stepgrid.measures import Choices, TargetLoss

from support import tiny
from support.reference import lm_eval_results, loglikelihoods
from support.tasks import GENERATION

QUESTIONS, SOLVED = tiny.quiz(11)[:7], tiny.quiz(11)[7:]
CHAT = {"apply_chat_template": True}
FORMS = [
    {"num_fewshot": 2},
    {"num_fewshot": 1, "fewshot_random_seed": 7, "system_instruction": "Be brief."},
    CHAT,
    CHAT | {"num_fewshot": 2, "system_instruction": "Be brief."},
    CHAT | {"num_fewshot": 2, "fewshot_as_multiturn": False},
]
LETTERED = {
    "doc_to_text": "{{question}}\nA. {{choices[0]}}\nB. {{choices[1]}}\nC. {{choices[2]}}\nAnswer:",
    "doc_to_choice": ["A", "B", "C"],
}


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    tokenizer = tiny.tokenizer(bos=True)
    tokenizer.chat_template = (
        "<bos>{% for m in messages %}[{{ m.role }}]{{ m.content }}<eos>\n{% endfor %}"
        "{% if add_generation_prompt %}[assistant]{% endif %}"
    )
    return LocalCheckpoints(
        tiny.run(tmp_path_factory.mktemp("chat") / "run", [3], words=tokenizer, max_position_embeddings=256)
    )


def saved(path, docs):
    path.write_text("".join(json.dumps(doc) + "\n" for doc in docs))
    return path


def assert_as_lm_eval(grid, measure, task, out, options):
    evaluate(grid, {"mine": measure}, out, **options)
    [samples] = lm_eval_results(grid[0], [task], **options)["samples"].values()
    items = open_items(out, text=True).compute()
    assert items.get("rendered_prompt", items["prompt"]).tolist() == [
        each["arguments"][0][0] for each in samples
    ]
    np.testing.assert_allclose(
        np.concatenate(items["loglikelihoods"].tolist()), loglikelihoods(samples), atol=1e-3
    )
    assert items["acc"].tolist() == [each["acc"] for each in samples]


@pytest.mark.parametrize(
    ("options", "lettered"),
    [*((form, False) for form in FORMS), ({}, True), (FORMS[0], True), (FORMS[3], True)],
)
def test_choices_equal_lm_evals(grid, tmp_path, out, options, lettered):
    task = tiny.task_file(tmp_path, "quiz", QUESTIONS, fewshot_split="test", **LETTERED if lettered else {})
    assert_as_lm_eval(grid, Choices(tmp_path / "quiz.jsonl", lettered=lettered), task, out, options)


def test_a_file_of_examples_equals_lm_evals_first_n(grid, tmp_path, out):
    files = {"test": str(tmp_path / "quiz.jsonl"), "dev": str(saved(tmp_path / "dev.jsonl", SOLVED))}
    config = {
        "dataset_kwargs": {"data_files": files},
        "fewshot_split": "dev",
        "fewshot_config": {"sampler": "first_n"},
    }
    task = tiny.task_file(tmp_path, "quiz", QUESTIONS, **config)
    assert_as_lm_eval(grid, Choices(files["test"], examples=files["dev"]), task, out, {"num_fewshot": 3})
    assert open_results(out)["task"].item() == "mine[examples=dev,num_fewshot=3]"


@pytest.mark.parametrize("options", FORMS)
def test_target_loss_equals_lm_evals(grid, tmp_path, out, options):
    docs = [{"input": doc["question"], "target": doc["choices"][0]} for doc in QUESTIONS]
    ending = "{{target}}<eos>" if "apply_chat_template" in options else " {{target}}<eos>"
    config = {"output_type": "loglikelihood", "doc_to_text": "{{input}}", "doc_to_target": ending}
    task = tiny.task_file(
        tmp_path, "say", docs, fewshot_split="test", fewshot_config={"doc_to_target": "{{target}}"}, **config
    )
    evaluate(grid, TargetLoss(tmp_path / "say.jsonl"), out, **options)
    [samples] = lm_eval_results(grid[0], [task], **options)["samples"].values()
    items = open_items(out, text=True).compute()
    assert items.get("rendered_prompt", items["prompt"]).tolist() == [
        each["arguments"][0][0] for each in samples
    ]
    np.testing.assert_allclose(-items["loss"] * items["n_tokens"], loglikelihoods(samples), atol=1e-3)


def test_each_form_has_a_label_and_a_measures_own_argument_wins(grid, out):
    rows = pd.DataFrame(QUESTIONS)
    evaluate(grid, {"choices": Choices(rows), "fixed": Choices(rows, num_fewshot=0)}, out, num_fewshot=2)
    evaluate(grid, Choices(rows, num_fewshot=1, lettered=True, **CHAT), out)
    assert open_results(out)["task"].values.tolist() == [
        "choices[apply_chat_template=true,lettered=true,num_fewshot=1]",
        "choices[num_fewshot=2]",
        "fixed",
    ]


def test_a_limit_leaves_the_prompts_as_they_are(grid, out):
    for limit in 2, None:
        evaluate(grid, Choices(pd.DataFrame(QUESTIONS), num_fewshot=3), out, limit=limit)
    prompts = open_items(out, text=True).compute().groupby("doc_id")["prompt"]
    assert prompts.size().tolist()[:3] == [2, 2, 1] and set(prompts.nunique()) == {1}


def test_no_question_is_shown_its_own_answer(grid, out, refused):
    rows = pd.DataFrame(QUESTIONS[::3] * 2)
    evaluate(
        grid,
        {"drawn": Choices(rows, num_fewshot=4), "given": Choices(rows, examples=rows, num_fewshot=2)},
        out,
    )
    assert all(
        row.prompt.count(row.question) == 1 for row in open_items(out, text=True).compute().itertuples()
    )
    with refused("is to have 5 examples, but there are 4 other than itself"):
        evaluate(grid, Choices(rows, num_fewshot=5))


def test_the_command_shows_a_prompt_as_it_was_rendered(grid, tmp_path, stepgrid):
    saved(tmp_path / "quiz.jsonl", QUESTIONS)
    stepgrid(
        f"run {grid.to_frame()['source'][0]} --tasks quiz.jsonl --lettered --apply-chat-template --output out"
    )
    shown = stepgrid("show out --prompt 1").out
    assert (
        f"<bos>[user]{QUESTIONS[1]['question']}\nA. " in shown and "[assistant]\n--- choice 0: 'A'" in shown
    )


SAMPLED = GENERATION | {
    "generation_kwargs": {"until": ["\n\n"], "max_gen_toks": 3, "do_sample": True, "temperature": 1.0},
    "filter_list": [
        {
            "name": "vowel",
            "filter": [
                {"function": "regex", "regex_pattern": "([aeiou])"},
                {"function": "majority_vote"},
                {"function": "take_first"},
            ],
        }
    ],
}
VOWELS = [{"question": doc["question"], "answer": "e"} for doc in QUESTIONS]


def test_pass_at_k_is_the_share_of_sets_of_k_answers_with_a_right_one(run, tmp_path, out):
    dataset = evaluate(
        run[:1], tiny.task_file(tmp_path, "say", VOWELS, **SAMPLED), out, pass_at=[1, 3], repeats=6
    )
    items = open_items(out).compute()
    answers = pd.DataFrame(items["responses"].tolist())
    is_right = answers.map(lambda text: next((c for c in text if c in "aeiou"), "") == "e").to_numpy()
    assert answers.shape == (7, 6) and 0 < is_right.mean() < 1 and (answers[0] == items["response"]).all()
    for k in 1, 3:
        expected = np.mean([is_right[:, chosen].any(1) for chosen in combinations(range(6), k)], 0)
        np.testing.assert_allclose(items[f"pass@{k}_vowel"], expected)
        assert dataset[f"pass@{k}_stderr_vowel"].item() == pytest.approx(pd.Series(expected).sem())
    without = evaluate(run[:1], tmp_path / "say.yaml", repeats=6)
    assert without["exact_match_vowel"].item() == dataset["exact_match_vowel"].item()


@pytest.mark.parametrize(
    ("config", "options", "cause"),
    [
        (GENERATION, {}, "decodes greedily"),
        (SAMPLED, {"repeats": 2}, "repeats=4 or more"),
        ({}, {}, "no effect"),
    ],
)
def test_pass_at_k_needs_enough_sampled_answers(run, tmp_path, refused, config, options, cause):
    with refused(cause):
        evaluate(run[:1], tiny.task_file(tmp_path, "say", QUESTIONS, **config), pass_at=4, **options)
