"""The Dataset, the store and resuming."""

import errno
import json
import os
import pickle
import shutil
from pathlib import Path

import dask
import numpy as np
import pytest
import xarray as xr
from dask.callbacks import Callback

from stepgrid import LocalCheckpoints, StepgridWarning, evaluate, open_items, open_results, to_bag, to_dataset

from support import tiny
from test_lm_eval_tasks import GENERATION, STORIES

DIMENSIONS = ("family", "size", "seed", "step", "task")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def quiz(tmp_path):
    return tiny.task_file(tmp_path, "quiz", tiny.quiz(), fewshot_split="test")


def snapshot(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def record(**changes):
    labels = {"family": "f", "size": "70m", "seed": 0, "step": 0, "task": "t"}
    return labels | {"status": "done", "error": "", "metrics": {"acc": 0.5}} | changes


def test_the_layout(run, quiz, tmp_path):
    wide = LocalCheckpoints(tiny.run(tmp_path / "w", [10], hidden_size=64), family="tiny", size="a", seed=3)
    dataset = evaluate(run + wide, [quiz, "agreement"], limit=4)
    assert all(values.dims == DIMENSIONS for values in dataset.values())
    assert set(dataset) == {
        *("acc", "acc_stderr", "acc_norm", "acc_norm_stderr", "gold_prob", "margin", "gold_bpb"),
        *("tie_rate", "n_items", "n_truncated", "status", "error", "method"),
    }
    assert {name: dataset[name].dims for name in set(dataset.coords) - set(DIMENSIONS)} == {
        "params": ("family", "size"),
        "tokens": ("family", "size", "step"),
        "flops": ("family", "size", "step"),
        "commit": DIMENSIONS[:4],
        "same_weights_as": DIMENSIONS[:4],
        "chance": ("task",),
    }
    assert dataset["size"].values.tolist() == ["unknown", "a"]  # by parameters
    assert dataset["params"].values[0, 0] == run[0].model.num_parameters()
    assert ((dataset["status"] == "done") == dataset["acc"].notnull()).all()
    assert (dataset["status"] == "absent").sum() == 24 - 8
    assert set(dataset["method"].values.ravel()) == {"causal", ""}
    assert (dataset["acc"].higher_is_better, dataset["gold_bpb"].higher_is_better) == (1, 0)
    assert all(isinstance(value, str) for value in dataset.attrs.values())
    assert json.loads(dataset.attrs["settings"])["quiz"]["limit"] == 4

    dataset.to_netcdf(tmp_path / "a.nc")
    dataset.to_zarr(tmp_path / "a.zarr", consolidated=False)
    for back in (xr.load_dataset(tmp_path / "a.nc"), xr.open_zarr(tmp_path / "a.zarr", consolidated=False)):
        assert back.attrs == dataset.attrs
        for name, values in dataset.variables.items():
            np.testing.assert_equal(back[name].values.tolist(), values.values.tolist())


def test_the_bag_is_lazy_and_gives_the_same_dataset(run, quiz, loads):
    bag = to_bag(run, [quiz, "agreement"], limit=4)
    assert (bag.npartitions, loads) == (3, [])
    records = pickle.loads(pickle.dumps(bag)).compute()
    public = {key for key in records[0] if not key.startswith("_")}
    assert public == {*DIMENSIONS, "status", "error", "metrics", "host", "device", "seconds"}
    ran = []
    with Callback(pretask=lambda key, *_: ran.append(key)):
        expected = evaluate(run, [quiz, "agreement"], limit=4)
    assert len(ran) == 3
    xr.testing.assert_identical(to_dataset(records), expected)
    xr.testing.assert_identical(to_dataset(bag), expected)


def test_plain_records(refused):
    dataset = to_dataset([record(size=size) for size in ("1b", "160m", "70m", "1.4b")])
    assert dataset["size"].values.tolist() == ["70m", "160m", "1b", "1.4b"]
    with refused("Two records"):
        to_dataset([record(), record()])
    with refused("A record is a dict"):
        to_dataset([{"task": "t"}])
    with refused("no records"):
        to_dataset([])


def test_only_what_is_new_is_computed(run, quiz, out, loads):
    first = evaluate(run[:2], quiz, out)
    before = snapshot(out)
    loads.clear()
    xr.testing.assert_identical(evaluate(run[:2], quiz, out, batch_size=1), first)
    assert (loads, snapshot(out)) == ([], before)
    evaluate(run, quiz, out)
    assert loads == [200]
    whole = evaluate(run, {"again": quiz, "quiz": quiz}, out)
    assert len(open_items(out)) == 3 * 2 * 6
    xr.testing.assert_identical(open_results(out), whole)
    assert len(list(out.glob("_store/records/*/*"))) == 6


def test_settings_are_never_mixed(run, quiz, out, refused):
    trial = evaluate(run, quiz, out, limit=2)
    full = evaluate(run, quiz, out)
    shots = evaluate(run, [quiz, "agreement"], out, num_fewshot=2, limit=4)
    assert (trial["n_items"].max(), full["n_items"].min()) == (2, 6)
    assert open_results(out)["task"].values.tolist() == [
        "agreement[limit=4]",
        "quiz",
        "quiz[limit=2]",
        "quiz[limit=4,num_fewshot=2]",
    ]
    xr.testing.assert_equal(open_results(out, limit=2), trial)
    xr.testing.assert_equal(open_results(out, limit=None), full)
    xr.testing.assert_equal(open_results(out, num_fewshot=2, limit=4), shots.sel(task=["quiz"]))
    assert open_results(out, num_fewshot=0, task="quiz")["task"].values.tolist() == ["quiz", "quiz[limit=2]"]
    assert set(open_items(out, step=10, task="quiz[limit=2]").compute()["doc_id"]) == {0, 1}
    for selectors, message in [
        ({"limit": 9}, "No result has"),
        ({"step": 7}, "0, 10, 200"),
        ({"limt": 2}, "limit"),
    ]:
        with refused(message):
            open_results(out, **selectors)


@pytest.mark.parametrize("change", ["weights", "tokenizer", "data", "prompt", "stop", "code", "dtype"])
def test_whatever_changes_the_number_is_computed_afresh(tmp_path, out, loads, change):
    folder = tiny.run(tmp_path / "run", [5])

    def sweep(docs=STORIES, bonus=1, options=(), **config):
        (tmp_path / "helper.py").write_text(
            f"def score(doc, results):\n    return {{'exact_match': {bonus}}}"
        )
        task = Path(tiny.task_file(tmp_path, "story", docs, **GENERATION | config))
        task.write_text(task.read_text()[:-1] + ", process_results: !function helper.score}")
        return evaluate(LocalCheckpoints(folder), task, out, **dict(options))

    sweep()
    sweep()
    assert len(loads) == 1
    weights = folder / "checkpoint-5" / "model.safetensors"
    if change == "weights":
        was = weights.stat()
        tiny.model(seed=99).save_pretrained(weights.parent)
        os.utime(weights, ns=(was.st_atime_ns, was.st_mtime_ns))
    if change == "tokenizer":
        tiny.tokenizer(size=300).save_pretrained(weights.parent)
    changes = {
        "data": {"docs": [*STORIES[:-1], STORIES[-1] | {"answer": " the dog"}]},
        "prompt": {"doc_to_text": "Q: {{question}}"},
        "stop": {"generation_kwargs": {"until": ["t"], "max_gen_toks": 12}},
        "code": {"bonus": 22},
        "dtype": {"options": {"dtype": "bfloat16"}},
    }
    dataset = sweep(**changes.get(change, {}))
    assert len(loads) == 2
    assert dataset["exact_match"].item() == (22 if change == "code" else 1)
    assert open_results(out, task="story")["exact_match"].max() == dataset["exact_match"].item()


def test_a_curve_that_mixes_two_definitions_is_warned_of(run, tmp_path, out):
    evaluate(run, tiny.task_file(tmp_path, "quiz", tiny.quiz(6)), out)
    evaluate(run[:1], tiny.task_file(tmp_path, "quiz", tiny.quiz(4)), out)
    with pytest.warns(StepgridWarning, match="mix two definitions"):
        assert open_results(out)["n_items"].values.ravel().tolist() == [4, 6, 6]


def test_outputs_that_are_now_wanted_must_exist(run, quiz, out, loads, refused):
    evaluate(run[:1], quiz, out, items=False)
    with refused("no item scores", FileNotFoundError):
        open_items(out)
    for options, total in [
        ({}, 2),
        ({"log_samples": True}, 3),
        ({"log_samples": True}, 3),
        ({"items": False}, 3),
    ]:
        evaluate(run[:1], quiz, out, **options)
        assert len(loads) == total
    shutil.rmtree(out / "_store" / "items")
    evaluate(run[:1], quiz, out)
    assert (len(loads), len(open_items(out))) == (4, 6)


def test_items(run, quiz, tmp_path, out):
    dataset = evaluate(run, [quiz, tiny.task_file(tmp_path, "story", STORIES, **GENERATION)], out)
    items = open_items(out)
    assert dask.is_dask_collection(items)
    assert list(items.columns[:6]) == [*DIMENSIONS, "doc_id"]
    means = items[items["task"] == "quiz"].groupby("step")["acc"].mean().compute().sort_index()
    np.testing.assert_allclose(means, dataset["acc"].sel(task="quiz").squeeze())
    frame = items.compute()
    assert frame.dtypes.equals(items.dtypes)
    assert frame["response"].notna().sum() == frame["loglikelihoods"].isna().sum() == 15


def test_chunks_are_dask_backed(run, quiz, out):
    evaluate(run, [quiz, "agreement"], out, limit=4)
    for chunks in {"step": 2, "task": 1}, "auto", {}:
        lazy = open_results(out, chunks=chunks)
        assert all(dask.is_dask_collection(values.data) for values in lazy.values())
        xr.testing.assert_identical(lazy.compute(), open_results(out))


def test_a_newer_store_is_refused_untouched(run, quiz, out, refused):
    evaluate(run[:1], quiz, out)
    (out / "_store" / "format.json").write_text('{"format": 99}')
    before = snapshot(out)
    for use in open_results, open_items, lambda folder: evaluate(run, quiz, folder):
        with refused("Upgrade stepgrid"):
            use(out)
    assert snapshot(out) == before
    with refused("holds no stepgrid results", FileNotFoundError):
        open_results(out / "nowhere")


def test_a_damaged_record_file_is_computed_again(run, quiz, out, loads):
    expected = evaluate(run, quiz, out)
    victim = next(out.glob("_store/records/*/10-*"))
    victim.write_bytes(victim.read_bytes()[:100])
    with pytest.warns(StepgridWarning, match="Damaged"):
        xr.testing.assert_identical(evaluate(run, quiz, out), expected)
    assert loads[3:] == [10]


def test_a_full_disk_leaves_the_store_intact(run, quiz, out, monkeypatch, refused):
    fsync = os.fsync

    def filling(descriptor):
        if list(out.glob("_store/records/*/*.parquet")):
            raise OSError(errno.ENOSPC, "No space left on device")
        fsync(descriptor)

    with monkeypatch.context() as patch, refused("is full.*run again", OSError):
        patch.setattr(os, "fsync", filling)
        evaluate(run, quiz, out)
    assert open_results(out)["status"].values.ravel().tolist() == ["pending", "pending", "done"]
    assert not list(out.rglob("*.partial"))
    assert (evaluate(run, quiz, out)["status"] == "done").all()


def test_labels_stay_inside_the_folder(tmp_path, quiz, out):
    grid = LocalCheckpoints(tiny.run(tmp_path / "run", [1]), family="../../up", size="é/*")
    evaluate(grid, {"../x" * 99: quiz}, out, log_samples=True)
    assert sorted(path.name for path in tmp_path.iterdir() if path.is_dir()) == ["out", "run"]
    assert max(len(path.name.encode()) for path in out.rglob("*")) <= 255
    assert open_results(out)["family"].item() == "../../up"


def test_s3(run, quiz, monkeypatch):
    import fsspec
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
        access = {"endpoint_url": endpoint, "key": "test", "secret": "test"}
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        monkeypatch.setitem(
            fsspec.config.conf, "s3", access | {"client_kwargs": {"region_name": "eu-west-1"}}
        )
        fsspec.filesystem("s3").mkdir("bucket")
        evaluate(run[:2], quiz, "s3://bucket/results", log_samples=True)
        dataset = evaluate(run, quiz, "s3://bucket/results")
        xr.testing.assert_identical(open_results("s3://bucket/results"), dataset)
        assert len(open_items("s3://bucket/results")) == 18
        assert len(fsspec.filesystem("s3").find("bucket/results/_store/records")) == 3
    finally:
        server.stop()


def test_a_store_opens_before_its_first_result(run, out):
    def interrupt(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        evaluate(run, interrupt, out)
    assert open_results(out)["status"].values.ravel().tolist() == ["pending"] * 3


def test_two_runs_under_one_label_and_two_definitions_across_runs_are_warned_of(tmp_path, out):
    first, second = (
        tiny.run(tmp_path / name / "checkpoints", [1], hidden_size=n) for name, n in [("a", 16), ("b", 32)]
    )
    evaluate(LocalCheckpoints(first), tiny.task_file(tmp_path, "quiz", tiny.quiz(3)), out)
    with pytest.warns(StepgridWarning, match="b/checkpoints/checkpoint-1 follows .*a/checkpoints"):
        evaluate(LocalCheckpoints(second), str(tmp_path / "quiz.yaml"), out)
    evaluate(LocalCheckpoints(first, seed=1), tiny.task_file(tmp_path, "quiz", tiny.quiz(4)), out)
    with pytest.warns(StepgridWarning, match="mix two definitions"):
        open_results(out)


def test_a_groups_shots_do_not_pass_for_the_plain_task(run, quiz, tmp_path, out):
    for task in "quiz", {"group": "mine", "task": [{"task": "quiz", "num_fewshot": 2}]}:
        evaluate(run[:1], [task], out, include_path=tmp_path)
    assert open_results(out, task="quiz")["task"].values.tolist() == ["quiz", "quiz[num_fewshot=2]"]
