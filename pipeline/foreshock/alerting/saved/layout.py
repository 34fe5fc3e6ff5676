"""Walks the classes of saved state, and moves the columns of saved arrays to where today's code expects them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import is_dataclass
from functools import cache
from typing import Any, get_args, get_type_hints

import msgspec
import numpy as np

from foreshock.analysis.arrays import Columns, Floats, Ints

ColumnNames = Mapping[str, Sequence[str]]  # by the label of their `Columns`


def fields_under(root: Any) -> dict[type, dict[str, Any]]:
    """The fields of each class that can be reached from a type."""
    found: dict[type, dict[str, Any]] = {}
    waiting = [root]
    while waiting:
        hint = waiting.pop()
        if _has_fields(hint) and hint not in found:
            found[hint] = _fields(hint)
            waiting += found[hint].values()
        waiting += get_args(hint)
    return found


@cache
def column_names(root: type) -> dict[str, list[str]]:
    hints = (hint for fields in fields_under(root).values() for hint in fields.values())
    return {columns.label: list(columns.names) for hint in hints for columns in _columns_in(hint)}


def realigned(value: Any, saved: ColumnNames, columns: Columns | None = None) -> Any:
    """Puts the columns of the arrays in `value`, saved under these names, in today's order. Objects change in place."""
    if columns and isinstance(value, tuple) and columns.span:
        return _recoded(value[0], value[1], saved[columns.label], columns)
    if columns and isinstance(value, np.ndarray):
        return _reordered(value, saved[columns.label], columns)
    if columns and isinstance(value, list) and value and isinstance(value[0], int | float):
        return _reordered(np.array(value, float), saved[columns.label], columns).tolist()
    if isinstance(value, list):
        return [realigned(each, saved, columns) for each in value]
    if isinstance(value, dict):
        return {key: realigned(each, saved, columns) for key, each in value.items()}
    kind: type = type(value)
    if is_dataclass(kind):
        for name, hint in _fields(kind).items():
            object.__setattr__(value, name, realigned(getattr(value, name), saved, next(_columns_in(hint), columns)))
    return value


def _reordered(array: Floats, names: Sequence[str], columns: Columns) -> Floats:
    if array.shape[-1] != len(names):  # a sum that nothing has been added to yet
        return array
    unknown = array[..., 0] * 0 + columns.unknown  # a window of which nothing is known stays NaN throughout
    return np.stack([array[..., names.index(name)] if name in names else unknown for name in columns.names], axis=-1)


def _recoded(codes: Ints, counts: Floats, names: Sequence[str], columns: Columns) -> tuple[Ints, Floats]:
    places = np.array([columns.names.index(name) if name in columns.names else -1 for name in names])
    moved = places[codes // columns.span] * columns.span + codes % columns.span
    order = moved.argsort()[np.count_nonzero(moved < 0) :]
    return moved[order], counts[order]


def _has_fields(hint: Any) -> bool:
    return isinstance(hint, type) and (is_dataclass(hint) or issubclass(hint, msgspec.Struct))


@cache
def _fields(kind: type) -> dict[str, Any]:
    return get_type_hints(kind, include_extras=True)


def _columns_in(hint: Any) -> Iterator[Columns]:
    return (each for each in getattr(hint, "__metadata__", ()) if isinstance(each, Columns))
