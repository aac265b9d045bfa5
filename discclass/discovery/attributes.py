"""The names and kinds of the attributes in which classes are discovered."""

from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from discclass.numerics import Array


@dataclass(frozen=True)
class Attributes:
    """The catalogue columns that a discovered model reads.

    Attributes:
        real: Numeric columns, or differences written A-B.
        discrete: Categorical columns.
        logarithmic: The members of `real` that are log-normal.
        errors: The error column of each measured column.
        bands: Bands in order. The colour of each adjacent pair is a real attribute.
    """

    real: list[str] = field(default_factory=list)
    discrete: list[str] = field(default_factory=list)
    logarithmic: list[str] = field(default_factory=list)
    errors: dict[str, str] = field(default_factory=dict)
    bands: list[str] = field(default_factory=list)

    @property
    def real_names(self) -> list[str]:
        """The names of the D real attributes: the colours, then `real`."""
        return [f"{blue}-{red}" for blue, red in pairwise(self.bands)] + self.real

    @property
    def is_logarithmic(self) -> Array:
        """(D,) mask of the log-normal attributes."""
        return np.array([name in self.logarithmic for name in self.real_names], bool)
