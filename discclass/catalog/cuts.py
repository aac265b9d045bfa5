"""Quality cuts such as `maskbits & 0x3 == 0`. They are parsed, and never evaluated as code."""

import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from discclass.catalog.values import is_sentinel
from discclass.errors import UsageError
from discclass.io.table import Field, Table, is_number, to_lowercase_text
from discclass.numerics import Array

COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "<=": operator.le,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
    "=": operator.eq,
}
GRAMMAR = re.compile(
    r"""\s* (?P<negated>not\s+|[!~]\s*)? \(? \s* (?P<column>[^\s<>=!&|()'"]+) \s*
        (?: & \s* (?P<bits>0x[0-9a-f]+|0b[01]+|\d+) \s* )? \)? \s*
        (?: (?P<comparison><=|>=|==|!=|<|>|=) \s* (?P<value>'[^']*'|"[^"]*"|[\w.+-]+) \s* )?""",
    re.VERBOSE | re.IGNORECASE,
)
BOOLEAN_WORDS = {"true": 1, "false": 0}


@dataclass(frozen=True)
class Cut:
    """One clause: `field`, masked by `bits`, is compared with `value`."""

    field: Field
    bits: int | None
    comparison: str
    value: str | float
    negated: bool

    def passes(self, block: dict[str, Array]) -> Array:
        """Return where the rows of a block pass, as (rows,). A missing value fails."""
        values = self.field.extract(block)
        is_known, data = ~np.ma.getmaskarray(values), np.ma.getdata(values)
        if self.field.column.is_text:
            data = to_lowercase_text(values)
            data = data if isinstance(self.value, str) else np.isin(data, ("true", "t"))
        elif self.bits is not None:
            data = data.astype(f"u{data.itemsize}").astype(np.uint64) & np.uint64(self.bits)
        elif not is_sentinel(np.array(self.value)):
            is_known &= (data == data) & ~is_sentinel(data)
        return is_known & (COMPARISONS[self.comparison](data, self.value) != self.negated)


def _parse_number(text: str) -> float | None:
    if re.fullmatch(r"0x[0-9a-f]+|0b[01]+", text):
        return int(text, 0)
    if re.fullmatch(r"[+-]?\d+", text):
        return int(text)  # exact, for identifiers of 19 digits
    return float(text) if is_number(text) else BOOLEAN_WORDS.get(text)


def parse_cuts(text: str, table: Table) -> list[Cut]:
    """Parse COLUMN [& BITS] [COMPARISON VALUE], joined by `and`. A bare column must be true or non-zero."""
    cuts = []
    for clause in re.split(r"\s+and\s+|&&", text, flags=re.IGNORECASE) if text.strip() else []:
        if not (parts := GRAMMAR.fullmatch(clause)):
            raise UsageError(
                f"--where '{text}': write COLUMN < 1, COLUMN == WORD or COLUMN & 0x3 == 0, joined by 'and'"
            )
        field = table.get_field(parts["column"])
        word = (parts["value"] or "0").strip("'\"").strip().lower()
        value = word if field.column.is_text and parts["value"] else _parse_number(word)
        bits = None if parts["bits"] is None else int(_parse_number(parts["bits"].lower()) or 0)
        if value is None:
            raise UsageError(f"--where '{text}': column {field} holds numbers, and '{word}' is not one")
        if bits is not None and (field.column.dtype.kind not in "iu" or bits >= 2**64):
            raise UsageError(f"--where '{text}': a bit test needs a column of integers, and at most 64 bits")
        if isinstance(value, str) and parts["comparison"] not in ("==", "=", "!="):
            raise UsageError(f"--where '{text}': column {field} holds text, so compare it with == or !=")
        cuts.append(Cut(field, bits, parts["comparison"] or "!=", value, bool(parts["negated"])))
    return cuts
