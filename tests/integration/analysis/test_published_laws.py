"""The OLMo ladder's predictions and the well log's breaks, as they were published."""

import json

import pandas as pd
import pytest

from stepgrid import to_dataset

PARAMS = {"190M": 190_354_176, "370M": 371_262_464, "760M": 758_220_288, "1B": 1_279_395_840}
COLUMNS = {
    "_step": "step",
    "throughput/total_tokens": "tokens",
    "eval/c4_en-validation/CrossEntropyLoss": "c4",
    "eval/downstream_bpb/hellaswag_val_rc_5shot_bpb": "bpb",
    "eval/downstream/hellaswag_val_rc_5shot_len_norm": "acc",
}


@pytest.fixture(scope="module")
def ladder(shared):
    runs = [
        pd.read_csv(shared / f"published/olmo-ladder/{size}-{length}xC.csv", usecols=COLUMNS)
        .rename(columns=COLUMNS)
        .assign(family=f"{length}xC", size=size, params=params)
        for size, params in PARAMS.items()
        for length in (1, 2, 5, 10)
    ]
    return to_dataset(pd.concat(runs))


@pytest.mark.parametrize(
    ("loss", "accuracy", "file"),
    [("c4", None, "step1_c4"), ("bpb", None, "step1"), ("bpb", "acc", "chained")],
)
def test_the_ladders_predictions(ladder, shared, loss, accuracy, file):
    law = ladder.dynamics.scaling_law(loss, accuracy=accuracy, draws=30)
    predicted = law.predict(params=13_202_396_160, tokens=5_000_088_518_656)
    published = pd.read_csv(shared / f"published/olmo-ladder/expected-{file}_main.csv")["Pred"].item()
    assert predicted.item() == pytest.approx(published, rel=1e-4)
    assert predicted["ci_low"] < predicted < predicted["ci_high"]
    assert 0 < law.held_out_error < 0.05


def test_the_well_logs_breaks(shared):
    values = json.loads((shared / "published/well-log.json").read_text())["series"][0]["raw"]
    dataset = to_dataset(pd.DataFrame({"step": range(len(values)), "value": values}))
    found = dataset.dynamics.breakpoints("value", segments="constant")
    assert found["step"].tolist() == [179, 202, 204, 255, 281, 311, 343, 402, 412, 462, 464, 658, 661]
    assert (found["before"] == found["step"] - 1).all()


def test_blimps_phenomena_are_its_own_terms_with_s_selection_as_argument_structure(datasets):
    rows = pd.concat(pd.read_parquet(file)[:1] for file in datasets.glob("nyu-mll/blimp/*/train.parquet"))
    terms = rows["linguistics_term"].replace("s-selection", "argument_structure")
    numbers = terms.rank(method="dense")
    scores = pd.DataFrame({"step": 0, "task": "blimp_" + rows["UID"], "n_items": 1, "number": numbers})
    grouped = to_dataset(scores).dynamics.group("phenomenon").squeeze()
    assert grouped["number"].values == pytest.approx(range(1, 13))
    assert grouped["n_items"].values.tolist() == terms.value_counts().sort_index().tolist()
