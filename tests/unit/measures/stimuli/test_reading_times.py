"""The fit of reading times."""

import csv
import math
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from stepgrid import evaluate, open_items
from stepgrid.measures import ReadingTimes, WeightStats

from support import internals, tiny

METRICS = ["delta_loglik", "delta_loglik_in_sample", "r2_gain", "n_items"]


@pytest.fixture(scope="module")
def study(run):
    """Four texts whose times depend on the first checkpoint's surprisal."""
    chance, frames = np.random.default_rng(0), []
    vocabulary = [*tiny.TEXT.split(), "None", '"', '"Yes', 'no,"', "NA", "007"]
    counts = dict(zip(vocabulary, (10 ** chance.uniform(0, 4, len(vocabulary))).round(), strict=True))
    for text_id in range(8, 12):
        words = [*chance.choice(vocabulary, 20).tolist(), *vocabulary[-6:]]
        surprisal = internals.corrected_surprisals(run[0], " ".join(words))
        time = (300 + 5 * surprisal + chance.normal(0, 20, len(words))).round(2)
        columns = {"word": words, "time": time, "freq": list(map(counts.get, words)), "nats": surprisal}
        frames.append(pd.DataFrame({"text_id": text_id, "word_id": range(len(words))} | columns))
    return pd.concat(frames, ignore_index=True)


def fit(run, table, **options):
    return evaluate(run[:1], ReadingTimes(table, **options))[METRICS].to_array().values.ravel()


@pytest.fixture(scope="module")
def expected(run, study):
    return fit(run, study)


def test_the_gain_equals_a_plain_regression(study, expected):
    baseline, surprisals, y = [], [], []
    for row in study.query("word_id >= 3").itertuples():
        lags = study.loc[row.Index - 3 : row.Index]
        length, frequency = lags["word"].str.len(), np.log(lags["freq"])
        baseline.append([1, *length, *frequency, *(length * frequency)])
        surprisals.append(lags["nats"].tolist())
        y.append(row.time)
    y, folds, squares, held_out = np.array(y), np.arange(len(y)) % 10, [], []
    for x in np.array(baseline), np.hstack([baseline, surprisals]):
        squares.append(np.linalg.lstsq(x, y)[1][0])
        held_out.append(0)
        for fold in range(10):
            weights, [rss], *_ = np.linalg.lstsq(x[folds != fold], y[folds != fold])
            spread = math.sqrt(rss / (folds != fold).sum())
            held_out[-1] += stats.norm.logpdf(
                y[folds == fold], x[folds == fold] @ weights, spread
            ).sum() / len(y)
    r2 = 1 - np.array(squares) / (len(y) * y.var())
    plain = [
        held_out[1] - held_out[0],
        math.log(squares[0] / squares[1]) / 2,
        (r2[1] - r2[0]) / (1 - r2[0]),
        len(y),
    ]
    np.testing.assert_allclose(expected, plain, rtol=1e-4)


def test_items_keep_words_as_text(run, study, out):
    evaluate(run[:1], ReadingTimes(study), out)
    items = open_items(out).compute().sort_values("doc_id")
    assert items["word"].tolist() == study["word"].tolist()
    np.testing.assert_allclose(items["surprisal"] * math.log(2), study["nats"], atol=1e-4)


def bare_tsv(frame, path):
    path.write_text(
        "\n".join("\t".join(map(str, row)) for row in [frame.columns, *frame.itertuples(index=False)])
    )


SAVERS = {
    "plain.csv": lambda frame, path: frame.to_csv(path),
    "commas.csv": lambda frame, path: frame.to_csv(
        path, sep=";", decimal=",", encoding="utf-8-sig", lineterminator="\r\n"
    ),
    "quoted.tsv": lambda frame, path: frame.to_csv(path, sep="\t"),
    "from_r.tsv": lambda frame, path: frame.to_csv(path, sep="\t", quoting=csv.QUOTE_NONNUMERIC),
    "bare.tsv": bare_tsv,
    "book.xlsx": lambda frame, path: frame.to_excel(path),
    "shuffled.parquet": lambda frame, path: frame.sample(frac=1, random_state=0).to_parquet(path),
    "readers.csv": lambda frame, path: pd.concat(
        [frame.assign(time=frame["time"] + d) for d in (-9, 9)]
    ).to_csv(path),
    "bare.csv": lambda frame, path: path.write_text(
        "\n".join(";".join(map(str, row)) for row in [frame.columns, *frame.itertuples(index=False)])
    ),
    "running.csv": lambda frame, path: frame.assign(word_id=frame.index + 1).to_csv(path),
    "logs.csv": lambda frame, path: frame.assign(freq=np.log(frame["freq"] / 1e6)).to_csv(path),
    "in_order.csv": lambda frame, path: frame.drop(columns="word_id").to_csv(path),
    "zipf.csv": lambda frame, path: frame.assign(freq=np.log10(frame["freq"]) + 3).to_csv(path),
    "shares.csv": lambda frame, path: frame.assign(freq=frame["freq"] / 1e6).to_csv(path),
}


@pytest.mark.parametrize("name", SAVERS)
def test_a_table_as_people_save_it_gives_the_same_fit(name, run, study, expected, tmp_path):
    SAVERS[name](study, tmp_path / name)
    np.testing.assert_allclose(fit(run, tmp_path / name), expected, rtol=1e-6)


@pytest.mark.parametrize("words", [['"Yes', 'no"'], ['"', '"'], ['"Yes"', '"No"']])
def test_bare_quotes_that_happen_to_pair_up_stay_in_their_words(words, run, study, tmp_path):
    frame = study[~study["word"].str.contains('"')].drop(columns="word_id").reset_index(drop=True)
    frame.loc[[5, 7], "word"] = words
    bare_tsv(frame, tmp_path / "bare.tsv")
    np.testing.assert_allclose(fit(run, tmp_path / "bare.tsv"), fit(run, frame), rtol=1e-6)


def test_columns_are_named_by_argument(run, study, expected):
    names = {"word": "Token", "time": "RT", "text_id": "Passage", "word_id": "Place", "freq": "SUBTLEX"}
    options = {
        "word": "Token",
        "time": "RT",
        "text_id": "Passage",
        "position": "Place",
        "frequency": "SUBTLEX",
    }
    np.testing.assert_allclose(fit(run, study.rename(columns=names), **options), expected)


def test_a_corpus_gives_frequencies_without_regard_to_case_or_punctuation(run, study, tmp_path):
    (tmp_path / "corpus.txt").write_text(tiny.TEXT)
    counts = Counter(word.lower().strip('.:?,"') for word in tiny.TEXT.split())
    column = study["word"].map(lambda word: 1 + counts[word.lower().strip('.:?,"')])
    np.testing.assert_allclose(
        fit(run, study, corpus=tmp_path / "corpus.txt"),
        fit(run, study.assign(freq=column), frequency_is="count"),
        rtol=1e-6,
    )


@pytest.mark.parametrize("first", [0, 1])
def test_words_that_the_table_lacks_are_read_from_the_text(first, run, study, tmp_path):
    (tmp_path / "texts.txt").write_text("\n".join(study.groupby("text_id")["word"].agg(" ".join)))
    gaps = study["word_id"].isin([0, 9])
    found = fit(run, study[~gaps].assign(word_id=study["word_id"] + first), text=tmp_path / "texts.txt")
    np.testing.assert_allclose(
        found, fit(run, study.assign(time=study["time"].mask(gaps), freq=study["freq"].mask(gaps)))
    )


@pytest.mark.filterwarnings("ignore::stepgrid.StepgridWarning")
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda frame: frame.drop(index=5), "lacks the word before position 6"),
        (lambda frame: frame.drop(columns="text_id"), "where an earlier row has another word"),
        (lambda frame: frame.replace({"None": "two words"}), "has several words, 'two words'"),
        (lambda frame: frame.query("word_id > 1"), "a text begins at position 2"),
        (lambda frame: frame.drop(index=0), "a text begins at position 1"),
        (lambda frame: pd.concat([frame] * 2).drop(columns="word_id"), "a row for each reader"),
        (lambda frame: frame.loc[frame.index.repeat(2)].drop(columns="word_id"), "a row for each reader"),
        (lambda frame: frame[:30], "needs at least 50 words"),
    ],
    ids=[
        "gap",
        "texts not told apart",
        "phrase",
        "no start",
        "one text cut",
        "reader after reader",
        "word by word",
        "too few",
    ],
)
def test_words_that_do_not_line_up_fail_this_task_alone(spoil, message, run, study):
    cells = evaluate(run[:1], [ReadingTimes(spoil(study)), WeightStats()]).squeeze()
    assert cells["status"].values.tolist() == ["failed", "done"]
    assert message in cells["error"].values[0]


def test_a_word_that_is_not_the_texts_is_refused_by_its_row(run, study, tmp_path, refused):
    (tmp_path / "texts.txt").write_text(
        "\n".join(study.groupby("text_id")["word"].agg(" ".join)).replace("None", "none")
    )
    with refused("row .* has 'None' at position .* which is not that word of the text"):
        fit(run, study, text=tmp_path / "texts.txt")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"time": "1,250"}, "could be 1250 or a decimal number"),
        ({"time": "fast"}, "has 'fast' under 'time', which is no number"),
        ({"freq": 3}, "could be counts or logarithms"),
        ({"freq": lambda frame: 100 * frame["freq"] / frame["freq"].sum()}, "could be counts or logarithms"),
        ({"time": lambda frame: ["1.024", *["350"] * (len(frame) - 1)]}, "could be 1024 or a decimal number"),
        ({"story": 1}, "has the columns text_id, story. Say which"),
        ({"word_id": 0.5}, "has no whole number under 'word_id'"),
    ],
)
def test_what_could_be_read_in_two_ways_is_refused(changes, message, run, study, refused):
    with refused(message):
        fit(run, study.assign(**changes))


def test_frequencies_must_come_from_somewhere(run, study, refused):
    with refused("no column of frequencies. Name it with frequency=, or give a corpus="):
        fit(run, study.drop(columns="freq"))


def test_a_count_of_minus_one_is_missing(run, study):
    marked, empty = (study.assign(freq=study["freq"].mask(study.index == 9, value)) for value in (-1, np.nan))
    np.testing.assert_allclose(fit(run, marked), fit(run, empty))
