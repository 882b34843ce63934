"""Tasks that sample their answers."""

import pytest

from stepgrid import evaluate, open_items
from stepgrid.measures import Measure

from support import tiny
from support.inside import harness_definition, tasks_keys
from support.tasks import GENERATION, STORIES


def test_sampling_is_seeded_whatever_the_batch_size(run, tmp_path):
    task = tiny.task_file(tmp_path, "story", STORIES, **GENERATION)

    def sample(name, **options):
        evaluate(run[:1], task, tmp_path / name, gen_kwargs="do_sample=True,temperature=1.0", **options)
        return open_items(tmp_path / name)["response"].compute().tolist()

    assert sample("a") == sample("b", batch_size=2) != sample("c", torch_random_seed=1)


class Greedy(Measure):
    def run(self, checkpoint):
        return len(checkpoint.generate(["the cat"], max_new_tokens=2).texts[0])


class Sampling(Measure):
    version = 1

    def run(self, checkpoint):
        return len(checkpoint.generate(["the cat"], max_new_tokens=2, do_sample=True).texts[0])


@pytest.mark.parametrize("samples", [False, True])
@pytest.mark.parametrize("is_measure", [False, True])
def test_only_sampled_cells_are_computed_again_when_the_method_changes(
    run, tmp_path, out, loads, monkeypatch, samples, is_measure
):
    task = (
        (Sampling if samples else Greedy)()
        if is_measure
        else tiny.task_file(tmp_path, "s", STORIES, **GENERATION)
    )
    options = {"gen_kwargs": "temperature=0.7,do_sample=True"} if samples and not is_measure else {}
    evaluate(run[:1], task, out, **options)
    for module in harness_definition, tasks_keys:
        monkeypatch.setattr(module, "SAMPLING_METHOD", "another")
    evaluate(run[:1], task, out, **options)
    assert len(loads) == 1 + samples
