"""Prints results, escaping users' names so that neither a terminal nor a spreadsheet interprets them."""

import csv
import json
import re
import sys
from collections.abc import Iterable, Sequence

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def printable(text: str) -> str:
    """Show control characters instead of letting the terminal obey them."""
    return _CONTROL_CHARACTERS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def printable_lines(text: str) -> str:
    """As `printable`, for text that may have several lines."""
    return "\n".join(map(printable, text.split("\n")))


def warn(text: str) -> None:
    print(f"foreshock: {printable(text)}", file=sys.stderr)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Aligned columns, numbers to the right. Nothing is cut or wrapped, so the output can be searched."""
    body = [list(row) for row in rows]
    cells = [[_cell(value) for value in row] for row in [header, *body]]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    numeric = [all(isinstance(row[index], int | float | None) for row in body) for index in range(len(header))]
    for row in cells:
        aligned = (c.rjust(w) if right else c.ljust(w) for c, w, right in zip(row, widths, numeric, strict=True))
        print("  ".join(aligned).rstrip())


def print_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Control characters are escaped even in a pipe, which may well end at a terminal. JSON keeps text exact."""
    writer = csv.writer(sys.stdout, lineterminator="\n")
    for row in (header, *rows):
        writer.writerow(_csv_text(value) if isinstance(value, str) else value for value in row)


def print_json(content: object) -> None:
    print(json.dumps(content, indent=2, allow_nan=False, default=str))


def _csv_text(text: str) -> str:
    """Tabs and line feeds stay, since they hide nothing. What a spreadsheet would run gets a leading apostrophe."""
    shown = "\t".join(map(printable_lines, text.split("\t")))
    return f"'{shown}" if text.startswith(_FORMULA_STARTS) else shown


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if abs(value) >= 1e5 else f"{value:.6g}"
    return "-" if value is None else printable(str(value))
