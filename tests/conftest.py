import os
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from astropy.table import Table
from hypothesis import settings

import discclass
from discclass.cli import run
from tests.helpers import SAMPLE

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def shared():
    directory = os.environ.get("DISCCLASS_SHARED")
    if not directory or not Path(directory, "surveys").is_dir():
        pytest.skip("DISCCLASS_SHARED does not name the directory of real catalogues")
    return Path(directory).resolve()


@pytest.fixture(scope="session")
def sample_products(tmp_path_factory):
    """The sample, its built-in library and default model, and small.fits: every eighth template, for quick fits."""
    directory = tmp_path_factory.mktemp("made")
    shutil.copy(SAMPLE, directory)
    catalog, library, model = (str(directory / f"{name}.fits") for name in ("catalog", "library", "model"))
    assert run(["templates", "--survey", "sdss", "-q", "-o", library]) == 0
    assert run(["fit", catalog, "-t", library, "-q", "-o", model]) == 0
    whole = discclass.load_library(library)
    discclass.save(whole[np.arange(0, len(whole), 8)], directory / "small.fits")
    return directory


@pytest.fixture
def sample():
    return Table.read(SAMPLE, mask_invalid=False)


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch, sample_products):
    """Runs a command in a directory with catalog.fits, library.fits and model.fits, and returns what it printed."""
    shutil.copytree(sample_products, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)

    def run_command(line, status=0):
        capsys.readouterr()
        actual_status = run(shlex.split(line))
        out, err = capsys.readouterr()
        assert "internal error" not in err
        assert actual_status in (status if isinstance(status, tuple) else (status,)), err
        if actual_status and "--output-dir" not in line:
            assert err.startswith("discclass: error: ") and err.count("\n") == 1, err
        return out + err

    return run_command


@pytest.fixture
def cluster():
    from distributed import LocalCluster

    with LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0", silence_logs=50
    ) as local_cluster:
        yield local_cluster
