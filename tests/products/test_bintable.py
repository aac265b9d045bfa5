"""The FITS writer's checksums and text escapes."""

import io
import itertools

import numpy as np
from astropy.io import fits
from hypothesis import given
from hypothesis import strategies as st

from discclass.io.writers.columns import escape_text
from discclass.io.writers.fits import Schema, unescape_text, write_hdu


@given(st.binary(max_size=300), st.lists(st.integers(0, 300), max_size=5))
def test_checksums_hold_wherever_the_data_is_split(data, offsets):
    file, edges = io.BytesIO(), [0, *sorted(offsets), 300]
    write_hdu(file, fits.PrimaryHDU().header)
    header = Schema.from_arrays({"x": np.zeros(0, "u1")}, {}).build_header("T", len(data))
    write_hdu(file, header, [data[start:stop] for start, stop in itertools.pairwise(edges)])
    file.seek(0)
    with fits.open(file) as hdus:
        assert [hdu.verify_checksum() for hdu in hdus] == [1, 1]
        assert hdus[1].data["x"].tobytes() == data


@given(st.text())
def test_any_text_survives_as_printable_ascii(text):
    assert escape_text(text).isascii() and escape_text(text).isprintable()
    assert unescape_text(escape_text(text).encode()) == text
