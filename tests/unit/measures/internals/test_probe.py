"""Linear probes."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from stepgrid import StepgridWarning, evaluate, open_results
from stepgrid.measures import Probe
from stepgrid.measures.internals._probe_data import Labels, read_examples

from support import internals, tiny

WORDS = tiny.TEXT.split()


def sentences(seed, count):
    chance = np.random.default_rng(seed)
    return [chance.choice(WORDS, chance.integers(2, 8)).tolist() for _ in range(count)]


def tag(words, place):
    """It depends on the word and on the one before."""
    return "ABC"[(len(words[place]) + (place and len(words[place - 1]) > 4)) % 3]


def conllu(path, part):
    blocks = (
        "# text\n"
        + "".join(
            f"{n + 1}\t{w}\t_\t{tag(own, n)}\t_\t{'Long=Yes' if len(w) > 4 else '_'}\t0\t_\t_\t_\n"
            for n, w in enumerate(own)
        )
        for own in part
    )
    path.write_text("\n".join(blocks))
    return path


@pytest.fixture(scope="module")
def parts():
    return sentences(0, 60), sentences(1, 30)


@pytest.fixture(scope="module")
def files(parts, tmp_path_factory):
    folder = tmp_path_factory.mktemp("probe")
    return conllu(folder / "train.conllu", parts[0]), conllu(folder / "test.conllu", parts[1])


@torch.no_grad()
def word_states(checkpoint, part):
    """[layer, word, feature]."""
    is_masked, states = checkpoint.model.config.model_type == "bert", []
    for words in part:
        pieces = [checkpoint.tokenizer.encode(f" {word}", add_special_tokens=False) for word in words]
        ids = [int(is_masked), *np.concatenate(pieces), *[0] * is_masked]
        layers = torch.cat(checkpoint.model(torch.tensor([ids]), output_hidden_states=True).hidden_states)
        spans = layers[:, 1 : len(ids) - is_masked].split(list(map(len, pieces)), 1)
        for span, own in zip(spans, pieces, strict=True):
            has_lone_space = checkpoint.tokenizer.decode(own[0]) == " "
            states.append(span[:, int(has_lone_space) :].mean(1) if is_masked else span[:, -1])
    return torch.stack(states, 1).double().numpy()


def accuracies(train_states, train_labels, test_states, test_labels):
    return np.array(
        [
            make_pipeline(StandardScaler(), RidgeClassifier(alpha=3))
            .fit(x, train_labels)
            .score(y, test_labels)
            for x, y in zip(train_states, test_states, strict=True)
        ]
    )


def tags(part):
    return [tag(words, place) for words in part for place in range(len(words))]


@pytest.mark.parametrize("kind", ["gpt_neox", "bert"])
def test_accuracy_and_selectivity_equal_scikit_learns(kind, run_of, parts, files, out):
    grid = run_of(kind)[:1]
    metrics, arrays = internals.measured(grid, Probe(*files, penalty=3), out)
    train, test = (word_states(grid[0], part) for part in parts)
    expected = accuracies(train, tags(parts[0]), test, tags(parts[1]))
    np.testing.assert_allclose(arrays["acc"][0], expected)

    examples = [read_examples(file, None, None, None) for file in files]
    labels = Labels(examples[0], seed=0)
    controls = [np.concatenate([labels.of(example)[:, 1] for example in own]) for own in examples]
    np.testing.assert_allclose(
        arrays["selectivity"][0], expected - accuracies(train, controls[0], test, controls[1])
    )

    shuffled = [parts[0][number] for number in np.random.default_rng(0).permutation(60)]
    held_out, fitted = shuffled[:12], shuffled[12:]
    best = accuracies(
        word_states(grid[0], fitted), tags(fitted), word_states(grid[0], held_out), tags(held_out)
    ).argmax()
    assert [metrics["best_layer"], metrics["acc"]] == [best, expected[best]]


def test_a_word_has_one_control_label_and_labels_are_as_frequent_as_in_training():
    frame = pd.DataFrame({"text": [f"word{n}" for n in range(2000)], "label": ["rare", *["usual"] * 3] * 500})
    examples = read_examples(frame, None, None, None)
    drawn = [[Labels(examples[:8], seed).of(example)[0, 1] for example in examples] for seed in (0, 0, 1)]
    assert drawn[0] == drawn[1] != drawn[2]
    assert np.mean(drawn[0]) == pytest.approx(0.75, abs=0.03)


def test_the_baseline_gives_a_new_word_the_commonest_label():
    train, test = (
        read_examples(pd.DataFrame(rows, columns=["text", "label"]), None, None, None)
        for rows in (["aX", "aX", "aY", "bY", "cY"], ["aX", "aY", "bY", "dY", "dZ"])
        for rows in [list(map(list, rows))]
    )
    assert Labels(train, 0).baseline(test) == 3 / 5


def test_a_table_labels_whole_texts_by_their_last_token(run_of, parts, out):
    grid = run_of("gpt2")[:1]
    frames = [
        pd.DataFrame({"sentence": map(" ".join, part), "kind": [tag(own, -1) for own in part]})
        for part in parts
    ]
    _, arrays = internals.measured(grid, Probe(*frames, "kind", penalty=3), out)
    train, test = (internals.states_of(grid[0], frame["sentence"], 100, "last") for frame in frames)
    np.testing.assert_allclose(
        arrays["acc"][0], accuracies(train, frames[0]["kind"], test, frames[1]["kind"])
    )


def test_a_long_text_is_cut_and_counted(run_of):
    frames = [
        pd.DataFrame({"text": own, "label": list("ababab")})
        for own in (WORDS[:6], [tiny.TEXT * 9, *WORDS[7:12]])
    ]
    assert evaluate(run_of("gpt2")[:1], Probe(*frames))["n_truncated"].item() == 1


def test_a_feature_is_probed_on_the_words_that_have_it(files, parts):
    spans = [pair for example in read_examples(files[0], "Long", None, None) for pair in example.labelled]
    assert spans == [(word, "Yes") for words in parts[0] for word in words if len(word) > 4]


def test_an_unknown_label_is_refused_with_those_that_there_are(files, run, refused):
    with refused("No word in .* has the label 'pos'. Choose from .*upos"):
        evaluate(run, Probe(*files, "pos"))


def test_one_class_is_refused(files, run, refused):
    with refused("2 to 2,000 different labels, but .* with 1"):
        evaluate(run, Probe(*files, "Long"))


def test_a_sentence_that_does_not_fit_is_refused(files, run, tmp_path, refused):
    with refused("has .* tokens, and .* takes 127. Split it"):
        evaluate(run, Probe(files[0], conllu(tmp_path / "long.conllu", [WORDS * 5])))


def test_testing_on_the_training_part_is_warned_of(files, run):
    with pytest.warns(StepgridWarning, match="the training part also has 60 test examples of 60"):
        evaluate(run[:1], Probe(files[0], files[0]))


def cycling(labels, count):
    """The label depends on the first word, which the last token's embedding cannot show."""
    texts = [f"{WORDS[n % 5]} ." for n in range(count)]
    return pd.DataFrame({"text": texts, "label": [labels[n % 5] for n in range(count)]})


@pytest.mark.filterwarnings("ignore:.*the training part also has")
def test_labels_that_come_in_turn_do_not_hide_the_best_layer(run):
    assert evaluate(run[:1], Probe(cycling("abcde", 100), cycling("abcde", 20)))["acc"].item() == 1


@pytest.mark.filterwarnings("ignore:.*the training part also has")
def test_test_labels_that_are_spelt_otherwise_are_refused(run, refused):
    with refused("20 of the 20 test labels are not in the training part, which has a, b, c, d, e: A, B"):
        evaluate(run, Probe(cycling("abcde", 100), cycling("ABCDE", 20)))


def test_probes_of_two_labels_are_kept_apart(run, files, out):
    for label in None, "form":
        evaluate(run[:1], Probe(*files, label), out)
    assert set(open_results(out)["task"].values) == {"probe", "probe[label=form]"}
