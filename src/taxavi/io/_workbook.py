"""The cells of an Excel workbook, as text."""

import datetime
import io
from typing import Any

from taxavi._core.errors import InputError

MAX_SHEET_CELLS = 50_000_000
_EXCEL_ROWS = 2**20


def read_sheets(data: bytes) -> dict[str, list[list[str]]]:
    """Return the rows of each sheet that has more than one."""
    import openpyxl

    sheets, n_cells = {}, 0
    for sheet in openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True).worksheets:
        sheet.reset_dimensions()  # Many programs write a wrong extent.
        rows: list[list[str]] = []
        width = 1
        for row in sheet.iter_rows(values_only=True):
            rows.append([_cell_text(value) for value in row])
            width = max(width, len(row))
            if len(rows) > _EXCEL_ROWS or n_cells + len(rows) * width > MAX_SHEET_CELLS:
                raise InputError(f"The workbook is past the limit of {MAX_SHEET_CELLS:,} cells. Save it as TSV.")
        n_cells += len(rows) * width
        if sum(map(any, rows)) > 1:
            sheets[sheet.title] = rows
    return sheets


def _cell_text(value: Any) -> str:
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return "" if value is None else str(value)
