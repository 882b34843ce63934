"""Each known defect of public suites that files can show, planted on the stand-in hub."""

import json
import shutil

import pytest

from stepgrid import (
    HubCheckpoints,
    LocalCheckpoints,
    PythiaCheckpoints,
    StepgridWarning,
    audit,
    evaluate,
    suite,
)
from stepgrid.cli._main import main

from support import tiny

STEPS = [0, 1, 1000, 50000, 143000]
SINGLE, SHARDS = "model.safetensors", [f"pytorch_model-0000{n}-of-00003.bin" for n in (1, 2, 3)]


def files(tag, names=(SINGLE,)):
    index = {"pytorch_model.bin.index.json": b"{}"} if SHARDS[0] in names else {}
    weights = {name: f"{tag} {name}".encode().ljust(1000) for name in names}
    return {"config.json": b'{"rotary_pct": 0.25}', "tokenizer.json": b"{}", **index, **weights}


@pytest.fixture
def findings(hub):
    def audited(changes, names=(SINGLE,), steps=STEPS):
        branches = {step: files(step, names) for step in STEPS} | changes
        for step, content in branches.items():
            if content is not None:
                hub.publish("EleutherAI/pythia-2.8b", f"step{step}", content)
        hub.publish("EleutherAI/pythia-2.8b", "main", files(143000, names))
        frame = audit(PythiaCheckpoints("2.8b", steps))
        assert list(frame) == ["family", "size", "seed", "step", "finding", "detail"]
        assert hub.downloads() == []
        return set(zip(frame["step"], frame["finding"], strict=True))

    return audited


def test_a_clean_run_has_no_findings_and_costs_no_download(findings, hub):
    assert findings({}) == findings({}, SHARDS) == set()
    assert not [path for _, path in hub.requests if "/resolve/" in path]


def test_steps_0_and_1_are_expected_to_be_equal(findings):
    assert findings({1: files(0)}) == {(0, "expected"), (1, "expected")}
    assert main(["audit", "pythia", "--size", "2.8b", "--step", "0", "1"]) == 0


def test_weights_of_main_or_the_last_step_under_another(findings, capsys):
    assert findings({1000: files(143000)}, steps=[0, 1000]) == {(1000, "identical_weights")}
    assert findings({1000: files(143000)}) == {(1000, "identical_weights"), (143000, "identical_weights")}
    assert main(["audit", "pythia", "--size", "2.8b", "--step", "1000"]) == 1
    assert "the same as in main" in capsys.readouterr().out


def test_a_stale_file_in_the_format_that_is_not_loaded(findings):
    both = (SINGLE, "pytorch_model.bin")
    assert findings({1000: files(143000, both) | files(1000)}, both, [1000]) == {(1000, "identical_weights")}


def test_one_stale_shard_and_one_too_small(findings):
    stale = files(50000, SHARDS) | files(143000, SHARDS[:1]) | {SHARDS[2]: b"x" * 950}
    assert findings({50000: stale}, SHARDS, STEPS[:-1]) == {(50000, "identical_shard"), (50000, "odd_size")}


@pytest.mark.parametrize(
    ("content", "finding"),
    [
        (files(1000, [SINGLE, *SHARDS]), "shadowed_shards"),
        (files(1000, SHARDS[:2]), "missing_shards"),
        (files(1000, []), "no_weights"),
        (None, "missing"),
        ({name: data for name, data in files(1000).items() if name != "tokenizer.json"}, "no_tokenizer"),
    ],
)
def test_faults_of_one_branch(findings, content, finding):
    assert findings({1000: content}) == {(1000, finding)}


def test_a_changed_config_or_tokenizer(findings):
    def last(**changed):
        return {143000: files(143000) | {f"{k}.json": json.dumps(v).encode() for k, v in changed.items()}}

    assert findings(last(config={"rotary_pct": 1})) == {(143000, "changed_config")}
    assert findings(last(config={"rotary_pct": 0.25, "transformers_version": "9"})) == set()
    assert findings(last(tokenizer={"a": 1})) == {(143000, "changed_tokenizer")}


def test_identical_runs(hub):
    for repo in "pythia-70m", "pythia-70m-deduped":
        hub.publish(f"EleutherAI/{repo}", "step512", files("one"))
    frame = audit(PythiaCheckpoints(70, 512, 0) + PythiaCheckpoints(70, 512, deduped=True))
    assert frame["finding"].tolist() == ["identical_weights"] * 2
    assert "pythia-deduped/70m/seed0/step512" in frame["detail"][0]


def test_olmos_identical_steps_late_start_and_gap(hub):
    for step in [*range(101, 106), *range(330, 335)]:
        branch = f"stage1-step{step}000-tokens{step * 4}B"
        hub.publish("allenai/OLMo-2-1124-7B", branch, files(103 if step == 332 else step))
    frame = audit(suite("olmo2", size="7b"))
    assert list(zip(frame["step"] // 1000, frame["finding"], strict=True)) == [
        (101, "gap"),
        (103, "identical_weights"),
        (330, "gap"),
        (332, "identical_weights"),
    ]


def test_a_mirror_without_hashes_is_unchecked_until_downloaded(hub):
    hub.mirror = True
    for step in 2, 3:
        hub.publish("lab/tiny", f"step{step}", tiny.files())
    grid = HubCheckpoints("lab/tiny", step=[2, 3])
    assert audit(grid)["finding"].tolist() == ["unchecked"] * 2
    assert main(["download", "lab/tiny", "--step", "2", "3"]) == 0
    assert audit(grid)["finding"].tolist() == ["identical_weights"] * 2


def test_evaluate_warns_of_the_same_duplicates(tmp_path, recwarn):
    folder = tiny.run(tmp_path / "run", [0, 5])
    shutil.copytree(folder / "checkpoint-0", folder / "checkpoint-1")
    evaluate(LocalCheckpoints(folder), "agreement", tmp_path / "out", limit=2)
    assert not [w for w in recwarn if w.category is StepgridWarning]
    shutil.copytree(folder / "checkpoint-5", folder / "checkpoint-9")
    grid = LocalCheckpoints(folder)
    assert audit(grid)["finding"].tolist() == ["expected"] * 2 + ["identical_weights"] * 2
    with pytest.warns(StepgridWarning, match="step5 = run/unknown/seed0/step9"):
        dataset = evaluate(grid, "agreement", tmp_path / "out", limit=2)
    assert [name[-5:] for name in dataset["same_weights_as"].values.ravel()] == [
        "step1",
        "step0",
        "step9",
        "step5",
    ]
