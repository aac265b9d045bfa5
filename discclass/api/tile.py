"""Classifying one input, chunk by chunk, into a result file or an astropy Table."""

import hashlib
import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from discclass import __version__
from discclass.api.predictors import NO_TEMPLATE, Predictor
from discclass.catalog.batches import Batch
from discclass.catalog.reader import CHUNK_VALUES, BatchReader
from discclass.errors import format_suggestions
from discclass.execution import Executor
from discclass.io.source import TableSource
from discclass.io.table import Column, MissingColumnError, Table, translate_read_errors
from discclass.io.writers.atomic import has_content
from discclass.io.writers.columns import Block, ColumnProfile, profile_columns
from discclass.io.writers.fits import encode_text_cells
from discclass.io.writers.formats import META_KEY, TEXT_FORMATS, create_writer
from discclass.numerics import Array
from discclass.photometry import Flag
from discclass.products.container import Output, Reference, create_file_reference
from discclass.products.model_file import TemplateModel
from discclass.products.overwrite import check_text_result_output, compute_shard_range
from discclass.products.result_file import Provenance, write_result
from discclass.records import get_class_indices

if TYPE_CHECKING:
    import astropy.table

# The rows of a chunk as the model takes them, and the columns that go into the result unchanged.
type Chunk = tuple[Batch[Any], dict[str, Array]]

# α is refitted on at most this many ranges of rows, spread evenly through the input.
REFIT_RANGE_COUNT = 64
REFIT_RANGE_ROWS = 1024
MIN_CHUNK_ROWS = 512
# Few workers share this many rows at once. Many each take this many, which is what --memory allows for.
MAX_CONCURRENT_ROWS, ROWS_PER_WORKER = 2**19, 2**15
MAX_CHUNK_BYTES = 2**23  # of result rows; about six copies of a chunk exist for each job
COLUMN_ATTRIBUTES: dict[str, dict[str, Any]] = {
    "TEMPLATE": {"null": NO_TEMPLATE},
    "CLASS_TEMPLATE": {"null": NO_TEMPLATE},
    "MEAN_MAG": {"unit": "mag"},
}


@dataclass(frozen=True)
class ClassificationCounts:
    """Totals over chunks or inputs.

    Attributes:
        row_count: All rows.
        unclassified_count: Rows that have data but no CLASS.
        classes: Rows of each class, shape (classes,).
        flags: Rows with each Flag, shape (flags,).
        value_kinds: Values of each kind in each band, shape (bands, kinds).
        is_dereddened: Whether any input was corrected for extinction.
        notes: Distinct sentences on how the inputs were read.
    """

    row_count: int
    unclassified_count: int
    classes: Array
    flags: Array
    value_kinds: Array
    is_dereddened: bool = False
    notes: tuple[str, ...] = ()

    def __add__(self, other: ClassificationCounts) -> ClassificationCounts:
        return ClassificationCounts(
            self.row_count + other.row_count,
            self.unclassified_count + other.unclassified_count,
            self.classes + other.classes,
            self.flags + other.flags,
            self.value_kinds + other.value_kinds,
            self.is_dereddened or other.is_dereddened,
            tuple(dict.fromkeys(self.notes + other.notes)),
        )


@dataclass(frozen=True)
class RunSettings:
    """What all the inputs of one run share. The attributes without a comment are arguments of `classify`."""

    predictor: Predictor
    model_digest: str  # of its content
    model_reference: Reference
    format_name: str = "fits"
    keep: tuple[str, ...] = ()
    subclasses: tuple[str, ...] = ()
    prior: Array | None = None
    refit_alpha: bool = False
    row_shard: tuple[int, int] = (0, 1)  # I of N, applied to the rows of each input

    def compute_fingerprint(self, source: TableSource) -> str:
        """Digest all that a result depends on. As in make, input files are known by their path, size and time."""
        if not source.is_file:
            return ""
        with translate_read_errors(source.path):
            states = [(str(path.resolve()), path.stat()) for path in source.list_files()]
        files = [[path, status.st_size, status.st_mtime_ns] for path, status in states]
        prior = None if self.prior is None else self.prior.tolist()
        options = [self.keep, self.subclasses, prior, self.refit_alpha, self.row_shard]
        facts = [__version__, self.model_digest, files, self.predictor.options.get_explicit_options(), options]
        return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:32]


def compute_input_id(source: TableSource) -> str:
    return hashlib.sha256(os.fsencode(source.path.resolve())).hexdigest()[:16] if source.is_file else ""


def _match_columns(table: Table, pattern: str) -> list[str]:
    """Return the columns that one value of --keep names: `all`, a name, or a pattern with the wildcards * and ?."""
    if pattern == "all":
        return list(table.columns)
    if not {"*", "?"} & set(pattern) or table.find_column(pattern):
        return [table.get_column(pattern).name]
    expression = re.compile(re.escape(pattern).replace(r"\*", ".*").replace(r"\?", "."), re.IGNORECASE | re.DOTALL)
    if names := [name for name in table.columns if expression.fullmatch(name)]:
        return names
    suggestions = format_suggestions(pattern, table.columns)
    raise MissingColumnError(f"{table.path} has no column that matches '{pattern}' ({suggestions})")


def _name_kept_columns(input_names: Sequence[str], computed_names: Sequence[str]) -> dict[str, str]:
    """Return each input column's name in the result, where names must differ in more than letter case."""
    used_names, upper_input_names = set(map(str.upper, computed_names)), set(map(str.upper, input_names))
    output_names = {}
    for name in dict.fromkeys(input_names):
        output_name = name
        while output_name.upper() in used_names or (output_name != name and output_name in upper_input_names):
            output_name = f"INPUT_{output_name.upper()}"
        used_names.add(output_name.upper())
        output_names[name] = output_name
    return output_names


def _read_chunk(reader: BatchReader[Any], kept: dict[str, ColumnProfile], start: int, stop: int) -> Chunk:
    batch, block = reader.read_rows(start, stop, list(kept))
    copied = {profile.column.name: profile.convert_values(block[name]) for name, profile in kept.items()}
    return batch, copied | {"ROW": np.arange(start, stop)}


def _compute_ln_likelihood(predictor: Predictor, chunk: Chunk) -> Array:
    batch, _ = chunk
    return predictor.compute_ln_likelihood(batch.rows)[batch.usable_count > 0]


def _classify_chunk(
    predictor: Predictor, alpha: Array, encode: Callable[[Block], Any], chunk: Chunk
) -> tuple[Any, ClassificationCounts]:
    (batch, copied), class_names = chunk, predictor.model.class_names
    columns = predictor.compute_columns(batch, alpha)
    # CLASS has FITS escapes, so recover the indices and encode the names as UTF-8. Index −1 selects the empty name.
    class_indices = get_class_indices(
        columns["CLASS"], encode_text_cells(class_names).tolist(), len(batch.usable_count)
    )
    columns["CLASS"] = np.strings.encode([*class_names, ""])[class_indices]
    for name in columns.keys() & COLUMN_ATTRIBUTES:
        if (null := COLUMN_ATTRIBUTES[name].get("null")) is not None:
            columns[name] = np.ma.masked_equal(columns[name], null)
    counts = ClassificationCounts(
        len(batch.usable_count),
        int(np.count_nonzero((class_indices < 0) & (batch.usable_count > 0))),
        np.bincount(class_indices[class_indices >= 0], minlength=len(class_names)),
        np.array([np.count_nonzero(columns["FLAGS"] & flag.value) for flag in Flag]),
        batch.kind_counts,
    )
    return encode(copied | columns), counts


class Tile:
    """One input that is open for classification.

    Attributes:
        rows: The rows to classify.
        counts: The totals over the chunks that have been classified.
    """

    def __init__(self, settings: RunSettings, source: TableSource, executor: Executor) -> None:
        self._settings, self._source, self._executor = settings, source, executor
        self._fingerprint, predictor = settings.compute_fingerprint(source), settings.predictor
        self._table, layout = predictor.open(source)
        self._reader = BatchReader.from_table(source, self._table, layout)
        self.rows = compute_shard_range(self._table.length, settings.row_shard)
        # Classifying no rows gives the result's columns and their types.
        empty_chunk = _read_chunk(self._reader, {}, 0, 0)
        self._computed_columns, counts = _classify_chunk(predictor, predictor.model.alpha, dict, empty_chunk)
        self.counts = replace(counts, is_dereddened=layout.dereddened, notes=tuple(layout.notes))
        kept_names = [name for pattern in settings.keep for name in _match_columns(self._table, pattern)]
        key_names = layout.survey.find_key_columns(self._table) if layout.survey else []
        kept_names += [self._table.get_column(name).name for name in key_names]
        self._output_names = _name_kept_columns(kept_names, list(self._computed_columns))

    def _profile_columns(self) -> tuple[dict[str, ColumnProfile], list[ColumnProfile]]:
        """Return the kept columns by their input names, and all the result's columns in order."""
        kept = profile_columns(self._table, self._output_names, self.rows.start, self.rows.stop)
        computed = {
            name: ColumnProfile(Column(name, values.dtype, values.shape[1:], **COLUMN_ATTRIBUTES.get(name, {})))
            for name, values in self._computed_columns.items()
        }
        computed["CLASS"].update(np.strings.encode(self._settings.predictor.model.class_names))
        return kept, [*kept.values(), *computed.values()]

    def _map_chunks[Result](
        self, function: Callable[[Chunk], Result], kept: dict[str, ColumnProfile], ranges: Iterator[tuple[int, int]]
    ) -> Iterator[Result]:
        reader = self._reader
        if self._executor.remote:
            if not (self._source.is_file and self._table.is_cheap_to_open):
                # Each task would receive the whole table, or parse the whole file.
                return self._executor.map_chunks(function, (_read_chunk(reader, kept, *rows) for rows in ranges))
            reader = reader.make_path_absolute()
        return self._executor.compute_chunks(function, (partial(_read_chunk, reader, kept, *rows) for rows in ranges))

    def _choose_alpha(self) -> Array:
        """Refitting samples the whole input, so that every shard gets the same priors."""
        predictor, prior, length = self._settings.predictor, self._settings.prior, self._table.length
        alpha = predictor.model.alpha if prior is None else prior
        if not self._settings.refit_alpha or not length:
            return alpha
        stride = max(REFIT_RANGE_ROWS, -(-length // REFIT_RANGE_COUNT))
        ranges = ((start, min(start + REFIT_RANGE_ROWS, length)) for start in range(0, length, stride))
        ln_likelihoods = self._map_chunks(partial(_compute_ln_likelihood, predictor), {}, ranges)
        return predictor.refit_alpha(np.concatenate(list(ln_likelihoods)), alpha, prior is not None)

    def _build_provenance(self) -> Provenance:
        settings, model = self._settings, self._settings.predictor.model
        record = {
            "input": create_file_reference(self._source),
            "table": self._table.number,
            "input_rows": self._table.length,
            "first_row": self.rows.start,
            "model": settings.model_reference,
            "options": settings.predictor.options.get_explicit_options(),
            "subclasses": list(settings.subclasses),
            "kept": list(self._output_names.values()),
        }
        classes = {"CLASS": np.array(model.class_names), "ALPHA": self._choose_alpha(), "ALPHA_FIT": model.alpha}
        provenance = Provenance(record, classes, self._fingerprint, compute_input_id(self._source))
        if isinstance(model, TemplateModel):
            return replace(provenance, flux_unit=model.library.unit, templates=model.get_relevance_columns())
        return provenance

    def _classify_chunks(
        self,
        kept: dict[str, ColumnProfile],
        provenance: Provenance,
        encode: Callable[[Block], Any],
        advance: Callable[[int], object],
    ) -> Iterator[Any]:
        predictor = self._settings.predictor
        row_bytes = sum(profile.row_bytes for profile in kept.values()) + 8 * len(self._computed_columns)
        max_rows = max(1, min(self._reader.chunk_rows, CHUNK_VALUES // predictor.width, MAX_CHUNK_BYTES // row_bytes))
        max_rows = min(max_rows, max(MAX_CONCURRENT_ROWS // self._executor.count, ROWS_PER_WORKER))
        # Each chunk has a fixed cost, so give every worker as few as it can have, all of one size.
        chunk_count = self._executor.count * max(1, -(-len(self.rows) // (max_rows * self._executor.count)))
        chunk_rows = max(min(MIN_CHUNK_ROWS, max_rows), -(-len(self.rows) // chunk_count))
        ranges = self._reader.iter_ranges(self.rows.start, self.rows.stop, chunk_rows)
        function = partial(_classify_chunk, predictor, provenance.classes["ALPHA"], encode)
        for encoded, counts in self._map_chunks(function, kept, ranges):
            self.counts += counts
            advance(counts.row_count)
            yield encoded

    def write_file(self, output: Output, advance: Callable[[int], object], input_id: str | None = None) -> None:
        """Classify into `output`. An existing text result is checked here, and a binary one by the caller.

        Args:
            advance: Called with the number of rows of each chunk that is finished.
            input_id: See `check_binary_result_output`.
        """
        settings = self._settings
        if settings.format_name in TEXT_FORMATS and not output.overwrite and has_content(output.path):
            input_names = _name_kept_columns(list(self._table.columns), list(self._computed_columns))
            names = {*input_names.values(), *self._output_names.values(), *self._computed_columns}
            check_text_result_output(output.path, settings.row_shard, input_id, self.rows, names)
        kept, profiles = self._profile_columns()
        writer, provenance = create_writer(settings.format_name, profiles), self._build_provenance()
        chunks = self._classify_chunks(kept, provenance, writer.encode_chunk, advance)
        write_result(output, writer, chunks, len(self.rows), provenance)

    def build_table(self, advance: Callable[[int], object]) -> astropy.table.Table:
        """Classify into a table in memory."""
        from discclass.io.writers.memory import build_astropy_table

        (kept, profiles), provenance = self._profile_columns(), self._build_provenance()
        meta = {META_KEY: provenance.to_json([profile.column.name for profile in profiles], len(self.rows))}
        return build_astropy_table(profiles, self._classify_chunks(kept, provenance, dict, advance), meta)
