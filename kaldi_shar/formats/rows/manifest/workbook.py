"""The sheet in an Excel or OpenDocument workbook."""

from __future__ import annotations

import datetime
import io
import re
import zipfile
import zlib
from collections.abc import Mapping
from itertools import islice
from typing import TYPE_CHECKING

from kaldi_shar.errors import DataError
from kaldi_shar.formats.rows.looks import names_audio
from kaldi_shar.formats.rows.manifest.header import TOP_LINES, Line, find_start
from kaldi_shar.formats.rows.manifest.sheets import Sheet
from kaldi_shar.streams.reader import Reader
from kaldi_shar.streams.spans import load
from kaldi_shar.support import log, settings
from kaldi_shar.support.lazy import import_extra
from kaldi_shar.support.skips import Skips

if TYPE_CHECKING:
    from python_calamine import CalamineSheet

_BARE_FORMULA = re.compile(rb'<c r="([A-Z0-9]+)"(?![^<>]*t="str")[^<>]*><f[^<]*</f>(<v ?/>|<v></v>)?</c>')
_FAR_RIGHT = re.compile(rb'<c r="([A-Z]{2,3})[0-9]{1,9}"[^<>]*(?<!/)>')
_FILLED = re.compile(rb'<c r="[A-Z]{1,3}([0-9]{1,9})"[^<>]*(?<!/)>')
_MOST_CELLS = 50_000_000  # Blank ones included.
Table = list[tuple[int, list[str]]]  # The rows that are not blank, with their numbers.


def workbook_sheet(reader: Reader, name: str, given: Mapping[str, str], skips: Skips) -> Sheet:
    """A workbook is read into memory whole. Of several sheets, only one may list audio."""
    tables = {title: table for title, table in _tables(bytes(load(reader.rest())), name).items() if table}
    if not tables:
        raise DataError(f"{name} has no rows; check the file")
    titles = [title for title, table in tables.items() if _lists_audio(table)] or list(tables)
    if len(titles) > 1:
        raise DataError(f"{name} has the sheets {', '.join(titles)}; save the one that is meant as a file of its own")
    if len(tables) > 1:
        log.info(f"Reading the sheet {titles[0]} of {name}, as no other lists audio.")
    table = tables[titles[0]]
    start = find_start([_as_line(*row) for row in table[:TOP_LINES]], given)._replace(delimiter="\t")
    grid = ((f"row {number}", cells) for number, cells in table if number >= start.line)
    return Sheet(name, grid, start, given, skips)


def _tables(data: bytes, name: str) -> dict[str, Table]:
    calamine = import_extra("python_calamine", "xlsx", f"reading the workbook {name}")
    try:
        if data.startswith(b"PK"):
            _check_parts(zipfile.ZipFile(io.BytesIO(data)))
        book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(data))
        shown = [one.name for one in book.sheets_metadata if one.visible == calamine.SheetVisibleEnum.Visible]
        return {title: _table(book.get_sheet_by_name(title)) for title in shown}
    except DataError as error:
        raise error.at(name) from None
    except (calamine.CalamineError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise DataError(f"cannot read {name} as a workbook ({error}); restore it, or save the sheet as CSV") from None


def _check_parts(parts: zipfile.ZipFile) -> None:
    """Refuse what calamine would misread or run out of memory on."""
    settings.check_size("UNZIPPED", sum(part.file_size for part in parts.infolist()))
    for xml in (parts.read(name) for name in parts.namelist() if name.startswith("xl/worksheets/")):
        if cell := _BARE_FORMULA.search(xml):  # As in a file that a script wrote. It would read as a blank cell.
            raise DataError(f"the formula in {cell[1].decode()} has no result; open it in a spreadsheet, and save it")
        if column := max((cell[1] for cell in _FAR_RIGHT.finditer(xml)), key=_column_number, default=None):
            row = max(int(cell[1]) for cell in _FILLED.finditer(xml))
            if row * _column_number(column) > _MOST_CELLS:
                corner = f"{column.decode()}{row}"
                raise DataError(f"a sheet reaches to {corner}, over {_MOST_CELLS:,} cells; delete any stray cells")


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters)))


def _table(sheet: CalamineSheet) -> Table:
    """A cell that is merged over several rows counts for each of them."""
    top, left = sheet.start or (0, 0)
    rows = [[_as_text(cell) for cell in row] for row in sheet.to_python()]
    for (first, column), (last, _) in sheet.merged_cell_ranges or ():
        if rows and first >= top and 0 <= column - left < len(rows[0]):
            for row in rows[first - top + 1 : last - top + 1]:
                row[column - left] = rows[first - top][column - left] if any(row) else ""
    return [(number, cells) for number, cells in enumerate(rows, top + 1) if any(map(str.strip, cells))]


def _as_text(cell: object) -> str:
    """A cell as it would be saved in a CSV file. A workbook holds every number as a float."""
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e16:
        return str(int(cell))
    if isinstance(cell, datetime.timedelta):
        return _as_text(cell.total_seconds())
    return str(cell).upper() if isinstance(cell, bool) else str(cell)


def _as_line(number: int, cells: list[str]) -> Line:
    return number, "".join(" ".join(cell.split()) + "\t" for cell in cells).strip("\t")


def _lists_audio(table: Table) -> bool:
    return any(names_audio(cell) for _, cells in islice(table, TOP_LINES) for cell in cells)
