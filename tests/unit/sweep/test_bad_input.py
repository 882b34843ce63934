"""What a sweep refuses before it starts."""

import pytest
import torch

from stepgrid import (
    HubCheckpoints,
    LocalCheckpoints,
    MultiBERTCheckpoints,
    PythiaCheckpoints,
    evaluate,
    local_cluster,
)

from support import tiny
from support.tasks import GENERATION, STORIES


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"workers": 0}, "workers must be"),
        ({"device": "tpu"}, "'cuda', 'cpu' or None"),
        ({"workers": 3, "CUDA_VISIBLE_DEVICES": "0,1"}, "GPU of its own"),
    ],
)
def test_a_bad_cluster_is_refused(refused, options, message):
    with refused(message):
        local_cluster(**options)


def test_an_empty_grid_is_refused(refused):
    with refused("empty"):
        evaluate(PythiaCheckpoints()[:0], "agreement")


def test_a_name_in_place_of_a_grid_is_refused(refused):
    with refused("Expected a grid"):
        evaluate("pythia", "agreement")


@pytest.mark.parametrize(
    ("tasks", "options", "message"),
    [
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


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_cuda_without_a_gpu_is_an_error_before_any_download(published, hub, refused):
    with refused("sees no such GPU"):
        evaluate(published(device="cuda"), "agreement", limit=2)
    with refused("sees no such GPU"):
        published(device="cuda")[0].model  # noqa: B018
    assert hub.requests == []


@pytest.fixture
def story(tmp_path):
    return tiny.task_file(tmp_path, "story", STORIES, **GENERATION)


def test_generation_on_a_masked_suite_is_refused_without_asking_the_hub(hub, story, refused):
    with refused("story generates text"):
        evaluate(MultiBERTCheckpoints(), story)
    assert hub.requests == []


def test_generation_on_a_masked_model_of_the_hub_is_refused_before_any_download(hub, story, refused):
    hub.publish("lab/bert", "main", tiny.files(kind="bert"))
    with refused("story generates text"):
        evaluate(HubCheckpoints("lab/bert", revision="main"), story)
    assert hub.downloads() == []


def test_generation_on_a_local_masked_model_is_refused(tmp_path, story, refused):
    grid = LocalCheckpoints(tiny.run(tmp_path / "b", [1], "bert"))
    with refused("story generates text"):
        evaluate(grid, story)
