"""What is inside real checkpoints, beside published values and those of short plain scripts."""

import json
import math

import numpy as np
import pandas as pd
import pytest

from stepgrid import HubCheckpoints, PythiaCheckpoints, evaluate, open_arrays, open_items
from stepgrid.measures import (
    Geometry,
    HeadScores,
    LogitLens,
    NgramDivergence,
    Probe,
    ReadingTimes,
    Similarity,
    Surprisal,
    TextLoss,
)

STEPS = [0, 512, 1000, 8000, 143000]

pytestmark = [pytest.mark.full, pytest.mark.filterwarnings("ignore::stepgrid.StepgridWarning")]


@pytest.fixture(scope="module")
def grid(real):
    return real(PythiaCheckpoints("14m", step=STEPS, seed=0))


@pytest.fixture(scope="module")
def models(real):
    """Each is fetched only for the tests that use it."""
    names = {"gpt2-small": "openai-community/gpt2", "pythia-70m": "EleutherAI/pythia-70m"}
    return lambda name: real(HubCheckpoints(names[name], revision="main"))


@pytest.fixture(scope="module")
def stories(shared):
    return shared / "published/reading-times"


def arrays_of(folder, task):
    return open_arrays(folder, task).compute().squeeze(drop=True)


def strongest(scores, count):
    return {f"{layer}.{head}": value for (layer, head), value in scores.to_series().nlargest(count).items()}


@pytest.fixture
def heads(monkeypatch, out):
    """On the very tokens that the plain script drew."""
    monkeypatch.setattr(HeadScores, "_draw", lambda *_: np.random.default_rng(0).integers(1, 50000, (8, 50)))
    return lambda grid: (evaluate(grid, HeadScores(), out).squeeze(), arrays_of(out, "heads"))


def test_gpt2_has_the_published_induction_heads(models, heads):
    metrics, arrays = heads(models("gpt2-small"))
    found = strongest(arrays["induction"], 6)
    assert found.popitem()[1] == pytest.approx(0.535, abs=1e-3)
    assert found == pytest.approx(
        {"5.5": 0.938, "6.9": 0.918, "7.10": 0.917, "5.1": 0.913, "7.2": 0.846}, abs=1e-3
    )
    assert strongest(arrays["previous_token"], 1) == pytest.approx({"4.11": 0.989}, abs=1e-3)
    assert [metrics["first_copy_loss"], metrics["second_copy_loss"]] == pytest.approx([13.19, 0.31], abs=0.01)


def test_pythias_induction_heads_form_between_steps_1000_and_8000(grid, heads):
    metrics, arrays = heads(grid)
    metrics, induction, previous = metrics.drop_sel(step=512), arrays["induction"], arrays["previous_token"]
    assert (metrics["induction"][:2].round(3) <= [0.015, 0.017]).all()
    assert metrics["previous_token"][0].round(3) <= 0.045
    assert strongest(induction.sel(step=8000), 2) == pytest.approx({"3.3": 0.940, "3.2": 0.720}, abs=1e-3)
    assert strongest(induction.sel(step=143000), 2) == pytest.approx({"3.2": 0.913, "3.3": 0.906}, abs=1e-3)
    for step, value in {1000: 0.200, 8000: 0.880, 143000: 0.866}.items():
        assert strongest(previous.sel(step=step), 1) == pytest.approx({"2.1": value}, abs=1e-3)
    np.testing.assert_allclose(metrics["first_copy_loss"], [10.97, 13.54, 15.38, 24.11], atol=0.01)
    np.testing.assert_allclose(metrics["second_copy_loss"], [10.97, 13.40, 4.05, 11.55], atol=0.01)


def openings(checkpoint, stories, path, tokens):
    tokenizer, lines = checkpoint.tokenizer, (stories / "natural_stories.txt").read_text().splitlines()
    path.write_text(
        "".join(
            json.dumps({"text": tokenizer.decode(tokenizer.encode(own)[:tokens])}) + "\n" for own in lines
        )
    )
    return path


@pytest.fixture(scope="module")
def swept(grid, stories, tmp_path_factory):
    folder = tmp_path_factory.mktemp("internals")
    text = openings(grid[0], stories, folder / "text.jsonl", 128)
    tasks = {
        "loss": TextLoss(text),
        "geometry": Geometry(text),
        "similarity": Similarity(text, debiased=False),
        "ngrams": NgramDivergence(text, openings(grid[0], stories, folder / "corpus.jsonl", None)),
        "lens": LogitLens(text),
    }
    dataset = evaluate(grid, tasks, folder).squeeze()
    return {
        name: own.dropna("task", how="all") for name, own in dataset.items() if own.dtype.kind == "f"
    }, folder


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        (0, [0.3792, 0.4016, 0.4222, 0.5273, 1]),
        (3, [0.0733, 0.1142, 0.1377, 0.7760, 1]),
        (6, [0.1725, 0.4918, 0.5957, 0.7469, 1]),
    ],
)
def test_layers_converge_on_the_last_checkpoint(layer, expected, swept):
    np.testing.assert_allclose(arrays_of(swept[1], "similarity")["cka"].sel(layer=layer), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("metric", "expected", "within"),
    [
        ("effective_rank", [95.52, 78.04, 94.80, 106.61, 111.75], 0.01),
        ("rankme", [51.23, 24.55, 45.98, 64.25, 79.03], 0.01),
        ("spectral_slope", [1.637, 1.836, 1.554, 1.126, 0.975], 1e-3),
        ("loss", [11.0100, 6.1872, 5.4945, 4.6428, 4.6267], 1e-4),
        ("kl", [6.4799, 1.7365, 1.1181, 0.4727, 0], 1e-4),
        ("kl_unigram", [4.6961, 2.3080, 3.0027, 4.3448, 4.1921], 1e-4),
    ],
)
def test_pythias_curves_equal_a_plain_scripts(metric, expected, within, swept):
    np.testing.assert_allclose(swept[0][metric].squeeze(), expected, atol=within)


def test_the_lens_ends_at_the_models_own_loss(swept):
    lens = arrays_of(swept[1], "lens").sel(layer=6)
    np.testing.assert_allclose(lens["loss"], swept[0]["loss"].squeeze(), rtol=1e-9)
    assert (lens["kl"] == 0).all()


def test_the_first_positions_state_is_left_out(models, stories, tmp_path, out):
    """With it, this layer's RankMe would be 1.25."""
    gpt2 = models("gpt2-small")
    text = openings(gpt2[0], stories, tmp_path / "text.jsonl", 64)
    evaluate(gpt2, Geometry(text), out)
    assert arrays_of(out, "geometry")["rankme"][6] == pytest.approx(206.69, abs=0.02)


def test_parts_of_speech_are_probed_as_scikit_learn_does(grid, shared, tmp_path, out):
    for part, count in ("dev", 500), ("test", 250):
        sentences = (shared / f"corpora/ud/en_ewt-ud-{part}.conllu").read_text().split("\n\n")
        (tmp_path / f"{part}.conllu").write_text("\n\n".join(sentences[:count]))
    metrics = evaluate(grid, Probe(tmp_path / "dev.conllu", tmp_path / "test.conllu"), out).squeeze()
    expected = [
        [0.518, 0.606, 0.681, 0.813, 0.858],
        [0.502, 0.757, 0.843, 0.891, 0.893],
        [0.485, 0.776, 0.845, 0.858, 0.834],
    ]
    np.testing.assert_allclose(arrays_of(out, "probe")["acc"].sel(layer=[0, 3, 6]).T, expected, atol=1e-3)
    assert [metrics["baseline"][0], metrics["n_items"][0]] == pytest.approx([0.757, 4757], abs=1e-3)


@pytest.mark.parametrize(("model", "within"), [("gpt2-small", 1e-3), ("pythia-70m", 0.02)])
def test_corrected_surprisal_equals_the_published(model, within, models, stories, out):
    """On the first story, which takes two windows. Their code counts EOS twice before a text's first word."""
    evaluate(models(model), Surprisal(stories / "natural_stories.txt", corrected=True), out, limit=1)
    ours = open_items(out).compute().sort_values("doc_id")["surprisal"].to_numpy() * math.log(2)
    theirs = pd.read_csv(stories / f"suprisal-natural_stories-{model}.tsv", sep="\t").query("text_id == 0")
    np.testing.assert_allclose(ours[1:], theirs["surprisal"][1:], atol=within)
    assert ours[0] == pytest.approx(theirs["surprisal"][0], abs=0.01)


def test_the_gain_in_reading_time_fit_is_the_published(models, stories):
    metrics = evaluate(
        models("pythia-70m"), ReadingTimes(stories / "merged-natural_stories-pythia-70m.tsv")
    ).squeeze()
    assert metrics["delta_loglik"] == pytest.approx(0.04862, abs=1e-3)
    assert metrics["delta_loglik_in_sample"] == pytest.approx(0.049073, abs=2e-5)
    assert metrics["n_items"] == 10_023
