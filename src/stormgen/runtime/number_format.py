"""Infer the decimal mark and the thousands separator of a table, and convert its numbers to plain text."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from stormgen.errors import StormGenError

_AMBIGUOUS_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2}(?P<separator>[.,])\d{3}")
_GROUP_SEPARATORS = " '\xa0\u202f\u2019"


def _compile_number_pattern(decimal_mark: str, thousands_separator: str) -> re.Pattern[str]:
    grouped_digits = rf"[1-9]\d{{0,2}}(?:[{thousands_separator}{_GROUP_SEPARATORS}]\d{{3}})+"
    fraction = rf"[{decimal_mark}]\d+"
    return re.compile(rf"[-+]?(?:(?:\d+|{grouped_digits})(?:{fraction})?|{fraction})(?:[eE][-+]?\d+)?")


_PATTERN_BY_MARK = {".": _compile_number_pattern(".", ","), ",": _compile_number_pattern(",", ".")}
_TRANSLATION_BY_MARK = {
    ".": str.maketrans("", "", "," + _GROUP_SEPARATORS),
    ",": str.maketrans(",", ".", "." + _GROUP_SEPARATORS),
}


def is_number(cell: str) -> bool:
    """Return whether `cell` is a number with either decimal mark."""
    return any(pattern.fullmatch(cell) for pattern in _PATTERN_BY_MARK.values())


@dataclass(frozen=True)
class NumberFormat:
    """How one table writes its numbers.

    Attributes
    ----------
    decimal_marks
        The marks that its unambiguous numbers use, such as 1,250.5 and 0,25. A number such as 1,250 or 1.250
        is ambiguous.
    delimiter
        The delimiter of its cells. A semicolon is usual where the point separates thousands.
    """

    decimal_marks: frozenset[str]
    delimiter: str

    @classmethod
    def from_cells(cls, cells: Iterable[object], delimiter: str) -> Self:
        """Infer the format from `cells`. Those that are not numbers written as text are ignored."""
        decimal_marks = {
            mark
            for cell in set(cells)
            if isinstance(cell, str) and re.search("[.,]", cell) and not _AMBIGUOUS_NUMBER.fullmatch(cell)
            for mark, pattern in _PATTERN_BY_MARK.items()
            if pattern.fullmatch(cell)
        }
        return cls(frozenset(decimal_marks), delimiter)

    def normalize(self, cell: str, source: object) -> str:
        """Return a number with a decimal point and no thousands separators, and any other text unchanged.

        Raises StormGenError, which starts with `source`, if the table does not determine the number's value.
        """
        if len(self.decimal_marks) == 1:
            (mark,) = self.decimal_marks
        else:
            mark = "."
            self._check_unambiguous(cell, source)
        return cell.translate(_TRANSLATION_BY_MARK[mark]) if _PATTERN_BY_MARK[mark].fullmatch(cell) else cell

    def _check_unambiguous(self, cell: str, source: object) -> None:
        if self.decimal_marks and "," in cell and is_number(cell):
            raise StormGenError(
                f"{source} contains {cell!r} among numbers with both decimal marks; use one decimal mark."
            )
        match = _AMBIGUOUS_NUMBER.fullmatch(cell)
        if match and (match["separator"] == "," or self.delimiter == ";"):
            integer, fraction = cell.split(match["separator"])
            raise StormGenError(
                f"{source} contains {cell!r}, and no other number shows the decimal mark; "
                f"write it as {integer}{fraction} or as {integer}.{fraction}0."
            )
