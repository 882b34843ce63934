"""Tables for a paper."""

import re

import numpy as np
import pandas as pd
import pytest

from stepgrid import StepgridWarning, to_dataset

SCORES = pd.DataFrame(
    [
        ("one", 0, 10, "a_b", 0.1, 0.01),
        ("one", 0, 2000, "a_b", 0.5, 0.02),
        ("one", 0, 2000, "c", 0.25, np.nan),
        ("two", 0, 10, "a_b", 0.6, 0.09),
        ("two", 1, 10, "a_b", 0.8, 0.09),
        ("two", 1, 20, "a_b", 0.9, 0.09),
    ],
    columns=["family", "seed", "step", "task", "acc", "acc_stderr"],
)


def test_each_model_is_shown_at_the_last_step_that_its_seeds_share():
    assert to_dataset(SCORES).dynamics.table().to_markdown().splitlines() == [
        "| Task | one, step 2,000 |  two, step 10 |",
        "| ---- | --------------: | ------------: |",
        "| a_b  |   0.500 ± 0.020 | 0.700 ± 0.100 |",
        "| c    |           0.250 |             - |",
        "",
        "Scores are acc. Means are over 1 to 2 seeds. Errors are standard errors over seeds or, "
        "for one seed, over items.",
    ]


def test_latex(tmp_path):
    table = to_dataset(SCORES).dynamics.table("acc", family="one", step=[10, 2000], percent=True)
    assert table.to_latex(tmp_path / "new/a.tex") == (tmp_path / "new/a.tex").read_text()
    assert table.to_latex().splitlines()[3:8] == [
        r" & one & one \\",
        r"Task & step 10 & step 2,000 \\",
        r"\midrule",
        r"a\_b & $10.0$ {\scriptsize$\pm 1.0$} & $50.0$ {\scriptsize$\pm 2.0$} \\",
        r"c & -- & $25.0$ \\",
    ]
    assert table.to_frame()["value"].tolist() == [0.1, 0.5, 0.25]


def test_labels_stay_text():
    label = "[x] \\input{y} 5% & $a_b$ |<i>\n_z_"
    table = to_dataset(SCORES[:1].assign(task=label)).dynamics.table(errors=False, digits=1)
    assert r"{[}x{]} \textbackslash{}input\{y\} 5\% \& \$a\_b\$ \textbar{}\textless{}i" in table.to_latex()
    assert r"| \[x\] \\input{y} 5% &amp; \$a_b\$ \|&lt;i> \_z\_ |" in table.to_markdown()


def test_a_perplexity_has_a_geometric_mean_and_each_metric_a_row():
    scores = SCORES[3:5].assign(perplexity=[10.0, 1000.0])
    rows = to_dataset(scores).dynamics.table(["acc", "perplexity"]).to_frame().set_index("metric")
    assert rows.loc["perplexity", ["value", "error"]].tolist() == pytest.approx([100, 100 * np.log(10)])


def test_an_empty_table_is_refused(refused):
    with refused("None of the selected cells"):
        to_dataset(SCORES).dynamics.table("acc", family="two", task="c")


def test_only_shares_are_put_in_percent(refused):
    dataset = to_dataset(SCORES[1:2].assign(perplexity=3.9, loss=0.8))
    table = dataset.dynamics.table(["acc", "perplexity", "loss"], percent=True, errors=False).to_markdown()
    assert re.findall(r"\d+\.\d+", table) == ["50.0", "3.900", "0.800"]
    assert "Scores are acc in percent, perplexity, loss." in table
    with refused("Only shares.*not loss"):
        dataset.dynamics.table("loss", percent=True)


def test_a_task_with_no_score_at_the_last_step_is_warned_of():
    with pytest.warns(StepgridWarning, match="leaves out a_b.*step="):
        to_dataset(SCORES.iloc[[0, 2]]).dynamics.table()


def test_transposed_each_model_has_a_row():
    assert to_dataset(SCORES).dynamics.table(transpose=True, step="last").to_markdown().splitlines()[:4] == [
        "| Model | Step  |      a_b, acc | c, acc |",
        "| ----- | ----- | ------------: | -----: |",
        "| one   | 2,000 | 0.500 ± 0.020 |  0.250 |",
        "| two   | 10    | 0.700 ± 0.100 |      - |",
    ]
