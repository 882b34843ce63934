"""Of the cells from before the corrections, just those that a fault could have touched are computed again."""

import json
from pathlib import Path

import peft
import pytest
from tokenizers import processors

from stepgrid import HubCheckpoints, LocalCheckpoints, StepgridWarning, evaluate
from stepgrid.measures import TextLoss, WeightStats
from stepgrid.store import Store

from support import tiny
from support.inside import sweep_workload

GENERATING = {
    "output_type": "generate_until",
    "metric_list": [{"metric": "exact_match", "aggregation": "mean", "higher_is_better": True}],
}
GRADERS = """
import signal

def plain(doc, results):
    return {"exact_match": len(results[0].split())}

def timed(doc, results):
    signal.alarm(0)
    return plain(doc, results)
"""


@pytest.fixture
def recomputed(out, monkeypatch):
    """Stores a sweep marked as the first release's, resumes twice, and gives the new cells' tasks."""

    def sweep(grid, tasks):
        with monkeypatch.context() as earlier:
            earlier.setattr(sweep_workload, "CURRENT_RULES", "")
            evaluate(grid, tasks, out)
        for _ in range(2):
            evaluate(grid, tasks, out)
        return sorted(Store(out).records().query("rules != '' and status == 'done'")["task"])

    return sweep


@pytest.fixture
def tasks(tmp_path, quiz):
    (tmp_path / "pairs.csv").write_text("good,bad\nThe cat sat,cat The sat\n")
    (tmp_path / "text.txt").write_text(tiny.TEXT)
    return [
        quiz,
        tmp_path / "pairs.csv",
        TextLoss(tmp_path / "text.txt"),
        WeightStats(),
        story(tmp_path, "story"),
    ]


def story(folder, name, grader=None, **generation):
    docs, options = [{"question": "The cat", "answer": "sat"}], {"max_gen_toks": 2, **generation}
    file = Path(tiny.task_file(folder, name, docs, generation_kwargs=options, **GENERATING))
    if grader:
        (folder / "graders.py").write_text(GRADERS)
        file.write_text(file.read_text()[:-1] + f", process_results: !function graders.{grader} }}")
    return str(file)


def appending_tokenizer():
    tokenizer = tiny.tokenizer()
    tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(
        "$A <eos>", special_tokens=[("<eos>", 0)]
    )
    return tokenizer


def test_an_ordinary_checkpoint_keeps_every_cell(run, tasks, recomputed):
    assert recomputed(run[:1], tasks) == []


def test_a_tokenizer_that_appends_eos_costs_the_tasks_with_a_context(tmp_path, tasks, recomputed):
    grid = LocalCheckpoints(tiny.save(tmp_path / "model", tiny.model(), appending_tokenizer()))
    with pytest.warns(StepgridWarning, match="3 stored cells of .* may be wrong"):
        assert recomputed(grid, tasks) == ["quiz", "story", "text"]


def test_such_a_tokenizer_is_also_found_on_the_hub(hub, tmp_path, quiz, recomputed):
    for step in 1, 2, 3:
        folder = tiny.save(
            tmp_path / "model", tiny.model(seed=step), appending_tokenizer() if step > 1 else None
        )
        hub.publish("lab/tiny", f"step{step}", {path.name: path.read_bytes() for path in folder.iterdir()})
    assert recomputed(HubCheckpoints("lab/tiny", clean_cache=True), quiz) == ["quiz"] * 2


def test_a_min_length_costs_only_generation(tmp_path, tasks, recomputed):
    folder = tiny.save(tmp_path / "model", tiny.model())
    (folder / "generation_config.json").write_text(json.dumps({"min_length": 5}))
    assert recomputed(LocalCheckpoints(folder), tasks) == ["story"]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("target", "count"), [("lm_head", 5), ("q_proj", 0)])
def test_an_adapter_costs_every_task_only_if_it_is_on_a_tied_matrix(
    tmp_path, tasks, recomputed, target, count
):
    base = tiny.save(tmp_path / "base", tiny.model("llama", tie_word_embeddings=True))
    model = type(tiny.model("llama")).from_pretrained(base)
    peft.get_peft_model(model, peft.LoraConfig(target_modules=[target])).save_pretrained(
        tmp_path / "checkpoint-1"
    )
    assert len(recomputed(LocalCheckpoints(tmp_path / "checkpoint-1"), tasks)) == count


def test_a_task_is_computed_again_for_its_own_graders_or_options(run, tmp_path, recomputed):
    own = [story(tmp_path, name, name) for name in ("plain", "timed")] + [
        story(tmp_path, "penalised", repetition_penalty=2.0)
    ]
    assert recomputed(run[:1], own) == ["penalised", "timed"]
