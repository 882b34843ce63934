"""Runs the examples of a page of the manual in the working folder, as a reader would type them.

A block whose first line is a comment with a file's name is saved as that file. One whose first line says that
the tests do not run it is left out. Commands run in this process, which has imported the libraries already.
"""

import re
import runpy
import shlex
from pathlib import Path
from typing import NamedTuple

from stepgrid.cli import main

DOCS = Path(__file__).parents[2] / "docs"
NOT_RUN = "# Not run by the tests: "


class Example(NamedTuple):
    language: str
    text: str

    @property
    def file_name(self):
        named = re.match(r"# ([\w-]+\.\w+)\n", self.text)
        return named and named[1]


def examples(page):
    found = re.findall(r"^```(python|sh|yaml)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    return [Example(*parts) for parts in found if not parts[1].startswith(NOT_RUN)]


def furnish(folder, shared):
    """Gives a folder the files that the manual takes for granted. Tasks find their data there by hub id."""
    for source in *(shared / "datasets").iterdir(), shared / "corpora" / "shakespeare.txt":
        (folder / source.name).symlink_to(source)
    (folder / "pythia-evals").symlink_to(shared / "published" / "pythia")


def follow(page):
    """Returns the names that its Python has defined."""
    names = {"__name__": "__main__"}
    for number, example in enumerate(examples(page)):
        if example.file_name:
            Path(example.file_name).write_text(example.text)
        elif example.language == "python":
            Path(script := f"example_{number}.py").write_text(example.text)  # Fingerprints read the source.
            exec(compile(example.text, script, "exec"), names)
        else:
            for line in example.text.replace("\\\n", " ").splitlines():
                _run_command(shlex.split(line, comments=True))
    return names


def _run_command(words):
    match words:
        case ["stepgrid", *arguments]:
            assert main(arguments) == 0, shlex.join(words)
        case ["python", script]:
            runpy.run_path(script, run_name="__main__")
        case _:
            assert not words, f"The tests cannot run {shlex.join(words)}. Mark its block with {NOT_RUN!r}."
