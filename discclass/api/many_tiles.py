"""Classifying many inputs into a directory, where a bad input must not stop the rest."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from pathlib import Path

from discclass.api.tile import ClassificationCounts, RunSettings, Tile, compute_input_id
from discclass.errors import DiscclassError, UsageError, WorkerLostError
from discclass.execution import SERIAL_EXECUTOR, Executor
from discclass.io.source import TableSource, estimate_read_memory
from discclass.io.writers.atomic import check_writable, has_content, translate_write_errors
from discclass.io.writers.formats import TEXT_FORMATS
from discclass.products.container import Output
from discclass.products.overwrite import check_binary_result_output

COMPRESSION_SUFFIXES = (".gz", ".bz2", ".xz", ".zst")

# The counts of a tile that was written, the error message of one that failed, or None for one that was skipped.
type TileStatus = ClassificationCounts | str | None


@dataclass(frozen=True)
class TileJob:
    input_path: Path
    output: Output

    def make_paths_absolute(self) -> TileJob:
        return TileJob(self.input_path.absolute(), replace(self.output, path=self.output.path.absolute()))


def build_output_paths(input_paths: list[Path], output_directory: Path, suffix: str) -> list[Path]:
    """Mirror each input's path from the working directory, or else from the directory that the inputs share."""
    absolute_paths = [Path(os.path.abspath(path)) for path in input_paths]  # noqa: PTH100 - links keep their names
    root = Path.cwd()
    if not all(path.parent.is_relative_to(root) for path in absolute_paths):
        root = Path(os.path.commonpath([path.parent for path in absolute_paths]))
    inputs_by_output: dict[Path, Path] = {}
    for input_path, path in zip(input_paths, absolute_paths, strict=True):
        uncompressed = path.with_suffix("") if path.suffix in COMPRESSION_SUFFIXES else path
        name = (path.name if path.is_dir() else uncompressed.stem) + suffix
        output_path = output_directory / path.parent.relative_to(root) / name
        if output_path in inputs_by_output:
            raise UsageError(
                f"{inputs_by_output[output_path]} and {input_path} would both be written to {output_path}; "
                "rename one, or name it once"
            )
        inputs_by_output[output_path] = input_path
    return list(inputs_by_output)


def measure_input_bytes(source: TableSource) -> int:
    """Return the size on disk, or 0 for an input whose error is reported when it is opened."""
    with suppress(OSError, DiscclassError):
        return sum(path.stat().st_size for path in source.list_files())
    return 0


def _is_up_to_date(settings: RunSettings, source: TableSource, output: Output) -> bool:
    """Return whether the output holds this run's result, undamaged. Raise DiscclassError if it must not be replaced."""
    if output.overwrite or settings.format_name in TEXT_FORMATS or not has_content(output.path):
        return False
    result = check_binary_result_output(output.path, settings.row_shard, compute_input_id(source))
    if not result or result.provenance.fingerprint != settings.compute_fingerprint(source):
        return False
    with suppress(DiscclassError):
        result.verify_checksum()
        return True
    return False


def _run_job(settings: RunSettings, job: TileJob, executor: Executor = SERIAL_EXECUTOR) -> TileStatus:
    try:
        with TableSource(job.input_path) as source:
            if _is_up_to_date(settings, source, job.output):
                return None
            with translate_write_errors(job.output.path):
                job.output.path.parent.mkdir(parents=True, exist_ok=True)
            check_writable(job.output.path, [job.input_path])
            tile = Tile(settings, source, executor)
            tile.write_file(job.output, lambda row_count: None, compute_input_id(source))
            return tile.counts
    except WorkerLostError:
        raise
    except DiscclassError as error:
        return str(error)


def run_jobs(
    settings: RunSettings, jobs: list[TileJob], sizes: list[int], executor: Executor, memory: int
) -> Iterator[TileStatus]:
    """Yield the status of each job in order, given the `sizes` of the inputs and the `memory` limit in bytes.

    On a cluster each input goes whole to one worker. So does one that is a small part of the work of local processes.
    The chunks of any other input are shared among all the workers.
    """
    run_whole = partial(_run_job, settings)
    if executor.remote:
        return executor.map_chunks(run_whole, (job.make_paths_absolute() for job in jobs))
    max_size, max_memory = sum(sizes) / (4 * executor.count), memory / (4 * executor.count)
    is_small = [
        executor.forked and 0 < size <= max_size and estimate_read_memory(job.input_path, size) <= max_memory
        for job, size in zip(jobs, sizes, strict=True)
    ]
    small_statuses = executor.compute_chunks(run_whole, (partial(replace, job) for job in compress(jobs, is_small)))
    return (
        next(small_statuses) if runs_whole else _run_job(settings, job, executor)
        for job, runs_whole in zip(jobs, is_small, strict=True)
    )
