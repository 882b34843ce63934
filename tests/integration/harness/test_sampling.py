"""Tasks that sample their answers."""

from stepgrid import evaluate, open_items

from support import tiny
from support.tasks import GENERATION, STORIES


def test_sampling_is_seeded_whatever_the_batch_size(run, tmp_path):
    task = tiny.task_file(tmp_path, "story", STORIES, **GENERATION)

    def sample(name, **options):
        evaluate(run[:1], task, tmp_path / name, gen_kwargs="do_sample=True,temperature=1.0", **options)
        return open_items(tmp_path / name)["response"].compute().tolist()

    assert sample("a") == sample("b", batch_size=2) != sample("c", torch_random_seed=1)
