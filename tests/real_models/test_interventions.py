"""Published values, and those of plain hooks on the same checkpoints."""

import numpy as np
import pytest

from stepgrid import HubCheckpoints, PythiaCheckpoints, evaluate, open_arrays
from stepgrid.measures import Edit, Measure, Patching, TextLoss
from stepgrid.transforms import Ablate, Interpolate, Quantize, Transform

TALE = (
    "It was the best of times, it was the worst of times, it was the age of wisdom, it was the age of "
    "foolishness, it was the epoch of belief, it was the epoch of incredulity, it was the season of Light, "
    "it was the season of Darkness, it was the spring of hope, it was the winter of despair, we had "
    "everything before us, we had nothing before us."
)
TOKENS = np.random.RandomState(0).randint(1000, 20000, (8, 50))
ROWS = np.hstack([np.zeros((8, 1), dtype=int), TOKENS, TOKENS])


class SecondCopy(Measure):
    def run(self, checkpoint):
        return -checkpoint.score_tokens((row[:52], row[52:]) for row in ROWS).logprobs.mean()


def test_ablating_pythias_induction_heads(real):
    grid, heads = real(PythiaCheckpoints("14m", [8000, 143000], 0)), ["L3H2", "L3H3"]
    grid += grid.transform(Ablate(heads, to="zero")) + grid.transform(Ablate(heads, text=ROWS))
    losses = evaluate(grid, SecondCopy(), progress=False)["value"].squeeze().values
    assert losses == pytest.approx(np.array([[3.717, 6.275], [13.509, 17.703], [12.696, 17.212]]), abs=1e-3)


def test_quantizing_and_interpolating_pythia(real, tmp_path):
    (tmp_path / "tale.txt").write_text(TALE)
    grid = real(PythiaCheckpoints("14m", [512, 1000, 8000, 143000], 0))
    between = grid.transform(Interpolate("previous", 0.5))[::2]
    dataset = evaluate(grid + grid[1:].transform(Quantize([8, 4])) + between, TextLoss(tmp_path / "tale.txt"))
    expected = [
        [4.994, 4.3794, 3.0660, 2.9869],
        [np.nan, 4.3854, 3.0720, 3.0240],
        [np.nan, 4.3476, 3.4477, 3.6858],
        [np.nan, 4.620, np.nan, 22.856],
    ]
    assert dataset["loss"].squeeze().values == pytest.approx(np.array(expected), abs=1e-3, nan_ok=True)


def test_an_untrained_pythia_has_no_effects(real, shared, out):
    evaluate(real(PythiaCheckpoints("14m", [0], 0)), Patching(shared / "published" / "ioi.csv"), out)
    assert open_arrays(out, "ioi")["head_effect"].isnull().all()


class ZeroesNameMover(Transform):
    """Head 9.9 at the last position. TransformerLens folds biases away, so its zero is not the raw one."""

    def __init__(self, *, is_folded):
        self.is_folded = is_folded

    def apply(self, checkpoint):
        block = checkpoint.model.transformer.h[9]
        folded = (block.attn.c_attn.bias + block.ln_1.bias @ block.attn.c_attn.weight).view(3, 12, 64)[2, 9]

        def replace(values, positions):
            values[positions == 14, 9] = folded * self.is_folded

        return checkpoint.editing(Edit("head", 9, replace))


@pytest.mark.full
def test_gpt2_gives_the_values_of_transformer_lens(real, shared, out):
    gpt2, table = real(HubCheckpoints("gpt2", revision="main")), shared / "published" / "ioi.csv"
    dataset = evaluate(gpt2, {"exact": Patching(table), "linear": Patching(table, "attribution")}, out)
    exact, linear = (
        open_arrays(out, task)["head_effect"].squeeze().to_series() for task in ("exact", "linear")
    )
    assert dataset["logit_diff"].values.ravel() == pytest.approx([3.5519] * 2, abs=1e-3)
    strongest = {
        (10, 7): -0.4799,
        (5, 5): 0.3435,
        (8, 6): 0.3186,
        (11, 10): -0.2782,
        (8, 10): 0.2779,
        (9, 9): 0.2636,
    }
    assert exact[exact.abs().nlargest(6).index].to_dict() == pytest.approx(strongest, abs=1e-3)
    assert exact.corr(linear) == pytest.approx(0.983, abs=1e-3)

    ablated = [gpt2.transform(ZeroesNameMover(is_folded=is_folded))[0] for is_folded in (True, False)]
    dataset = evaluate(ablated, Patching(table, min_difference=100), out)
    assert dataset["logit_diff"].values.ravel() == pytest.approx([2.9172, 2.9371], abs=1e-3)
