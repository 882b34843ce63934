"""Reading CoNLL-U."""

import gzip

import pytest

from stepgrid.corpora import read_conllu

ROWS = [
    "# text = Don't say None",
    "1-2 Don't _ _ _ _ _ _ _ _",
    "1 Do do AUX _ Mood=Imp|VerbForm=Fin 3 aux _ _",
    "2 n't not PART _ _ 3 advmod _ _",
    "2.1 gap _ _ _ _ _ _ _ _",
    "3 None _ PRON _ _ 0 root _ _",
    "",
    '1 " _ PUNCT _ _ 0 root _ _',
    "2 # _ SYM _ _ 1 dep _ _",
]
CLEAN = "".join((row if row.startswith("#") else row.replace(" ", "\t")) + "\n" for row in ROWS)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("clean.conllu", CLEAN.encode()),
        ("windows.conllu", CLEAN.replace("\n", "\r\n").encode("utf-8-sig")),
        ("wide.conllu", CLEAN.encode("utf-16")),
        ("loose.conllu", ("\n\n" + CLEAN.replace("\n\n", "\n\t\t\n \n").rstrip()).encode()),
        ("packed.conllu.gz", gzip.compress(CLEAN.encode(), mtime=0)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_only_rows_with_whole_ids_are_words(name, content, tmp_path):
    (tmp_path / name).write_bytes(content)
    first, second = read_conllu(tmp_path / name)
    assert [first.words, second.words] == [["Do", "n't", "None"], ['"', "#"]]
    assert [first.annotations[0][name] for name in ("upos", "mood")] == ["AUX", "Imp"]
    assert "xpos" not in first.annotations[0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("\t", " "), "line 2, has 1 columns, where CoNLL-U has 10. Put tabs"),
        (CLEAN.replace("\n\n", "\n"), "line 7, has word 1 where word 4 is due"),
        ("ID" + "\tname" * 9, "begins with 'ID', which is no word's id"),
        ("# only a comment\n", "has no words"),
    ],
    ids=["spaces", "no blank line", "a header", "empty"],
)
def test_faults_are_refused_by_their_line(content, message, tmp_path, refused):
    (tmp_path / "bad.conllu").write_text(content)
    with refused(message):
        read_conllu(tmp_path / "bad.conllu")
