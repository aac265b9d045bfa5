"""Columns other than photometry: features, attributes and labels."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from discclass.catalog.values import NOT_DETECTED_RANGE, is_sentinel
from discclass.errors import DiscclassError, UsageError
from discclass.io.table import Field, MissingColumnError, Table, to_lowercase_text
from discclass.numerics import Array
from discclass.units import compute_unit_scale

UNLABELLED_WORDS = ("-", "--", "?", "na", "n/a", "nan", "none", "null", "unknown", "unlabelled", "unlabeled")


@dataclass(frozen=True)
class Quantity:
    """A column, an element such as PSFMAG[2], or a difference such as psfmag_r-modelmag_r."""

    terms: list[Field]
    unit: str = ""  # that of `read_numbers`; empty if unknown
    scales: tuple[float, ...] = (1.0, 1.0)  # from the unit of each term to `unit`

    @classmethod
    def from_table(cls, text: str, table: Table, unit: str | None = None) -> Self:
        """Resolve `text`, to be read in `unit` or else in its own. A column without a unit is not converted."""
        try:
            terms = [table.get_field(text)]
        except MissingColumnError:
            if text.count("-") != 1:
                raise
            terms = [table.get_field(name.strip()) for name in text.split("-")]
        unit = unit or terms[0].column.unit
        scales = []
        for term in terms:
            if (scale := compute_unit_scale(term.column.unit, unit)) is None:
                raise DiscclassError(
                    f"{table.path}: column {term} is in '{term.column.unit}', which cannot be converted to '{unit}'"
                )
            scales.append(scale)
        return cls(terms, unit, tuple(scales))

    @property
    def columns(self) -> list[str]:
        return [term.column.name for term in self.terms]

    @property
    def is_discrete(self) -> bool:
        return self.terms[0].column.dtype.kind in "Sb"

    def read_words(self, block: dict[str, Array]) -> Array:
        """Return lower-case text as (rows,), empty where missing."""
        if len(self.terms) > 1:
            raise UsageError(f"the difference {self.terms[0]}-{self.terms[1]} needs two columns of numbers")
        values = self.terms[0].extract(block)
        words = to_lowercase_text(values)
        return words if values.dtype.kind in "Sb" else np.where(is_sentinel(np.ma.getdata(values)), "", words)

    def read_numbers(self, table: Table, block: dict[str, Array], start: int) -> Array:
        """Return (rows,) in `unit`, NaN where missing. In a difference, 99 is a magnitude that was not measured."""
        terms = np.array([table.parse_numbers(term.extract(block), term, start) for term in self.terms])
        terms[is_sentinel(terms) | np.isinf(terms)] = np.nan
        if len(terms) == 1:
            return terms[0] * self.scales[0]
        terms[(terms >= NOT_DETECTED_RANGE[0]) & (terms <= NOT_DETECTED_RANGE[1])] = np.nan
        return terms[0] * self.scales[0] - terms[1] * self.scales[1]

    def read_feature(self, table: Table, block: dict[str, Array], start: int, is_discrete: bool) -> Array:
        """Return words if `is_discrete`, and otherwise numbers."""
        if not is_discrete:
            return self.read_numbers(table, block, start)
        # One tile may hold as 0 and 1 what another holds as false and true.
        words = self.read_words(block)
        return np.select([words == "true", words == "false"], ["1", "0"], words)


@dataclass(frozen=True)
class Labels:
    """A column of class names, and the user's own spellings or codes for them."""

    column: str
    spellings: str = ""  # FROM=TO pairs, as for --map; an empty TO means unlabelled

    def parse_spellings(self) -> dict[str, str]:
        pairs = [part.lower().partition("=") for part in self.spellings.split(",") if part.strip()]
        if not all(separator for _, separator, _ in pairs):
            raise UsageError(f"--map {self.spellings}: write pairs such as 1=star,quasar=qso")
        return {spelling.strip().removesuffix(".0"): name.strip() for spelling, _, name in pairs}

    def read(self, field: Field, block: dict[str, Array]) -> Array:
        """Return the class name of each row, empty where it has none."""
        words, word_indices = np.unique(Quantity([field]).read_words(block), return_inverse=True)
        class_names = dict.fromkeys(UNLABELLED_WORDS, "") | self.parse_spellings()
        return np.array([class_names.get(word, word) for word in words.tolist()], str)[word_indices]
