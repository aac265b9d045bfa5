import shutil
from pathlib import Path

import pytest

from discclass.cli import run


@pytest.fixture(scope="session")
def cached_results():
    return {}


@pytest.fixture
def result(cli, cached_results, tmp_path_factory):
    """result.fits: the sample classified with model.fits, with its identifiers and true classes kept."""
    if not cached_results:
        assert (
            run(["classify", "catalog.fits", "-m", "model.fits", "--keep", "id,class", "-q", "-o", "result.fits"]) == 0
        )
        cached_results["result.fits"] = shutil.copy("result.fits", tmp_path_factory.mktemp("results"))
    return Path(shutil.copy(cached_results["result.fits"], "result.fits"))


@pytest.fixture(autouse=True)
def use_small_chunks(monkeypatch):
    monkeypatch.setattr("discclass.report.result_set.CHUNK_ROWS", 1500)
