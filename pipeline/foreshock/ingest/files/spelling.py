"""The user's settings for dates and numbers that are ambiguous in a file."""

import re
import unicodedata
from dataclasses import dataclass
from typing import Literal

DateOrder = Literal["dmy", "mdy"]
DecimalMark = Literal[".", ","]


@dataclass(frozen=True)
class Spelling:
    """None means: infer it from the file, and raise an error if the file does not settle it."""

    date_order: DateOrder | None = None
    decimal: DecimalMark | None = None


def folded(name: str) -> str:
    """A column's name without letter case, spaces and punctuation.

    >>> folded("TTFT (ms)") == folded("ttft_ms")
    True
    """
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name[:200]).casefold())
