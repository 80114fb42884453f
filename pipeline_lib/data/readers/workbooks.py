"""Reads a sheet of an Excel workbook."""

import io
import re
import zipfile
import zlib
from collections.abc import Sequence

from pipeline_lib.data.readers.cells import FileRow, is_blank
from pipeline_lib.data.readers.headers import missing_column, named_header, select, split_header
from pipeline_lib.errors import UserError, listed, unknown
from pipeline_lib.spec.columns import column_key, column_number
from pipeline_lib.spec.sources import refuse_oversized

_ZIP, _OLD_EXCEL = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
WORKBOOK_SIGNATURES = (_ZIP, _OLD_EXCEL)
MAX_CELLS = 30_000_000
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^<>]*?\br="([A-Z]{1,3})(\d{1,9})"[^<>]*(?<!/)>')
_SHARED_TEXT = re.compile(rb't="s"[^<>]*><(?:\w+:)?v>(\d{1,9})<')


def read_workbook(
    content: bytes, where: str, columns: Sequence[str], header: bool | None, sheet: str | None
) -> list[FileRow]:
    """The sheet named, or else the only visible one that has the columns."""
    grids = _grids(content, where, sheet)
    by_number = all(map(column_number, columns))
    fitting = [name for name, grid in grids.items() if grid and (by_number or named_header(grid, columns))]
    if len(fitting) > 1:
        raise UserError(
            f"{where}: the sheets {listed(map(repr, fitting))} all have these columns. "
            "Name one as the task's sheet, or save it as a file of its own"
        )
    if not fitting:
        name = max(grids, key=lambda name: len(grids[name]), default="")
        raise missing_column(grids.get(name, []), f"{where}, sheet {name!r}", columns)
    where = f"{where}, sheet {fitting[0]!r}"
    return select(*split_header(grids[fitting[0]], where, columns, header), where, columns)


def _grids(content: bytes, where: str, sheet: str | None) -> dict[str, list[FileRow]]:
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    try:
        if content.startswith(_ZIP):
            _refuse_oversized_sheets(zipfile.ZipFile(io.BytesIO(content)), where)
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheets = [each for each in book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
        if sheet is None:
            names = [each.name for each in sheets if each.visible == SheetVisibleEnum.Visible]
        elif not (names := [each.name for each in sheets if column_key(each.name) == column_key(sheet)]):
            raise UserError(f"{where}: {unknown('sheet', sheet, (each.name for each in sheets))}")
        grids = {}
        for name in names:
            values = book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
            grids[name] = [
                FileRow(number, tuple(map(_as_shown, cells)))
                for number, cells in enumerate(values, 1)
                if not is_blank(cells)
            ]
        return grids
    except (CalamineError, zipfile.BadZipFile, zlib.error, OSError, EOFError, RuntimeError, ValueError) as error:
        raise UserError(f"{where} is damaged, has a password or is not an Excel workbook: {error}") from None


def _as_shown(value: object) -> str:
    """Excel stores 3 as 3.0, and shows 15 digits."""
    return f"{value:.15g}" if isinstance(value, float) else str(value)


def _refuse_oversized_sheets(archive: zipfile.ZipFile, where: str) -> None:
    """The reader fills a sheet's whole rectangle, with a copy of a shared text in each cell that shows it."""
    names = archive.namelist()
    if "xl/workbook.xml" not in names:
        raise UserError(f"{where} is an archive but not an .xlsx workbook. Unpack it, or save it as .xlsx or .csv")
    size = sum(member.file_size for member in archive.infolist())
    refuse_oversized(size, f"{where}, when unpacked,")
    shared = archive.read("xl/sharedStrings.xml") if "xl/sharedStrings.xml" in names else b""
    lengths = dict(enumerate(map(len, re.split(rb"<(?:\w+:)?si\b", shared)[1:])))
    cells = 0
    for xml in (archive.read(name) for name in names if re.fullmatch(r"xl/worksheets/[^/]+", name)):
        size += sum(lengths.get(int(index), 0) for index in _SHARED_TEXT.findall(xml))
        refuse_oversized(size - len(shared), f"{where}, when unpacked,")
        places = _FILLED_CELL.findall(xml) or [(b"A", b"1")]
        letters = max({letters for letters, _ in places}, key=lambda letters: (len(letters), letters))
        row = max(int(row) for _, row in places)
        cells += row * sum((letter - ord("@")) * 26**power for power, letter in enumerate(reversed(letters)))
        if cells > MAX_CELLS:
            raise UserError(
                f"{where}: a sheet reaches column {letters.decode()} and row {row}, and the limit is {MAX_CELLS:,} "
                "cells. Clear the cells that lie outside the table"
            )
