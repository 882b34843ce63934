"""Every measure has its flags."""

from stepgrid import open_results
from stepgrid.cli import main

from support import tiny
from support.losses import sentinel_tokenizer


def test_every_measure_of_a_model_runs_from_the_command_line(tmp_path, corpus, val, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny.run(tmp_path / "run", [1], words=sentinel_tokenizer(), is_prefix_lm=True)
    (tmp_path / "pairs.csv").write_text("yes,no,kind\nThe cat,cat The,a\n")
    (tmp_path / "quiz.csv").write_text("q,choices,answer\nThe,cat|sat,cat\n")
    for flags in [
        "--tasks pairs.csv --good yes --bad no --by kind --weight-stats",
        "--tasks quiz.csv --question q",
        "--text-loss held.jsonl --token-loss val.bin --span-loss spans=val.bin --sequence-length 32 "
        "--span-seed 1",
        "--surprisal words=held.jsonl --words late again",
    ]:
        assert main(f"run run --output out {flags}".split()) == 0
    assert open_results("out")["task"].values.tolist() == [
        "held[sequence_length=32]",
        "pairs",
        "pairs/a",
        "quiz",
        "spans[sequence_length=32,span_seed=1]",
        "val[sequence_length=32]",
        "weights",
        "words",
    ]


def test_a_flag_that_applies_to_no_task_is_refused(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    tiny.run(tmp_path / "run", [1], words=sentinel_tokenizer(), is_prefix_lm=True)
    assert main("run run --tasks agreement --by kind".split()) == 2
    assert "--by applies to none" in capsys.readouterr().err


def test_every_measure_of_a_tokenizer_runs_from_the_command_line(run, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    folder = run._specs[0].source
    for name, text in {
        "text.txt": tiny.TEXT,
        "gold.tsv": "cats\tcat @@s\n",
        "ages.csv": "word;years\nthe;1,5\n",
    }.items():
        (tmp_path / name).write_text(text)
    flags = (
        "--word-boundaries text.txt --morphemes gold.tsv --word-acquisition ages.csv --age years --output out"
    )
    assert main(["run", str(folder.parent), *flags.split(), "--vocabulary-overlap", f"same={folder}"]) == 0
    ds = open_results("out")
    assert (ds["overlap"].sel(task="same") == 1).all() and (ds["acquired"].sel(task="ages") == 1).all()
    assert {"count_match", "boundary_precision", "overlap", "acquired"} <= set(
        capsys.readouterr().out.split()
    )
