"""Helpers for the tests of result files, processes and clusters."""

import shutil
import time
from pathlib import Path

import numpy as np
import pytest
from astropy.table import Table

from tests.helpers import ROOT, SAMPLE

BINARY_SUFFIXES = ["fits", "parquet", "h5"]
SUFFIXES = [*BINARY_SUFFIXES, "ecsv", "csv"]


@pytest.fixture(scope="session", name="made")
def small_products(tmp_path_factory):
    """Importing this gives `cli` a model of few templates, which is quick to load, in place of the default one."""
    directory = tmp_path_factory.mktemp("small")
    for path in (SAMPLE, *(ROOT / f"tests/products/format_1/{name}.fits" for name in ("library", "model"))):
        shutil.copy(path, directory)
    return directory


def read_result(path):
    """Read with no options but the HDU, without which astropy warns of the other tables."""
    return Table.read(path, hdu=1) if str(path).endswith(".fits") else Table.read(path)


def get_probabilities(table):
    return np.array([table[name] for name in ("P_STAR", "P_GALAXY", "P_QSO")]).T


def read_probabilities(path):
    return get_probabilities(read_result(path))


def read_all_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def write_long_catalog(sample, row_count, path="long.fits"):
    sample[np.arange(row_count) % len(sample)].write(path)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def has_partial_output(directory):
    """Return whether a result in `directory` is being written and has rows."""
    try:
        return any(path.stat().st_size > 100_000 for path in Path(directory).glob(".*.partial"))
    except FileNotFoundError:
        return False
