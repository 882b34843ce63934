"""One sweep over causal and masked checkpoints, in both forms of masked scoring."""

import pytest

from stepgrid import LocalCheckpoints, evaluate, open_results

from support import tiny
from support.tasks import STORIES


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("mixed")


@pytest.fixture(scope="module")
def by_form(run, folder):
    grid = run + LocalCheckpoints(tiny.run(folder / "bert", [10], "bert"))
    tasks = [  # reversed words take several tokens each, and only then do the two forms differ
        tiny.task_file(folder, "cloze", STORIES, output_type="loglikelihood"),
        tiny.task_file(
            folder,
            "prose",
            [{"question": tiny.TEXT[::-1] * 2}],
            output_type="loglikelihood_rolling",
            doc_to_target="question",
        ),
    ]
    return {
        form: evaluate(grid, tasks, folder / "out", masked_scoring=form).sel(step=10).squeeze()
        for form in ("original", "l2r")
    }


@pytest.mark.parametrize("form", ["original", "l2r"])
def test_each_cell_names_its_method(by_form, form):
    assert by_form[form]["method"].values.tolist() == [["causal"] * 2, [f"masked-{form}"] * 2]


def test_a_masked_models_truncated_items_are_counted(by_form):
    assert by_form["l2r"]["n_truncated"].sel(family="bert", task="cloze") > 0


def test_the_two_forms_are_stored_apart(by_form, folder):
    stored = open_results(folder / "out")["bits_per_byte"].sel(family="bert", step=10)
    assert stored.sel(task="prose") != stored.sel(task="prose[masked_scoring=l2r]")
