"""Each known defect of public suites that files can show, planted on the stand-in hub."""

import json

import pytest

from stepgrid import HubCheckpoints, PythiaCheckpoints, audit, suite
from stepgrid.cli import main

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


def test_the_weights_of_main_under_another_step_are_found(findings):
    assert findings({1000: files(143000)}, steps=[0, 1000]) == {(1000, "identical_weights")}


def test_the_weights_of_the_last_step_under_another_are_found_in_both(findings):
    assert findings({1000: files(143000)}) == {(1000, "identical_weights"), (143000, "identical_weights")}


def test_the_command_fails_on_a_finding_and_explains_it(findings, capsys):
    findings({1000: files(143000)})
    assert main(["audit", "pythia", "--size", "2.8b", "--step", "1000"]) == 1
    assert "the same as in main" in capsys.readouterr().out


def test_a_stale_file_in_the_format_that_is_not_loaded_is_found(findings):
    both = (SINGLE, "pytorch_model.bin")
    assert findings({1000: files(143000, both) | files(1000)}, both, [1000]) == {(1000, "identical_weights")}


def test_a_stale_shard_and_a_small_one_are_both_found(findings):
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
def test_a_faulty_branch_gets_its_own_finding(findings, content, finding):
    assert findings({1000: content}) == {(1000, finding)}


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("config.json", {"rotary_pct": 1}, {(143000, "changed_config")}),
        ("config.json", {"rotary_pct": 0.25, "transformers_version": "9"}, set()),
        ("tokenizer.json", {"a": 1}, {(143000, "changed_tokenizer")}),
    ],
    ids=["config", "only the library's version", "tokenizer"],
)
def test_a_changed_file_is_a_finding_if_it_changes_the_model(findings, name, content, expected):
    assert findings({143000: files(143000) | {name: json.dumps(content).encode()}}) == expected


def test_identical_weights_in_two_runs_are_found(hub):
    for repo in "pythia-70m", "pythia-70m-deduped":
        hub.publish(f"EleutherAI/{repo}", "step512", files("one"))
    frame = audit(PythiaCheckpoints(70, 512, 0) + PythiaCheckpoints(70, 512, deduped=True))
    assert frame["finding"].tolist() == ["identical_weights"] * 2
    assert "pythia-deduped/70m/seed0/step512" in frame["detail"][0]


def test_olmos_identical_steps_late_start_and_gap_are_found(hub):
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
