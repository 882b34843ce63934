"""What is downloaded from the hub, and what happens when the hub fails."""

import pytest
from huggingface_hub import constants, scan_cache_dir

from stepgrid import HubCheckpoints, open_results
from stepgrid.cli import main

from support import tiny
from support.tasks import sweep


@pytest.mark.parametrize("mirror", [False, True])
def test_only_what_loads_is_fetched_and_by_commit(hub, mirror):
    spare = dict.fromkeys(["pytorch_model.bin", "optimizer.pt", "modeling.py", "onnx/config.json"], b"x")
    commit, hub.mirror = hub.publish("lab/tiny", "step5", tiny.files() | spare), mirror
    assert sweep(HubCheckpoints("lab/tiny", step=5))["commit"].item() == commit
    fetched = [path for _, path in hub.requests if "/resolve/" in path]
    assert {path.partition(f"/{commit}/")[2] for path in fetched} == set(tiny.files())
    assert not scan_cache_dir(constants.HF_HUB_CACHE).warnings


def test_a_tokenizer_costs_no_weights(hub, published):
    checkpoint = published([2])[0]
    assert checkpoint.tokenizer("The")["input_ids"]
    assert hub.downloads() == []


def test_the_model_comes_from_the_tokenizers_commit_though_the_branch_moves(hub, published):
    checkpoint = published([2])[0]
    assert checkpoint.tokenizer("The")["input_ids"]
    commit = checkpoint.config["commit_hash"]
    hub.publish("lab/tiny", "step2", tiny.files(99))
    assert not checkpoint.model.training
    assert hub.downloads() == [f"/lab/tiny/resolve/{commit}/model.safetensors"]


def test_a_corrupt_cached_file_is_named_and_never_scored(published, home, refused):
    sweep(published([2]))
    blob = next(home.glob("hub/*/snapshots/*/model.safetensors")).resolve()
    blob.write_bytes(blob.read_bytes()[:-4] + b"\0\0\0\0")
    with refused(f"does not match the hub's hash. Delete {blob}", RuntimeError):
        sweep(published([2]))


def test_a_gated_repo_says_how_to_log_in_and_shows_no_token(hub, published, monkeypatch, tmp_path, capsys):
    published([2])
    hub.gated.add("lab/tiny")
    monkeypatch.setenv("HF_TOKEN", token := "hf_" + "s3cret" * 6)
    assert (
        main(["run", "lab/tiny", "--step", "2", "--tasks", "agreement", "--output", str(tmp_path / "o")]) == 1
    )
    printed = capsys.readouterr().err
    assert "hf auth login" in printed
    assert token not in printed + open_results(tmp_path / "o")["error"].item()
