"""The layouts in which public sets of pairs and questions come."""

import gzip
import json

import openpyxl
import pandas as pd
import pyarrow as pa
import pytest

from stepgrid.cli import main
from stepgrid.measures import Choices, Pairs

from support.preparing import prepared_data

PAIRS = [("Owls fly.", "Owls flies."), ("A bee hums.", "A bee hum.")]
ARC = [
    {"question": "Snow is", "choices": {"text": ["red", "white"], "label": ["A", "B"]}, "answerKey": "B"},
    {"question": "Coal is", "choices": {"text": ["black", "pink"], "label": ["1", "2"]}, "answerKey": "1"},
    {"question": "Grass is", "choices": {"text": ["blue", "green"], "label": ["B", "A"]}, "answerKey": "A"},
]
ANSWERS = [" white", " black", " green"]


def read_pairs(task):
    return [tuple(item.choices) for item in prepared_data(task)[""].items]


def read_answers(task):
    return [item.choices[item.gold] for item in prepared_data(task)[""].items]


def written(path, text):
    path.write_text(text)
    return path


@pytest.mark.parametrize(
    ("name", "text", "options"),
    [
        ("a.txt", "Owls flies.\nOwls fly.\n\nA bee hum.\nA bee hums.\n", {"first": "bad"}),
        ("a.txt", "Owls fly.\tOwls flies.\nA bee hums.\tA bee hum.\n", {"first": "good"}),
        ("a.csv", "Owls flies.,Owls fly.\nA bee hum.,A bee hums.\n", {"first": "bad"}),
        (
            "a.csv",
            "x,Owls fly.,Owls flies.\ny,A bee hums.,A bee hum.\n",
            {"header": False, "good": 1, "bad": 2},
        ),
        (
            "a.csv",
            "id,sentence,correct\n7,Owls fly.,1\n8,A bee hum.,0\n7,Owls flies.,0\n8,A bee hums.,1\n",
            {},
        ),
        ("a.csv", "id,sentence,label\n1,Owls fly.,1\n2,Owls flies.,0\n3,A bee hum.,0\n4,A bee hums.,1\n", {}),
        (
            "a.csv",
            "s,ok\nOwls fly.,TRUE\nOwls flies.,FALSE\nA bee hums.,TRUE\nA bee hum.,FALSE\n",
            {"sentence": "s", "label": "ok"},
        ),
        (
            "a.jsonl",
            "".join(json.dumps({"s": {"yes": a, "no": b}}) + "\n" for a, b in PAIRS),
            {"good": "s.yes", "bad": "s.no"},
        ),
    ],
)
def test_each_layout_gives_the_same_pairs(tmp_path, name, text, options):
    assert read_pairs(Pairs(written(tmp_path / name, text), **options)) == PAIRS


@pytest.mark.parametrize(
    "task",
    [
        pd.DataFrame(PAIRS, columns=["good", "bad"]),
        pd.DataFrame(PAIRS, columns=["good", "bad"], index=[5, 5]).astype("category"),
        pd.DataFrame(PAIRS, columns=["good", "bad"]).set_index("good"),
        pa.table(pd.DataFrame(PAIRS, columns=["good", "bad"])),
        Pairs(pd.DataFrame(PAIRS), good=0, bad=1),
        Pairs(pd.DataFrame(PAIRS), first="good"),
        Pairs(
            pd.DataFrame(PAIRS, columns=pd.MultiIndex.from_product([["s"], ["a", "b"]])),
            good="s.a",
            bad="s.b",
        ),
    ],
)
def test_any_dataframe_is_read(task):
    assert read_pairs(task) == PAIRS


def test_a_pair_of_two_rows_joins_to_its_item(tmp_path):
    file = written(tmp_path / "a.csv", "sentence,correct\nOwls flies.,0\nOwls fly.,1\n")
    assert Pairs(file).to_frame()[["doc_id", "good", "bad"]].values.tolist() == [[0, *PAIRS[0]]]


@pytest.mark.parametrize(
    ("name", "text", "options", "message"),
    [
        ("a.txt", "a\nb\nc\n", {"first": "good"}, "3 sentences, so one lacks its partner"),
        ("a.csv", "sentence,correct\na,1\nb,1\n", {}, "row 2, has no partner with the opposite label"),
        ("a.csv", "sentence,correct\na,1\nb,?\n", {}, "row 3, has '.' under 'correct'"),
        ("a.csv", "Owls fly.,Owls flies.\n", {}, "If it has no header, say which comes first"),
    ],
)
def test_pairs_that_do_not_pair_up_are_refused(tmp_path, refused, name, text, options, message):
    with refused(message):
        read_pairs(Pairs(written(tmp_path / name, text), **options))


@pytest.mark.parametrize("suffix", [".jsonl", ".jsonl.gz", ".parquet", ".csv"])
def test_an_answer_names_one_of_its_rows_own_labels(tmp_path, suffix):
    frame, file = pd.DataFrame(ARC), tmp_path / f"arc{suffix}"
    frame.to_parquet(tmp_path / "arc.parquet")
    pd.read_parquet(tmp_path / "arc.parquet").to_csv(tmp_path / "arc.csv")  # This writes NumPy's arrays.
    frame.to_json(tmp_path / "arc.jsonl", orient="records", lines=True)
    (tmp_path / "arc.jsonl.gz").write_bytes(gzip.compress((tmp_path / "arc.jsonl").read_bytes()))
    assert read_answers(file) == ANSWERS


def test_choices_may_lie_within_the_question(tmp_path):
    def nested(row):
        choices = [
            {"text": text, "label": label} for text, label in zip(*row["choices"].values(), strict=True)
        ]
        return json.dumps(
            {"question": {"stem": row["question"], "choices": choices}, "answerKey": row["answerKey"]}
        )

    assert read_answers(written(tmp_path / "a.jsonl", "\n".join(map(nested, ARC)))) == ANSWERS


def test_questions_with_no_header_end_in_their_answer(tmp_path):
    file = written(tmp_path / "a.csv", 'Snow is,red,white,B\n"Coal, too, is",black,pink,A\n')
    assert read_answers(Choices(file, header=False)) == ANSWERS[:2]


@pytest.mark.parametrize(
    ("name", "text", "flag"),
    [("a.csv", "Snow is,red,white,B\n", "--no-header"), ("a.txt", "a\nb\n", "--first=bad")],
)
def test_the_flags_that_an_error_advises_work(run, tmp_path, capsys, name, text, flag):
    command = ["run", str(run._specs[0].source), "--tasks", str(written(tmp_path / name, text))]
    assert (main(command), main([*command, flag])) == (2, 0)


def workbook(path, second, number_format="General"):
    book = openpyxl.Workbook()
    book.active.append(["question", "a", "b", "c", "answer", "notes"])
    book.active.append(["It is", "none", "all", second, "A", "=1/0"])
    book.active["D2"].number_format = number_format
    book.save(path)
    return Choices(path, choices=["a", "b", "c"])


@pytest.mark.parametrize(
    ("value", "number_format", "shown"),
    [(0.5, "0%", "50%"), (0.125, "0.0%", "12.5%"), (1234.5, "#,##0", "1,235"), (0.1 + 0.2, "General", "0.3")],
)
def test_a_workbooks_choice_is_what_the_sheet_shows(tmp_path, value, number_format, shown):
    assert (
        prepared_data(workbook(tmp_path / "a.xlsx", value, number_format))[""].items[0].choices[2]
        == f" {shown}"
    )


@pytest.mark.parametrize(
    ("value", "number_format", "message"),
    [
        ("#DIV/0!", "General", "the error #DIV/0!"),
        ("=A1", "General", "a formula with no saved value"),
        (0.5, "# ?/?", "0.5 in the format"),
    ],
)
def test_a_choice_that_a_sheet_does_not_spell_out_is_refused_by_address(
    tmp_path, refused, value, number_format, message
):
    with refused(f"the cell D2 holds {message}"):
        prepared_data(workbook(tmp_path / "a.xlsx", value, number_format))


@pytest.mark.parametrize(
    ("name", "text", "options"),
    [
        ("a.csv", "question,choices,labels,answer\nq,x|y,B|A,A\n", {}),
        ("a.csv", "question,B,A,answer\nq,x,y,A\n", {"choices": ["B", "A"]}),
        ("a.csv", """question,choices,answer\nq,"{'B': 'x', 'A': 'y'}",A\n""", {}),
        (
            "a.csv",
            """question,choices,answer\nq,"[{'label': 'B', 'text': 'x'}, {'label': 'A', 'text': 'y'}]",A\n""",
            {},
        ),
        (
            "a.json",
            json.dumps(
                {
                    "question": "q",
                    "choices": [{"key": "B", "text": "x"}, {"key": "A", "text": "y"}],
                    "answer": "A",
                }
            ),
            {},
        ),
        (
            "a.jsonl",
            json.dumps({"question": "q", "choices": ["x", "y", "z"], "labels": [0, 1, 0], "answer": "B"}),
            {},
        ),
    ],
)
def test_labels_are_found_wherever_a_row_keeps_them(tmp_path, name, text, options):
    assert read_answers(Choices(written(tmp_path / name, text), **options)) == [" y"]


def test_labels_that_may_mark_the_right_choice_are_not_guessed_to_name_it(tmp_path, refused):
    row = {"question": "q", "choices": ["x", "y"], "labels": [1, 0], "answer": 0}
    with refused("Say which with answer_is"):
        read_answers(written(tmp_path / "a.jsonl", json.dumps(row)))


def test_a_pair_is_never_made_across_conditions(tmp_path):
    rows = "item,cond,sentence,label\n1,one,It is,1\n1,many,They is,0\n1,one,It are,0\n1,many,They are,1\n"
    frame = Pairs(written(tmp_path / "a.csv", rows), by="cond").to_frame()
    assert frame[["good", "bad"]].values.tolist() == [["It is", "It are"], ["They are", "They is"]]


def test_alternating_lines_may_be_one_column_of_a_table(tmp_path):
    assert (
        read_pairs(Pairs(written(tmp_path / "a.csv", "Owls fly.\nOwls flies.\n"), first="good")) == PAIRS[:1]
    )


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.txt", "1\tOwls fly.\n1\tOwls flies.\n", "look like ids"),
        ("a.csv", "Oh, it is.\nOh, it are.\n", "name in .txt"),
    ],
)
def test_what_only_looks_like_two_sentences_a_row_is_refused(tmp_path, refused, name, text, message):
    with refused(message):
        read_pairs(Pairs(written(tmp_path / name, text), first="good"))
