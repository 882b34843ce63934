"""The parts of the simplification reward that need no model."""

import pytest

from stepgrid.measures.simplification import _english, _formulas
from stepgrid.measures.simplification._judges import NUMBER, Entity, new_entities, numbers_in

SOURCE = "The farmer probably wants doctors. We think, today, the cat sat!"


def close(value):
    return pytest.approx(value, abs=1e-6)


@pytest.mark.parametrize(
    ("before", "after", "score"), [(10, 8, 0.592702), (14, 5, 0.890521), (10, 11, 0.069)]
)
def test_the_syntactic_score_has_its_golden_values(before, after, score):
    assert _formulas.syntactic_score(before, after) == close(score)


def test_an_easy_source_scores_by_staying_easy():
    assert [_formulas.syntactic_score(3, after) for after in (3, 1, 9)] == [1, 1, close(0.069)]


def test_the_lexical_score_has_its_golden_values():
    assert _formulas.lexical_score(3, [2.9, 3.1], [3.2, 3.4]) == close(0.649127)
    assert _formulas.lexical(SOURCE, SOURCE) == close(0.335)


def test_a_short_source_earns_nothing_for_free():
    assert _formulas.lexical("A big domicile", "A big domicile") == close(0.335)
    assert _formulas.lexical("a large car", "a big car") > 0.6 > _formulas.lexical("a big car", "a large car")
    assert _formulas.lexical("a large car", "the x 12 isn't would car") == close(
        0.335
    )  # none of those counts


def test_the_fluency_score_has_its_golden_values():
    assert _formulas.fluency_score(3.0, 3.5) == close(0.615385)
    assert (_formulas.fluency_score(3, 9), _formulas.fluency_score(3, 1)) == (0.001, 1)


def test_the_coverage_score_has_its_golden_value():
    assert _formulas.coverage_score([1, 0.5, 0.25]) == close(0.564516)


@pytest.fixture
def parts():
    parts = {"coverage": 0.5, "syntactic": 0.6, "lexical": 0.7, "fluency": 0.8, "discriminator": 0.2}
    parts |= dict.fromkeys(_formulas.GUARDRAILS, 0)
    return parts


def test_the_totals_have_their_golden_values(parts):
    tripped = parts | {"length_guardrail": 1}
    totals = [_formulas.total(p, method, 1) for p in (parts, tripped) for method in ("logsum", "product")]
    assert totals == close([-5.975828, 0.0336, -15.186069, 0])


def test_a_guardrails_weight_multiplies_its_penalty(parts):
    tripped = parts | {"length_guardrail": 1}
    assert _formulas.total(tripped, "logsum", 2) == pytest.approx(-15.186069 - 9.210340 - 0.0002, abs=1e-5)


def test_abbreviations_and_quotations_do_not_end_a_sentence():
    text = "Mr. J. Smith paid $3.50 in the U.S. today. \u201cWhy?\u201d he asked! Nobody knew..."
    assert [text[a:b].split()[0] for a, b in _english.sentences(text)] == [
        "Mr.",
        "\u201cWhy?\u201d",
        "Nobody",
    ]


def test_syllables_are_counted():
    counts = {
        "make": 1,
        "table": 2,
        "wanted": 2,
        "walked": 1,
        "radio": 3,
        "nation": 2,
        "being": 2,
        "lately": 2,
    }
    assert {word: _english.syllables(word) for word in counts} == counts


def test_the_grade_is_flesch_and_kincaids():
    assert _english.grade("The cat sat. Nobody saw it. Re") == close(0.39 * 7 / 2 + 11.8 * 9 / 7 - 15.59)


def test_a_rewrite_that_is_too_short_or_too_long_trips_the_guardrail():
    source = "w " * 10 + "w"
    assert [_formulas.length_guardrail(source, "w " * n + "w") for n in (5, 6, 13, 14)] == [1, 0, 0, 1]
    assert _formulas.length_guardrail("word", "") == 1


def test_repetition_trips_the_guardrail():
    texts = ["The cat sat and the cat SAT.", "It is a dog and it is a cat", "The cat sat, the cat ran"]
    assert [_formulas.repetition_guardrail("", text) for text in texts] == [1, 0, 0]


@pytest.mark.parametrize(
    ("text", "kind", "new"),
    [
        *((text, "PER", False) for text in ["OBAMA's", "\u201cObama\u201d", "Obamas", "Barack Obama"]),
        *(
            (text, "LOC", False)
            for text in ["the Anglo Saxon", "Indian", "Russia", "United States", "the Army"]
        ),
        *((text, NUMBER, False) for text in ["one", "nineteen", "7", "3000", "1990"]),
        ("about 3000 tons", "QUANTITY", False),
        *((text, NUMBER, True) for text in ["199", "3 million", "twenty"]),
        *((text, "PER", True) for text in ["Michelle Obama", "Iran", "Paris"]),
    ],
)
def test_an_entity_is_new_only_if_the_source_has_no_form_of_it(text, kind, new):
    source = (
        "In 1990 Barack Hussein Obama sent Miranda 19 Russian ships, "
        "seven Anglo-Saxon, with 3,000 tons to India."
    )
    known = [Entity("Barack Hussein Obama", "PER")]
    assert bool(new_entities(source, known, [Entity(text, kind)], ())) == new
    assert not new_entities(source, known, [Entity(text, kind)], [kind])


def test_numbers_are_found_in_digits_and_in_words():
    found = numbers_in("Someone paid $1,200.50 to twenty-five men in the 1990s, 3 million times, often.")
    assert [entity.text for entity in found] == ["1,200.50", "twenty-five", "1990s", "3 million"]
