"""From a file's bytes to its text."""

import pytest

from stepgrid import StepgridWarning
from stepgrid.cli import main
from stepgrid.corpora import read_documents
from stepgrid.measures import Pairs

CZECH = "good,bad\nPes štěká.,Pes štěkají.\n"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_unicode_is_read_with_no_warning(tmp_path, encoding):
    (tmp_path / "a.csv").write_text(CZECH, encoding)
    assert Pairs(tmp_path / "a.csv").to_frame()["good"].tolist() == ["Pes štěká."]


@pytest.mark.parametrize(
    ("content", "word"),
    [
        pytest.param("The café is open.".encode("cp1252"), "café", id="Windows"),
        pytest.param("Pes štěká.".encode("cp1250"), "štìká", id="another code page"),
        pytest.param("é or ".encode() + "é".encode("cp1252"), "Ã©", id="two encodings in one file"),
    ],
)
def test_a_guess_is_shown_on_a_word(tmp_path, content, word):
    (tmp_path / "a.txt").write_bytes(content)
    with pytest.warns(StepgridWarning, match=f"read as cp1252, which gives '{word}"):
        read_documents(tmp_path / "a.txt", "text", None)


@pytest.mark.filterwarnings("error")
def test_a_named_encoding_is_used_with_no_warning(tmp_path):
    (tmp_path / "a.csv").write_text(CZECH, "cp1250")
    assert Pairs(tmp_path / "a.csv", encoding="cp1250").to_frame()["good"].tolist() == ["Pes štěká."]


@pytest.mark.parametrize(
    ("encoding", "message"), [("utf-8", "is not in utf-8"), ("czech", "There is no encoding")]
)
def test_a_wrong_encoding_is_refused(tmp_path, run, capsys, encoding, message):
    (tmp_path / "a.csv").write_text(CZECH, "cp1250")
    folder = run._specs[0].source.parent
    assert main(["run", str(folder), "--tasks", str(tmp_path / "a.csv"), "--encoding", encoding]) == 2
    assert message in capsys.readouterr().err
