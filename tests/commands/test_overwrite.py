"""Which files a command replaces, and how damage to a result is noticed."""

import os
import shutil
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from astropy.io import fits
from astropy.table import Table

import discclass
from tests.commands.pipeline_helpers import (
    BINARY_SUFFIXES,
    SUFFIXES,
    read_all_files,
    read_result,
    small_products,  # noqa: F401
)
from tests.helpers import ROOT

CLASSIFY = "classify in.fits -m model.fits"


@pytest.fixture(autouse=True)
def small_catalog(cli, sample):
    sample[:300].write("in.fits")


def assert_refused(cli, command, message):
    files = read_all_files()
    printed = cli(command, 1)
    assert message in printed and "--overwrite" in printed and read_all_files() == files


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_foreign_file_needs_overwrite(cli, sample, suffix):
    sample[:5].write(f"mine.{suffix}", **{"path": "t", "serialize_meta": True} if suffix == "h5" else {})
    assert_refused(cli, f"{CLASSIFY} -o mine.{suffix}", "discclass did not make it")
    cli(f"{CLASSIFY} -o mine.{suffix} --overwrite")
    cli(f"{CLASSIFY} -o mine.{suffix} --keep id --refit-alpha")
    cli(f"{CLASSIFY} -o mine.{suffix}")
    assert read_result(f"mine.{suffix}").colnames[0] == "ROW"


def test_an_input_is_never_replaced(cli):
    Path("link.fits").symlink_to("in.fits")
    files = read_all_files()
    for output in ("-o in.fits", "-o link.fits", "-o model.fits", "--output-dir ."):
        assert "also an input" in cli(f"{CLASSIFY} --overwrite {output}", 2)
    assert "cannot write" in cli("fit absent.fits -t library.fits -o nowhere/m.fits", 1)
    assert read_all_files() == files


def test_a_product_does_not_replace_one_of_another_kind(cli):
    shutil.copy("model.fits", "other.fits")
    assert_refused(cli, "classify absent.fits -m model.fits -o library.fits", "is a library, not a result")
    assert_refused(cli, f"{CLASSIFY} -o other.fits", "is a model, not a result")
    model, library = discclass.load_model("model.fits"), discclass.load_library("library.fits")
    for product, path in ((model, "library.fits"), (library, "model.fits")):
        with pytest.raises(discclass.DiscclassError, match="--overwrite"):
            discclass.save(product, path)
    discclass.save(model, "other.fits")
    discclass.save(model, "library.fits", overwrite=True)


def test_an_edited_library_needs_overwrite(cli):
    library = discclass.load_library("library.fits")
    discclass.save(library, "library.fits")
    with fits.open("library.fits", "update") as hdus:
        hdus[1].data["REDSHIFT"][0] = 0.123
    with pytest.raises(discclass.DiscclassError, match="was changed"):
        discclass.save(library, "library.fits")


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_shard_replaces_only_the_same_shard(cli, suffix):
    for _ in range(2):
        cli(f"{CLASSIFY} --shard 0/2 -o r.{suffix}")
    for shard in ("1/2", "0/3", "0/1"):
        assert_refused(cli, f"{CLASSIFY} --shard {shard} -o r.{suffix}", "rows 0 to 149")


def test_a_result_does_not_replace_joined_results(cli):
    cli(f"{CLASSIFY} --output-dir out")
    cli("inspect out -o joined.fits")
    assert_refused(cli, f"{CLASSIFY} -o joined.fits", "joins several results")


def test_a_result_of_format_1_is_replaced_by_the_same_shard(cli):
    shutil.copy(ROOT / "tests/products/format_1/result.fits", "r.fits")
    assert_refused(cli, f"{CLASSIFY} --shard 1/2 -o r.fits", "rows 0 to 59")
    cli(f"{CLASSIFY} -o r.fits")
    assert len(read_result("r.fits")) == 300


def add_column_with_astropy(path):
    table = read_result(path)
    table["mine"] = 1
    table.write(path, overwrite=True, **{"path": "t", "serialize_meta": True} if path.suffix == ".h5" else {})


def add_column_to_hdu(path):
    with fits.open(path, memmap=False, lazy_load_hdus=False) as hdus:
        column = fits.Column("mine", "J", array=np.ones(300))
        hdus[1] = fits.BinTableHDU.from_columns(hdus[1].columns + column, hdus[1].header)
        hdus.writeto("edited", checksum=True)
    Path("edited").replace(path)


def add_column_with_pyarrow(path):
    pq.write_table(pq.read_table(path).append_column("mine", [np.ones(300)]), path)


def add_dataset(path):
    with h5py.File(path, "r+") as root:
        root["mine"] = np.ones(300)


def add_column_with_pandas(path):
    pd.read_csv(path).assign(mine=1).to_csv(path, index=False, quoting=2)


def delete_line(path):
    lines = path.read_text().splitlines(keepends=True)
    path.write_text("".join(lines[:-5] + lines[-4:]))


@pytest.mark.parametrize(
    ("suffix", "edit"),
    [
        *[(suffix, add_column_with_astropy) for suffix in SUFFIXES],
        ("fits", add_column_to_hdu),
        ("parquet", add_column_with_pyarrow),
        ("h5", add_dataset),
        ("csv", add_column_with_pandas),
        ("csv", delete_line),
        ("ecsv", delete_line),
    ],
)
def test_an_edited_result_needs_overwrite(cli, suffix, edit):
    command, path = f"{CLASSIFY} --output-dir out --format {suffix}", Path(f"out/in.{suffix}")
    cli(command)
    edit(path)
    assert_refused(cli, command, str(path))
    assert_refused(cli, f"{CLASSIFY} -o {path}", str(path))
    if edit in (add_column_to_hdu, add_column_with_pyarrow, add_dataset):
        assert discclass.describe(path)["rows"] == 300


@pytest.mark.parametrize("suffix", BINARY_SUFFIXES)
def test_zeroed_bytes_are_noticed_anywhere(cli, suffix):
    command, path = f"{CLASSIFY} --output-dir out --format {suffix}", Path(f"out/in.{suffix}")
    cli(command)
    assert "1 skipped" in cli(command)
    content = path.read_bytes()
    for offset in np.linspace(0, len(content) - 8192, 9, dtype=int):
        path.write_bytes(content[:offset] + bytes(8192) + content[offset + 8192 :])
        cli(f"inspect {path}", 1)
        assert "Classified 300 rows" in cli(command), offset


def test_overwrite_makes_every_tile_again(cli):
    cli(f"{CLASSIFY} --output-dir out")
    assert "Classified 300 rows" in cli(f"{CLASSIFY} --output-dir out --overwrite")


@pytest.mark.parametrize("suffix", ["fits", "parquet", "ecsv"])
def test_a_tile_does_not_replace_the_result_of_another_input(cli, suffix):
    Table.read("in.fits").write("in.parquet")
    cli(f"{CLASSIFY} --output-dir out --format {suffix}")
    assert_refused(cli, f"classify in.parquet -m model.fits --output-dir out --format {suffix}", "another input")


@pytest.mark.parametrize("suffix", BINARY_SUFFIXES)
def test_a_new_file_takes_the_umask_and_a_replaced_one_keeps_its_mode(cli, suffix):
    path, previous_umask = Path(f"r.{suffix}"), os.umask(0o027)
    try:
        cli(f"{CLASSIFY} -o {path}")
    finally:
        os.umask(previous_umask)
    assert path.stat().st_mode & 0o777 == 0o640
    path.chmod(0o600)
    cli(f"{CLASSIFY} -o {path}")
    assert path.stat().st_mode & 0o777 == 0o600
