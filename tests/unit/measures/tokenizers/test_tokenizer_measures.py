"""Measures of a checkpoint's tokenizer, with their golden values."""

import pytest
import transformers
from scipy.stats import spearmanr
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers

from stepgrid import LocalCheckpoints, analysis, evaluate, open_items
from stepgrid.measures import Morphemes, VocabularyOverlap, WordAcquisition, WordBoundaries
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


@pytest.fixture
def grid(tmp_path):
    """One tokenizer, with two others beside it."""
    grid = checkpoint(tmp_path / "one", "a b ab")
    for name, tokens in ("two", "a b ba bab"), ("three", "a c"):
        checkpoint(tmp_path / name, tokens)
    return grid


def test_overlap_has_its_golden_value_and_loads_no_model(grid, tmp_path, loads):
    result = measured(grid, VocabularyOverlap(tmp_path / "two"))
    assert (result["overlap"], result["vocabulary_size"], loads) == (0.4, 3, [])


def test_overlap_with_several_tokenizers_is_what_all_of_them_share(grid, tmp_path):
    assert measured(grid, VocabularyOverlap(tmp_path / "two", tmp_path / "three"))["overlap"] == 1 / 6


@pytest.fixture(scope="module")
def acquisition(tmp_path_factory):
    """The Dataset and the items of two runs that acquire their words in different orders."""
    tmp_path = tmp_path_factory.mktemp("acquisition")
    for step, tokens in enumerate(["a b c", "a b c ab ba", "a b c ab ba cc", "a b c ab ba cc abc"]):
        checkpoint(tmp_path / "seed0" / f"checkpoint-{step}", tokens)
    for step, tokens in enumerate(["a b c abc", "a b c abc ba", "a b c abc ba ab cab"]):
        checkpoint(tmp_path / "seed1" / f"checkpoint-{step}", tokens)
    (tmp_path / "cdi.csv").write_text(
        "item_definition,aoa\nA*,16\nab (toy),20\nab (food),25\nba!/a b,18\nabc,19\ncab,30\nz,21\ncc,NA\n"
    )
    grid, out = LocalCheckpoints(tmp_path / "seed{seed}"), tmp_path / "out"
    ds = evaluate(grid, WordAcquisition(tmp_path / "cdi.csv"), out, progress=False)
    return ds, open_items(out)


def test_the_share_of_acquired_words_has_its_golden_values(acquisition):
    ds, _ = acquisition
    assert (ds["acquired"].sel(seed=0).squeeze() * 6).values.tolist() == [1, 3, 3, 4]  # z is only [UNK]


def test_agreement_with_childrens_ages_has_its_golden_value(acquisition):
    _, items = acquisition
    with_ages = analysis.acquisition_agreement(items).set_index("seed")
    assert with_ages.loc[0, ["rho", "n_words", "n_never"]].tolist() == pytest.approx(
        [0.632456, 4, 2], abs=1e-6
    )


def test_agreement_between_runs_is_spearmans(acquisition):
    _, items = acquisition
    [pair] = analysis.acquisition_agreement(items, between="runs").itertuples()
    assert (pair.seed, pair.other_seed, pair.n_words) == (0, 1, 4)
    assert pair.rho == pytest.approx(spearmanr([0, 1, 1, 3], [0, 2, 1, 0]).statistic)


def test_a_questionnaires_item_gives_its_single_words():
    items = ["Mommy*", "chicken (food)", "soda/pop", "owie/boo boo", "shh/shush/hush!", "ice cream"]
    assert [
        w for item in items for w in words_in_item(item)
    ] == "mommy chicken soda pop owie shh shush hush".split()


def test_morphemes_have_their_golden_values(tmp_path):
    (tmp_path / "gold.tsv").write_text("enthrallments\ten @@thrall @@ment @@s\t110\nrall\trall\t000\n")
    grid, measure = checkpoint(tmp_path / "model", "en th rall ments"), Morphemes(tmp_path / "gold.tsv")
    result = measured(grid, measure, limit=1)
    names = "count_match edit_distance morpheme_precision morpheme_recall".split()
    assert [result[name] for name in names] == [1, 2, 0.25, 0.25]
    result = measured(grid, measure)
    names += "token_length_mean token_length_median word_share word_or_morpheme_share".split()
    assert [result[name] for name in names] == [1, 1, 0.4, 0.4, 3.25, 3, 0.25, 0.5]


def test_word_boundaries_have_their_golden_values(tmp_path):
    (tmp_path / "text.txt").write_text("the cat sat\n")
    result = measured(checkpoint(tmp_path / "model", "th ecat s at"), WordBoundaries(tmp_path / "text.txt"))
    assert (result["boundary_precision"], result["boundary_recall"]) == (1 / 3, 1 / 2)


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
def test_a_bad_file_is_refused(run, tmp_path, refused, measure, name, text, message):
    (tmp_path / name).write_text(text)
    with refused(message):
        evaluate(run, measure(tmp_path / name))


def test_a_whole_run_is_not_one_tokenizer(run, refused):
    with refused("whole run.*checkpoint-200"):
        evaluate(run, VocabularyOverlap(run._specs[0].source.parent))
