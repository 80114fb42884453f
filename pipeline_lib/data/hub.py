"""Reads a split of a Hub dataset, or of a folder laid out like one."""

from collections.abc import Sequence
from pathlib import Path

from pipeline_lib.data.tables import Row, find_columns, read_arrow
from pipeline_lib.errors import UserError


def read_dataset(
    dataset: str, subset: str | None, split: str, where: str, columns: Sequence[str]
) -> tuple[list[Row], dict[str, str]]:
    """The rows, and the dataset's own names for the values of the last column."""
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
    return read_arrow(table, where, columns), {str(value): name for value, name in enumerate(names)}
