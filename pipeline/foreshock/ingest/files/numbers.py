"""Reads numbers with either decimal mark and any thousands mark.

Most numbers show which they use: 12,5 and 1.234,5 and 1,234,567. Only ones like 1,234 are ambiguous.
"""

import re
import unicodedata
from collections.abc import Iterable

from foreshock.ingest.files.spelling import DecimalMark

TWO_WAYS = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
UNKNOWN_WORDS = ("", "-", "na", "n/a", "#n/a", "nan", "null", "none", "\\n")
_OTHER: dict[str, DecimalMark] = {".": ",", ",": "."}


def _form(decimal: str, group: str) -> re.Pattern[str]:
    in_threes = rf"[1-9]\d{{0,2}}(?P<group>[{group} '\u2019])\d{{3}}((?P=group)\d{{3}})*"
    in_lakhs = rf"[1-9]\d?([{group}]\d\d)+[{group}]\d{{3}}"
    fraction = rf"([{decimal}]\d*)?"
    ungrouped = rf"(\d+|(?=[{decimal}]\d)){fraction}([eE][+-]?\d+)?"  # only these go with an exponent
    return re.compile(rf"[+-]?({ungrouped}|({in_threes}|{in_lakhs}){fraction})", re.ASCII)


_FORMS = {mark: _form(mark, other) for other, mark in _OTHER.items()}


def readings(text: str) -> dict[DecimalMark, float]:
    """The value under each decimal mark that makes sense of the text.

    >>> readings("1.234,5"), readings("1,234")
    ({',': 1234.5}, {',': 1.234, '.': 1234.0})
    """
    text = unicodedata.normalize("NFKC", text[:65]).replace("\u2212", "-")
    return {
        mark: float(re.sub(f"[{_OTHER[mark]} '\u2019]", "", text).replace(mark, "."))
        for mark, form in _FORMS.items()
        if len(text) < 65 and form.fullmatch(text)
    }


def shown_mark(texts: Iterable[str]) -> DecimalMark | None:
    """The decimal mark of the first text that can be read only one way."""
    for text in texts:
        if ("." in text or "," in text) and len(found := readings(text)) == 1:
            return next(iter(found))
    return None


def mark_of_counts(texts: Iterable[str]) -> DecimalMark | None:
    """For a column of whole numbers, where the mark in 1,374 can only stand between thousands."""
    return next((_OTHER[text[-4]] for text in texts if re.match(TWO_WAYS, text) and not text.endswith("000")), None)
