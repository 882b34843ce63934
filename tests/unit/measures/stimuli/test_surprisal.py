"""The surprisal of words, against a plain loop."""

import pytest

from stepgrid import StepgridWarning, evaluate, open_items
from stepgrid.measures import Surprisal

from support.any_model import assert_surprisal_is_summed_over_tokens


def test_surprisal_is_summed_over_a_words_tokens(run, tmp_path):
    assert_surprisal_is_summed_over_tokens(run[:1], tmp_path)


def test_a_word_is_found_on_either_side_of_an_apostrophe(run, tmp_path, out):
    (tmp_path / "a.txt").write_text("Voici l'homme, un homme\nThe dog\u2019s bone can't go\n")
    evaluate(run[:1], Surprisal(tmp_path / "a.txt", words=["l'homme", "l", "homme", "dog", "can", "go"]), out)
    items = open_items(out).compute()
    assert items["word"].tolist() == ["l'homme", "l", "homme", "homme", "dog", "go"]
    assert items["position"].tolist() == [1, 1, 1, 3, 1, 4]
    assert items["n_tokens"].tolist()[0] == sum(items["n_tokens"].tolist()[1:3]) + 1


def test_corrected_surprisal_names_the_words_that_it_cannot_take_apart(run, tmp_path):
    (tmp_path / "a.txt").write_text("Voici l'homme, un homme\n")
    with pytest.warns(StepgridWarning, match="not scored within l'homme"):
        evaluate(run[:1], Surprisal(tmp_path / "a.txt", words=["homme"], corrected=True))
