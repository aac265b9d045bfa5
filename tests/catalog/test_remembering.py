"""What a model remembers of its catalogue, and how the options of `classify` override that."""

import numpy as np
import pytest

from discclass.errors import DiscclassError, UsageError
from tests.catalog.tables import create_fluxes, read_columns

VECTOR = np.arange(1.0, 6)[None]
PSF = {"psfFlux": VECTOR, "psfFlux_ivar": np.ones((1, 5))}
MODEL = {"modelFlux": 2 * VECTOR, "modelFlux_ivar": np.ones((1, 5))}


def test_repeating_the_survey_allows_another_form_only_where_needed():
    fitted = read_columns(PSF | MODEL, survey="sdss", flux="psfFlux")
    np.testing.assert_array_equal(fitted.read_again(PSF | MODEL, survey="sdss").rows.flux, fitted.rows.flux)
    np.testing.assert_allclose(fitted.read_again(MODEL, survey="sdss").rows.flux, 2 * fitted.rows.flux)
    with pytest.raises(DiscclassError, match="psfFlux"):
        fitted.read_again(MODEL)
    with pytest.raises(UsageError, match="other filters"):
        fitted.read_again(create_fluxes(), survey="des", flux="flux_{band}")


def test_the_unit_of_a_preset_is_not_applied_to_other_columns():
    fitted = read_columns(create_fluxes(), dict.fromkeys(create_fluxes(), "nJy"), survey="sdss")
    with pytest.raises(DiscclassError, match="no unit"):
        fitted.read_again(create_fluxes())


def test_the_unit_of_a_column_replaces_a_remembered_one_unless_that_overrode_it():
    columns = create_fluxes()
    fitted = read_columns(columns, dict.fromkeys(columns, "Jy"), unit="nJy")
    assert fitted.read_again(columns, dict.fromkeys(columns, "Jy")).rows.flux[0, 0] == 1e3
    assert fitted.read_again(columns, dict.fromkeys(columns, "uJy")).rows.flux[0, 0] == pytest.approx(1e6)


@pytest.mark.parametrize(
    ("fit_options", "classify_options"),
    [
        ({"flux": "F"}, {"bands": list("zirgu")}),
        ({"survey": "sdss", "bands": list("zirgu"), "flux": "F[4],F[3],F[2],F[1],F[0]"}, {}),
    ],
)
def test_bands_keep_their_columns(fit_options, classify_options):
    columns = {"F": VECTOR, "E": np.ones((1, 5))}
    fitted = read_columns(columns, {"F": "nJy"}, error="E", **fit_options)
    for reading in (fitted, fitted.read_again(columns, {"F": "nJy"}, **classify_options)):
        np.testing.assert_array_equal(reading.rows.flux, VECTOR)
