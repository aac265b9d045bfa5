"""Flux units, including the spellings that surveys use and the FITS standard does not."""

import re
import warnings

from astropy import units

from discclass.photometry import magnitude_to_flux

# astropy's own maggies have no zero point.
NANOMAGGY = units.def_unit("ABnanomaggy", float(magnitude_to_flux(22.5)) * units.nJy)
MAGGY = units.def_unit("ABmaggy", 1e9 * NANOMAGGY)
SPELLINGS = {
    r"nanomagg(y|ies)|nmgys?": "ABnanomaggy",
    r"magg(y|ies)|mgy": "ABmaggy",
    r"nanojansky|njy": "nJy",
    r"microjansky|ujy|[µμ]jy": "uJy",
    r"jansky|jy": "Jy",
}
MAGNITUDE_UNIT = re.compile(r"(ab|vega|st)?[\s_]?mag(?:s|nitudes?)?\s?(?:[(\[]\s*(\w+)\s*[)\]]|_?(ab|vega))?")


def is_magnitude(text: str) -> bool:
    """Return whether a unit is magnitudes in any system, such as mag, ABmag or mag(AB)."""
    return bool(MAGNITUDE_UNIT.fullmatch(text.strip().lower()))


def get_magnitude_system(text: str) -> str | None:
    """Return ab, vega or st if a unit of magnitudes states its system, and otherwise None."""
    match = MAGNITUDE_UNIT.fullmatch(text.strip().lower())
    return next((name for name in match.groups() if name in ("ab", "vega", "st")), None) if match else None


def parse_unit(text: str) -> units.UnitBase | None:
    """Return the unit that `text` spells, or None if it spells none."""
    for pattern, name in SPELLINGS.items():
        text = re.sub(rf"(?<![a-z])({pattern})(?![a-z])", name, text, flags=re.IGNORECASE)
    with units.add_enabled_units([NANOMAGGY, MAGGY]), warnings.catch_warnings(action="ignore"):
        for style in ("generic", "cds"):
            try:
                unit = units.Unit(text, format=style)
            except ValueError, TypeError:
                continue
            # A logarithmic unit has no linear conversion factor.
            return unit if isinstance(unit, units.UnitBase) else None
    return None


def compute_conversion_factor(
    source: str, target: str, wavelength: float | None = None, power: int = 1
) -> float | None:
    """Return the factor that converts a value to `target` if its `power` is in `source`; None if there is none.

    With the band's `wavelength` in Å, f_λ converts to f_ν.
    """
    source_unit, target_unit = parse_unit(source), parse_unit(target)
    if source_unit is None or target_unit is None:
        return None
    equivalencies = units.spectral_density(wavelength * units.AA) if wavelength else []
    try:
        return float((source_unit ** (1 / power)).to(target_unit, equivalencies=equivalencies))
    except units.UnitsError, TypeError:
        return None


def compute_unit_scale(source: str, target: str) -> float | None:
    """Return the factor from `source` to `target`: 1 if either is empty, and None if they are incompatible."""
    if not (source and target) or source == target or (is_magnitude(source) and is_magnitude(target)):
        return 1.0
    source, target = ("mag" if is_magnitude(unit) else unit for unit in (source, target))
    return compute_conversion_factor(source, target)
