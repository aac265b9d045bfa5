"""Sampling rows across many inputs, in this process or in workers."""

import gzip
import pickle
from dataclasses import dataclass

import numpy as np
import pytest
from astropy.table import Table as AstropyTable

from discclass.catalog import sampling
from discclass.catalog.batches import Batch
from discclass.catalog.reader import CHUNK_VALUES, BatchReader
from discclass.execution import SERIAL_EXECUTOR, Executor, Progress
from discclass.io import source as source_module
from discclass.io.source import TableSource
from discclass.records import RowArrays
from tests.io.test_sources import list_open_files, write_parquet

CHUNK_ROWS = 16


@dataclass(frozen=True)
class NumberedRows(RowArrays):
    number: np.ndarray
    label: np.ndarray | None = None
    sampled: np.ndarray | None = None


class NumberLayout:
    """Reads the column n, in chunks of CHUNK_ROWS."""

    columns, width = ("n",), CHUNK_VALUES // CHUNK_ROWS

    def convert_block(self, table, block, start):
        ones = np.ones(len(block["n"]), int)
        return Batch(NumberedRows(block["n"]), ones, 0 * ones, ones.sum(keepdims=True))


class PicklingExecutor(Executor):
    """Shares nothing with its jobs, as a cluster does."""

    remote = True

    def map_chunks(self, function, chunks):
        return (function(pickle.loads(pickle.dumps(chunk))) for chunk in chunks)


def draw_sample(catalogs, size, max_held_count, executor=SERIAL_EXECUTOR):
    sources = map(TableSource, catalogs)
    readers = (BatchReader.from_table(source, source.tables[0], NumberLayout()) for source in sources)
    return sampling.draw_sample(readers, size, max_held_count, 7, executor, Progress())


def read_streamed(sample, executor=SERIAL_EXECUTOR):
    parts = executor.map_chunks(lambda read: read(), sample.streamed)
    return [number for part in parts for number in part.number[part.sampled].tolist()]


@pytest.fixture
def opened_paths(monkeypatch):
    paths, open_file = [], source_module._open_file
    monkeypatch.setattr(source_module, "_open_file", lambda path: paths.append(path) or open_file(path))
    return paths


def test_the_sample_is_the_rows_with_the_lowest_keys():
    catalogs = [{"n": np.arange(0, 64)}, {"n": np.arange(64, 128)}]
    seeds = [[7, index, start, sampling.SALT] for index in (0, 1) for start in range(0, 64, CHUNK_ROWS)]
    expected = np.argsort(np.concatenate([np.random.default_rng(seed).random(CHUNK_ROWS) for seed in seeds]))[:30]
    sample = draw_sample(catalogs, 30, 10)
    assert sample.held.number.tolist() == expected[:10].tolist()
    assert read_streamed(sample) == sorted(expected)
    assert (sample.size, sample.rows_read, sample.is_held) == (30, 128, False)


def test_many_tiles_are_opened_once_a_pass_and_not_kept_open(tmp_path, opened_paths):
    paths = [tmp_path / f"{index}.csv" for index in range(12)]
    for index, path in enumerate(paths):
        AstropyTable({"n": np.arange(40) + 40 * index}).write(path)
    sample = draw_sample(paths, None, 10)
    assert len(list_open_files(tmp_path)) <= sampling.MAX_OPEN_SOURCE_COUNT
    assert read_streamed(sample) == list(range(480))
    assert len(list_open_files(tmp_path)) <= sampling.MAX_OPEN_SOURCE_COUNT
    assert opened_paths == paths + paths[sampling.MAX_OPEN_SOURCE_COUNT :]
    del sample
    assert not list_open_files(tmp_path)


def test_workers_do_not_parse_or_decompress_a_whole_input(tmp_path, opened_paths):
    table = AstropyTable({"n": np.arange(100)})
    table.write(tmp_path / "t.csv")
    table.write(tmp_path / "t.fits")
    (tmp_path / "t.gz").write_bytes(gzip.compress((tmp_path / "t.fits").read_bytes()))
    for start in (0, 50):
        write_parquet(tmp_path / f"parts/{start}.parquet", n=np.arange(start, start + 50))
    expected = read_streamed(draw_sample([table], 30, 10))
    for catalog in (tmp_path / "t.csv", tmp_path / "t.gz", tmp_path / "parts", table):
        assert read_streamed(draw_sample([catalog], 30, 10, PicklingExecutor()), PicklingExecutor()) == expected
    assert opened_paths == [tmp_path / "t.csv", tmp_path / "t.gz"]
    assert read_streamed(draw_sample([tmp_path / "t.fits"], 30, 10, PicklingExecutor())) == expected
