"""Formulas that an `.xlsx` file has no result for, because a script wrote it and no spreadsheet has saved it since.

calamine reads results only, so to it such a cell is empty. openpyxl reads formulas but takes twice as long as all the
rest, so it is asked only if a quick search of the file finds something like a formula without a result.
"""

import re
import warnings
from contextlib import closing
from typing import BinaryIO
from zipfile import ZipFile

# `<xm:f>` belongs to a rule for formats or input, and not to a cell.
_FORMULA = rb"<(?!xm:)(?:\w+:)?f\b[^>]*(?:/>|>[^<]*</(?:\w+:)?f>)\s*+"
_RESULT = rb"<(?:\w+:)?v\b[^>]*"
_WITHOUT_RESULT = re.compile(_FORMULA + rb"(?!" + _RESULT + rb">[^<\s])(?P<empty_result>" + _RESULT + rb")?")
_WITH_ZERO = re.compile(_FORMULA + _RESULT + rb">0<")
_TO_BE_CALCULATED = re.compile(rb"""fullCalcOnLoad=["'](?:1|true)""")

_UNKNOWN = "="
_NO_FORMULA = re.compile(r"=\s*[=<>*/^&].*|.*=\s*", re.DOTALL)  # no formula starts or ends with such an operator
_QUOTED = r'"(?:[^"]|"")*+"'
_ADDRESS = rf'(?:{_QUOTED}|[^"(),;])++'
_CONSTANT = re.compile(rf"=(?P<shown>{_QUOTED})")
_LINK = re.compile(rf"=HYPERLINK\((?:{_ADDRESS}[,;])?\s*(?P<shown>{_QUOTED}|\d+)\s*\)", re.IGNORECASE)


def evident_text(formula: str) -> str | None:
    """What the cell is meant to show, if that takes no calculation.

    openpyxl stores any text that starts with `=` as a formula, also a heading such as `=== Steps ===`.
    """
    if found := _CONSTANT.fullmatch(formula) or _LINK.fullmatch(formula):
        return found["shown"].removeprefix('"').removesuffix('"').replace('""', '"')
    if formula != _UNKNOWN and _NO_FORMULA.fullmatch(formula):
        return formula
    return None


class Formulas:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._may_lack_results = False
        self._is_zero_a_stand_in = False
        """XlsxWriter stores 0 for a result that it does not know, and marks the workbook as yet to be calculated."""
        file.seek(0)
        if file.read(2) == b"PK":  # an `.xls` file is no archive
            self._search()

    def _search(self) -> None:
        with ZipFile(self._file) as archive:
            if "xl/workbook.xml" not in archive.namelist():
                return
            self._is_zero_a_stand_in = bool(_TO_BE_CALCULATED.search(archive.read("xl/workbook.xml")))
            sheets = (archive.read(name) for name in archive.namelist() if name.startswith("xl/worksheets/"))
            self._may_lack_results = any(map(self._may_lack_a_result, sheets))

    def _may_lack_a_result(self, xml: bytes) -> bool:
        if b"f>" not in xml:  # no formula ends here, which is far quicker to see
            return False
        if self._is_zero_a_stand_in and _WITH_ZERO.search(xml):
            return True
        return not all(_gives_empty_text(xml, found) for found in _WITHOUT_RESULT.finditer(xml))

    def is_result(self, value: object) -> bool:
        """Whether what calamine reads in a formula's cell has been calculated."""
        is_zero = value == 0 and not isinstance(value, bool)
        return value is not None and not (is_zero and self._is_zero_a_stand_in)

    def in_sheet(self, name: str) -> dict[tuple[int, int], str]:
        """The formulas by row and column, counted from 0. Empty if every formula in the workbook has its result."""
        if not self._may_lack_results:
            return {}
        try:
            return self._read(name)
        except Exception as error:  # openpyxl has no class of its own for a file that it cannot read
            raise ValueError(
                f"the workbook's formulas cannot be read ({error}); open it in a spreadsheet program and save it"
            ) from error

    def _read(self, name: str) -> dict[tuple[int, int], str]:
        from openpyxl import load_workbook  # type: ignore[import-untyped]

        # openpyxl warns of features that would be lost if it saved the workbook.
        with warnings.catch_warnings(action="ignore"), closing(load_workbook(self._file, read_only=True)) as workbook:
            sheet = workbook[name]
            sheet.reset_dimensions()  # some programs store wrong ones
            cells = (cell for row in sheet.iter_rows() for cell in row if cell.data_type == "f")
            return {(cell.row - 1, cell.column - 1): _text(cell.value) for cell in cells}


def _gives_empty_text(xml: bytes, formula: re.Match[bytes]) -> bool:
    """As `=IF(A1, "x", "")` may. That is a result, and too common to make reading slow."""
    cell_tag = xml[xml.rfind(b"<", 0, formula.start()) : formula.start()]
    return bool(formula["empty_result"]) and b't="str"' in cell_tag


def _text(formula: object) -> str:
    """openpyxl gives an object for an array formula."""
    return formula if isinstance(formula, str) else getattr(formula, "text", None) or _UNKNOWN
