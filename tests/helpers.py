"""Small builders that many tests share."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table

from discclass.library.templates import Library

ROOT = Path(__file__).parent.parent
SAMPLE = ROOT / "sample_data/catalog.fits"
DISCCLASS = [sys.executable, "-m", "discclass"]
BANDS = list("ugriz")


def read_table(path, hdu=1):
    return Table.read(path, hdu, mask_invalid=False, character_as_bytes=False, unit_parse_strict="silent")


def read_probabilities(path):
    table = read_table(path)
    return np.array([table[name] for name in table.colnames if name.startswith("P_") and not name.endswith("_ERR")]).T


def compute_accuracy(path, truth):
    return np.mean(
        np.strings.strip(np.ma.filled(read_table(path)["CLASS"], "")) == np.strings.strip(np.asarray(truth).astype(str))
    )


def verify_fits(*paths):
    """Against the FITS standard, and against the checksums."""
    for path in paths:
        with fits.open(path) as hdus:
            assert all(hdu.verify_checksum() == hdu.verify_datasum() == 1 for hdu in hdus)
    if not shutil.which("fitsverify"):
        pytest.skip("fitsverify is not installed")
    report = subprocess.run(["fitsverify", "-q", *paths], capture_output=True, text=True)
    assert report.stdout.count("verification OK") == len(paths), report.stdout


def build_toy_library(rng, templates=12, bands=4):
    classes = np.array(["a", "b", "c"])[np.arange(templates) % 3]
    flux = 1000 * rng.lognormal(0, 0.4, (templates, bands))
    return Library.from_columns(
        [f"b{n}" for n in range(bands)], classes, np.array([f"t{n}" for n in range(templates)]), flux
    )


def build_catalog(bands, flux, error, unit="nJy", **columns):
    table = Table(columns)
    for prefix, values in (("flux_", flux), ("flux_err_", np.broadcast_to(error, flux.shape))):
        for band, column in zip(bands, values.T, strict=True):
            table[prefix + band] = column
            table[prefix + band].unit = unit
    return table
