"""The parts of the simplification reward."""

import pytest
import torch

from stepgrid import HubCheckpoints
from stepgrid.measures.simplification import _english, _formulas
from stepgrid.measures.simplification._entities import NUMBER, Entity, new_entities, numbers_in
from stepgrid.measures.simplification._judges import Coverage, Discriminator, Entities, Fluency, masked_words
from stepgrid.measures.simplification._reward import Reward, model_versions
from stepgrid.measures.simplification._settings import RewardSettings

from support import tiny

CPU = torch.device("cpu")
SOURCE = "The farmer probably wants doctors. We think, today, the cat sat!"


def close(value):
    return pytest.approx(value, abs=1e-6)


@pytest.mark.parametrize(
    ("before", "after", "score"), [(10, 8, 0.592702), (14, 5, 0.890521), (10, 11, 0.069)]
)
def test_golden_syntactic(before, after, score):
    assert _formulas.syntactic_score(before, after) == close(score)


def test_an_easy_source_scores_by_staying_easy():
    assert [_formulas.syntactic_score(3, after) for after in (3, 1, 9)] == [1, 1, close(0.069)]


def test_golden_lexical():
    assert _formulas.lexical_score(3, [2.9, 3.1], [3.2, 3.4]) == close(0.649127)
    assert _formulas.lexical(SOURCE, SOURCE) == close(0.335)


def test_a_short_source_earns_nothing_for_free():
    assert _formulas.lexical("A big domicile", "A big domicile") == close(0.335)
    assert _formulas.lexical("a large car", "a big car") > 0.6 > _formulas.lexical("a big car", "a large car")
    assert _formulas.lexical("a large car", "the x 12 isn't would car") == close(
        0.335
    )  # none of those counts


def test_golden_fluency_and_coverage():
    assert _formulas.fluency_score(3.0, 3.5) == close(0.615385)
    assert (_formulas.fluency_score(3, 9), _formulas.fluency_score(3, 1)) == (0.001, 1)
    assert _formulas.coverage_score([1, 0.5, 0.25]) == close(0.564516)


def test_golden_totals_and_the_guardrails_weight():
    parts = {"coverage": 0.5, "syntactic": 0.6, "lexical": 0.7, "fluency": 0.8, "discriminator": 0.2}
    parts |= dict.fromkeys(_formulas.GUARDRAILS, 0)
    tripped = parts | {"length_guardrail": 1}
    totals = [_formulas.total(p, method, 1) for p in (parts, tripped) for method in ("logsum", "product")]
    assert totals == close([-5.975828, 0.0336, -15.186069, 0])
    assert _formulas.total(tripped, "logsum", 2) == pytest.approx(-15.186069 - 9.210340 - 0.0002, abs=1e-5)


def test_grades():
    text = "Mr. J. Smith paid $3.50 in the U.S. today. \u201cWhy?\u201d he asked! Nobody knew..."
    assert [text[a:b].split()[0] for a, b in _english.sentences(text)] == [
        "Mr.",
        "\u201cWhy?\u201d",
        "Nobody",
    ]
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
    assert _english.grade("The cat sat. Nobody saw it. Re") == close(0.39 * 7 / 2 + 11.8 * 9 / 7 - 15.59)


def test_length_and_repetition():
    source = "w " * 10 + "w"
    assert [_formulas.length_guardrail(source, "w " * n + "w") for n in (5, 6, 13, 14)] == [1, 0, 0, 1]
    assert _formulas.length_guardrail("word", "") == 1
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
def test_new_entities(text, kind, new):
    source = (
        "In 1990 Barack Hussein Obama sent Miranda 19 Russian ships, "
        "seven Anglo-Saxon, with 3,000 tons to India."
    )
    known = [Entity("Barack Hussein Obama", "PER")]
    assert bool(new_entities(source, known, [Entity(text, kind)], ())) == new
    assert not new_entities(source, known, [Entity(text, kind)], [kind])


def test_numbers():
    found = numbers_in("Someone paid $1,200.50 to twenty-five men in the 1990s, 3 million times, often.")
    assert [entity.text for entity in found] == ["1,200.50", "twenty-five", "1990s", "3 million"]


def test_coverage_equals_a_plain_loop(kitchen):
    assert [SOURCE[a:b] for a, b in masked_words(SOURCE)] == ["farmer", "wants", ".", "think", "today", "sat"]
    judge = kitchen.trainer("Simplify")._reward._judges["coverage_model"]
    model, encode = judge._model, lambda text: tiny.tokenizer().encode(text)
    ids, masked, at = [], [], 0
    for start, stop in [*masked_words(SOURCE), (len(SOURCE), len(SOURCE))]:
        start -= SOURCE[start - 1] == " "
        kept, hidden = encode(SOURCE[at:start]), encode(SOURCE[start:stop])
        ids, masked, at = ids + kept + hidden, masked + kept + [2] * len(hidden), stop
    expected, rewrites = [], ["The cat sat.", "", "We think that the doctors have left the room."]
    for rewrite in rewrites:
        chances = (
            model(torch.tensor([[1, *encode(rewrite), 0, *masked, 0]]))
            .logits[0, -len(ids) - 1 : -1]
            .softmax(1)
        )
        ratios = [
            (p[true] / p.max()).item()
            for p, true, shown in zip(chances, ids, masked, strict=True)
            if shown == 2
        ]
        expected.append(sum(ratios) / (len(ratios) + 0.1))
    assert isinstance(judge, Coverage)
    assert judge([(SOURCE, rewrite) for rewrite in rewrites]) == pytest.approx(expected, rel=0.02)
    assert judge([("Hello", "<mask>")]) == [0]


def test_fluency_equals_a_plain_loop_and_scores_id_0():
    model, tokenizer = tiny.model("gpt2"), tiny.tokenizer()  # its end token is id 0
    texts = ["The cat sat!", "", tiny.TEXT * 3]
    rows = [torch.tensor([[0, *tokenizer.encode(text)[:79], 0]]) for text in texts]
    expected = [model(row, labels=row).loss.item() for row in rows]
    assert Fluency(model, tokenizer)(texts) == pytest.approx(expected, abs=1e-4)


def test_no_score_depends_on_its_batch(kitchen):
    trainer = kitchen.trainer("Simplify", rescale_coverage=True)
    reward, adversary = trainer._reward, trainer._adversary
    pairs = [(SOURCE, "The cat."), ("Go home.", tiny.TEXT), (SOURCE, ""), (tiny.TEXT * 9, "! ! ! " * 99)]
    assert {scores["discriminator"] for scores in reward(pairs)} == {0.2}
    reward.discriminator = Discriminator(adversary._encoder, adversary._tokenizer)
    together = reward(pairs)
    assert together[2]["coverage"] == close(0) and len({scores["discriminator"] for scores in together}) == 4
    for pair, scores in zip(pairs, together, strict=True):
        assert reward([pair]) == [pytest.approx(scores, abs=1e-3)]


def test_the_default_models_tell_a_simplification_from_its_failures(real):
    settings = RewardSettings()
    for repo in settings.models.values():
        real(HubCheckpoints(repo, revision="main"))
    reward = Reward(settings, model_versions(settings), CPU)
    source = (
        "Authorities in Brazil have announced substantial restrictions on agricultural expansion, "
        "citing accelerating deforestation."
    )
    good, unrelated, jumbled, invented = reward(
        [
            (
                source,
                "Officials in Brazil announced major limits on farm expansion. "
                "They cited growing deforestation.",
            ),
            (source, "The children played football all day. Then they went home for their dinner."),
            (
                source,
                "Limits in Brazil farm announced they expansion on. "
                "Major cited officials deforestation growing.",
            ),
            (
                source,
                "Officials in Canada announced major limits on farm expansion. "
                "They cited growing deforestation.",
            ),
        ]
    )
    assert good["coverage"] > unrelated["coverage"] + 0.2 and good["fluency"] > jumbled["fluency"]
    assert (good["entity_guardrail"], invented["entity_guardrail"]) == (0, 1)
    assert good["syntactic"] > 0.5 and good["reward"] > max(jumbled["reward"], invented["reward"])
    assert isinstance(tagger := reward._judges["entity_model"], Entities)
    assert tagger(["Angela Merkel met 3 people.", ""]) == [[("Angela Merkel", "PER"), ("3", NUMBER)], []]
