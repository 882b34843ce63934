import numpy as np
import pandas as pd
import pytest
import transformers
from scipy.stats import spearmanr
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers

from stepgrid import HubCheckpoints, LocalCheckpoints, analysis, evaluate, open_items, open_results
from stepgrid.cli._main import main
from stepgrid.measures import Morphemes, VocabularyOverlap, WeightStats, WordAcquisition, WordBoundaries
from stepgrid.measures.tokenizers._pieces import Pieces
from stepgrid.measures.tokenizers._segmentation import read_morphemes
from stepgrid.measures.tokenizers._vocabulary import words_in_item
from stepgrid.recipes._growing._vocabulary import longest_match

from support import tiny


def checkpoint(folder, tokens):
    """Its tokenizer deletes spaces, and takes the longest of `tokens`."""
    core = Tokenizer(models.WordLevel({t: n for n, t in enumerate(["[UNK]", *tokens.split()])}, "[UNK]"))
    core.normalizer, core.decoder = normalizers.Replace(" ", ""), decoders.Fuse()
    core.pre_tokenizer = pre_tokenizers.Split(Regex(longest_match(tokens.split())), "isolated")
    words = transformers.PreTrainedTokenizerFast(tokenizer_object=core, unk_token="[UNK]")
    return LocalCheckpoints(tiny.save(folder, tiny.model(), words))


def measured(grid, measure, **options):
    ds = evaluate(grid, measure, progress=False, **options)
    return {name: values.item() for name, values in ds.items()}


def test_golden_overlap(tmp_path, loads):
    grid = checkpoint(tmp_path / "one", "a b ab")
    for name, tokens in ("two", "a b ba bab"), ("three", "a c"):
        checkpoint(tmp_path / name, tokens)
    result = measured(grid, VocabularyOverlap(tmp_path / "two"))
    assert (result["overlap"], result["vocabulary_size"], loads) == (0.4, 3, [])
    assert measured(grid, VocabularyOverlap(tmp_path / "two", tmp_path / "three"))["overlap"] == 1 / 6


def test_golden_acquisition(tmp_path):
    for step, tokens in enumerate(["a b c", "a b c ab ba", "a b c ab ba cc", "a b c ab ba cc abc"]):
        checkpoint(tmp_path / "seed0" / f"checkpoint-{step}", tokens)
    for step, tokens in enumerate(["a b c abc", "a b c abc ba", "a b c abc ba ab cab"]):
        checkpoint(tmp_path / "seed1" / f"checkpoint-{step}", tokens)
    (tmp_path / "cdi.csv").write_text(
        "item_definition,aoa\nA*,16\nab (toy),20\nab (food),25\nba!/a b,18\nabc,19\ncab,30\nz,21\ncc,NA\n"
    )
    grid, out = LocalCheckpoints(tmp_path / "seed{seed}"), tmp_path / "out"
    ds = evaluate(grid, WordAcquisition(tmp_path / "cdi.csv"), out, progress=False)
    assert (ds["acquired"].sel(seed=0).squeeze() * 6).values.tolist() == [1, 3, 3, 4]  # z is only [UNK]
    with_ages = analysis.acquisition_agreement(open_items(out)).set_index("seed")
    assert with_ages.loc[0, ["rho", "n_words", "n_never"]].tolist() == pytest.approx(
        [0.632456, 4, 2], abs=1e-6
    )
    [pair] = analysis.acquisition_agreement(open_items(out), between="runs").itertuples()
    assert (pair.seed, pair.other_seed, pair.n_words) == (0, 1, 4)
    assert pair.rho == pytest.approx(spearmanr([0, 1, 1, 3], [0, 2, 1, 0]).statistic)


def test_acquisition_with_nothing_to_rank(refused):
    labels = {"family": "f", "size": "s", "seed": 0, "task": "t", "step": 0}
    items = pd.DataFrame(labels | {"word": ["a", "b"], "age": [1.0, 2.0], "acquired": 0.0})
    [row] = analysis.acquisition_agreement(items).itertuples()
    assert np.isnan(row.rho) and (row.n_words, row.n_never) == (0, 2)
    with refused("one run only"):
        analysis.acquisition_agreement(items, between="runs")


def test_cdi_items():
    items = ["Mommy*", "chicken (food)", "soda/pop", "owie/boo boo", "shh/shush/hush!", "ice cream"]
    assert [
        w for item in items for w in words_in_item(item)
    ] == "mommy chicken soda pop owie shh shush hush".split()


def test_golden_morphemes(tmp_path):
    (tmp_path / "gold.tsv").write_text("enthrallments\ten @@thrall @@ment @@s\t110\nrall\trall\t000\n")
    grid, measure = checkpoint(tmp_path / "model", "en th rall ments"), Morphemes(tmp_path / "gold.tsv")
    result = measured(grid, measure, limit=1)
    names = "count_match edit_distance morpheme_precision morpheme_recall".split()
    assert [result[name] for name in names] == [1, 2, 0.25, 0.25]
    result = measured(grid, measure)
    names += "token_length_mean token_length_median word_share word_or_morpheme_share".split()
    assert [result[name] for name in names] == [1, 1, 0.4, 0.4, 3.25, 3, 0.25, 0.5]


def test_the_real_gold_files(run, shared):
    gold = read_morphemes(shared / "corpora" / "morphemes-eng-dev.tsv")
    joined = sum("".join(parts) == word.lower().replace(" ", "") for word, parts in gold)
    assert (len(gold), joined) == (57_371, 40_303 + 15)  # in 15, the two differ only by a space
    words = WordAcquisition(shared / "corpora" / "age-of-acquisition.tsv", age="English")
    assert 250 < measured(run[:1], words)["n_items"] <= 299


def test_golden_boundaries(tmp_path):
    (tmp_path / "text.txt").write_text("the cat sat\n")
    result = measured(checkpoint(tmp_path / "model", "th ecat s at"), WordBoundaries(tmp_path / "text.txt"))
    assert (result["boundary_precision"], result["boundary_recall"]) == (1 / 3, 1 / 2)


@pytest.mark.parametrize(
    "repo", ["EleutherAI/pythia-14m", "google-bert/bert-base-uncased", "google-t5/t5-small"]
)
def test_real_tokenizers_lose_their_markers_and_special_tokens(real, repo):
    tokenizer = real(HubCheckpoints(repo, revision="main"))[0].tokenizer
    pieces = Pieces(tokenizer)
    assert {"cat", "ing"} <= pieces.vocabulary and pieces.vocabulary.isdisjoint(tokenizer.all_special_tokens)
    assert pieces.vocabulary.isdisjoint(["Ġcat", "##ing", "\u2581cat"])
    house, rare, spaced = pieces.cut(["house", "Enthrallments", "a  house"])
    assert house == [("house", True)] and len(rare) > 1 and "".join(p.text for p in rare) == "Enthrallments"
    assert [piece.text for piece in spaced] == ["a", "house"]


@pytest.mark.filterwarnings("ignore:.*same_weights_as")
def test_no_weights_are_fetched_unless_a_task_still_needs_them(hub, published, home, tmp_path, loads):
    (tmp_path / "text.txt").write_text(tiny.TEXT)
    grid, measure = published(), WordBoundaries(tmp_path / "text.txt")
    hub.publish("lab/tiny", "step200", tiny.files(10))
    evaluate(published(clean_cache=True), WeightStats(), tmp_path / "out", progress=False)
    ds = evaluate(grid, [measure, WeightStats()], tmp_path / "out", progress=False)
    assert (ds["status"] == "done").all() and (ds["boundary_recall"].sel(task="text") == 1).all()
    assert len(loads) == 3 and not list(home.rglob("*.safetensors")) and list(home.rglob("tokenizer.json"))
    assert ds["params"].notnull().all() and (ds["same_weights_as"] != "").sum() == 2


def test_from_the_command_line(run, tmp_path, monkeypatch, capsys):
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


@pytest.mark.parametrize(
    ("measure", "name", "text", "message"),
    [
        (Morphemes, "gold.tsv", "cats,cat @@s\n", "line 1, is not a word, a tab"),
        (Morphemes, "gold.tsv", "\n", "no words"),
        (WordAcquisition, "ages.csv", "word,aoa\ncat,early\n", "row 2, has 'early'"),
        (WordAcquisition, "ages.csv", "word,age\ncat,2\n", "no column called 'aoa'"),
        (WordAcquisition, "ages.csv", "word,aoa\nice cream,2\n", "no single word"),
        (WordBoundaries, "text.txt", "thecatsat\n", "with its spaces"),
    ],
)
def test_bad_files(run, tmp_path, refused, measure, name, text, message):
    (tmp_path / name).write_text(text)
    with refused(message):
        evaluate(run, measure(tmp_path / name))


def test_a_whole_run_is_not_one_tokenizer(run, refused):
    with refused("whole run.*checkpoint-200"):
        evaluate(run, VocabularyOverlap(run._specs[0].source.parent))
