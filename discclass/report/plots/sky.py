"""Maps of each class's density on the sky."""

from functools import partial

import numpy as np

from discclass.io.table import Table
from discclass.numerics import Array
from discclass.report.plots.figure import Axes, Panel, format_label
from discclass.report.result_set import ResultPart, ResultSet, split_into_chunks

COORDINATE_COLUMNS = [
    ("ra", "dec"),
    ("coord_ra", "coord_dec"),
    ("raj2000", "dej2000"),
    ("ra_icrs", "de_icrs"),
    ("ramean", "decmean"),
    ("rastack", "decstack"),
    ("ra_centroid", "dec_centroid"),
    ("ra", "decl"),
    ("alpha_j2000", "delta_j2000"),
    ("alphawin_j2000", "deltawin_j2000"),
    ("right_ascension", "declination"),
]
MAX_MAP_COUNT = 6
MAX_POSITIONS = 2**18  # of each class
ROWS_PER_CELL = 12
MAX_CELLS_PER_AXIS = 120


class _PositionSample:
    """Every `stride`-th position of one class. The stride doubles whenever the sample exceeds MAX_POSITIONS."""

    def __init__(self) -> None:
        self.positions, self.stride, self.count = np.zeros((0, 2)), 1, 0

    def add(self, positions: Array) -> None:
        self.positions = np.concatenate([self.positions, positions[-self.count % self.stride :: self.stride]])
        self.count += len(positions)
        while len(self.positions) > MAX_POSITIONS:
            self.positions, self.stride = self.positions[::2], 2 * self.stride


def _find_coordinate_columns(part: ResultPart) -> list[str] | None:
    kept = part.get_kept_columns()
    pairs = ([kept[ra], kept[dec]] for ra, dec in COORDINATE_COLUMNS if ra in kept and dec in kept)
    columns = part.table.columns
    return next(
        (pair for pair in pairs if all(columns[n].dtype.kind == "f" and not columns[n].shape for n in pair)), None
    )


def _read_degrees(table: Table, name: str, start: int, stop: int) -> Array:
    values = table.parse_numbers(table.read([name], start, stop)[name], name, start)
    return np.degrees(values) if table.columns[name].unit.lower().startswith("rad") else values


def _sample_positions(results: ResultSet) -> list[_PositionSample]:
    samples = [_PositionSample() for _ in results.class_names[:MAX_MAP_COUNT]]
    for part in results:
        names = _find_coordinate_columns(part) or []
        for start, stop in split_into_chunks(part.table.length if names else 0):
            ra, dec = (_read_degrees(part.table, name, start, stop) for name in names)
            is_valid = (np.abs(ra) <= 360) & (np.abs(dec) <= 90)
            class_index = part.read_rows(start, stop, results.class_names).class_index
            for index, sample in enumerate(samples):
                sample.add(np.c_[ra, dec][is_valid & (class_index == index)])
    return samples


def _find_ra_origin(ra: Array) -> float:
    """Return the RA in the middle of the widest empty interval, so that a field across RA = 0 is not split."""
    ordered = np.sort(ra % 360)
    gaps = np.diff(ordered, append=ordered[0] + 360)
    return (ordered[gaps.argmax()] + gaps.max() / 2) % 360 if gaps.max() > 1 else 0


def _unwrap_ra(positions: Array, origin: float) -> Array:
    return np.c_[(positions[:, 0] - origin) % 360 + origin, positions[:, 1]]


def _draw_map(name: str, sample: _PositionSample, ra_origin: float, low: Array, high: Array, axes: Axes) -> None:
    width, height = (high - low) * [np.cos(np.radians((low[1] + high[1]) / 2)), 1]
    cell_size = np.sqrt(width * height * ROWS_PER_CELL / len(sample.positions))
    bins = np.clip([width / cell_size, height / cell_size], 1, MAX_CELLS_PER_AXIS).round().astype(int)
    counts, ra, dec = np.histogram2d(*_unwrap_ra(sample.positions, ra_origin).T, bins, np.c_[low, high])
    areas = np.outer(np.diff(ra), np.degrees(np.diff(np.sin(np.radians(dec)))))
    density = np.ma.masked_equal(counts, 0) * sample.stride / areas
    mesh = axes.pcolormesh(ra, dec, density.T, cmap="cividis", vmin=0, rasterized=True)
    axes.figure.colorbar(mesh, cax=axes.inset_axes((1.02, 0, 0.03, 1)))
    axes.invert_xaxis()
    axes.locator_params(axis="x", nbins=5)
    axes.xaxis.set_major_formatter(lambda value, _: f"{round(value, 9) % 360:g}")
    axes.set(xlabel="RA (deg)", ylabel="Dec (deg)", title=f"{format_label(name)}: rows per deg²")


def build_sky_panels(results: ResultSet) -> list[Panel]:
    """Return a map for each class that has rows with coordinates, which must be kept columns."""
    samples = _sample_positions(results)
    positions = np.concatenate([sample.positions for sample in samples])
    if not len(positions):
        return []
    ra_origin = _find_ra_origin(positions[:, 0])
    positions = _unwrap_ra(positions, ra_origin)
    low, high = positions.min(0), positions.max(0)
    return [
        partial(_draw_map, name, sample, ra_origin, low, high)
        for name, sample in zip(results.class_names, samples, strict=False)
        if sample.count and (high > low).all()
    ]
