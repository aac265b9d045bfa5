"""The cuts of --where."""

import numpy as np
import pytest

from discclass.catalog.cuts import parse_cuts
from discclass.errors import DiscclassError
from tests.catalog.tables import open_columns

COLUMNS = {
    "f": np.array([0, 1, 2, -1], "i2"),
    "m": [1.5, np.nan, 25, -99],
    "t": ["PSF", "rex ", "", "psf"],
    "ok": [True, False, True, True],
    "v": np.eye(4),
}


@pytest.mark.parametrize(
    ("text", "expected_rows"),
    [
        ("f & 0x1 == 0", [0, 2]),
        ("(f & 0x8000) != 0", [3]),
        ("f&2", [2, 3]),
        ("M < 24", [0]),
        ("m != -99", [0, 1, 2]),
        ("t == 'psf' and ok", [0, 3]),
        ("not ok", [1]),
        ("ok == false", [1]),
        ("v[2] >= 1e0", [2]),
    ],
)
def test_cuts_select_rows(text, expected_rows):
    table = open_columns(COLUMNS)
    passes = np.all([cut.passes(table.read(table.columns)) for cut in parse_cuts(text, table)], 0)
    assert np.flatnonzero(passes).tolist() == expected_rows


@pytest.mark.parametrize("text", ["__import__('os').getcwd()", "m < f", "m & 1", "t < 3", "m < 1 or ok", "v > 0", "no"])
def test_invalid_cuts_are_refused(text):
    with pytest.raises(DiscclassError):
        parse_cuts(text, open_columns(COLUMNS))
