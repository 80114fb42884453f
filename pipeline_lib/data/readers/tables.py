"""Reads chosen columns, as text, from a table in any format that people save."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from pipeline_lib.data.readers.cells import FileRow, as_text, find_columns, is_blank
from pipeline_lib.data.readers.delimited import read_delimited
from pipeline_lib.data.readers.file_text import decode
from pipeline_lib.data.readers.json_records import looks_like_json, read_json
from pipeline_lib.data.readers.lists import spread_lists
from pipeline_lib.data.readers.workbooks import WORKBOOK_SIGNATURES, read_workbook
from pipeline_lib.errors import UserError
from pipeline_lib.spec.sources import refuse_oversized, unpack

_FORMATS = {
    "delimited": {".csv", ".tsv", ".tab"},
    "json": {".json", ".jsonl", ".ndjson"},
    "parquet": {".parquet", ".pq"},
    "workbook": {".xlsx", ".xlsm", ".xls"},
}


def read_table(
    content: bytes,
    where: str,
    columns: Sequence[str],
    *,
    header: bool | None = None,
    sheet: str | None = None,
    references: int = 0,
) -> list[FileRow]:
    """The cells of `columns` in every row that is not blank. `where` is the file's path.

    A column is a name or a number from 1. `header` says whether a header stands above columns that are all numbers.
    The last `references` columns hold written answers. Where they hold lists of them, each item becomes a cell.
    """
    content = unpack(content, where)
    form = table_format(content, where)
    if form == "parquet":
        return read_arrow(_parquet(content, where), where, columns, references)
    if form == "workbook":
        return spread_lists(read_workbook(content, where, columns, header, sheet), where, references)
    text = decode(content, where)
    if form == "json" or (form == "text" and looks_like_json(text)):
        return read_json(text, where, columns, references)
    return spread_lists(read_delimited(text, where, columns, header), where, references)


def table_format(unpacked: bytes, where: str) -> str:
    """A key of `_FORMATS`, or `text` where neither the signature nor the suffix tells."""
    if unpacked.startswith(WORKBOOK_SIGNATURES):
        return "workbook"
    if unpacked.startswith(b"PAR1") and unpacked.endswith(b"PAR1"):
        return "parquet"
    suffix = Path(where.lower().removesuffix(".gz")).suffix
    return next((form for form, suffixes in _FORMATS.items() if suffix in suffixes), "text")


def read_arrow(table: pa.Table, where: str, columns: Sequence[str], references: int = 0) -> list[FileRow]:
    refuse_oversized(table.nbytes, where)
    cells = [table.column(place).to_pylist() for place in find_columns(table.column_names, where, columns)]
    return [
        row
        for row in as_text(enumerate(zip(*cells, strict=True), 1), where, references)
        if not (is_blank(row.cells) and is_blank(column[row.number - 1].as_py() for column in table.columns))
    ]


def _parquet(content: bytes, where: str) -> pa.Table:
    try:
        file = pq.ParquetFile(pa.BufferReader(content))
        about = file.metadata
        refuse_oversized(sum(about.row_group(group).total_byte_size for group in range(about.num_row_groups)), where)
        return file.read()
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise UserError(f"{where} is damaged or is not a Parquet file: {error}") from None
