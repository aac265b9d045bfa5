"""One or many results, read in chunks as if they were one table."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from discclass.errors import DiscclassError, UsageError, format_list
from discclass.io.source import TableSource, open_table
from discclass.io.table import Table
from discclass.io.writers.fits import encode_text_cells, to_column_name
from discclass.io.writers.formats import META_KEY
from discclass.numerics import Array
from discclass.products.container import get_product_kind, resolve_file_reference
from discclass.products.result_file import open_result
from discclass.records import get_class_indices
from discclass.report.scores import ResultRows

CHUNK_ROWS = 2**17
JOINED_FILES_KEY = "joined_files"  # in the record of a table that `inspect -o` wrote
RESULT_SUFFIXES = (".fits", ".fit", ".parquet", ".pq", ".h5", ".hdf5")


def split_into_chunks(row_count: int) -> Iterator[tuple[int, int]]:
    return ((start, min(start + CHUNK_ROWS, row_count)) for start in range(0, row_count, CHUNK_ROWS))


def read_rows_at(table: Table, names: list[str], row_indices: Array) -> dict[str, Array]:
    """Read the given rows, through the one range that spans them."""
    first = int(row_indices.min())
    block = table.read(names, first, int(row_indices.max()) + 1)
    return {name: block[name][row_indices - first] for name in names}


def find_class_indices(cells: Array, class_names: list[str]) -> Array:
    """Return the index in `class_names` of each cell of a CLASS column, or -1 where it is empty."""
    # FITS holds a non-ASCII class name as backslash escapes, and the other formats as UTF-8.
    spellings: tuple[Any, ...] = (encode_text_cells(class_names).tolist(), [name.encode() for name in class_names])
    return np.maximum(*(get_class_indices(np.ma.filled(cells, b""), names, len(cells)) for names in spellings))


@dataclass(frozen=True)
class ResultPart:
    """One result, from a file or from memory. The attributes are those of ResultFile and its Provenance."""

    path: Path
    table: Table
    record: dict[str, Any]
    classes: dict[str, Array]
    flux_unit: str | None

    @property
    def is_template_result(self) -> bool:
        return self.flux_unit is not None

    @property
    def class_names(self) -> list[str]:
        return self.classes["CLASS"].tolist()

    def get_kept_columns(self) -> dict[str, str]:
        """Return the name in the result of each kept column, by its lower-case name in the input.

        Columns that the user has appended, after FLAGS, count as kept.
        """
        names = list(self.table.columns)
        appended = [name for name in names[names.index("FLAGS") + 1 :] if name != "CLASS"] if "FLAGS" in names else []
        kept = [name for name in self.record["kept"] if name in self.table.columns] + appended
        renamed = {name.removeprefix("INPUT_").lower(): name for name in kept if name.startswith("INPUT_")}
        return {name.lower(): name for name in kept} | renamed

    def open_input(self) -> Table | None:
        """Open the catalogue that was classified, unless it has moved or changed, or was not a file."""
        path = resolve_file_reference(self.record["input"]) if self.record.get("input") else None
        return open_table(path, str(self.record["table"])) if path else None

    def locate_input_column(self, name: str) -> tuple[Table | None, str]:
        """Return the table that has input column `name`, this result if it was kept, and its name there."""
        kept_name = self.get_kept_columns().get(name.lower())
        return (self.table, kept_name) if kept_name else (self.open_input(), name)

    def read_input_row_indices(self, start: int, stop: int) -> Array:
        return np.asarray(self.table.read(["ROW"], start, stop)["ROW"])

    def read_rows(self, start: int, stop: int, class_names: list[str]) -> ResultRows:
        """Read a range of rows, with the classes in the order of `class_names`."""
        probability_columns = [f"P_{to_column_name(name).upper()}" for name in class_names]
        required = [self.table.get_column(name).name for name in ("CLASS", "FLAGS", *probability_columns)]
        has_magnitude = self.is_template_result and "MEAN_MAG" in self.table.columns
        block = self.table.read(required + ["MEAN_MAG"] * has_magnitude, start, stop)
        posterior = np.array([np.ma.filled(block[name], np.nan) for name in required[2:]], float).T
        if not ((posterior >= 0) & (posterior <= 1)).all():
            raise DiscclassError(f"{self.path} has probabilities outside 0 to 1; classify again")
        class_index = find_class_indices(block[required[0]], class_names)
        magnitude = np.ma.filled(block["MEAN_MAG"], np.nan) if has_magnitude else np.full(len(posterior), np.nan)
        return ResultRows(posterior, class_index, magnitude, np.asarray(block[required[1]]))


def open_part(source: TableSource, verify: bool = False) -> ResultPart:
    # A new TableSource for each use closes the file when the part is released.
    result = open_result(source.path if source.is_file else source)
    if verify:
        result.verify_checksum()
    return ResultPart(result.path, result.table, result.record, result.classes, result.provenance.flux_unit)


def is_result(source: TableSource) -> bool:
    if not source.is_file:
        return isinstance(source.tables[0].metadata.get(META_KEY), str)
    return not source.path.is_dir() and get_product_kind(source.path) == "result"


def _list_table_files(directory: Path) -> list[Path]:
    """Return the binary tables in `directory` and below, in order of name, without hidden files."""
    paths = []
    for parent, subdirectories, names in directory.walk():
        subdirectories[:] = [name for name in subdirectories if not name.startswith(".")]
        paths += [parent / name for name in names if name.lower().endswith(RESULT_SUFFIXES) and name[0] != "."]
    return sorted(paths)


def find_results(sources: Sequence[TableSource]) -> tuple[list[TableSource], list[Path]]:
    """Replace each directory that holds results by those results.

    Returns:
        The sources, and the tables in those directories that discclass did not write.
    """
    results, skipped = [], []
    for source in sources:
        paths = _list_table_files(source.path) if source.is_file and source.path.is_dir() else []
        kinds = {path: get_product_kind(path) for path in paths}
        result_paths = [path for path, kind in kinds.items() if kind == "result"]
        # A joined table repeats the rows of the results beside it.
        unjoined_paths = [path for path in result_paths if JOINED_FILES_KEY not in open_result(path).record]
        results += [TableSource(path) for path in unjoined_paths or result_paths] or [source]
        skipped += [path for path, kind in kinds.items() if kind is None]
    return results, skipped


class ResultSet:
    """Results with the same classes. Their checksums are verified here, and one file is open at a time.

    Attributes:
        sources: The results, in the order in which they are read.
        first: The first of them, whose classes set the order.
        row_counts: Of each result.
        alpha, alpha_fit: The (classes,) priors used and the model's, averaged over the rows.
        diagnoses: Reasons to doubt that the results belong together.
    """

    def __init__(self, sources: Sequence[TableSource], skipped: Sequence[Path] = ()) -> None:
        path_counts = Counter(source.path.resolve() for source in sources if source.is_file)
        if repeated := [path for path, count in path_counts.items() if count > 1]:
            raise UsageError(f"{repeated[0]} is named more than once, so its rows would be counted twice")
        self.sources, self.first = list(sources), open_part(sources[0])
        self.class_names = self.first.class_names
        self.row_counts: list[int] = []
        priors, models, excess_rows = [], set(), {}
        for source in sources:
            part = open_part(source, verify=True)
            if set(part.class_names) != set(self.class_names):
                raise DiscclassError(
                    f"{part.path} has the classes {format_list(part.class_names)}, and {self.first.path} has "
                    f"{format_list(self.class_names)}; inspect them separately"
                )
            order = [part.class_names.index(name) for name in self.class_names]
            priors.append([part.classes["ALPHA"][order], part.classes["ALPHA_FIT"][order]])
            self.row_counts.append(part.table.length)
            if model := part.record.get("model"):
                models.add(model[1])
            if (catalog := part.record.get("input")) and catalog[1]:
                key = (*catalog, part.record["table"])
                excess_rows[key] = excess_rows.get(key, -part.record["input_rows"]) + part.table.length
        weights = self.row_counts if len(sources) > 1 and any(self.row_counts) else None
        self.alpha, self.alpha_fit = np.average(priors, 0, weights)
        self.diagnoses = [f"These results come from {len(models)} different models."] * (len(models) > 1)
        if overlapping := [key[0] for key, excess in excess_rows.items() if excess > 0]:
            self.diagnoses.append(f"Rows of {format_list(overlapping, 3)} are in several results, and count in each.")
        if skipped:
            self.diagnoses.append(f"Not results, so left out: {format_list(map(str, skipped), 3)}.")

    def __iter__(self) -> Iterator[ResultPart]:
        yield self.first
        yield from map(open_part, self.sources[1:])
