"""The sheets of a workbook, as rows of text."""

import datetime
import io
import re
import zipfile
from functools import partial, reduce
from pathlib import Path

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum

from qloop.controller.tables.content import ZIP, require_size
from qloop.controller.tables.text import Rows, Source
from qloop.drivers.errors import InputError

MAX_CELLS = 50_000_000  # up to the last that is used; each takes 32 bytes, however empty


def sheets(path: Path, content: bytes) -> dict[str, Source]:
    try:
        if content.startswith(ZIP):
            _require_small(path, content)
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        names = [it.name for it in book.sheets_metadata if it.typ == SheetTypeEnum.WorkSheet]
        return {name: partial(_rows, book.get_sheet_by_name(name, load_merged_cells=False)) for name in names}
    except (CalamineError, zipfile.BadZipFile, OSError) as error:
        raise InputError(f"{path}: cannot read the workbook: {error}; save it as .xlsx with no password") from None


def _require_small(path: Path, content: bytes) -> None:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        require_size(path, sum(it.file_size for it in archive.infolist()))
        for name in archive.namelist():
            with archive.open(name) as part:
                if corner := re.search(rb'dimension ref="\w+:([A-Z]{1,3})(\d{1,9})"', part.read(4096)):
                    width = reduce(lambda number, letter: 26 * number + letter - ord("A") + 1, corner[1], 0)
                    if width * int(corner[2]) > MAX_CELLS:
                        cell = b"".join(corner.groups()).decode()
                        raise InputError(
                            f"{path}: a sheet reaches to {cell}; delete the rows and columns past its table"
                        )


def _rows(sheet: CalamineSheet) -> Rows:
    if sheet.start is not None:
        margin = [""] * sheet.start[1]  # so that columns have the numbers that the user sees
        for line, cells in enumerate(sheet.iter_rows(), 1):
            yield line, [*margin, *map(_text, cells)]


def _text(cell: object) -> str:
    match cell:
        case float():
            return repr(cell).removesuffix(".0")
        case datetime.timedelta():
            minutes, seconds = divmod(round(cell.total_seconds(), 3), 60)
            return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:06.3f}"
        case _:
            return str(cell)
