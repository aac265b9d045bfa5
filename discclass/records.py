"""Dataclasses of arrays that are indexed, concatenated and added field by field."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from discclass.numerics import Array


# These are not nested in their methods, where calling themselves would keep arrays alive in a reference cycle.
def _index_field(part: Any, index: Array | slice) -> Any:
    if isinstance(part, tuple):
        return tuple(_index_field(item, index) for item in part)
    return None if part is None else part[index]


def _concatenate_field(*parts: Any) -> Any:
    if isinstance(parts[0], tuple):
        return tuple(map(_concatenate_field, *parts, strict=True))
    return None if parts[0] is None else np.concatenate(parts)


def _add_field(first: Any, second: Any) -> Any:
    return list(map(_add_field, first, second, strict=True)) if isinstance(first, list) else first + second


@dataclass(frozen=True)
class RowArrays:
    """Arrays that share their first axis, to be sliced and joined together."""

    def _get_fields(self) -> list[Any]:
        return [getattr(self, item.name) for item in fields(self)]

    def __len__(self) -> int:
        return len(self._get_fields()[0])

    def __getitem__(self, index: Array | slice) -> Self:
        return type(self)(*_index_field(tuple(self._get_fields()), index))

    @classmethod
    def concatenate(cls, pieces: Sequence[Self]) -> Self:
        return cls(*map(_concatenate_field, *(piece._get_fields() for piece in pieces), strict=True))


@dataclass
class Sums:
    """Totals that add across chunks."""

    def __add__(self, other: Self) -> Self:
        return type(self)(*(_add_field(getattr(self, item.name), getattr(other, item.name)) for item in fields(self)))


def get_class_indices(labels: Array | None, class_names: list[str], row_count: int) -> Array:
    """Return each label's index in `class_names`, or -1 where a row has none."""
    indices = np.full(row_count, -1)
    for index, name in enumerate(class_names if labels is not None else []):
        indices[labels == name] = index
    return indices
