"""What a catalogue's value means: a measurement, a non-detection, or missing. Each row is judged alone."""

import re
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from discclass.numerics import Array
from discclass.photometry import LN_FLUX_PER_MAG, magnitude_to_flux

# These are missing in any numeric column, whatever their error.
SENTINELS = (-99.0, -99.9, -99.99, -999.0, -999.9, -999.99, -9999.0, -9999.9, -99999.0)
LARGE_SENTINELS = (1e20, 1e30, float(np.finfo(np.float32).max))
# No source has a magnitude outside this range, nor any survey a limit outside the next.
MAGNITUDE_RANGE = (-5.0, 50.0)
LIMITING_MAGNITUDE_RANGE = (10.0, 35.0)
NOT_DETECTED_RANGE = (99.0, 100.0)
# No magnitude below BRIGHT_MAGNITUDE is more than MAX_BRIGHT_COLOUR brighter than every other band of its row.
BRIGHT_MAGNITUDE, MAX_BRIGHT_COLOUR = 3.0, 10.0
# The square of a larger ratio of value to error could overflow.
MAX_REPRESENTABLE_SNR = 1e12
# The range of flux over error. Over-subtracted backgrounds take real fluxes to about -30.
MEASURABLE_SNR_RANGE = (-50.0, 1e7)
# A negative integer is a placeholder already below this ratio,
MIN_INTEGER_FLUX_SNR = -20.0
# and a number such as -1, -100 or 9999 outside this range.
ROUND_FLUX_SNR_RANGE = (-5.0, 500.0)
# In nJy, the smallest unit in use, this is AB -6.
MAX_MEASURABLE_VALUE = 1e15
# Softening b of the SDSS asinh magnitudes, in maggies (Stoughton et al. 2002).
ASINH_SOFTENING = {"u": 1.4e-10, "g": 0.9e-10, "r": 1.2e-10, "i": 1.8e-10, "z": 7.4e-10}

FALSE_WORDS = re.compile(r"|[+-]?0+(\.0*)?|f|false|no?|nan?|n/a|none|null|-+")
# The ph_qual grades of 2MASS and WISE. U is an upper limit; E, X and Z are failed measurements.
QUALITY_LETTERS = re.compile(r"[abcdefuxz]+")
LIMIT_LETTERS, BAD_LETTERS = "u", "exz"
# For each band of 2MASS and WISE: the length of its ph_qual, and its index there.
QUALITY_INDICES = {
    **{band: {3: index} for band, index in (("j", 0), ("h", 1), ("k", 2), ("ks", 2))},
    **{f"w{index + 1}": {4: index} for index in range(4)},
}


class ValueKind(IntEnum):
    """The kinds before MISSING are usable."""

    MEASURED = 0
    NEGATIVE = 1
    NON_DETECTION = 2
    MISSING = 3
    BAD = 4
    NEGATIVE_ERROR = 5  # missing, though --negative-error-limit would read it as a limit


@dataclass(frozen=True)
class ValueRules:
    """The options that change what a value means."""

    limit_sigma: float = 1.0
    negative_error_is_limit: bool = False
    is_physical: bool = True  # False for the plain model, whose values may be any numbers


@np.errstate(all="ignore")
def count_nines(values: Array) -> Array:
    """Return how many digits each value has if all are nines, as 3 for -9.99e9, and otherwise 0."""
    absolute = np.abs(values)
    deficit = 1 - absolute / 10 ** np.ceil(np.log10(absolute))
    count = np.round(-np.log10(deficit))
    # The tolerance is the rounding of float32.
    return np.where((absolute >= 9) & (count <= 7) & (np.abs(deficit - 10**-count) < 7e-8), count, 0)


@np.errstate(all="ignore")
def _is_power_of_ten(values: Array) -> Array:
    exponent = np.log10(np.abs(values))
    return np.abs(exponent - np.round(exponent)) < 3e-8


@np.errstate(over="ignore")
def is_sentinel(values: Array) -> Array:
    """Return where a value of any column stands for missing. Compared in float32, as most catalogues store them."""
    result = np.zeros(values.shape, bool)
    is_candidate = (values <= max(SENTINELS)) | (values >= 0.99 * min(LARGE_SENTINELS))
    if is_candidate.any():
        candidates = values[is_candidate].astype(float)
        rounded = candidates.astype(np.float32)
        result[is_candidate] = (
            np.isin(rounded, np.array(SENTINELS, np.float32))
            | np.isin(np.abs(rounded), np.array(LARGE_SENTINELS, np.float32))
            | ((candidates < -9999) & (count_nines(candidates) >= 3))
        )
    return result


def _is_impossible_flux(flux: Array, error: Array) -> Array:
    """Return where a flux and its positive error cannot be a measurement."""
    snr = flux / error
    result = (snr < MEASURABLE_SNR_RANGE[0]) | (snr > MEASURABLE_SNR_RANGE[1])
    result |= np.maximum(np.abs(flux), error) > MAX_MEASURABLE_VALUE
    if (is_low := snr < ROUND_FLUX_SNR_RANGE[0]).any():
        low = flux[is_low]
        is_round = np.isin(low, (-1, -9)) | (count_nines(low) >= 2) | ((low <= -100) & _is_power_of_ten(low))
        result[is_low] |= is_round | ((low == np.round(low)) & (snr[is_low] < MIN_INTEGER_FLUX_SNR))
    if (is_high := snr > ROUND_FLUX_SNR_RANGE[1]).any():
        result[is_high] |= (count_nines(flux[is_high]) >= 3) & (flux[is_high] % 1 == 0)
    if (is_noise := ((snr == 1) & (error >= 99)) | ((error >= 9999) & (np.abs(snr) <= 1))).any():
        # Placeholders in the error column: 99 beside the same flux, and 9999 or 1e10 beside any.
        candidates = error[is_noise]
        has_nines = count_nines(candidates) >= np.where(snr[is_noise] == 1, 2, 4)
        result[is_noise] |= has_nines | ((candidates > 1e9) & _is_power_of_ten(candidates))
    return result & (error > 0)


def _is_impossible_magnitude(magnitude: Array, error: Array) -> Array:
    """Return where a magnitude within MAGNITUDE_RANGE is a placeholder, such as 0, -1 or 9.99 ± 9.99."""
    result = np.zeros(magnitude.shape, bool)
    if (has_large_error := error >= 9).any():
        candidates = error[has_large_error]
        result[has_large_error] |= (candidates == magnitude[has_large_error]) | (count_nines(candidates) >= 2)
    if (is_bright := magnitude < BRIGHT_MAGNITUDE).any():
        result |= (magnitude <= 0) & (magnitude == np.round(magnitude))
        others = np.where(is_bright | (magnitude > MAGNITUDE_RANGE[1]), np.nan, magnitude)
        result |= is_bright & (np.fmin.reduce(others, axis=-1, keepdims=True) - magnitude > MAX_BRIGHT_COLOUR)
    return result


def _is_negative_error(error: Array) -> Array:
    result = error < 0
    if result.any():
        result &= np.isfinite(error) & ~is_sentinel(error)
    return result


def _assign_kinds(
    flux: Array, error: Array, is_measured: Array, is_limit: Array, limit_error: Array, has_negative_error: Array
) -> tuple[Array, Array, Array]:
    """A non-detection is a flux of zero, with the error that its limit implies."""
    flux, error = np.where(is_limit, 0, flux), np.where(is_limit, limit_error, error)
    is_usable = (is_measured | is_limit) & (error > 1e-100) & (error < 1e100)
    is_usable &= np.abs(flux) < MAX_REPRESENTABLE_SNR * error
    kind = (flux < 0) * np.int8(ValueKind.NEGATIVE)
    kind[is_limit] = ValueKind.NON_DETECTION
    kind[~is_usable] = ValueKind.MISSING
    kind[~is_usable & has_negative_error] = ValueKind.NEGATIVE_ERROR
    return flux, error, kind


@np.errstate(all="ignore")
def interpret_fluxes(flux: Array, error: Array, is_flagged: Array, rules: ValueRules) -> tuple[Array, Array, Array]:
    """Return flux, error and ValueKind, all as (rows, bands). Where `is_flagged`, the flux is an upper limit."""
    is_valid = ~is_sentinel(flux)
    can_be_limit = is_valid & (flux > 0) & (flux < MAX_MEASURABLE_VALUE)
    has_negative_error = can_be_limit & _is_negative_error(error)
    is_limit = can_be_limit & (is_flagged | (has_negative_error & rules.negative_error_is_limit))
    if rules.is_physical:
        is_valid &= ~_is_impossible_flux(flux, error)
    return _assign_kinds(flux, error, is_valid & ~is_flagged, is_limit, flux / rules.limit_sigma, has_negative_error)


@np.errstate(all="ignore")
def interpret_magnitudes(
    magnitude: Array, error: Array, is_flagged: Array, rules: ValueRules, softening: Array
) -> tuple[Array, Array, Array]:
    """Return flux and error in nJy, and ValueKind. `softening` is b for a band in asinh magnitudes, and else 0.

    With f₀ the flux of m on the logarithmic scale, asinh magnitudes give f = f₀ − b² / f₀.
    """
    is_valid = (magnitude > MAGNITUDE_RANGE[0]) & (magnitude < MAGNITUDE_RANGE[1])
    is_placeholder = _is_impossible_magnitude(np.where(is_valid, magnitude, np.nan), np.where(is_flagged, 0, error))
    is_valid &= ~is_placeholder
    pogson_flux = magnitude_to_flux(np.where(is_valid, magnitude, np.nan))
    softening_flux = (softening * magnitude_to_flux(0)) ** 2 / pogson_flux
    error_is_limit = (
        (magnitude >= NOT_DETECTED_RANGE[0])
        & (magnitude <= NOT_DETECTED_RANGE[1])
        & (error > LIMITING_MAGNITUDE_RANGE[0])
        & (error < LIMITING_MAGNITUDE_RANGE[1])
    )
    has_negative_error = is_valid & _is_negative_error(error)
    # LePHARE marks a limit with an error of -1.
    value_is_limit = is_valid & (is_flagged | (error == -1) | (has_negative_error & rules.negative_error_is_limit))
    limit_flux = np.where(error_is_limit, magnitude_to_flux(np.where(error_is_limit, error, 0)), pogson_flux)
    return _assign_kinds(
        pogson_flux - softening_flux,
        LN_FLUX_PER_MAG * error * (pogson_flux + softening_flux),
        is_valid & ~is_sentinel(-error),
        error_is_limit | value_is_limit,
        limit_flux / rules.limit_sigma,
        has_negative_error,
    )


def _is_set_word(word: str, set_letters: str, letter_indices: dict[int, int] | None) -> bool:
    if FALSE_WORDS.fullmatch(word):
        return False
    if not QUALITY_LETTERS.fullmatch(word) or word == "bad":
        return True
    if len(word) == 1 or letter_indices is None:
        return any(letter in set_letters for letter in word)
    return len(word) in letter_indices and word[letter_indices[len(word)]] in set_letters


def parse_flags(values: Array, set_letters: str, letter_indices: dict[int, int] | None = None) -> Array:
    """Return where a flag column is set: true, non-zero, or any text but a word for false.

    Of quality letters, only `set_letters` count. Where one cell has a letter for each band, `letter_indices`
    gives this band's index by the length of the cell.
    """
    if values.dtype.kind != "S":
        numbers = np.ma.filled(values, 0)
        return (numbers != 0) & (numbers == numbers)
    cells, cell_indices = np.unique(np.ma.filled(values, b""), return_inverse=True)
    words = (cell.decode(errors="replace").strip().lower() for cell in cells.tolist())
    return np.array([_is_set_word(word, set_letters, letter_indices) for word in words], bool)[cell_indices]


def summarise_value_counts(bands: list[str], kind_counts: Array) -> dict[str, dict[str, int]]:
    """Return the counts of each ValueKind by band. `missing` includes `negative_error`."""
    kind_counts = np.array(kind_counts, int).reshape(-1, len(ValueKind))
    kind_counts[:, ValueKind.MISSING] += kind_counts[:, ValueKind.NEGATIVE_ERROR]
    return {
        band: {kind.name.lower(): int(counts[kind]) for kind in ValueKind}
        for band, counts in zip(bands, kind_counts, strict=True)
    }
