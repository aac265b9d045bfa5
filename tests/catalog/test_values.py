"""What values, flags and limits mean."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from discclass.catalog import values
from discclass.catalog.values import ValueKind, ValueRules, summarise_value_counts
from discclass.errors import DiscclassError, UsageError
from discclass.photometry import Flag, magnitude_to_flux
from discclass.report.formatting import format_value_counts
from tests.catalog.tables import BANDS, create_fluxes, expand_columns, read_columns

NAN = np.nan
MAGNITUDES = expand_columns(BANDS, {"mag_{band}": 20.0, "mag_err_{band}": 0.05})


def get_flux_kind(flux, error, is_flagged=False, **rules):
    arrays = (np.array([[flux]], float), np.array([[error]], float), np.array([[is_flagged]]))
    return values.interpret_fluxes(*arrays, ValueRules(**rules))[2].item()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("flux", "error"),
    [
        *[(NAN, 1), (5, NAN), (5, 0), (np.inf, 1), (5, np.inf), (-99, 60), (-999, 1), (-9999, -9999), (5, -99)],
        *[(1e20, 1e20), (1e20, 1), (5, 1e20), (3.4e38, 3.4e38), (1e10, 1e10), (9.999e9, 1), (99, 99), (999, 999)],
        *[(-100, 1), (-100, 15), (-88, 1), (-1, 0.05), (-9, 1.2), (-1000, 150), (-9.999e9, 1), (-9.999e9, 1e10)],
        *[(5, 9999), (99999, 2)],
    ],
)
def test_impossible_fluxes_are_missing(flux, error, dtype):
    assert get_flux_kind(dtype(flux), dtype(error)) == ValueKind.MISSING


@pytest.mark.parametrize(
    ("flux", "error"),
    [(5, 1), (0, 1), (99, 3), (100, 100), (1e4, 10), (1e11, 1e7), (-98.7, 60), (-100, 50), (-5, 1), (-25.7, 1)],
)
def test_possible_fluxes_are_data(flux, error):
    assert get_flux_kind(flux, error) == (ValueKind.NEGATIVE if flux < 0 else ValueKind.MEASURED)


def test_gaussian_noise_is_never_missing():
    rng = np.random.default_rng(0)
    error = 10 ** rng.uniform(-3, 5, (20_000, 5))
    flux = error * (rng.normal(size=error.shape) + rng.choice([0, 3, 1000], error.shape))
    assert values.interpret_fluxes(flux, error, np.zeros(flux.shape, bool), ValueRules())[2].max() == ValueKind.NEGATIVE


def test_the_plain_model_takes_any_number():
    assert get_flux_kind(-100, 1, is_physical=False) == ValueKind.NEGATIVE


@given(st.lists(st.tuples(st.floats(), st.floats()), min_size=1, max_size=5), st.booleans())
def test_usable_values_are_finite(cells, is_magnitude):
    value, error = np.array(cells).T[:, None]
    arguments = (value, error, np.zeros(value.shape, bool), ValueRules())
    flux, error, kind = (
        values.interpret_magnitudes(*arguments, np.zeros(1)) if is_magnitude else values.interpret_fluxes(*arguments)
    )
    is_usable = kind < ValueKind.MISSING
    assert np.isfinite((flux[is_usable] / error[is_usable]) ** 2).all() and (error[is_usable] > 0).all()


@pytest.mark.parametrize(
    ("magnitude", "error", "expected"),
    [
        (23.9, 0.1, (1000, 92.1)),
        (99, 23.9, (0, 1000)),
        (23.9, -1, (0, 1000)),
        *[(*pair, (0, np.inf)) for pair in [(99, 99), (99, 0.1), (-99, 23.9), (20, 99), (-9999, -9999), (NAN, 0.1)]],
        *[(*pair, (0, np.inf)) for pair in [(0, 0), (0, 0.04), (-1, -1), (1, 0.04), (9.99, 9.99), (20, 9.999)]],
    ],
)
def test_magnitudes(magnitude, error, expected):
    rows = read_columns(MAGNITUDES | {"mag_u": float(magnitude), "mag_err_u": float(error)}, mag="mag_{band}").rows
    assert (rows.flux[0, 0], rows.variance[0, 0] ** 0.5) == pytest.approx(expected, rel=1e-3)


def test_a_bright_star_is_data():
    columns = MAGNITUDES | dict(zip((f"mag_{band}" for band in BANDS), [4.1, 1.2, 0.3, -0.4, -1.3], strict=True))
    assert read_columns(columns, mag="mag_{band}").batch.usable_count.tolist() == [5]


@pytest.mark.parametrize(
    ("unit", "offset"), [("mag(AB)", 0), ("ABmag", 0), ("mag", 0), ("vegamag", pytest.approx(0.37, abs=0.05))]
)
def test_the_unit_states_the_magnitude_system(unit, offset):
    units = expand_columns(BANDS, {"mag_{band}": unit})
    reading = read_columns(MAGNITUDES, units, curves=True, survey="lsst", mag="mag_{band}")
    assert round(reading.magnitudes["i"] - 20, 6) == offset
    with pytest.raises(DiscclassError, match="name it with --mag"):
        read_columns(MAGNITUDES, units, flux="mag_{band}", error="mag_err_{band}")


@pytest.mark.parametrize(
    ("cell", "is_limit"),
    [*((cell, True) for cell in ("U", "u", "<", ">", "True", "1", "yes")), *((cell, False) for cell in "ABCDEFX0 -")],
)
def test_only_the_quality_letter_u_is_a_limit(cell, is_limit):
    reading = read_columns(MAGNITUDES | {"qual_u": cell}, mag="mag_{band}", limit="qual_{band}")
    assert reading.batch.flags[0] == Flag.NON_DETECTION * is_limit


@pytest.mark.parametrize(
    ("bands", "cell", "limits"), [("ugriz", "UAABU", "uz"), ("grJHK", "AUA", "H"), (["g", "W1", "W2"], "AUUU", ["W2"])]
)
def test_one_cell_has_a_quality_letter_for_each_band(bands, cell, limits):
    columns = create_fluxes(bands=bands) | {"ph_qual": cell}
    flux = read_columns(columns, bands=list(bands), unit="nJy", limit="ph_qual").rows.flux[0]
    assert [band for band, value in zip(bands, flux, strict=True) if value == 0] == list(limits)


def test_quality_letters_as_bad_flags():
    columns = create_fluxes(5) | {"qual_g": ["A", "X", "0000", "bad", "U"]}
    assert read_columns(columns, unit="nJy", bad="qual_{band}").batch.usable_count.tolist() == [5, 4, 5, 4, 5]


def test_a_negative_error_is_a_limit_by_the_option_that_the_summary_names():
    columns = create_fluxes() | {"flux_err_u": -30.0}
    default = read_columns(columns, unit="nJy")
    counts = summarise_value_counts(BANDS, default.batch.kind_counts)
    assert counts["u"]["missing"] == 1 and default.batch.flags[0] == Flag.MISSING
    assert "--negative-error-limit" in "".join(format_value_counts(counts))
    limited = default.read_again(columns, negative_error_limit=True, limit_sigma=2.0)
    assert (limited.rows.flux[0, 0], limited.rows.variance[0, 0]) == (0, 500**2)
    assert "--negative" not in "".join(format_value_counts(summarise_value_counts(BANDS, limited.batch.kind_counts)))


def test_depth_makes_a_missing_value_a_non_detection():
    columns = create_fluxes(4) | {"bad_u": [0, 0, 1, 0], "ebv": np.full(4, 0.1)}
    for name in ("flux_u", "flux_g"):
        columns[name] = np.array([1e3, NAN, NAN, NAN])
    for band in "riz":
        columns[f"flux_{band}"] = np.array([1e3, 1e3, 1e3, NAN])
    options = {"unit": "uJy", "bad": "bad_{band}", "ebv": "ebv", "ebv_coefficients": "5"}
    fitted = read_columns(columns, depth="u=25", limit_sigma=5.0, **options)
    for reading in (fitted, fitted.read_again(columns)):
        assert reading.batch.usable_count.tolist() == [5, 4, 3, 0]
        assert reading.rows.variance[1, 0] ** 0.5 == pytest.approx(magnitude_to_flux(24.5) / 5)
        assert reading.batch.flags[1] == Flag.NON_DETECTION | Flag.MISSING
    with pytest.raises(UsageError, match="no band 'k'"):
        read_columns(columns, depth="K=25", **options)


@pytest.mark.parametrize(("option", "value"), [("flux", 1000.0), ("mag", 23.9)])
def test_default_error_is_for_bands_without_an_error_column(option, value):
    columns = expand_columns(BANDS, {option + "_{band}": value})
    options = {option: option + "_{band}", "unit": "nJy" if option == "flux" else None}
    with pytest.raises(DiscclassError, match="--default-error"):
        read_columns(columns, **options)
    columns[f"{option}_err_z"] = 500.0 if option == "flux" else 0.5 * 1.0857
    reading = read_columns(columns, default_error=0.1, **options)
    np.testing.assert_allclose(reading.rows.variance[0] ** 0.5, [100, 100, 100, 100, 500], rtol=1e-3)
    assert "u, g, r, i," in reading.resolved.notes[0]


def test_errors_are_converted_to_the_unit_of_their_values():
    columns = {"m": np.full((1, 5), 20.0), "e": np.full((1, 5), 0.05), "milli": np.full((1, 5), 50.0)}
    expected, actual = (read_columns(columns, {"milli": "mmag"}, mag="m", error=name) for name in ("e", "milli"))
    np.testing.assert_allclose(actual.rows.variance, expected.rows.variance)
    with pytest.raises(DiscclassError, match="--error"):
        read_columns(create_fluxes(), dict.fromkeys(create_fluxes(), "nJy"), ivar="flux_err_{band}")


def test_an_invalid_covariance_leaves_no_usable_band():
    covariance = np.tile(100 * np.eye(5), (2, 1, 1))
    covariance[:, 1, 2] = covariance[:, 2, 1] = [50, 1e15]
    batch = read_columns(create_fluxes(2) | {"C": covariance}, unit="uJy", covariance="C").batch
    np.testing.assert_allclose(batch.rows.covariance[0], 1e6 * covariance[0])
    assert batch.flags.tolist() == [0, Flag.BAD_COVARIANCE | Flag.NO_DATA]
