"""lm-eval's results under different settings never join in one curve."""

import json

import pytest

from stepgrid import StepgridWarning, open_results, read_harness


def write(folder, step, arguments="", config=(), task=(), run="sft", **top):
    folder.mkdir(exist_ok=True)
    usual = {
        "model_args": f"pretrained=runs/{run}/checkpoint-{step},{arguments}",
        "model_dtype": "torch.float32",
    }
    content = {
        "results": {"quiz": {"acc,none": step / 1000}},
        "n-shot": {"quiz": 0},
        "versions": {"quiz": 1.0},
        "configs": {"quiz": {"doc_to_text": "Q: {{q}}", "output_type": "generate_until", **dict(task)}},
        "config": usual | dict(config),
    }
    (folder / f"results_{run}_{step}.json").write_text(json.dumps(content | top))
    return folder / f"results_{run}_{step}.json"


DIFFERENCES = {
    "apply_chat_template=true": {"chat_template": "{{ messages }}"},
    "system_instruction=Be brief.": {"system_instruction": "Be brief."},
    "add_bos_token=true": {"arguments": "add_bos_token=True"},
    "max_length=512": {"arguments": "max_length=512"},
    "load_in_4bit=true": {"arguments": "load_in_4bit=True"},
    'gen_kwargs={"temperature": 0.5}': {"config": {"gen_kwargs": "temperature=0.5"}},
    "torch_random_seed=7": {"config": {"torch_seed": 7}},
    "dtype=bfloat16": {"config": {"model_dtype": "torch.bfloat16"}},
    "model_args=": {"arguments": "rope_theta=500"},
    "prompt": {"task": {"dataset_kwargs": {"data_files": "other.jsonl"}}},
    "task_version=2": {"versions": {"quiz": 2.0}},
    "prompt=": {"task": {"doc_to_text": "Question: {{q}}"}},
}


@pytest.mark.parametrize("shown", DIFFERENCES)
def test_each_setting_has_a_label_whether_files_come_together_or_one_by_one(tmp_path, out, stepgrid, shown):
    files = [
        write(tmp_path / "in", 100),
        write(tmp_path / "in", 200, **DIFFERENCES[shown]),
        write(tmp_path / "in", 300),
    ]
    for file in files * 2:
        stepgrid(f"import {file} --output out")
    for dataset in read_harness(tmp_path / "in"), open_results(out):
        scores = dataset["acc"].to_series().dropna().reset_index().groupby("task")["step"].agg(list)
        assert sorted(scores) == [[100, 300], [200]]
        assert shown in next(label for label, steps in scores.items() if steps == [200])


def test_what_changes_no_number_and_what_belongs_to_a_model_leave_the_label_plain(tmp_path):
    write(
        tmp_path, 100, "batch_size=4,trust_remote_code=True", {"fewshot_seed": 1}, fewshot_as_multiturn=False
    )
    write(tmp_path, 200, "load_in_4bit=False", {"device": "cuda"}, fewshot_as_multiturn=True)
    write(tmp_path, 100, config={"model_dtype": "torch.float16"}, run="other")
    assert read_harness(tmp_path)["task"].values.tolist() == ["quiz"]


def test_two_chat_templates_of_one_run_are_apart(tmp_path):
    write(tmp_path, 100, chat_template="a"), write(tmp_path, 200, chat_template="b")
    assert read_harness(tmp_path).sizes["task"] == 2


def test_a_branch_with_no_step_does_not_start_its_runs_curve(tmp_path):
    for number, revision in enumerate(["step100", "main"]):
        write(tmp_path, number, config={"model_args": f"pretrained=lab/model,revision={revision}"})
    with pytest.warns(StepgridWarning, match="says which step it is|Skipped 1 file"):
        assert read_harness(tmp_path)["step"].values.tolist() == [100]
