"""Users' own multiple-choice questions."""

import string
from collections.abc import Sequence
from typing import Any

from stepgrid._support import flag, listing, one_of
from stepgrid.corpora import Table, plain_name, read_table, table_source
from stepgrid.errors import InputError
from stepgrid.measures._prompts import Example, Prompting
from stepgrid.measures.stimuli import _answers
from stepgrid.measures.stimuli._base import Source, Stimuli, refuse_numbered_rows, warn_of_spaces
from stepgrid.measures.stimuli._item_set import Item
from stepgrid.measures.stimuli._pairs import Pairs

# Where a default column is missing, ARC's names are tried.
_OTHER_NAMES = {
    "question": ["question.stem"],
    "choices": ["question.choices"],
    "answer": ["answerKey", "answer_key"],
}


class Choices(Stimuli):
    """Multiple choice: is the right answer the most probable continuation of the question?

    Choices that tie for the best share the credit.

    Args:
        path: CSV, TSV, JSON Lines, JSON, Parquet, xlsx or a DataFrame.
        question, answer: The columns. A nested field is written "question.stem".
        choices: A column of lists (in a text file, JSON or `a|b|c`), or a column for each choice.
            If each choice comes with a `label`, as in ARC, the answer names that.
        answer_is: "text", "index" (from 0), "number" (from 1) or "letter". Needed only where
            the answers can be read in more than one way.
        separator: Goes between question and choice, unless whitespace is already there.
        header: False if the table has none, as in MMLU. A row is then a question, choices and an answer.
        by, encoding: As in `Pairs`.
        lettered: List the choices after the question, as "A. ...", and score their letters, as in MMLU.
        examples: A table like this one. Its first `num_fewshot` rows, or else all, go before each question.
            With none, each question gets `num_fewshot` other rows, drawn as lm-eval draws them.
        num_fewshot, apply_chat_template: As in `evaluate`, whose options they override. Its
            `system_instruction`, `fewshot_as_multiturn` and `fewshot_random_seed` apply too.
    """

    version = 1

    def __init__(
        self,
        path: Source,
        *,
        question: str = "question",
        choices: str | Sequence[str] = "choices",
        answer: str = "answer",
        answer_is: str | None = None,
        separator: str = " ",
        by: str | None = None,
        header: bool = True,
        encoding: str | None = None,
        lettered: bool = False,
        examples: Source | None = None,
        num_fewshot: int | None = None,
        apply_chat_template: bool | str | None = None,
    ) -> None:
        super().__init__(path, by, encoding, header)
        if answer_is is not None:
            one_of(*_answers.READINGS)("answer_is", answer_is)
        self._question, self._answer, self._answer_is = str(question), str(answer), answer_is
        self._choices = list(map(str, [choices] if isinstance(choices, str | int) else choices))
        self._separator, self._is_lettered = separator, flag("lettered", lettered)
        source = None if examples is None else table_source(examples)
        self._prompting = Prompting(source, num_fewshot, apply_chat_template)

    @property
    def _settings(self) -> dict[str, Any]:
        return self._prompting.settings | ({"lettered": True} if self._is_lettered else {})

    def _is_header(self, names: set[str]) -> bool:
        def has(column: str) -> bool:
            candidates = [column, *_OTHER_NAMES.get(column, ())]
            return any(
                plain_name(part) in names for name in candidates for part in (name, name.partition(".")[0])
            )

        return all(map(has, [self._question, *self._choices, self._answer]))

    def _columns_in(self, table: Table) -> list[str]:
        """Those of the question, the choices and the answer."""
        columns = [self._question, *self._choices, self._answer]
        if not self._has_header and columns == list(_OTHER_NAMES):
            if len(table.header) < 3:
                raise InputError(
                    f"Each row of {table.name} needs a question, its choices and then the answer."
                )
            refuse_numbered_rows(
                table, "Give the columns' numbers, from 0, with question=, choices= and answer=."
            )
            return table.header
        if self._question == "question" and table.has("question.stem"):
            columns[0] = "question.stem"
        return [next(filter(table.has, [name, *_OTHER_NAMES.get(name, ())]), name) for name in columns]

    def _items(self, table: Table) -> list[Item]:
        asked, prompting, examples = self._questions(table), self._prompting, None
        if "examples" in prompting.settings:
            of_examples = read_table(
                prompting.examples, self._is_header if self._has_header else None, self._encoding
            )
            examples = list(map(self._as_example, self._questions(of_examples)))
        prompts = prompting.prompts(list(map(self._as_example, asked)), examples)
        if not prompting.apply_chat_template:  # In a chat, the answer starts a turn of its own.
            asked = list(map(self._with_gaps, asked))
        return [item._replace(context=prompt) for item, prompt in zip(asked, prompts, strict=True)]

    def _with_gaps(self, item: Item) -> Item:
        return item._replace(choices=[self._gap(item.context, choice) + choice for choice in item.choices])

    def _gap(self, question: str, choice: str) -> str:
        return "" if question[-1].isspace() or choice[0].isspace() else self._separator

    def _as_example(self, item: Item) -> Example:
        answer = item.choices[item.gold]
        return Example(item.context, answer, self._gap(item.context, answer), (item.context, *item.choices))

    def _questions(self, table: Table) -> list[Item]:
        """Each by itself, with nothing before its choices."""
        question_column, *choice_columns, answer_column = columns = self._columns_in(table)
        for column in columns:
            table.cells(column)  # A missing column is reported before any empty cell.
        questions, choices = table.texts(question_column), _answers.choices_in(table, choice_columns)
        labels = _answers.labels_in(table, choice_columns, choices)
        golds = _answers.golds(table, table.texts(answer_column), choices, labels, self._answer_is)
        visible = ([q.rstrip(), *map(str.lstrip, row)] for q, row in zip(questions, choices, strict=True))
        warn_of_spaces(table.name, dict(zip(table.numbers, visible, strict=True)))
        items = [
            Item(row, table.numbers[row], *parts)
            for row, parts in enumerate(zip(questions, choices, golds, strict=True))
        ]
        return [_lettered(item, table) for item in items] if self._is_lettered else items


def _lettered(item: Item, table: Table) -> Item:
    letters = list(string.ascii_uppercase[: len(item.choices)])
    if len(letters) < len(item.choices):
        raise InputError(
            f"{table.where(item.doc_id)} has more choices than there are letters. Leave lettered out."
        )
    lines = [f"{letter}. {choice.strip()}" for letter, choice in zip(letters, item.choices, strict=True)]
    return item._replace(context="\n".join([item.context.strip(), *lines, "Answer:"]), choices=letters)


def pairs_or_choices(path: Source, by: str | None = None, encoding: str | None = None) -> Pairs | Choices:
    """Whichever the table's columns say that it is."""
    source = table_source(path)
    pairs, choices = Pairs(source, by=by, encoding=encoding), Choices(source, by=by, encoding=encoding)
    table = read_table(source, lambda names: pairs._is_header(names) or choices._is_header(names), encoding)
    names = {*map(plain_name, table.header)}
    if pairs._is_header(names) == choices._is_header(names):
        raise InputError(
            f"Cannot tell what {table.name} holds from its columns: {listing(table.header, 12)}. Name them "
            "with Pairs(path, good=, bad=) or Choices(path, question=, choices=, answer=). If it has no "
            "header, use Pairs(path, first=) or Choices(path, header=False). The flags are --good, --first, "
            "--no-header and so on."
        )
    return pairs if pairs._is_header(names) else choices
