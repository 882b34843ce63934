"""Runs on disk, as trainers leave them."""

import os

import pytest

from stepgrid import LocalCheckpoints, StepgridWarning, evaluate

from support import tiny


def labels(grid):
    return [(c.family, c.size, c.seed, c.step) for c in grid]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A Trainer's folder, with the tokenizer only in the parent."""
    tmp_path = tmp_path_factory.mktemp("trainer")
    folder = tiny.save(tmp_path / "my run [1]", tiny.model(seed=99))  # the final model
    for name in "checkpoint-1000", "step-20", "global_step3":
        tiny.model(seed=len(name)).save_pretrained(folder / name)
        (folder / name / "trainer_state.json").write_text('{"num_input_tokens_seen": 64}')
        (folder / name / "optimizer.pt").write_bytes(b"")
    return folder


@pytest.fixture(scope="module")
def dataset(folder):
    return evaluate(LocalCheckpoints(folder), "agreement", limit=2)


def test_steps_come_from_the_folders_names(folder):
    grid = LocalCheckpoints(folder)
    assert labels(grid) == [("my run [1]", "unknown", 0, step) for step in (3, 20, 1000)]


def test_the_tokenizer_is_found_in_the_parent(dataset):
    assert (dataset["status"] == "done").all()


def test_the_trainers_count_of_tokens_gives_the_flops(dataset):
    assert (dataset["flops"] == 6 * 64 * dataset["params"]).all()


def test_given_labels_replace_the_guessed_ones(folder):
    assert labels(LocalCheckpoints(folder, family="f", size="1m", seed=4, step=20)) == [("f", "1m", 4, 20)]


def test_one_checkpoints_folder_keeps_its_labels(folder):
    assert labels(LocalCheckpoints(folder / "step-20")) == [("my run [1]", "unknown", 0, 20)]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    tmp_path = tmp_path_factory.mktemp("templates")
    for name in "s/seed1", "s/seed12", "l/seed1":
        tiny.run(tmp_path / "runs" / name, [9, 10])
    return tmp_path / "runs"


@pytest.fixture
def template(runs):
    return runs / "{size}/seed{seed}"


def test_a_template_may_leave_out_the_step(template):
    grid = LocalCheckpoints(template / "checkpoint-{step}")
    assert (len(grid), grid) == (6, LocalCheckpoints(template))


def test_labels_select_where_the_template_has_a_placeholder(template):
    assert labels(LocalCheckpoints(template, size="s", seed=12, step="10..")) == [("runs", "s", 12, 10)]


def test_a_label_that_no_folder_has_is_refused(template, refused):
    with refused("Choose from 1, 12"):
        LocalCheckpoints(template, seed=2)


def test_a_template_that_matches_nothing_is_refused(runs, refused):
    with refused("Nothing matches", FileNotFoundError):
        LocalCheckpoints(runs / "epoch{step}")


def test_a_folder_without_checkpoints_says_what_it_holds(runs, refused):
    with refused("holds no checkpoints.*l, s", FileNotFoundError):
        LocalCheckpoints(runs)


def test_what_is_left_out_is_named(tmp_path):
    tiny.save(tiny.run(tmp_path / "seed0", [1]) / "checkpoint-2-best", tiny.model())
    (tmp_path / "seed1" / "logs").mkdir(parents=True)
    with pytest.warns(StepgridWarning) as caught:
        assert len(LocalCheckpoints(tmp_path / "seed{seed}")) == 1
    assert "checkpoint-2-best" in str(caught[0].message)
    assert "seed1 holds no checkpoints yet" in str(caught[1].message)


def test_two_folders_that_claim_one_step_are_named(tmp_path, refused):
    tiny.save(tiny.run(tmp_path, [5]) / "step-5", tiny.model())
    with refused("Both .*checkpoint-5 and .*step-5"):
        LocalCheckpoints(tmp_path)


@pytest.mark.parametrize("lacking", ["weights", "half the weights", "the trainer's state", "a shard"])
def test_a_checkpoint_being_written_is_left_for_the_next_run(tmp_path, lacking):
    last = tiny.run(tmp_path, [1, 2]) / "checkpoint-2"
    weights = last / "model.safetensors"
    if lacking == "the trainer's state":
        (tmp_path / "checkpoint-1" / "trainer_state.json").write_text("{}")
    elif lacking == "half the weights":
        weights.write_bytes(weights.read_bytes()[:50_000])
    else:
        weights.unlink()
    if lacking == "a shard":
        tiny.model().save_pretrained(last, max_shard_size="50KB")
        max(last.glob("model-*")).unlink()
    with pytest.warns(StepgridWarning, match="left for the next sweep"):
        assert LocalCheckpoints(tmp_path).steps == [1]
    for path in last, *last.iterdir():
        os.utime(path, (0, 0))
    assert LocalCheckpoints(tmp_path).steps == [1, 2]  # abandoned, so its cells will say what is wrong


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("iter_0001000/mp_rank_00/model_optim_rng.pt", "conversion script"),
        ("step-10/.metadata", "config=.*load="),
        ("checkpoint_10.mdl", r"torch.save\(cstorch.load"),
    ],
)
def test_unsupported_layouts_say_how_to_convert(tmp_path, refused, name, advice):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_bytes(b"\x89HDF\r\n\x1a\n" + bytes(99))
    with refused(advice):
        LocalCheckpoints(tmp_path)
