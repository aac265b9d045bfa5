"""Files that each released format version wrote, from its own simulated sample. The results are of rows.fits."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import discclass
from tests.helpers import read_probabilities, read_table

FORMAT_1 = Path(__file__).parent / "format_1"


@pytest.fixture(params=sorted(Path(__file__).parent.glob("format_*")), ids=lambda path: path.name)
def released(request, cli):
    shutil.copytree(request.param, "old")


@pytest.mark.parametrize(
    ("model", "result", "tolerance"), [("model", "result", 0.02), ("discovered", "discovered_result", 1e-4)]
)
def test_a_released_model_classifies_as_it_did(cli, released, model, result, tolerance):
    cli(f"classify old/rows.fits -m old/{model}.fits -o new.fits")
    expected, actual = read_table(f"old/{result}.fits"), read_table("new.fits")
    assert set(expected.colnames) <= set(actual.colnames)
    np.testing.assert_allclose(read_probabilities("new.fits"), read_probabilities(f"old/{result}.fits"), atol=tolerance)
    np.testing.assert_allclose(actual["LN_EVIDENCE"], expected["LN_EVIDENCE"], atol=10 * tolerance)
    assert "60" in cli(f"inspect old/{result}.fits")
    cli(f"inspect old/{model}.fits")


@pytest.mark.parametrize("path", sorted((FORMAT_1 / "variants").iterdir()), ids=lambda path: path.stem)
def test_each_kind_of_released_model_classifies_as_it_did_and_can_be_saved_again(path, tmp_path):
    discclass.save(discclass.load_model(path), tmp_path / "saved.fits")
    results = [discclass.classify(FORMAT_1 / "rows.fits", model) for model in (path, tmp_path / "saved.fits")]
    original, saved = (np.array([result[f"P_{name}"] for name in ("STAR", "GALAXY", "QSO")]).T for result in results)
    errors = np.abs(original - read_table(FORMAT_1 / "posteriors.fits")[path.stem]).max(1)
    assert np.sort(errors)[-2] < 0.02 and errors.max() < 0.05
    np.testing.assert_array_equal(saved, original)


def test_json_summaries_keep_their_released_keys():
    expected = json.loads((FORMAT_1 / "json_keys.json").read_text())
    files = {"model": "variants/feature", "library": "library", "result": "result", "catalog": "rows"}
    summaries = {kind: discclass.describe(FORMAT_1 / f"{name}.fits") for kind, name in files.items()}
    summaries["model.fit"] = discclass.describe(discclass.fit(FORMAT_1 / "rows.fits", FORMAT_1 / "library.fits"))["fit"]
    for kind, keys in expected.items():
        assert set(keys) <= set(summaries[kind]), kind


def test_a_released_library_is_whole(cli, released):
    cli("fit catalog.fits -t old/library.fits --start old/model.fits --sample 500 -o new.fits")
    expected, actual = read_table("old/model.fits", "TEMPLATES"), read_table("new.fits", "TEMPLATES")
    for name in ("CLASS", "NAME", "REDSHIFT", "LIBRARY_FLUX"):
        np.testing.assert_array_equal(actual[name], expected[name])
