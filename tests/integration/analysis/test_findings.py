"""Verdicts, in Python and in the words of the report."""

import html
import re
import warnings

import numpy as np
import pandas as pd
import pytest
from safetensors.torch import load_file, save_file

from stepgrid import LocalCheckpoints, evaluate, open_results, read_harness, to_dataset
from stepgrid.analysis import Verdict, findings
from stepgrid.cli import main
from stepgrid.errors import InputError, RunError

from support import tiny

STEPS = [0, 10, 100, 1000]


def curve(values, steps=STEPS, error=0.01, task="piqa", metric="acc", **labels):
    table = pd.DataFrame({"step": steps[: len(values)], metric: values, "task": task, **labels})
    return table if error is None else table.assign(**{f"{metric}_stderr": error})


def found(*curves):
    return findings(to_dataset(pd.concat(curves, ignore_index=True)))


def imported(folder, text):
    (folder / "scores.csv").write_text(text)
    assert main(["import", str(folder / "scores.csv"), "--output", str(folder / "out")]) == 0
    return folder / "out"


def report_on(results):
    assert main(["report", str(results), "--output", str(results / "report.html")]) == 0
    return (results / "report.html").read_text().partition('<script id="data"')[0]


def words(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", markup)).split())


def rows_of(page, table):
    """Each row's markup by heading, and whether it is outside any group."""
    markup = re.search(rf'(?s)<table id="{table}">.*?</table>', page)
    headings = list(map(words, re.findall(r"(?s)<th[ >].*?</th>", markup[0]))) if markup else []
    rows = re.findall(r"(?s)<tr.*?</tr>", markup[0])[1:] if markup else []
    return [
        dict(zip(headings, re.findall(r"(?s)<td.*?</td>", row), strict=True), is_top='class="top"' in row)
        for row in rows
    ]


LATE = [103000, 123000, 143000]
VERDICTS = {
    "rises": (curve([0.5, 0.5, 0.7, 0.8]), "learned from step 100"),
    "flat": (curve([0.5, 0.51, 0.5, 0.5]), "not learned"),
    "falls below chance": (curve([0.53, 0.6, 0.4, 0.37], error=0.047), "not learned"),
    "falls below chance, with no errors": (curve([0.53, 0.6, 0.4, 0.37], error=None), "not learned"),
    "rises and returns to chance": (curve([0.5, 0.9, 0.7, 0.5]), "not learned"),
    "loses most of its gain": (curve([0.5, 0.9, 0.7, 0.6]), "learned"),
    "too few items": (curve([0.5, 0.5, 0.6, 0.75], error=0.17), "cannot tell"),
    "a small gain, with no errors": (curve([0.5, 0.5, 0.51, 0.52], error=None), "cannot tell"),
    "a large gain, with no errors": (curve([0.5, 0.5, 0.51, 0.7], error=None), "learned from step 1,000"),
    "one step": (curve([0.76], [143000]), "already at the first checkpoint"),
    "one step at chance": (curve([0.5], [143000]), "not learned"),
    "one step, with chance unknown": (curve([0.71], [143000], task="lambada_openai"), "cannot tell"),
    "late steps": (curve([0.75, 0.76, 0.76], LATE), "already at the first checkpoint"),
    "late steps, with chance unknown": (curve([0.7, 0.7, 0.71], LATE, task="lambada"), "cannot tell"),
    "a late rise": (curve([0.6, 0.7, 0.71], LATE, task="lambada"), "learned by step 123,000"),
    "a head start": (curve([0.8, 0.8, 0.78, 0.8]), "cannot tell"),
    "a head start that fades": (curve([0.9, 0.8, 0.7, 0.6]), "cannot tell"),
    "a head start and a gain": (curve([0.8, 0.8, 0.8, 0.95]), "learned from step 1,000"),
    "flat percentages": (curve([50, 50.2, 49.8, 50], error=1), "not learned"),
    "a loss that falls": (curve([10, 9, 3, 2], metric="loss"), "learned from step 100"),
    "a loss in capitals": (curve([10, 9, 3, 2], metric="Val Loss"), "learned from step 100"),
    "a loss beside a metric with no direction": (
        curve([10, 9, 3, 2], metric="val_loss", grad_norm=1.0),
        "learned from step 100",
    ),
    "one step of Accuracy": (curve([0.76], [143000], metric="Accuracy"), "already at the first checkpoint"),
    "a loss that rises": (curve([3, 4, 5, 6], metric="loss"), "not learned"),
    "a loss that overflows": (curve([10, 2, np.inf, np.inf], metric="loss"), "diverged at step 100"),
    "a perplexity that starts infinite": (
        curve([np.inf, 900, 50, 20], metric="perplexity"),
        "learned from step 10",
    ),
    "no direction": (curve([1, 2, 3, 4], metric="norm"), "not judged"),
    "a bias": (curve([0.7, 0.6, 0.5, 0.4], metric="pct_stereotype"), "not judged"),
    "flat until its cells fail": (
        curve([0.5, 0.5, np.nan], status=["done", "done", "failed"]),
        "cannot tell",
    ),
    "two seeds that agree by luck": (
        pd.concat([curve([0.5, 0.51 + seed / 1e4], error=None, seed=seed) for seed in (0, 1)]),
        "not learned",
    ),
    "seeds with no step in common": (
        pd.concat([curve([0.5, 0.9], [seed, 10 + seed], seed=seed) for seed in (0, 1)]),
        "cannot tell",
    ),
    "one seed of two diverges": (
        pd.concat([curve([9, 3, end], metric="loss", seed=seed) for seed, end in enumerate([2, np.inf])]),
        "diverged at step 100",
    ),
}


@pytest.mark.parametrize("case", VERDICTS)
def test_the_verdict_on_a_curve(case):
    table, verdict = VERDICTS[case]
    [task] = found(table).tasks
    assert str(task.finding) == verdict


@pytest.mark.parametrize(("metric", "best"), [("loss", ["a"]), ("acc", ["b"]), ("norm", [])])
def test_the_model_that_ends_best_depends_on_the_direction(metric, best):
    ends = {"a": 0.2, "b": 0.9}
    task = found(*(curve([1, end], metric=metric, family=name) for name, end in ends.items()))["piqa"]
    assert task.best_models == best


def test_with_no_direction_the_report_names_no_model(tmp_path):
    page = report_on(imported(tmp_path, "family,step,norm\na,0,10\na,100,2\nb,0,10\nb,100,9"))
    [row] = rows_of(page, "overview")
    assert words(row["Last"]) == "2 to 9" and "ends best" not in words(page).lower()


def test_a_group_counts_as_one_task():
    members = (curve([0.5, 0.9], task=task) for task in ("blimp_passive_1", "blimp_wh_island"))
    both = found(*members, curve([0.25, 0.25], task="logiqa"))
    assert both.headline == "1 of 2 tasks was learned: blimp, from step 10."
    assert [member.finding.step for member in both["blimp"].members] == [10, 10]


def test_a_group_whose_members_share_no_step_has_no_mean_to_judge():
    apart = found(
        curve([0.5, 0.9], task="blimp_passive_1"), curve([0.5, 0.9], [1, 5], task="blimp_wh_island")
    )
    assert apart.headline == "One cannot tell whether the task was learned."


def test_a_model_that_lacks_a_task_is_said_not_to_be_evaluated(tmp_path):
    table = pd.concat(
        [curve([0.5, 0.9], family="a"), curve([0.5, 0.5], family="b"), curve([0, 1], task="t", family="c")]
    )
    rows = rows_of(report_on(imported(tmp_path, table.to_csv(index=False))), "emergence")
    assert [words(rows[0][model]) for model in "abc"] == ["10", "not learned", "not evaluated"]


@pytest.mark.parametrize(
    "text",
    [
        "family,step,loss\na,0,9\na,10,1\na,20,NaN\nb,0,9\nb,10,5\nb,20,4",
        "family,step,metric,value\na,0,loss,9\na,10,loss,1\na,20,loss,nan\nb,0,loss,9\nb,20,loss,4",
    ],
)
def test_a_run_that_ends_in_nan_has_diverged_and_is_not_the_best(tmp_path, text, capsys):
    results = imported(tmp_path, text)
    imported(tmp_path, text)
    assert "Imported 0 cells" in capsys.readouterr().out
    assert main(["export", str(results), "--output", str(tmp_path / "again.csv")]) == 0
    assert main(["import", str(tmp_path / "again.csv"), "--output", str(tmp_path / "again")]) == 0
    for folder in results, tmp_path / "again":
        [task] = findings(open_results(folder)).tasks
        assert (task.best_models, str(task.by_model["a"])) == (["b"], "diverged at step 20")


@pytest.mark.parametrize("cells", ["9,5,4,3,", "9,nan,4,nan,3,nan"])
def test_a_value_that_was_not_measured_is_no_divergence(tmp_path, cells):
    rows = [f"{step},{cell},1" for step, cell in enumerate(cells.split(","))]
    assert findings(open_results(imported(tmp_path, "\n".join(["step,loss,norm", *rows])))).divergences == []


def test_nan_in_lm_evals_results_is_a_divergence(tmp_path):
    for step, value in (0, "900"), (10, "20"), (20, "NaN"):
        config = f'{{"model_args": "pretrained=org/m,revision=step{step}"}}'
        results = f'{{"wikitext": {{"bits_per_byte,none": {value}}}}}'
        (tmp_path / f"{step}.json").write_text(f'{{"results": {results}, "config": {config}}}')
    assert str(findings(read_harness(tmp_path))["wikitext"].finding) == "diverged at step 20"


def test_a_sweep_of_weights_that_became_nan_has_diverged(tmp_path):
    file = tiny.run(tmp_path / "run") / "checkpoint-200/model.safetensors"
    save_file({name: values * np.nan for name, values in load_file(file).items()}, file, {"format": "pt"})
    with warnings.catch_warnings(action="ignore"):
        dataset = evaluate(LocalCheckpoints(tmp_path / "run"), "agreement", tmp_path / "out", limit=4)
    assert str(dataset.dynamics.findings().tasks[0].finding) == "diverged at step 200"
    assert "run/seed0 diverged at step 200" in words(report_on(tmp_path / "out"))


def test_when_every_cell_failed_the_report_says_that_first(run, tmp_path):
    def fails(_):
        raise ValueError("no luck")

    with pytest.raises(RunError):
        evaluate(run, fails, tmp_path / "out")
    assert words(report_on(tmp_path / "out").partition("</h1>")[2]).startswith("Every cell failed")


def test_the_papers_last_step_alone_and_its_fall_on_wsc(shared):
    with warnings.catch_warnings(action="ignore"):
        paper = read_harness(shared / "published/pythia").sel(task=["lambada_openai", "piqa", "wsc"])
    last = findings(paper, step=143000)
    assert [last[task].finding.verdict for task in ("lambada_openai", "piqa")] == [
        Verdict.CANNOT_TELL,
        Verdict.ALREADY,
    ]
    assert "earliest" not in last.headline
    assert findings(paper, size="1.4b", family="pythia", task="wsc").headline == "0 of 1 task was learned."


def test_an_unknown_task_gets_the_known_ones():
    with pytest.raises(InputError, match="Choose from piqa"):
        found(curve([0.5, 0.9]))["pika"]


TASKS = {
    "piqa": "acc",
    "lambada": "acc",
    "blimp_passive_1": "acc",
    "blimp_wh_island": "acc",
    "text": "loss",
    "size": "norm",
}


def random_table(rng):
    steps = [[0, 10, 100, 1000], [143000], [0], LATE, [0, 512]][rng.integers(5)]
    error, rows = [None, 0.01, 0.1][rng.integers(3)], []
    for family in "abc"[: rng.integers(1, 4)]:
        for task in rng.choice(list(TASKS), rng.integers(2, 7), replace=False):
            shape = rng.choice([0.5, 0.5, 0.52, 0.7, 0.9], len(steps))
            for seed in range(rng.integers(1, 3)):
                values = (shape + rng.normal(0, 0.003, len(steps))).round(4).astype(object)
                if len(steps) > 1 and rng.random() < 0.25:
                    values[rng.integers(1, len(steps))] = ["nan", "inf" if task == "text" else "", ""][
                        rng.integers(3)
                    ]
                rows.append(curve(values, steps, error, task, TASKS[task], family=family, seed=seed))
    return pd.concat(rows)


@pytest.mark.parametrize(
    "seed", [n if n < 12 else pytest.param(n, marks=pytest.mark.full) for n in range(100)]
)
def test_the_headline_the_tables_and_python_agree(seed, tmp_path):
    results = imported(tmp_path, random_table(np.random.default_rng(seed)).to_csv(index=False))
    page, answer = report_on(results), findings(open_results(results))
    assert answer.headline in words(page)

    rows = {words(row["Task"]).split()[0]: row for row in rows_of(page, "overview")}
    verdicts = {task: words(row["Verdict"].partition("</span>")[0]) for task, row in rows.items()}
    assert verdicts == {task: str(answer[task].finding) for task in rows}
    tops = [task for task in rows if rows[task]["is_top"]]
    assert tops == [task.name for task in answer.tasks]

    judged = [task for task in tops if verdicts[task] != "not judged"]
    learned = [task for task in judged if verdicts[task].startswith(("learned", "already"))]
    if claim := re.search(r"(\d+) of (\d+) tasks? (was|were) learned", answer.headline):
        assert claim.groups()[:2] == (str(len(learned)), str(len(judged)))
    else:
        assert {verdicts[task] for task in judged} <= {"cannot tell"}
    if claim := re.search(r"earliest being (\w+).*from step ([\d,]+)", answer.headline):
        assert (claim[1], f"learned from step {claim[2]}") == (tops[0], verdicts[tops[0]])

    for row in rows_of(page, "emergence"):
        for model, finding in answer[words(row["Task"]).split()[0]].by_model.items():
            assert words(row[model]).split()[-1] == str(finding).split()[-1]

    for (task, metric), models in answer.to_frame().groupby(["task", "metric"]):
        up = {"acc": 1, "loss": -1, "norm": 0}[metric]
        best, are_learned = models[models["is_best"]], models[models["verdict"].str.match("learned|already")]
        assert (up * best["last"] == (up * models["last"]).max()).all() and (up or best.empty)
        assert "diverged" not in best["verdict"].values
        assert (up * (are_learned["last"] - are_learned["chance"].fillna(are_learned["first"])) > 0).all()
        if "Ends best" in rows[task]:
            assert re.findall(r"\w+", words(rows[task]["Ends best"]))[:1] == best["model"].tolist()


def test_a_run_that_is_nan_throughout_has_diverged(tmp_path):
    results = imported(tmp_path, "seed,step,loss\n0,0,10\n0,100,2\n1,0,nan\n1,100,nan")
    [row] = rows_of(report_on(results), "overview")
    assert words(row["Verdict"]) == "diverged at step 0 in seed 1"


def test_a_model_that_lacks_the_main_metric_was_still_evaluated():
    task = found(curve([10, 2], metric="loss", family="a"), curve([0.5, 0.9], family="b"))["piqa"]
    assert (str(task.by_model["a"]), task.by_model["a"].reason) == ("cannot tell", "it has no acc")


def test_no_model_ends_best_for_certain_while_another_lacks_its_last_scores(tmp_path):
    rows = "a,0,0,9 a,0,9,2 a,1,0,9 a,1,9,2.1 b,0,0,9 b,0,9,1 b,1,0,9.1"
    page = report_on(imported(tmp_path, "\n".join(["family,seed,step,loss", *rows.split()])))
    [row] = rows_of(page, "overview")
    assert words(row["Ends best"]) == "a, so far" and "last scores of b are missing" in row["Verdict"]
    assert not rows_of(page, "comparisons")
