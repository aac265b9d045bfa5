"""Tiles and shards, and the failures of a batch job: bad input, a full disk, closed streams."""

import os
import resource
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from astropy.table import Table, vstack

import discclass
from discclass.api.predictors import TemplatePredictor
from discclass.catalog.batches import PhotometryLayout
from discclass.execution import count_available_cores
from tests.commands.pipeline_helpers import (
    SUFFIXES,
    get_probabilities,
    read_all_files,
    read_result,
    small_products,  # noqa: F401
)
from tests.helpers import DISCCLASS, ROOT, verify_fits


@pytest.fixture
def tiles(cli, sample):
    rows_by_name = {
        "north/a.fits": sample[:0],
        "north/b.fits": sample[:1],
        "south/a.fits.gz": sample[1:200],
        "c.ecsv": sample[200:300],
    }
    for name, rows in rows_by_name.items():
        Path("tiles", name).parent.mkdir(parents=True, exist_ok=True)
        rows.write(Path("tiles", name))
    return " ".join(map(str, sorted(Path("tiles").rglob("*.*"))))


def test_shards_of_rows_make_up_the_whole(cli, sample):
    sample[:1000].write("in.fits")
    whole = discclass.classify("in.fits", "model.fits", refit_alpha=True)
    for index in range(3):
        cli(f"classify in.fits -m model.fits --refit-alpha --shard {index}/3 --jobs {index + 1} --output-dir out")
    joined = vstack([read_result(f"out/in.{index}-of-3.fits") for index in range(3)], metadata_conflicts="silent")
    assert joined["ROW"].tolist() == list(range(1000))
    np.testing.assert_allclose(get_probabilities(joined), get_probabilities(whole), atol=1e-4)
    cli("classify in.fits -m model.fits --shard 3/3 -o r.fits", 2)


def test_tiles_are_mirrored_sharded_and_skipped(cli, tiles):
    command = f"classify {tiles} -m model.fits --output-dir out"
    assert "2 written" in cli(f"{command} --shard 0/2")
    assert "2 written, 2 skipped" in cli(command)
    lengths = {str(path.relative_to("out/tiles")): len(read_result(path)) for path in Path("out").rglob("*.fits")}
    assert lengths == {"north/a.fits": 0, "north/b.fits": 1, "south/a.fits": 199, "c.fits": 100}
    os.utime("tiles/c.ecsv", (1, 1))
    assert "1 written, 3 skipped" in cli(command)
    assert "4 written" in cli(f"{command} --subclass 'distant=qso:redshift>2.1'")
    assert discclass.describe("out/tiles/north/a.fits")["rows"] == 0
    assert "4 written" in cli(f"{command} --keep id --refit-alpha")
    verify_fits(*Path("out").rglob("*.fits"))


def test_a_bad_tile_is_reported_and_the_rest_finish(cli, tiles):
    Path("tiles/c.ecsv").write_text("nonsense")
    printed = cli(f"classify {tiles} -m model.fits --output-dir out", 1)
    assert "tiles/c.ecsv" in printed and "3 written, 0 skipped as already made, 1 failed" in printed


def test_the_summary_counts_unclassified_rows_and_prints_each_note_once(cli, tiles, monkeypatch):
    compute_columns = TemplatePredictor.compute_columns

    def compute_columns_without_class(self, batch, alpha):
        columns = compute_columns(self, batch, alpha)
        return columns | {"CLASS": np.zeros_like(columns["CLASS"])}

    monkeypatch.setattr(TemplatePredictor, "compute_columns", compute_columns_without_class)
    monkeypatch.setattr(PhotometryLayout, "notes", ["The size is missing."])
    printed = cli(f"classify {tiles} -m model.fits --output-dir out")
    data_count = sum(np.count_nonzero(read_result(path)["NBANDS"]) for path in Path("out").rglob("*.fits"))
    assert f"0 qso, {data_count} unclassified" in printed and printed.count("Note: The size is missing.") == 1


def test_a_resubmitted_slurm_task_does_the_same_shard(tmp_path):
    stub = tmp_path / "discclass"
    stub.write_text('#!/bin/sh\necho "$@"\n')
    stub.chmod(0o755)
    for task_count in ("100", "1"):
        variables = {"SLURM_ARRAY_TASK_ID": "17", "SLURM_ARRAY_TASK_COUNT": task_count, "PATH": f"{tmp_path}:/bin"}
        command = ["bash", ROOT / "sample_data/classify.sbatch", "tiles.txt", "model.fits", "out"]
        assert subprocess.check_output(command, env=variables, text=True).endswith("--shard 17/100\n")


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_long_and_non_ascii_names(cli, sample, suffix):
    directory = Path("données 'x' " + "é" * 100, "星" * 80)
    directory.mkdir(parents=True)
    rows = sample[:50]
    rows["étoile"] = np.arange(50)
    rows.write(directory / "in.ecsv")
    output = directory / f"{'r' * 240}.{suffix}"
    for _ in range(2):
        cli(shlex.join(["classify", str(directory / "in.ecsv"), "-m", "model.fits", "--keep", "é*", "-o", str(output)]))
    name = "\\xe9toile" if suffix == "fits" else "étoile"
    assert read_result(output)[name].tolist() == list(range(50))


@pytest.mark.parametrize("suffix", ["fits", "parquet", "h5", "csv"])
def test_a_full_disk_leaves_everything_as_it_was(cli, sample, suffix):
    """A limit on file size fails a write just as a full disk does, and needs no privileges."""
    sample[:1000].write("in.fits")
    command = f"classify in.fits -m model.fits -o r.{suffix}"
    cli(command)
    files = read_all_files()
    process = subprocess.run(
        [*DISCCLASS, *command.split()],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (60_000, 60_000)),
    )
    assert (process.returncode, process.stderr) == (1, f"discclass: error: cannot write r.{suffix}: File too large\n")
    assert read_all_files() == files


def test_a_closed_pipe_is_quiet(cli):
    command = [*DISCCLASS, "inspect", "model.fits", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""


def test_a_closed_standard_error_stops_nothing(cli, sample):
    sample[:50].write("in.fits")
    command = [*DISCCLASS, "classify", "in.fits", "-m", "model.fits", "-o", "r.fits"]
    assert subprocess.run(command, preexec_fn=lambda: os.close(2)).returncode == 0
    assert len(read_result("r.fits")) == 50


def test_a_library_call_changes_no_process_setting(cli, sample):
    sample[:50].write("in.fits")
    code = """
import resource, sys, discclass
from astropy.table import Table
limits = (100, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
resource.setrlimit(resource.RLIMIT_NOFILE, limits)
sys.addaudithook(lambda event, arguments: event == "ctypes.dlsym" and arguments[1] == "mallopt" and sys.exit(1))
discclass.classify(Table.read("in.fits"), "model.fits", execution=discclass.Execution(2, fork=True))
assert resource.getrlimit(resource.RLIMIT_NOFILE) == limits
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def damage_bytes(content, rng):
    """Truncate `content`, or change a few bytes, half of the time in its headers."""
    content, limit = bytearray(content), rng.choice([min(9000, len(content)), len(content)])
    if rng.random() < 0.25:
        return content[: rng.integers(len(content))]
    for index in rng.integers(limit, size=rng.choice([1, 5, 40])):
        content[index] = rng.choice([rng.integers(256), rng.integers(48, 58)])
    return content


@pytest.mark.parametrize("name", ["t.fits", "t.fits.gz", "t.hdf5", "t.parquet", "t.ecsv", "t.xml", "model.fits"])
def test_random_damage_gives_every_row_or_one_error(cli, sample, name):
    rows = Table(sample[:40])
    rows.write("in.fits")
    if name.startswith("t."):
        options = {"t.hdf5": {"path": "t", "serialize_meta": True}, "t.xml": {"format": "votable"}}
        rows.write(name, **options.get(name, {}))
    files = "in.fits -m damaged" if name == "model.fits" else "damaged -m model.fits"
    rng, content, output, error_count = np.random.default_rng(0), Path(name).read_bytes(), Path("out.fits"), 0
    for _ in range(12):
        Path("damaged").write_bytes(damage_bytes(content, rng))
        # Damage is bad input, with status 1, and never a wrong call or an internal error.
        has_failed = bool(cli(f"classify {files} --unit nJy --keep id,class --quiet -o {output}", (0, 1)))
        assert has_failed != output.exists() and not list(Path().glob(".*partial"))
        error_count += has_failed
        if not has_failed:
            # Text that is cut at the end of a line cannot be told from a shorter table.
            assert len(read_result(output)) == len(rows) or name == "t.ecsv"
            verify_fits(output)
            output.unlink()
    assert error_count


def test_jobs_respect_slurm(monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    assert count_available_cores() == 1
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "4000")
    assert count_available_cores() <= os.cpu_count()
