"""Multiple choice: a question, a column for each choice, named by a letter, and a column that gives the right one."""

from collections.abc import Sequence

from pipeline_lib.data.readers.cells import FileRow
from pipeline_lib.errors import UserError, listed
from pipeline_lib.spec.task import label_key


def choice_columns(columns: Sequence[str]) -> tuple[str, ...]:
    """Empty unless the columns are those of a question and of choices from A on."""
    letters = tuple(column for column in columns if len(column) == 1 and column.isascii() and column.isalpha())
    from_a = [chr(ord("a") + place) for place in range(len(letters))]
    return letters if 2 <= len(letters) < len(columns) and sorted(map(str.lower, letters)) == from_a else ()


def with_letters(rows: Sequence[FileRow], where: str, columns: Sequence[str]) -> list[FileRow]:
    """With a letter in each last cell. A file gives either letters, such as `b` or `(B)`, or choices' texts."""
    choices = choice_columns(columns)
    by_key = {label_key(letter): letter for letter in choices}
    letters = [by_key.get(label_key(row.cells[-1]).strip("().")) for row in rows]
    if 2 * letters.count(None) > len(rows):
        letters = [_by_text(row, {letter: columns.index(letter) for letter in choices}) for row in rows]
    if None in letters:
        row = rows[letters.index(None)]
        raise UserError(
            f"{where}, row {row.number}: the answer {row.cells[-1][:60]!r} is none of the choices {listed(choices)}. "
            "Give a choice's letter or its text in every row, or say what the values mean under label_names"
        )
    return [FileRow(row.number, (*row.cells[:-1], str(letter))) for row, letter in zip(rows, letters, strict=True)]


def _by_text(row: FileRow, places: dict[str, int]) -> str | None:
    answer = row.cells[-1].strip()
    return next((letter for letter, place in places.items() if answer and row.cells[place].strip() == answer), None)
