"""Many results as one, in every format, and results that are damaged."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from astropy.table import Table

import discclass

SCORING = "--truth class --threshold 0.8 --purity 0.95"


def inspect_text(cli, arguments):
    """Return the scores as text, without the first line, which counts the files."""
    return cli(f"inspect {arguments} {SCORING}").split("\n", 1)[1]


@pytest.fixture
def tiles(cli, sample):
    """tiles.fits has 600 rows; results/ has its model and the results of its three parts, in three formats."""
    sample = sample[:600]
    sample["note"] = np.where(np.arange(600) < 200, "a", "étoile").astype("U")
    sample.write("tiles.ecsv")
    Path("results/deeper").mkdir(parents=True)
    shutil.copy("model.fits", "results")
    for index, name in enumerate(["a.fits", "b.parquet", "deeper/c.h5"]):
        sample[200 * index : 200 * (index + 1)].write(f"{index}.ecsv")
        cli(f"classify {index}.ecsv -m model.fits --keep id,class,note -o results/{name}")
    cli("classify tiles.ecsv -m model.fits --keep id,class,note -o whole.fits")
    return sample


def test_a_directory_of_results_is_scored_and_written_as_one(cli, tiles):
    expected, whole = discclass.describe("whole.fits", truth="class"), Table.read("whole.fits", 1)
    summary = json.loads(cli("inspect results --truth class --json"))
    assert summary["files"] == ["results/a.fits", "results/b.parquet", "results/deeper/c.h5"]
    assert summary["truth"]["confusion"] == expected["truth"]["confusion"]
    assert summary["truth"]["brier"] == pytest.approx(expected["truth"]["brier"], abs=1e-3)
    scores = inspect_text(cli, "results/a.fits results/b.parquet results/deeper")
    for suffix in ("fits", "parquet", "h5", "ecsv", "csv"):
        assert inspect_text(cli, f"results -o results/all.{suffix}") == scores
        joined = Table.read(f"results/all.{suffix}", **{"hdu": 1} if suffix == "fits" else {})
        assert joined.colnames == ["FILE_INDEX", *whole.colnames]
        assert joined["FILE_INDEX"].tolist() == np.repeat([0, 1, 2], 200).tolist()
        assert joined["id"].tolist() == tiles["id"].tolist()
        np.testing.assert_allclose(joined["P_STAR"], whole["P_STAR"], atol=0.02)
        if suffix in ("fits", "parquet", "h5"):
            assert inspect_text(cli, f"results/all.{suffix}") == scores
    assert Table.read("results/all.parquet")["note"].tolist() == tiles["note"].tolist()
    assert inspect_text(cli, "results --catalog tiles.ecsv --key id") == scores
    assert "--key" in cli("inspect results/all.fits --truth class --catalog tiles.ecsv --same-order", 1)


def test_the_joined_table_replaces_only_an_earlier_one(cli, result):
    shutil.copy(result, "other.fits")
    for _ in range(2):
        cli("inspect result.fits -o joined.parquet")
    for name in ("other.fits", "model.fits", "catalog.fits"):
        assert "--overwrite" in cli(f"inspect result.fits -o {name}", 1)
    assert "also an input" in cli("inspect result.fits -o result.fits --overwrite", 2)
    assert "name one or more results" in cli("inspect model.fits -o joined.fits", 2)
    cli("inspect result.fits -o other.fits --overwrite")
    assert "FILE_INDEX" in Table.read("other.fits", 1).colnames


def test_results_that_do_not_belong_together_are_refused_or_noted(cli, result):
    cli("classify catalog.fits -m model.fits --shard 0/20 -o shard.fits")
    assert "more than once" in cli("inspect result.fits ./result.fits", 2)
    assert "not a discclass result" in cli("inspect result.fits catalog.fits", 1)
    assert "are in several results" in cli("inspect result.fits shard.fits")
    assert "has the column" in cli("inspect result.fits shard.fits -o joined.fits", 1)
    assert not Path("joined.fits").exists()
    assert "left out: catalog.fits" in " ".join(cli("inspect .").split())


@pytest.mark.parametrize("suffix", ["fits", "parquet", "h5"])
def test_a_result_with_zeroed_bytes_is_an_error(cli, result, suffix):
    path = Path(f"damaged.{suffix}")
    cli(f"inspect result.fits -o {path}")
    content = path.read_bytes()
    for start in (0, len(content) // 2, len(content) - 8192):
        path.write_bytes(content[:start] + bytes(8192) + content[start + 8192 :])
        assert str(path) in cli(f"inspect {path}", 1)


def test_a_result_in_memory_is_scored_as_its_file_is(result, sample):
    table = discclass.classify(sample, discclass.load_model("model.fits"), keep=["id", "class"])
    options = {"truth": "class", "threshold": 0.8, "purity": 0.95}
    expected = discclass.describe(result, **options) | {"files": []}
    assert discclass.describe(table, **options) == expected
    assert discclass.describe(table, catalog=sample[::-1], key="id", **options) == expected
    with pytest.raises(discclass.DiscclassError, match="another order"):
        discclass.describe(table, catalog=sample[::-1], **options)
    table["appended"] = sample["class"]
    assert discclass.describe(table, **options | {"truth": "appended"}) == expected
    subset = table[table["P_STAR"] > 0.5][::-1]
    assert discclass.describe(subset, catalog=sample, **options) == discclass.describe(subset, **options)
