"""The lower bounds in pyproject.toml are the versions that the constraints files put under test."""

import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

ROOT = Path(__file__).resolve().parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]


def versions(lines, operators):
    """For each requirement, the versions that it names with one of the operators."""
    found = {}
    for requirement in map(Requirement, lines):
        named = [Version(clause.version) for clause in requirement.specifier if clause.operator in operators]
        found.setdefault(canonicalize_name(requirement.name), set()).update(named)
    return found


def lower_bounds(requirements):
    return versions(requirements, (">=", "==", "~="))


def pins(name):
    lines = (line.partition("#")[0].strip() for line in (ROOT / name).read_text().splitlines())
    return versions(filter(None, lines), ("==",))


def test_the_lowest_constraints_pin_each_dependency_at_its_lower_bound():
    extras = [line for name, lines in EXTRAS.items() if name not in ("cuda", "dev") for line in lines]
    bounds = lower_bounds(PROJECT["dependencies"] + extras)
    assert [name for name, bound in bounds.items() if len(bound) != 1] == [], "each needs one lower bound"
    assert pins("constraints-lowest.txt") == bounds


def test_the_development_set_pins_dask_cuda_at_its_lower_bound():
    assert pins("constraints.txt")["dask-cuda"] == lower_bounds(EXTRAS["cuda"])["dask-cuda"]
