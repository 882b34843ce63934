"""The measures of a model's insides: on a cluster, resumed, and from the command line."""

import pytest
from distributed import Client

from stepgrid import evaluate, local_cluster, open_arrays, open_results

from support import internals, tiny

pytestmark = pytest.mark.filterwarnings("ignore::stepgrid.StepgridWarning")


def test_a_cluster_gives_what_one_process_gives_and_a_second_sweep_loads_nothing(run, tmp_path, loads):
    tasks = internals.one_of_each(tmp_path)
    with local_cluster(workers=2) as cluster, Client(cluster):
        evaluate(run, tasks, tmp_path / "cluster")
    evaluate(run, tasks, tmp_path / "cluster")
    assert loads == []
    evaluate(run, tasks, tmp_path / "here")
    internals.assert_same_results(tmp_path / "here", tmp_path / "cluster", within=1e-5)


def test_flags_run_them_and_plot_their_arrays(stepgrid, tmp_path):
    internals.one_of_each(tmp_path)
    folder = tiny.run(tmp_path / "run", [0, 10])
    stepgrid(
        f"run {folder} --output out --head-scores --geometry a.txt --similarity a.txt --logit-lens a.txt "
        "--ngram-divergence a.txt --text-loss a.txt --by-token --weight-stats --reference first "
        "--memorization recall=a.txt --surprisal words=a.txt --corrected --reading-times times.csv "
        "--probe train.csv test.csv --label label"
    )
    assert (open_results("out")["status"] == "done").all()
    assert open_results("out").sizes["task"] == 11
    assert open_arrays("out", "a")["rank"].min() >= 1
    for flags in (
        "induction --at layer=1",
        "cka --kind heatmap",
        "cosine",
        "kl --task lens",
        "rank --kind heatmap",
    ):
        stepgrid(f"plot out --array {flags} --output figure.png")
        assert (tmp_path / "figure.png").read_bytes().startswith(b"\x89PNG")
        (tmp_path / "figure.png").unlink()
    assert "Choose one with --task" in stepgrid("plot out --array kl --output figure.png", 2).err
    assert "induction (of heads)" in stepgrid("plot out --array inducton --output figure.png", 2).err
    assert "have only arrays" in stepgrid("plot out --task lens --output figure.png", 2).err


def test_a_window_for_a_loss_is_not_given_to_plain_surprisal(stepgrid, tmp_path):
    (tmp_path / "a.txt").write_text(tiny.TEXT)
    stepgrid(
        f"run {tiny.run(tmp_path / 'run', [0])} --output out --text-loss a.txt --surprisal b=a.txt "
        "--sequence-length 8"
    )
    assert set(open_results("out")["task"].values) == {"a[sequence_length=8]", "b"}
