"""The commands that `inspect` suggests for a catalogue."""

import numpy as np
import pytest
from astropy.table import Table

from discclass.catalog.recognition import is_library
from discclass.catalog.surveys import PRESETS
from discclass.io.source import TableSource
from discclass.report.catalogs import describe_catalog
from tests.catalog.tables import expand_columns, open_columns

# The AB magnitudes of a K dwarf and of a galaxy, and m_AB − m_Vega.
AB_MAGNITUDES = {"g": (16, 19), "r": (15.2, 18), "J": (14.4, 17), "H": (14.4, 16.8), "K": (14.8, 16.7)}
VEGA_OFFSETS = {"J": 0.89, "H": 1.37, "K": 1.84}


def suggest_command(columns):
    table = Table({name: np.resize(values, 20) for name, values in columns.items()})
    return describe_catalog(TableSource(table), None)["commands"][-1]


@pytest.mark.parametrize("name", [name for name, survey in PRESETS.items() if survey.forms])
def test_presets_are_recognised(name):
    survey = PRESETS[name]
    form = next(form for form in survey.forms if "{band}" in next(iter(form.values())))
    columns = expand_columns(survey.filters, dict.fromkeys(form.values(), 20.0)) | {survey.keys[0].split()[0]: 1}
    if survey.releases:
        columns["release"], name = survey.releases[-1], "legacy"
    assert f"--survey {name} " in suggest_command(columns)


def test_a_cross_match_is_recognised():
    columns = expand_columns("grizy", {"{band}KronMag": 17.0, "{band}KronMagErr": 0.02})
    columns |= expand_columns("jhk", {"{band}_m": 15.0, "{band}_msigcom": 0.05})
    columns |= expand_columns(["w1", "w2"], {"{band}mpro": 14.0, "{band}sigmpro": 0.05})
    command = suggest_command(columns | {"parallax": 1.0, "parallax_error": 1.0})
    assert "--survey panstarrs,2mass,wise --parallax parallax --parallax-error parallax_error" in command


@pytest.mark.parametrize(
    ("value", "error"),
    [
        ("{band}mag", "e_{band}mag"),
        ("mag_{band}", "magerr_{band}"),
        ("{band}_mag", "{band}_mag_unc"),
        ("{band}mag", "{band}magErr"),
        ("mag_{band}", "dmag_{band}"),
        ("{band}", "sigma_{band}"),
    ],
)
@pytest.mark.parametrize("is_vega", [False, True])
def test_patterns_and_vega_magnitudes_are_recognised(value, error, is_vega):
    columns = expand_columns(AB_MAGNITUDES, {error: 0.03})
    for band, magnitudes in AB_MAGNITUDES.items():
        columns[value.replace("{band}", band)] = np.array(magnitudes) - is_vega * VEGA_OFFSETS.get(band, 0)
    command = suggest_command(columns)
    assert f"--mag '{value}' --error '{error}'" in command
    assert ("--mag-system J=vega,H=vega,K=vega" in command) == is_vega


def test_johnson_magnitudes_are_vega():
    columns = expand_columns(["B", "V", "g"], {"{band}mag": 15.0, "e_{band}mag": 0.03})
    assert "--mag-system B=vega,V=vega " in suggest_command(columns)


def test_values_without_errors_get_a_default_error():
    assert "--zeropoint MAG --default-error" in suggest_command(expand_columns("gri", {"flux_{band}": 1.0}))


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"g": 1e3, "r": 2e3}, True),
        ({"g": 0.5, "r": 1.0, "err_g": 0.1, "err_r": 0.1}, True),
        ({"g": 20.5, "r": 19.0}, False),
        ({"g": 20.5, "r": 19.0, "err_g": 0.1, "err_r": 0.1}, False),
        ({"g": 1e3, "r": 2e3, "g_err": 1.0, "r_err": 1.0}, False),
        ({"g": 1e3, "r": 2e3, "ra": 1.0, "dec": 1.0}, False),
    ],
)
def test_a_labelled_catalogue_is_no_library(columns, expected):
    assert is_library(open_columns(columns | {"name": "a", "class": "star"})) == expected
