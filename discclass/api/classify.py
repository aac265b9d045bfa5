"""Applying a model to one catalogue or to many."""

import hashlib
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from astropy.io import fits

from discclass.api.class_priors import parse_class_priors
from discclass.api.many_tiles import TileJob, build_output_paths, measure_input_bytes, run_jobs
from discclass.api.predictors import create_predictor
from discclass.api.tile import ClassificationCounts, RunSettings, Tile
from discclass.catalog.layout import Layout
from discclass.catalog.values import summarise_value_counts
from discclass.errors import UsageError
from discclass.execution import Execution
from discclass.io.source import AnyPath, TableSource, to_sources
from discclass.io.table import translate_read_errors
from discclass.io.writers.atomic import check_writable, has_content
from discclass.io.writers.formats import TEXT_FORMATS, select_format
from discclass.photometry import Flag
from discclass.products.container import Output, Reference, create_file_reference
from discclass.products.models import Model, read_model, write_model
from discclass.products.overwrite import check_binary_result_output

if TYPE_CHECKING:
    import astropy.table

# Less work than this is not worth starting worker processes for.
MIN_PROCESS_TILES, MIN_PROCESS_BYTES = 8, 2**19
MANY_OUTLIERS = (
    "No template explains over a tenth of the rows. Their probabilities rest on the priors and on any size or "
    "astrometry, and without those their CLASS is empty. Check that the unit, bands and quality of this catalogue "
    "are those that the model was fitted to."
)


@dataclass
class Outcome:
    """What a run of `classify` wrote.

    Attributes:
        counts: The totals over the results that were written; None if there are none.
        written: The results that were written.
        skipped: The results that were up to date.
        failures: The error message of each input that could not be classified.
    """

    model: Model = field(repr=False)
    counts: ClassificationCounts | None = field(default=None, repr=False)
    written: list[Path] = field(default_factory=list)
    skipped: list[Path] = field(default_factory=list)
    failures: dict[Path, str] = field(default_factory=dict)

    def summary(self) -> dict[str, Any]:
        """Return the data of the summary that the command prints."""
        files = {
            "kind": "run",
            "written": len(self.written),
            "skipped": len(self.skipped),
            "failed": len(self.failures),
        }
        if not (counts := self.counts):
            return files
        flags = {str(flag.name).lower(): int(count) for flag, count in zip(Flag, counts.flags, strict=True)}
        return files | {
            "rows": counts.row_count,
            "classes": dict(zip(self.model.class_names, counts.classes.tolist(), strict=True)),
            "unclassified": counts.unclassified_count,
            "flags": flags,
            "values": summarise_value_counts(self.model.target.bands, counts.value_kinds),
            "diagnoses": [*counts.notes, *[MANY_OUTLIERS] * (flags["outlier"] > 0.1 * counts.row_count + 5)],
            "extinction": counts.is_dereddened if self.model.target.bands else None,
        }


def _digest_model_file(path: Path, start: int = 0) -> str:
    with translate_read_errors(path), path.open("rb") as file:
        file.seek(start)
        return hashlib.file_digest(file, "sha256").hexdigest()


def _digest_model_object(model: Model) -> str:
    """Digest the file that it would be saved as, without the primary header, which has the date."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "model.fits")
        write_model(model, Output(path))
        return _digest_model_file(path, len(fits.getheader(path).tostring()))


def _load_model(model: Model | AnyPath, needs_digest: bool) -> tuple[Model, str, Reference]:
    if isinstance(model, str | PathLike):
        path = Path(model)
        return read_model(path), _digest_model_file(path), create_file_reference(path)
    if not isinstance(model, Model):
        raise UsageError(f"model must be a path, or a model from fit or discover, not {type(model).__name__}")
    return model, _digest_model_object(model) if needs_digest else "", ("<model>", "")


def _check_not_inputs(output_paths: list[Path], input_paths: list[Path], format_name: str) -> None:
    resolved_inputs = {path.resolve() for path in input_paths}
    for path in output_paths:
        if path.resolve() in resolved_inputs:
            raise UsageError(f"{path} is also an input; choose another output")
        if format_name == "parquet" and resolved_inputs.intersection(path.resolve().parents):
            raise UsageError(f"{path} would become part of the input directory's catalogue; write it elsewhere")


def _is_long(sizes: list[int], shard: tuple[int, int]) -> bool:
    """Go by the size on disk: opening an input may start threads, after which processes are slow to start."""
    return len(sizes) >= MIN_PROCESS_TILES or sum(sizes) >= MIN_PROCESS_BYTES * shard[1]


def _classify_many(settings: RunSettings, jobs: list[TileJob], execution: Execution) -> Outcome:
    outcome = Outcome(settings.predictor.model)
    sizes = [measure_input_bytes(TableSource(job.input_path)) for job in jobs]
    with (
        execution.open_executor(long=_is_long(sizes, settings.row_shard)) as executor,
        execution.progress.track_task("classifying", len(jobs), "files") as advance,
    ):
        for job, status in zip(jobs, run_jobs(settings, jobs, sizes, executor, execution.memory), strict=True):
            if isinstance(status, ClassificationCounts):
                outcome.written.append(job.output.path)
                outcome.counts = outcome.counts + status if outcome.counts else status
            elif status:
                outcome.failures[job.input_path] = status
                execution.progress.report_error(status)
            else:
                outcome.skipped.append(job.output.path)
            advance(1)
    return outcome


def _classify_one(
    settings: RunSettings, source: TableSource, output: Output | None, execution: Execution
) -> Outcome | astropy.table.Table:
    is_long = not source.is_file or _is_long([measure_input_bytes(source)], settings.row_shard)
    with execution.open_executor(long=is_long) as executor, source:
        if output and not output.overwrite and settings.format_name not in TEXT_FORMATS and has_content(output.path):
            check_binary_result_output(output.path, settings.row_shard, None)
        tile = Tile(settings, source, executor)
        with execution.progress.track_task("classifying", len(tile.rows), "rows") as advance:
            if not output:
                return tile.build_table(advance)
            tile.write_file(output, advance)
    return Outcome(settings.predictor.model, tile.counts, [output.path])


def classify(
    catalogs: Any,
    model: Model | AnyPath,
    output: AnyPath | None = None,
    *,
    output_dir: AnyPath | None = None,
    format: str | None = None,
    layout: Layout | None = None,
    keep: str | Sequence[str] = (),
    subclass: str | Sequence[str] = (),
    prior: str | None = None,
    refit_alpha: bool = False,
    shard: tuple[int, int] = (0, 1),
    overwrite: bool = False,
    command: Sequence[str] = (),
    execution: Execution | None = None,
) -> Outcome | astropy.table.Table:
    """Give every row of a catalogue its class probabilities.

    Args:
        catalogs: A file, a directory of Parquet files, an astropy, pandas or Arrow table, or a dict of arrays.
            With `output_dir`, any number of paths.
        model: A model from `fit` or `discover`, or the path of one.
        output: The result file, in the format of its suffix.
        output_dir: The directory for one result of each catalogue. Results that are up to date are skipped, and a
            bad catalogue is listed in the outcome's `failures` while the rest go on.
        format: "fits", the default, "parquet", "hdf5", "ecsv" or "csv".
        layout: The photometry's columns and units, where they differ from those that the model was fitted to.
        keep: Input columns to copy into the result: names, patterns with * and ?, or "all".
        subclass: Each "NAME=CLASS:CUT" adds PSUB_NAME, the posterior of the templates of CLASS that pass CUT.
        prior: Class priors in place of the model's, as in "star=0.2,galaxy=0.79,qso=0.01".
        refit_alpha: Estimate the class priors again for each catalogue.
        shard: (I, N) selects part I of N, from 0: a range of rows of one catalogue, or every Nth of several.
        overwrite: Replace any existing output, and skip none.
        command: The command line to record in the result.
        execution: Where the work runs.

    Returns:
        An Outcome if `output` or `output_dir` is given. Otherwise the result as an astropy Table, with units and masks.
    """
    sources, execution = to_sources(catalogs), execution or Execution()
    if output_dir is not None and (output is not None or not all(source.is_file for source in sources)):
        raise UsageError("--output-dir takes catalogues on disk, and no -o")
    if output_dir is None and len(sources) > 1:
        raise UsageError("give -o for one catalogue, or --output-dir for one or more")
    if format and output is None and output_dir is None:
        raise UsageError("format goes with output or output_dir")
    if not 0 <= shard[0] < shard[1]:
        raise UsageError(f"--shard {shard[0]}/{shard[1]}: I counts from 0, and must be below N")

    format_name = select_format(Path(output or ""), format)
    catalog_paths = [source.path for source in sources if source.is_file]
    input_paths = catalog_paths + ([Path(model)] if isinstance(model, str | PathLike) else [])
    output_paths = [] if output is None else [Path(output)]
    if output_dir is not None:
        shard_suffix = f".{shard[0]}-of-{shard[1]}" if len(sources) == 1 and shard[1] > 1 else ""
        output_paths = build_output_paths(catalog_paths, Path(output_dir), f"{shard_suffix}.{format or 'fits'}")
    _check_not_inputs(output_paths, input_paths, format_name)
    if output is not None:
        check_writable(Path(output), input_paths)
    outputs = [Output(path, overwrite, tuple(command)) for path in output_paths]

    loaded_model, model_digest, model_reference = _load_model(model, output_dir is not None)
    keep, subclass = ((values,) if isinstance(values, str) else tuple(values) for values in (keep, subclass))
    predictor = create_predictor(loaded_model, layout or Layout(), subclasses=subclass)
    alpha = parse_class_priors(prior, loaded_model.class_names, "--prior") if prior else None
    settings = RunSettings(predictor, model_digest, model_reference, format_name, keep, subclass, alpha, refit_alpha)
    if len(sources) == 1:
        settings = replace(settings, row_shard=shard)
    if output_dir is None:
        return _classify_one(settings, sources[0], outputs[0] if outputs else None, execution)
    jobs = list(map(TileJob, catalog_paths, outputs, strict=True))
    return _classify_many(settings, jobs if len(jobs) == 1 else jobs[shard[0] :: shard[1]], execution)
