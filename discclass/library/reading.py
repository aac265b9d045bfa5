"""Loading filter curves, by name or from files, and the user's spectra."""

import glob
import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from discclass.errors import DiscclassError
from discclass.io.table import Column
from discclass.library.curve_files import read_curve
from discclass.library.filters import convert_to_f_nu
from discclass.library.named_filters import load_named_filter
from discclass.numerics import Array
from discclass.photometry import Filter
from discclass.units import compute_conversion_factor, is_magnitude

F_LAMBDA, F_NU = "erg / (s cm2 Angstrom)", "erg / (s cm2 Hz)"
PIVOT_RANGE = (1200.0, 1e7)  # Å
# The pivot wavelengths in Å that conventional band names imply.
CONVENTIONAL_PIVOTS = {
    r".*(uv|galex).*": (1200, 4000),
    r"[ubvgriz]": (3000, 10_000),
    r"j": (11_000, 14_000),
    r"h": (15_000, 19_000),
    r"k.?": (20_000, 24_000),
    r"w1|(irac_?)?ch1|irac_?1": (30_000, 38_000),
    r"w2|(irac_?)?ch2|irac_?2": (42_000, 48_000),
}
ATMOSPHERIC_CUTOFF = 3000.0  # Å
# A curve this many times bluer than every other band is suspected to be in nm.
MAX_PIVOT_RATIO = 2.5
SPECTRUM_STEP = 5e-4  # in ln λ


def _load_curve(band: str, source: str) -> tuple[Filter, bool]:
    """Return the filter, and whether its wavelength unit is stated."""
    if not (Path(source).is_file() or "/" in source or "." in source):
        return load_named_filter(band, source), True
    curve = read_curve(Path(source))
    band_filter = Filter(band, Path(source).name, curve.wavelength, np.maximum(curve.values, 0))
    if not np.trapezoid(band_filter.response, curve.wavelength) > 0:
        raise DiscclassError(f"{source}: column {curve.column.name} has no positive response")
    if not PIVOT_RANGE[0] < band_filter.pivot < PIVOT_RANGE[1]:
        raise _build_unit_error(band_filter, f"outside {PIVOT_RANGE[0]:,.0f} Å to 1 mm")
    return band_filter, curve.has_wavelength_unit


def _build_unit_error(curve: Filter, reason: str) -> DiscclassError:
    return DiscclassError(
        f"{curve.source} puts band {curve.band} at {curve.pivot:,.5g} Å, {reason}; state the wavelength unit with a "
        "first line such as '# wavelength_nm response' (or wavelength_um, wavelength_angstrom)"
    )


def _check_assumed_angstroms(curve: Filter, other_pivots: list[float]) -> None:
    """Refuse a curve of no stated unit that looks like an infrared band in nm, by its name or beside the others."""
    pivot = curve.pivot
    for pattern, (low, high) in CONVENTIONAL_PIVOTS.items():
        if re.fullmatch(pattern, curve.band, re.IGNORECASE):
            if low < pivot < high:
                return
            if low < 10 * pivot < high:
                raise _build_unit_error(curve, "a tenth of what that name implies")
    bluest = min(other_pivots, default=0)
    if pivot < ATMOSPHERIC_CUTOFF < bluest or MAX_PIVOT_RATIO * pivot < bluest:
        raise _build_unit_error(curve, f"although the other bands start at {bluest:,.0f} Å")


def load_filters(sources: Mapping[str, str]) -> list[Filter]:
    """Load a curve for each band, from a file or by a name that `list_named_filters` has."""
    loaded = [_load_curve(band, source) for band, source in sources.items()]
    # Only the bluest curve of no stated unit can be out of line with the rest.
    pivots = sorted(curve.pivot for curve, _ in loaded)
    for curve, has_unit in loaded:
        if not has_unit:
            _check_assumed_angstroms(curve, pivots[1:2] if curve.pivot == pivots[0] else [])
    return [curve for curve, _ in loaded]


def load_filter(band: str, source: str) -> Filter:
    """Load one curve, as `load_filters` does."""
    return load_filters({band: source})[0]


def find_spectrum_files(pattern: str) -> list[Path]:
    """Return the file `pattern`, or the files that it matches as a glob."""
    names = [pattern] if Path(pattern).is_file() else sorted(glob.glob(pattern, recursive=True))  # noqa: PTH207 - may be absolute
    if not names:
        raise DiscclassError(f"no spectrum matches '{pattern}'")
    return [Path(name) for name in names]


def _get_flux_unit(column: Column) -> str:
    """Return the unit of `column`, or the one that its name implies: fnu, flux_mJy, mag. The default is f_λ."""
    if column.unit:
        return {"flam": F_LAMBDA, "fnu": F_NU}.get(column.unit.lower(), column.unit)
    if match := re.search(r"(?<![a-z])([nuµμm]?jy|(ab_?)?mag)(?![a-z])", column.name, re.IGNORECASE):
        return "mag" if match[0].lower().endswith("mag") else match[0][:-2].lower() + "Jy"
    return F_NU if re.search(r"f(lux)?_?(nu|ν)(?![a-z])", column.name, re.IGNORECASE) else F_LAMBDA


def load_spectrum(path: Path) -> tuple[Array, Array]:
    """Return a fine wavelength grid in Å, and f_ν on it in nJy."""
    curve = read_curve(path)
    unit, (ln_first, ln_last) = _get_flux_unit(curve.column), np.log(curve.wavelength[[0, -1]])
    grid = np.union1d(curve.wavelength, np.exp(np.arange(ln_first, ln_last, SPECTRUM_STEP)))
    flux = np.interp(grid, curve.wavelength, curve.values)
    if not is_magnitude(unit):
        if to_njy := compute_conversion_factor(unit, "nJy"):
            return grid, flux * to_njy
        if to_cgs := compute_conversion_factor(unit, F_LAMBDA):
            return grid, convert_to_f_nu(grid, flux * to_cgs)
    raise DiscclassError(f"{path}: column {curve.column.name} is in '{unit}', which is neither f_λ nor f_ν")
