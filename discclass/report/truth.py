"""The true classes of a result's rows: from a kept column, or from a catalogue matched by position or by key."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from discclass.catalog.quantities import Labels
from discclass.errors import DiscclassError, UsageError, format_list
from discclass.io.source import TableSource, open_table
from discclass.io.table import Column, MissingColumnError, Table, to_lowercase_text
from discclass.numerics import Array
from discclass.products.container import create_file_reference
from discclass.report.result_set import ResultPart, read_rows_at, split_into_chunks
from discclass.report.scores import NO_CLASS, ResultRows

MAX_COMPARED_COLUMNS = 12
MIN_DISTINCT_FRACTION = 0.9  # of rows, for shared columns to establish the row order

# From a range of a result's rows to their labels, which are empty where unknown.
LabelReader = Callable[[int, int], Array]


@dataclass(frozen=True)
class ClassGroups:
    """A partition of the model's classes. `--map point=star+qso` makes star and qso one class, named star+qso."""

    names: list[str]
    group_indices: Array  # (model classes,)
    renamed: dict[str, str]  # from a class or a --map target to the name of its group

    @classmethod
    def from_labels(cls, labels: Labels | None, class_names: list[str]) -> ClassGroups:
        renamed: dict[str, str] = {}
        for target in labels.parse_spellings().values() if labels else []:
            if "+" not in target or target in class_names:
                continue
            members = {name.strip() for name in target.split("+")}
            if unknown := sorted(members - set(class_names)):
                raise UsageError(f"--map {target}: '{unknown[0]}' is not a class ({format_list(class_names)})")
            renamed[target] = group = "+".join(name for name in class_names if name in members)
            for name in members:
                if renamed.setdefault(name, group) != group:
                    raise UsageError(f"--map puts {name} in both {renamed[name]} and {group}; groups must not overlap")
        group_of_class = [renamed.get(name, name) for name in class_names]
        names = list(dict.fromkeys(group_of_class))
        return cls(names, np.array([names.index(group) for group in group_of_class]), renamed)

    def merge_classes(self, rows: ResultRows) -> ResultRows:
        """Sum the posteriors within each group. A row that has a CLASS gets its most probable group."""
        if not self.renamed:
            return rows
        sums = [rows.posterior[:, self.group_indices == index].sum(1) for index in range(len(self.names))]
        posterior = np.minimum(sums, 1).T
        class_index = np.where(rows.class_index == NO_CLASS, NO_CLASS, posterior.argmax(1))
        return replace(rows, posterior=posterior, class_index=class_index)

    def rename_labels(self, labels: Array) -> Array:
        if not self.renamed:
            return labels
        distinct, indices = np.unique(labels, return_inverse=True)
        return np.array([self.renamed.get(name, name) for name in distinct.tolist()], str)[indices]


def _read_keys(table: Table, key: str, start: int, stop: int) -> Array:
    """As text, so that an integer key matches the same key read as a string."""
    field = table.get_field(key)
    return np.strings.encode(to_lowercase_text(field.extract(table.read([field.column.name], start, stop))))


def _read_labels(table: Table, labels: Labels, column: str, start: int, stop: int) -> Array:
    field = table.get_field(column)
    return labels.read(field, table.read([field.column.name], start, stop))


class _KeyIndex:
    """The labels of a catalogue, sorted by key. They are held in memory."""

    def __init__(self, table: Table, labels: Labels, key: str) -> None:
        self.key = key
        chunks = [*split_into_chunks(table.length)] or [(0, 0)]
        keys = np.concatenate([_read_keys(table, key, *chunk) for chunk in chunks])
        values = np.concatenate([_read_labels(table, labels, labels.column, *chunk) for chunk in chunks])
        is_usable = (keys != b"") & (values != "")
        keys, values = keys[is_usable], values[is_usable]
        self.keys, first_indices, inverse = np.unique(keys, return_index=True, return_inverse=True)
        self.labels = np.append(values[first_indices], "")  # the last is for a key that is absent
        if len(conflicts := keys[self.labels[inverse] != values]):
            raise DiscclassError(
                f"{table.path}: rows with {key} = {conflicts[0].decode()} have different values of {labels.column}; "
                "--key must name a unique identifier"
            )
        self.match_counts = np.zeros(len(self.keys), np.int32)

    def look_up_labels(self, keys: Array) -> Array:
        indices = np.searchsorted(self.keys, keys)
        is_found = indices < len(self.keys)
        is_found[is_found] = self.keys[indices[is_found]] == keys[is_found]
        np.add.at(self.match_counts, indices[is_found], 1)
        if len(repeated := keys[is_found][self.match_counts[indices[is_found]] > 1]):
            raise DiscclassError(
                f"several result rows have {self.key} = {repeated[0].decode()}; --key must name a unique identifier"
            )
        return self.labels[np.where(is_found, indices, -1)]


def _fill_missing(values: Array) -> Array:
    if values.dtype.kind == "S":
        return np.strings.strip(np.ma.filled(values, b""))
    return np.ma.filled(values, np.nan if values.dtype.kind == "f" else 0)


def _is_equal(left: Array, right: Array) -> bool:
    """Floats may differ by the rounding of a copy in single precision or in text. Identifiers may not."""
    if "f" in (left.dtype.kind, right.dtype.kind):
        left, right = _fill_missing(left.astype(float)), _fill_missing(right.astype(float))
        return bool(np.allclose(left, right, rtol=1e-6, atol=0, equal_nan=True))
    return np.array_equal(_fill_missing(left), _fill_missing(right))


def _find_shared_columns(part: ResultPart, catalog: Table, truth_column: str) -> tuple[Table, list[tuple[str, str]]]:
    """Return the table to compare `catalog` with, and the name in each of every column that they share."""
    original = part.open_input()
    reference = original or part.table
    names = {name: name for name in original.columns} if original else part.get_kept_columns()

    def find_pairs() -> Iterator[tuple[Column, Column]]:
        for input_name, name in names.items():
            if (column := catalog.find_column(input_name)) and column.name != truth_column:
                yield reference.columns[name], column

    pairs = [
        (reference_column.name, other.name)
        for reference_column, other in find_pairs()
        if (reference_column.is_text, reference_column.shape) == (other.is_text, other.shape)
        and {reference_column.dtype.kind, other.dtype.kind} <= {*"Sbiuf"}
    ]
    return reference, pairs[:MAX_COMPARED_COLUMNS]


def _check_row_order(part: ResultPart, catalog: Table, truth_column: str) -> None:
    """Raise DiscclassError unless columns shared with the classified catalogue show the rows to be in its order."""
    reference, pairs = _find_shared_columns(part, catalog, truth_column)
    remedy = "match the rows with --key COLUMN, or give --same-order if you know that they correspond"
    distinct_count = 0
    for start, stop in split_into_chunks(part.table.length) if pairs else []:
        input_rows = part.read_input_row_indices(start, stop)
        own_rows = np.arange(start, stop) if reference is part.table else input_rows
        reference_values = read_rows_at(reference, [name for name, _ in pairs], own_rows)
        other = read_rows_at(catalog, [name for _, name in pairs], input_rows)
        row_codes = np.zeros(stop - start, int)
        for own_name, name in pairs:
            values = _fill_missing(other[name])
            if not _is_equal(reference_values[own_name], other[name]):
                raise DiscclassError(
                    f"column {name} of {catalog.path} differs from the catalogue of {part.path}, so its rows may be "
                    f"in another order; {remedy}"
                )
            for element in values.reshape(len(values), -1).T[:MAX_COMPARED_COLUMNS]:
                codes = row_codes * len(element) + np.unique(element, return_inverse=True)[1]
                row_codes = np.unique(codes, return_inverse=True)[1]
        distinct_count += row_codes.max() + 1
    if distinct_count < MIN_DISTINCT_FRACTION * part.table.length:
        raise DiscclassError(
            f"{catalog.path} is not the file that {part.path} was made from, and no shared column confirms the order "
            f"of its rows; {remedy}"
        )


class TruthSource:
    """Where the true classes come from. The columns that `classify` computed are never used.

    Args:
        labels: The column of true classes and its --map.
        catalog: The table that has the column. By default, a kept column or else each result's recorded input.
        table_name: Selects a table of `catalog`.
        key: A column that identifies rows in both `catalog` and the results. Without it, rows match by position.
        same_order: Match by position even where the order cannot be confirmed.
    """

    def __init__(
        self, labels: Labels, catalog: TableSource | None, table_name: str | None, key: str | None, same_order: bool
    ) -> None:
        self.labels, self.catalog, self.same_order = labels, catalog, same_order
        self.table = open_table(catalog, table_name, lambda table: table.get_field(labels.column)) if catalog else None
        self.index = _KeyIndex(self.table, labels, key) if self.table and key else None

    def start_pass(self) -> None:
        if self.index:
            self.index.match_counts[:] = 0

    def check_alignment(self, part: ResultPart) -> None:
        """Raise DiscclassError if matching the catalogue to `part` by position could pair the wrong rows."""
        if not self.catalog or not self.table or self.index:
            return
        if not (recorded := part.record["input"]):
            raise DiscclassError(f"{part.path} joins the results of several catalogues; match its rows with --key")
        if self.table.length != part.record["input_rows"]:
            raise DiscclassError(
                f"{self.catalog} has {self.table.length:,} rows, but the catalogue of {part.path} has "
                f"{part.record['input_rows']:,}; match the rows with --key COLUMN"
            )
        identity = (create_file_reference(self.catalog)[1], self.table.number)
        is_input = self.catalog.is_file and identity == (recorded[1], part.record["table"])
        if not is_input and not self.same_order:
            _check_row_order(part, self.table, self.table.get_field(self.labels.column).column.name)

    def create_reader(self, part: ResultPart) -> LabelReader:
        labels, index = self.labels, self.index
        if self.table and not index:
            table, column = self.table, labels.column
        else:
            table, column = part.locate_input_column(index.key if index else labels.column)
        if not table:
            remedy = "" if index else ", or give --catalog"
            raise MissingColumnError(
                f"{part.path} has no kept column '{column}'; classify with --keep {column}{remedy}"
            )

        def read_range(start: int, stop: int) -> Array:
            if index:
                return _read_keys(table, column, start, stop)
            return _read_labels(table, labels, column, start, stop)

        def read_labels(start: int, stop: int) -> Array:
            rows = np.arange(start, stop) if table is part.table else part.read_input_row_indices(start, stop)
            values = read_range(int(rows.min()), int(rows.max()) + 1)[rows - rows.min()]
            return index.look_up_labels(values) if index else values

        return read_labels
