"""Reads a split of a Hub dataset, or of a folder laid out like one."""

import logging
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

from pipeline_lib.data.readers.cells import FileRow, find_columns, is_blank
from pipeline_lib.data.readers.tables import read_arrow
from pipeline_lib.errors import UserError

_log = logging.getLogger(__name__)
_UNLABELLED = {"-1", "-1.0"}


def read_dataset(
    dataset: str,
    subset: str | None,
    split: str,
    where: str,
    columns: Sequence[str],
    classes: Collection[str],
    references: int = 0,
) -> tuple[list[FileRow], dict[str, str], int]:
    """The usable rows, the dataset's own names for the values of the last column, and how many rows were dropped.

    `classes` are the values known to be labels, if any are. The last `references` columns hold written answers.
    """
    import datasets

    folder = Path(dataset).expanduser()
    name, _, revision = (str(folder), "", "") if folder.is_dir() else dataset.partition("@")
    try:
        rows = datasets.load_dataset(name, subset, split=split, revision=revision or None)
    except Exception as error:  # a missing network, login, subset or split each raises its own kind
        raise UserError(f"cannot load {where}: {error}") from None
    found = [rows.column_names[place] for place in find_columns(rows.column_names, where, columns)]
    feature = rows.features[found[-1]]
    names = feature.names if isinstance(feature, datasets.ClassLabel) else []
    table = rows.select_columns(found).with_format("arrow")[:]
    if references and names:
        raise UserError(f"{where}: the column {found[-1]!r} holds numbered classes. Name it as label, not as target")
    usable, texts = read_arrow(table, where, found, references), len(columns) - references
    if references:
        usable = [row for row in usable if not (is_blank(row.cells[:texts]) or is_blank(row.cells[texts:]))]
    else:
        usable = _labelled(usable, list(map(str, range(len(names)))) or classes)
    if dropped := len(rows) - len(usable):
        cause = "have no answer or no text" if references else "have the label -1, no label or no text"
        if not usable:
            raise UserError(
                f"{where}: all {dropped:,} rows {cause}, which is usual when a test split's labels are withheld. Name "
                "another split, such as validation, or remove the key test to have rows held out"
            )
        _log.warning("%s: %d of %d rows %s, and are dropped", where, dropped, len(rows), cause)
    return usable, {str(value): name for value, name in enumerate(names)}, dropped


def _labelled(rows: list[FileRow], classes: Collection[str]) -> list[FileRow]:
    rows = [row for row in rows if row.cells[-1].strip() and not is_blank(row.cells[:-1])]
    labelled = [row for row in rows if row.cells[-1].strip() not in _UNLABELLED]
    if classes:
        return rows if _UNLABELLED.intersection(classes) else labelled
    # Nothing lists the classes, and -1 may be one, as in -1, 0 and 1. A mark is rarer than any class.
    rarest = min(Counter(row.cells[-1] for row in labelled).values(), default=0)
    return rows if 0 < rarest <= 2 * (len(rows) - len(labelled)) else labelled
