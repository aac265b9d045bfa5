import pytest

from tests.helpers import read_table


@pytest.fixture
def small_cli(cli, sample):
    """`cli`, with short.fits and small_library.fits, which fit quickly."""
    sample[:300].write("short.fits")
    read_table("library.fits")[::40].write("small_library.fits")
    return cli
