"""A stored number is reused exactly while nothing that it depends on has changed."""

import importlib
from dataclasses import dataclass
from pathlib import Path

import pytest

from stepgrid import LocalCheckpoints, StepgridWarning, evaluate
from stepgrid.measures import Description, Measure, Pairs, WeightStats

from support import tiny
from support.packages import install
from support.preparing import key_of


def head_norm(checkpoint):
    return checkpoint.model.lm_head.weight.norm().item()


@dataclass(frozen=True)
class Holding(Measure):
    field: object

    def run(self, checkpoint):
        return 1


def defined(source):
    """The measure that some source defines as M."""
    names = {"Measure": Measure, "__name__": "__main__"}
    exec(f"class M(Measure):\n{source}", names)
    return names["M"]()


def test_a_function_follows_the_weights_of_a_checkpoint_that_it_reads(run, tmp_path, out):
    teacher = LocalCheckpoints(tiny.save(tmp_path / "teacher", tiny.model(seed=1)))[0]

    def teachers_norm(_):
        return head_norm(teacher)

    evaluate(run[:1], teachers_norm, out)
    replaced = tiny.model(seed=2)
    tiny.save(tmp_path / "teacher", replaced)
    assert evaluate(run[:1], teachers_norm, out)["value"].item() == replaced.lm_head.weight.norm().item()


def from_import(_):
    from lab import probes

    return probes.value()


def dotted_import(_):
    import lab.probes

    return lab.probes.value()


def member_import(_):
    from lab.probes import value

    return value()


def import_by_call(_):
    return importlib.import_module("lab.probes").value()


@pytest.mark.parametrize("function", [from_import, dotted_import, member_import, import_by_call])
def test_a_function_follows_a_module_that_it_imports_as_it_runs(run, tmp_path, out, importable, function):
    (tmp_path / "lab").mkdir()
    (tmp_path / "lab" / "__init__.py").touch()
    for number in 1, 2:
        (tmp_path / "lab" / "probes.py").write_text(f"def value():\n    return {number}\n")
        importable(tmp_path)
        assert evaluate(run[:1], function, out)["value"].item() == number


@pytest.mark.parametrize("second_version", ["2.0", "1.0"], ids=["upgraded", "reinstalled"])
def test_a_function_follows_its_installed_package(run, tmp_path, out, importable, second_version):
    for number, version in (1, "1.0"), (2, second_version):
        importable(install(tmp_path, "lab_tools", f"def value(_):\n    return {number}\n", version))
        assert evaluate(run[:1], importlib.import_module("lab_tools").value, out)["value"].item() == number


def test_a_built_ins_version_is_part_of_its_key(monkeypatch):
    before = key_of(WeightStats())
    monkeypatch.setattr(WeightStats, "version", WeightStats.version + 1)
    assert key_of(WeightStats()) != before


def test_every_built_in_states_a_version():
    measures = importlib.import_module("stepgrid.measures")
    kinds = [getattr(measures, name) for name in measures.__all__]
    assert [kind for kind in kinds if issubclass(kind, Measure) and kind.version is None] == [Measure]


@pytest.mark.parametrize(
    ("before", "after", "is_same"),
    [
        pytest.param(" def run(s, c): return 1", " def run(s, c): return 2", False, id="code"),
        pytest.param(" def run(s, c): return 1", "\n def run(s, c): return 1  # One.", True, id="a comment"),
        pytest.param(
            " x = 1\n def run(s, c): return s.x", " x = 2\n def run(s, c): return s.x", False, id="a constant"
        ),
        pytest.param(
            " version = 1\n def run(s, c): 1",
            " version = 1\n def run(s, c): 2",
            True,
            id="code under a version",
        ),
        pytest.param(
            " version = 1\n def run(s, c): 1", " version = 2\n def run(s, c): 1", False, id="the version"
        ),
    ],
)
def test_a_measures_code_counts_unless_it_states_a_version(before, after, is_same):
    assert (key_of(defined(before)) == key_of(defined(after))) == is_same


def test_a_field_counts():
    assert key_of(Holding(1)) == key_of(Holding(1)) != key_of(Holding(2))


@pytest.mark.parametrize(
    "form", [Path, str, lambda path: [path], lambda path: path.parent, lambda path: Holding(str(path))]
)
def test_a_path_counts_by_its_content(tmp_path, form):
    keys = []
    for text in "one", "two", "one":
        (tmp_path / "words.txt").write_text(text)
        keys.append(key_of(Holding(form(tmp_path / "words.txt"))))
    assert keys[0] == keys[2] != keys[1]


def test_a_checkpoint_counts_by_its_weights(tmp_path):
    keys = []
    for seed in 1, 2, 1:
        keys.append(key_of(Holding(LocalCheckpoints(tiny.save(tmp_path / "m", tiny.model(seed=seed)))[0])))
    assert keys[0] == keys[2] != keys[1]


def test_a_subclass_of_a_built_in_has_a_key_of_its_own(tmp_path):
    class Mine(Pairs):
        def run(self, checkpoint):
            return 1

    (tmp_path / "a.csv").write_text("good,bad\nHe is.,He are.\n")
    assert key_of(Mine(tmp_path / "a.csv")) != key_of(Pairs(tmp_path / "a.csv"))


def test_a_field_called_version_does_not_stand_for_the_code():
    keys = set()
    for number in 1, 2:
        kind = dataclass(type(defined(f" version: str = 'v2'\n def run(s, c): return {number}")))
        keys.add(key_of(kind()))
    assert len(keys) == 2


def test_a_path_that_is_a_class_attribute_counts_by_its_content(tmp_path):
    class Reading(Holding):
        path = tmp_path / "words.txt"

    Reading.path.write_text("one")
    before = key_of(Reading(1))
    Reading.path.write_text("two")
    assert key_of(Reading(1)) != before


def test_a_folder_counts_with_the_folders_that_it_links_to(tmp_path):
    for name in "data", "elsewhere":
        (tmp_path / name).mkdir()
    (tmp_path / "data" / "link").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "data" / "loop").symlink_to(tmp_path / "data")
    before = key_of(Holding(tmp_path / "data"))
    (tmp_path / "elsewhere" / "words.txt").write_text("one")
    assert key_of(Holding(tmp_path / "data")) != before


def test_a_word_that_names_the_output_folder_is_only_a_word(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = key_of(Holding("results"))
    evaluate(run[:1], Holding("results"), "results")
    assert key_of(Holding("results")) == before


def test_a_measure_that_uses_weights_always_follows_their_dtype():
    class Narrow(Holding):
        def describe(self):
            return Description(follows=["limit"])

    assert key_of(Narrow(1), dtype="bfloat16") != key_of(Narrow(1))


def test_a_module_whose_name_is_worked_out_cannot_be_keyed():
    with pytest.warns(StepgridWarning, match="a module whose name it works out"):
        key_of(lambda checkpoint: importlib.import_module(f"lab.{checkpoint.family}").VALUE)
