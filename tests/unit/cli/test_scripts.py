"""The programs that an installation puts on the path."""

import pkgutil
import tomllib


def test_each_script_names_a_function_that_exists(pytestconfig):
    project = tomllib.loads((pytestconfig.rootpath / "pyproject.toml").read_text())["project"]
    for target in project["scripts"].values():
        assert callable(pkgutil.resolve_name(target))
