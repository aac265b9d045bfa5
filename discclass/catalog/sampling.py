"""A seeded uniform sample across all inputs, in one pass and bounded memory.

Every row draws a random key, and the sample is the rows with the lowest keys (bottom-k sampling).
"""

import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from discclass import limits
from discclass.catalog.reader import BatchReader
from discclass.errors import DiscclassError
from discclass.execution import Executor, Progress
from discclass.io.source import TableSource
from discclass.numerics import Array
from discclass.records import RowArrays

MAX_LABELLED_ROW_COUNT = 200_000
# So many inputs stay open between the passes of a streamed fit. Each of the others is closed after its last chunk.
MAX_OPEN_SOURCE_COUNT = 4
# Without it, the keys would be the very numbers that generated a catalogue simulated with the same seed.
SALT = 0xD15C


class ChunkCountdown:
    """Closes a source each time that all its chunks have been read, in whatever order."""

    def __init__(self, source: TableSource, chunk_count: int) -> None:
        self._source, self._chunk_count, self._read_count = source, chunk_count, 0
        self._lock = threading.Lock()

    def count_chunk(self) -> None:
        with self._lock:
            self._read_count += 1
            if self._read_count % self._chunk_count == 0:
                self._source.close()


@dataclass(frozen=True)
class Chunk[Rows: RowArrays]:
    """Rows `start` to `stop` of one input, with the seed of their keys."""

    reader: BatchReader[Rows]
    start: int
    stop: int
    seed: tuple[int, ...]
    countdown: ChunkCountdown | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        chunk = self.prepare_for_worker()
        return Chunk, (chunk.reader, self.start, self.stop, self.seed)

    def prepare_for_worker(self) -> Chunk[Rows]:
        """Return the chunk to send to another process; see `BatchReader.prepare_for_worker`."""
        reader = self.reader.prepare_for_worker(self.start, self.stop)
        if self.countdown:
            self.countdown.count_chunk()
        return replace(self, reader=reader, countdown=None)

    def read_candidates(self, max_key: float) -> tuple[Any, Array, Array, int]:
        """Read the eligible rows that are labelled or have a key of at most `max_key`.

        Returns:
            Those rows; their keys; the `Batch.kind_counts` of the whole chunk; and its number of eligible rows.
        """
        batch, is_eligible, labels = self.reader.read_for_training(self.start, self.stop)
        if self.countdown:
            self.countdown.count_chunk()
        keys = np.random.default_rng([*self.seed, self.start, SALT]).random(len(is_eligible))
        is_candidate = is_eligible & ((keys <= max_key) | (labels != "" if labels is not None else False))
        rows: Any = batch.rows
        return replace(rows, label=labels)[is_candidate], keys[is_candidate], batch.kind_counts, int(is_eligible.sum())

    def read_sample(self, max_key: float) -> Any:
        """Return the rows of `read_candidates`, with `sampled` set for those in the sample."""
        rows, keys, _, _ = self.read_candidates(max_key)
        return replace(rows, sampled=keys <= max_key)


class BottomKSampler:
    """Keeps the `size` rows with the lowest keys. A row with a key above `max_key` can no longer be one of them."""

    def __init__(self, size: int) -> None:
        self.size, self.max_key = size, 1.0
        self._row_count = 0
        self._rows: list[Any] = []
        self._keys: list[Array] = []

    def add_rows(self, rows: Any, keys: Array) -> None:
        is_low = keys <= self.max_key
        if is_low.any() or not self._keys:
            self._rows.append(rows[is_low])
            self._keys.append(keys[is_low])
            self._row_count += len(self._keys[-1])
        if self._row_count > 1.5 * self.size:
            self.select_lowest()

    def select_lowest(self) -> tuple[Any, Array]:
        """Discard all but the `size` lowest, and return those rows and their keys, in order of key."""
        keys, first = np.concatenate(self._keys), self._rows[0]
        order = np.argsort(keys)[: self.size]
        rows = np.concatenate(self._rows) if isinstance(first, np.ndarray) else first.concatenate(self._rows)
        self._rows, self._keys, self._row_count = [rows[order]], [keys[order]], len(order)
        if len(keys) > self.size:
            self.max_key = float(self._keys[0][-1])
        return self._rows[0], self._keys[0]


@dataclass(frozen=True)
class Sample:
    """The rows to fit.

    Attributes:
        held: The rows of the sample that are in memory: a uniform subsample, in random order.
        labelled: The labelled rows, inside the sample or not; at most MAX_LABELLED_ROW_COUNT.
        size: The number of rows in the sample.
        streamed: Picklable functions that each read one chunk of the whole sample again.
        rows_read: The number of rows in all inputs.
        rows_eligible: The number of those that have data and pass the cuts.
        kinds: The sum of `Batch.kind_counts` over all rows, shape (bands, value kinds).
    """

    held: Any
    labelled: Any
    size: int
    streamed: list[Callable[[], Any]]
    rows_read: int
    rows_eligible: int
    kinds: Array

    @property
    def is_held(self) -> bool:
        """Whether the whole sample is in memory."""
        return len(self.held) == self.size

    def merge_labelled(self) -> Any:
        """Return the held rows, followed by the labelled rows outside the sample."""
        return self.held.concatenate([self.held, self.labelled[~self.labelled.sampled]])


def _split_into_chunks(readers: Iterable[BatchReader[Any]], seed: int) -> Iterator[Chunk[Any]]:
    for index, reader in enumerate(readers):
        ranges = list(reader.iter_ranges(0, reader.length, reader.chunk_rows))
        countdown = ChunkCountdown(reader.source, len(ranges)) if index >= MAX_OPEN_SOURCE_COUNT else None
        if not ranges:
            reader.source.close()
        yield from (Chunk(reader, start, stop, (seed, index), countdown) for start, stop in ranges)


def _read_candidates(job: tuple[Chunk[Any], float]) -> tuple[Any, Array, Array, int]:
    chunk, max_key = job
    return chunk.read_candidates(max_key)


def draw_sample(
    readers: Iterable[BatchReader[Any]],
    size: int | None,
    max_held_count: int,
    seed: int,
    executor: Executor,
    progress: Progress,
) -> Sample:
    """Draw `size` of the eligible rows, or all if it is None, and hold at most `max_held_count` in memory.

    The sample depends on `seed` and on the order of `readers`, but not on `executor`.
    """
    chunks: list[Chunk[Any]] = []
    held = BottomKSampler(min(size or max_held_count, max_held_count))
    labelled = BottomKSampler(MAX_LABELLED_ROW_COUNT)
    # A sample that is too large to hold is defined by its largest key, so only the keys are kept.
    key_sampler = BottomKSampler(size) if size and size > max_held_count else None

    def generate_jobs() -> Iterator[tuple[Chunk[Any], float]]:
        for chunk in _split_into_chunks(readers, seed):
            chunks.append(chunk)
            # Pickling prepares a chunk too, but Dask would report a read error there as its own.
            yield chunk.prepare_for_worker() if executor.remote else chunk, (key_sampler or held).max_key

    kinds, eligible_count, class_names = np.zeros(1, int), 0, set()
    with progress.track_task("reading", None, "rows") as advance:
        for index, result in enumerate(executor.map_chunks(_read_candidates, generate_jobs())):
            rows, keys, chunk_kinds, chunk_eligible_count = result
            kinds, eligible_count = kinds + chunk_kinds, eligible_count + chunk_eligible_count
            held.add_rows(rows, keys)
            has_label = np.zeros(len(keys), bool) if rows.label is None else rows.label != ""
            labelled.add_rows(rows[has_label], keys[has_label])
            if has_label.any():
                class_names |= set(np.unique(rows.label[has_label]).tolist())
                remedy = "--label names a column of classes"
                limits.check_limit("distinct labels", len(class_names), limits.CLASSES, remedy)
            if key_sampler:
                key_sampler.add_rows(keys, keys)
            advance(chunks[index].stop - chunks[index].start)
    read_count = sum(chunk.stop - chunk.start for chunk in chunks)
    if not eligible_count:
        cause = f"all {read_count:,} rows lack usable values or fail the cuts (see --where)"
        raise DiscclassError(f"there is nothing to fit: {cause if read_count else 'the input has no rows'}")
    sample_size = min(size or eligible_count, eligible_count)
    (held_rows, held_keys), (labelled_rows, labelled_keys) = held.select_lowest(), labelled.select_lowest()
    sample_keys = key_sampler.select_lowest()[1] if key_sampler else held_keys
    max_key = 1.0 if sample_size == eligible_count else float(sample_keys[-1])
    return Sample(
        held=replace(held_rows, sampled=np.ones(len(held_rows), bool)),
        labelled=replace(labelled_rows, sampled=labelled_keys <= max_key),
        size=sample_size,
        streamed=[partial(chunk.read_sample, max_key) for chunk in chunks],
        rows_read=read_count,
        rows_eligible=eligible_count,
        kinds=kinds,
    )
