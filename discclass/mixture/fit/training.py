"""What a fit takes: the templates, the rows cut into parts, and a way to map a function over the parts."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np

from discclass.numerics import Array
from discclass.photometry import PhotometryBatch

# Returns a piece of the catalogue, from memory or by reading it.
Part = Callable[[], PhotometryBatch]
# Starts a progress report from a name, a total and a unit, and yields the function that advances it.
TrackTask = Callable[[str, int | None, str], AbstractContextManager[Callable[[int], object]]]

# A point source that is extragalactic, such as a quasar, is resolved by its host galaxy this often.
RESOLVED_HOST_SHARE = 0.1
PART_ROWS = 10_240
PART_VALUES = 2**20


class ChunkMapper(Protocol):
    """Applies a function to items in parallel, and yields the results in order."""

    @property
    def count(self) -> int:
        """The number of workers."""

    @property
    def remote(self) -> bool:
        """Whether they are on other machines."""

    def map_chunks(self, function: Callable[[Any], Any], items: Iterable[Any], /) -> Iterator[Any]: ...

    def compute_chunks(self, function: Callable[[Any], Any], reads: Iterable[Callable[[], Any]], /) -> Iterator[Any]:
        """As `map_chunks`, for long computations on what each of `reads` returns."""


@dataclass(frozen=True)
class TemplateSet:
    """The library as the fit needs it. The first axis of each array is the templates."""

    class_names: list[str]
    classes: Array  # class indices
    flux: Array  # (templates, bands)
    error: Array
    weight: Array  # the prior relevance within the class
    point_source: Array  # 1, 0, or NaN where unknown
    extragalactic: Array
    types: Array  # words; templates of one type have a common factor on their relevances
    is_from_labels: Array
    sky_density: Array  # times the luminosity function: sources for each deg²; NaN where unknown
    # From (templates, n) amplitudes to the sources for each unit of weight and of ln amplitude; NaN where unknown.
    luminosity_function: Callable[[Array], Array]

    @property
    def point_probability(self) -> Array:
        """The probability that a source of each template is unresolved; NaN where unknown."""
        return self.point_source * (1 - RESOLVED_HOST_SHARE * (self.extragalactic == 1))


def _get_rows(rows: PhotometryBatch) -> PhotometryBatch:
    return rows


def split_into_parts(rows: PhotometryBatch) -> list[Part]:
    """Return an even number of equal parts, which do not depend on the number of workers."""
    max_row_count = min(PART_ROWS, max(16, PART_VALUES // rows.flux.shape[1]))
    count = min(2 * -(-len(rows) // (2 * max_row_count)), len(rows))
    return [partial(_get_rows, rows[np.arange(first, len(rows), count)]) for first in range(count)]


@dataclass(frozen=True)
class TrainingRows:
    """Every row here has at least one usable band."""

    parts: list[Part]  # the uniform sample, and the labelled rows outside it
    row_count: int  # of the uniform sample
    in_memory_sample: PhotometryBatch  # a uniform subsample, in random order
    labelled: PhotometryBatch

    @property
    def is_correlated(self) -> bool:
        return self.in_memory_sample.covariance is not None
