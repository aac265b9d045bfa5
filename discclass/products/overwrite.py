"""Which existing files a product may replace without --overwrite: only an unedited product of its own kind."""

import csv
import itertools
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import numpy as np

from discclass.errors import DiscclassError
from discclass.io.table import translate_read_errors
from discclass.io.writers.atomic import check_output, has_content, read_file_ends
from discclass.io.writers.checksum import MARKER
from discclass.io.writers.formats import META_KEY
from discclass.products.container import NotAProductError, Product
from discclass.products.result_file import Provenance, ResultFile, open_result

FITS_KIND = re.compile(rb"SIMPLE  =.{0,2800}?CREATOR = 'discclass .{59}PRODUCT = '(\w+)", re.DOTALL)
BINARY_SIGNATURES = (b"SIMPLE", b"PAR1", b"\x89HDF", b"\0")
# One of these survives near an end of a damaged result.
RESULT_SIGNATURES = (b"PRODUCT = 'result", b'"input_rows":', MARKER)
SEARCHED_BYTES = 2**16
FOREIGN = "exists and discclass did not make it"
EDITED = "was changed after discclass wrote it"


def refuse_replacement(path: Path, reason: str) -> NoReturn:
    raise DiscclassError(f"{path} {reason}; give --overwrite to replace it")


def compute_shard_range(row_count: int, shard: tuple[int, int]) -> range:
    """Return the rows of shard I of N."""
    index, count = shard
    return range(row_count * index // count, row_count * (index + 1) // count)


def _check_same_kind(path: Path, head: bytes, kind: str) -> None:
    if (match := FITS_KIND.match(head)) and match[1].decode() != kind:
        refuse_replacement(path, f"is a {match[1].decode()}, not a {kind}")


def check_product_output(path: Path, inputs: Iterable[Path], overwrite: bool, kind: str) -> None:
    """Check, before the work, that a product of this `kind`, "library" or "model", may be written to `path`."""
    check_output(path, inputs, overwrite)
    if overwrite or not has_content(path):
        return
    head, _ = read_file_ends(path, SEARCHED_BYTES)
    if not FITS_KIND.match(head):
        refuse_replacement(path, f"is not a discclass {kind}")
    _check_same_kind(path, head, kind)
    is_edited = False
    with suppress(DiscclassError):  # a damaged product may be made again
        is_edited = Product(path, kind).is_edited()
    if is_edited:
        refuse_replacement(path, EDITED)


def _check_same_rows(path: Path, rows: range, expected_rows: range) -> None:
    if rows and rows != expected_rows:
        refuse_replacement(path, f"holds input rows {rows[0]:,} to {rows[-1]:,}, which are not those of this run")


def _check_same_origin(
    path: Path, provenance: Provenance, rows: range, shard: tuple[int, int], input_id: str | None
) -> None:
    if "first_row" not in provenance.record and not provenance.input_id:
        refuse_replacement(path, "joins several results")
    if input_id is not None and provenance.input_id != input_id:
        refuse_replacement(path, "is the result of another input")
    _check_same_rows(path, rows, compute_shard_range(provenance.record["input_rows"], shard))


def _is_parquet_without_footer(path: Path, head: bytes) -> bool:
    if not head.startswith(b"PAR1"):
        return False
    from discclass.io.writers import parquet

    with suppress(OSError, *parquet.READ_ERRORS), path.open("rb") as file:
        parquet.read_layout(file)
        return False
    return True


def check_binary_result_output(path: Path, shard: tuple[int, int], input_id: str | None) -> ResultFile | None:
    """Raise DiscclassError unless the file at `path` is an earlier result of this shard, or a damaged result.

    Args:
        input_id: Under --output-dir, the `Provenance.input_id` that the earlier result must have.

    Returns:
        The earlier result, if it can be opened.
    """
    with translate_read_errors(path):
        head, tail = read_file_ends(path, SEARCHED_BYTES)
    _check_same_kind(path, head, "result")
    if not head.startswith(BINARY_SIGNATURES):
        refuse_replacement(path, FOREIGN)
    try:
        result = open_result(path)
        is_edited = result.is_edited()
    except DiscclassError as error:
        is_readable = isinstance(error, NotAProductError)
        has_signature = any(signature in head or signature in tail for signature in RESULT_SIGNATURES)
        # Nothing identifies a Parquet file whose footer is lost, but at a tile's output path it is that tile's.
        if is_readable or not (has_signature or (input_id is not None and _is_parquet_without_footer(path, head))):
            refuse_replacement(path, FOREIGN)
        return None
    if is_edited:
        refuse_replacement(path, EDITED)
    first_row = _read_first_row(result)
    _check_same_origin(path, result.provenance, range(first_row, first_row + result.table.length), shard, input_id)
    return result


def _read_first_row(result: ResultFile) -> int:
    """Format 1 does not record it."""
    if "first_row" in result.record or not result.table.length:
        return result.record.get("first_row", 0)
    return int(result.table.read(["ROW"], 0, 1)["ROW"][0])


def _read_text_header(path: Path) -> tuple[list[str], list[str]]:
    """Return the comment lines of a text result and its column names, which are all quoted, unlike most programs'."""
    with path.open(encoding="utf-8", errors="replace", newline="") as file:
        comments = []
        for line in iter(lambda: file.readline(2**24), ""):
            if not line.startswith("#"):
                with suppress(csv.Error):
                    return comments, next(csv.reader(itertools.chain([line], file))) if line[0] == '"' else []
                break
            comments.append(line[2:])
    return comments, []


def _read_text_rows(path: Path, comment_count: int) -> range | None:
    """Return the values of ROW, or None if they are not consecutive."""
    import pyarrow as pa
    import pyarrow.csv

    options = (
        pyarrow.csv.ReadOptions(skip_rows=comment_count, use_threads=False, block_size=2**23),
        pyarrow.csv.ParseOptions(newlines_in_values=True),
        pyarrow.csv.ConvertOptions(include_columns=["ROW"], column_types={"ROW": pa.int64()}),
    )
    rows = range(0)
    with suppress(pa.ArrowException), path.open("rb") as file:
        for batch in pyarrow.csv.open_csv(file, *options):
            values = batch[0].to_numpy()
            start = rows.stop if rows or not len(values) else int(values[0])
            if not np.array_equal(values, np.arange(start, start + len(values))):
                return None
            rows = range(start - len(rows), start + len(values))
        return rows
    return None


def _read_ecsv_provenance(path: Path, comments: list[str]) -> tuple[Provenance, list[str], int]:
    import yaml

    with suppress(yaml.YAMLError, LookupError, TypeError):
        return Provenance.from_json(path, yaml.safe_load("".join(comments[2:]))["meta"][META_KEY])
    refuse_replacement(path, FOREIGN)


def check_text_result_output(
    path: Path, shard: tuple[int, int], input_id: str | None, rows: range, reproducible_names: Collection[str]
) -> None:
    """As `check_binary_result_output`, for ECSV and CSV.

    CSV records no provenance, so it must hold the same `rows` as this run, and only `reproducible_names` as columns.
    """
    with translate_read_errors(path):
        comments, names = _read_text_header(path)
        provenance, written_names, row_count = _read_ecsv_provenance(path, comments) if comments else (None, [], 0)
        if not provenance and not {"ROW", "CLASS", "LN_EVIDENCE"} <= set(names):
            refuse_replacement(path, FOREIGN)
        earlier_rows = _read_text_rows(path, len(comments)) if names[-1:] == ["FLAGS"] else None
    if earlier_rows is None or (provenance and (names, len(earlier_rows)) != (written_names, row_count)):
        refuse_replacement(path, EDITED)
    if provenance:
        _check_same_origin(path, provenance, earlier_rows, shard, input_id)
        return
    if other_names := [name for name in names if name not in reproducible_names]:
        refuse_replacement(path, f"has a column '{other_names[0]}' that this run does not write")
    _check_same_rows(path, earlier_rows, rows)
