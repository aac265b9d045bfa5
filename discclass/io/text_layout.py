"""Finding the separator, the header and the first row of a delimited text table, from its first lines."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from discclass.errors import DiscclassError
from discclass.io.table import EMPTY_CELLS

WHITESPACE = " "  # as a separator: any run of spaces and tabs
SEPARATORS = ("\t", ";", "|", ",", WHITESPACE)  # in order of preference
QUOTED_CELL = r'"(?:[^"]|"")*+"'
# With a decimal comma too, so that such a file is split correctly and then refused for that cause.
NUMBER = re.compile(
    r"[-+−]?(?:(?:\d+(?:[.,]\d+)?\.?|\.\d+)(?:[ed][-+]?\d+|[-+]\d{3})?|nan|inf|infinity)", re.IGNORECASE
)
MAX_SAMPLE_ROW_COUNT = 200
MAX_SAMPLE_CELL_COUNT = 5000
MIN_AGREEING_FRACTION = 0.8


@dataclass(frozen=True)
class TextLayout:
    """How to parse the rows of a delimited text table.

    Attributes:
        names: One for each column; empty where the header has none.
        units: One for each column, from a row of units below the names.
        first_row_index: The number of lines above the rows.
        header: The line of names, which is skipped where concatenated files repeat it.
        comments: The comment and title lines above the rows.
        quoted_indices: The columns whose cells are quoted although numbers are not, which marks them as text.
        is_ecsv: Whether a row that is split by whitespace may start with `#`, which astropy writes without quotes.
    """

    separator: str
    names: Sequence[str]
    units: Sequence[str]
    first_row_index: int
    header: str = ""
    comments: Sequence[str] = ()
    quoted_indices: frozenset[int] = frozenset()
    is_ecsv: bool = False


def split_raw_cells(line: str, separator: str) -> list[str]:
    """Return the cells of a line with their quotes."""
    if separator == WHITESPACE:
        return re.findall(rf"{QUOTED_CELL}(?!\S)|\S+", line)
    escaped = re.escape(separator)
    cells = re.findall(rf"( *{QUOTED_CELL} *|[^{escaped}]*){escaped}", line + separator)
    return [cell.strip() for cell in cells]


def _is_quoted(cell: str) -> bool:
    return len(cell) > 1 and cell[0] == cell[-1] == '"'


def split_cells(line: str, separator: str) -> list[str]:
    cells = split_raw_cells(line, separator)
    return [cell[1:-1].replace('""', '"').strip() if _is_quoted(cell) else cell for cell in cells]


def _is_comment(line: str) -> bool:
    return line.lstrip().startswith("#")


def _strip_comment_sign(line: str) -> str:
    return line.lstrip().lstrip("#") if _is_comment(line) else line


def _count_numbers(cells: Sequence[str]) -> int:
    return sum(NUMBER.fullmatch(cell) is not None for cell in cells)


def _is_word(cell: str) -> bool:
    return cell not in EMPTY_CELLS and not NUMBER.fullmatch(cell)


def _is_rule(cells: Sequence[str]) -> bool:
    """Return whether a line underlines the header. Cells of `--` alone are missing values."""
    return all(re.fullmatch(r"[-=:+]*", cell) for cell in cells) and any(len(cell) > 2 for cell in cells)


def _is_unit_row(cells: Sequence[str]) -> bool:
    from discclass.units import parse_unit

    words = [word for cell in cells if (word := cell.strip("[]()-"))]
    if not words or _count_numbers(words):
        return False
    is_bracketed = all(cell[0] + cell[-1] in ("[]", "()") for cell in cells if cell.strip("-"))
    return is_bracketed or 2 * sum(parse_unit(word) is not None for word in words) > len(words)


def _select_separator(lines: Sequence[str]) -> tuple[str, int]:
    """Return the separator that splits the lines most evenly and into most numbers, and the number of columns."""
    body = [line for line in lines if line.strip() and not _is_comment(line)]
    sample = [line for line in body if re.search(r"\d", line)] or body[-1:] or [_strip_comment_sign(lines[-1])]
    top_lines = [_strip_comment_sign(line) for line in lines[: lines.index(body[0]) + 4]] if body else []
    scores = {}
    for separator in SEPARATORS:
        rows = [split_cells(line, separator) for line in sample]
        # On a tie the last lines decide, since the first may be titles.
        [(width, row_count)] = Counter(map(len, reversed(rows))).most_common(1)
        number_count = sum(map(_count_numbers, rows))
        top_rows = (split_cells(line, separator) for line in top_lines)
        # A header may lack the name of a first column of row labels.
        header_widths = (width, width - 1) if width > 2 and separator != WHITESPACE else (width,)
        scores[separator, width] = (
            width > 1 and number_count > 0,
            width > 1 and row_count >= min(MIN_AGREEING_FRACTION * len(rows), len(rows) - 2),
            width > 1
            and any(len(cells) in header_widths and 2 * _count_numbers(cells) < width - 1 for cells in top_rows),
            # Text cells often contain spaces, and seldom the other separators.
            number_count * (0.6 if separator == WHITESPACE else 1),
        )
    return max(scores, key=scores.__getitem__)


class _Sample:
    """The first lines of a file, split into cells. A comment is split without its `#`."""

    def __init__(self, path: Path, lines: Sequence[str]) -> None:
        self.path, self.lines = path, lines
        self.separator, self.width = _select_separator(lines)
        self.cells = [split_cells(_strip_comment_sign(line), self.separator) for line in lines]
        self.body = [index for index, line in enumerate(lines) if line.strip() and not _is_comment(line)]
        full_rows = [self.cells[index] for index in self.body if len(self.cells[index]) == self.width]
        rows = [cells for cells in full_rows if _count_numbers(cells)]
        # The first of them may be a header with numbers among its names.
        self.rows = rows[1:] or rows
        self.numeric_indices = [
            index
            for index, column in enumerate(zip(*self.rows, strict=True))
            if _count_numbers(column) > 2 * sum(map(_is_word, column))
        ]

    def is_header(self, cells: Sequence[str]) -> bool:
        """Return whether a line has names above the columns of numbers."""
        if len(cells) != self.width or 2 * sum(map(bool, cells)) < self.width or _is_rule(cells):
            return False
        # pandas names columns 0, 1, 2 by default, after an empty name for the index.
        labels = cells[1:] if cells[0] == "" else cells
        if len(labels) > 2 and list(labels) == [str(number) for number in range(len(labels))]:
            return True
        if not self.numeric_indices:
            return not _count_numbers(cells)
        # A word that recurs in its column marks a missing value.
        word_count = sum(
            _is_word(cells[index]) and all(row is cells or row[index] != cells[index] for row in self.rows)
            for index in self.numeric_indices
        )
        number_count = _count_numbers([cells[index] for index in self.numeric_indices])
        return word_count > 0 and (word_count >= number_count or not _count_numbers(cells[:1]))

    def find_first_numeric_row(self) -> int:
        """Return the index of the first line that is certainly data."""
        for index in self.body:
            cells = self.cells[index]
            if len(cells) == self.width:
                if _count_numbers([cells[column] for column in self.numeric_indices]) and not self.is_header(cells):
                    return index
            elif _count_numbers(cells) > max(1, len(cells) / 2, self.width / 3):
                return index  # a row with the wrong number of cells, which the parser reports
        return len(self.lines)

    def find_first_headerless_row(self, first_numeric_row: int) -> int:
        """Return the index of the first row. Rows above `first_numeric_row` have no number, or start with `#`."""
        index = first_numeric_row
        while index and self.separator != WHITESPACE and len(cells := self.cells[index - 1]) == self.width:
            if any(_is_word(cells[column]) for column in self.numeric_indices):
                break
            index -= 1
        return index

    def find_header(self, stop: int) -> tuple[int, list[str]] | None:
        """Return the index and the names of the header among the lines above `stop`."""
        candidates: list[int] = []
        for index, cells in enumerate(self.cells[:stop]):
            if self.is_header(cells) and not (index - 1 in candidates and _is_unit_row(cells)):
                candidates.append(index)
        # A line that is mostly numbers is a header only if there is no other.
        candidates = [
            index for index in candidates if 2 * _count_numbers(self.cells[index]) <= self.width
        ] or candidates
        if plain := [index for index in candidates if not _is_comment(self.lines[index])]:
            # Titles and group names stand above the column names, and have no more distinct words.
            index = max(reversed(plain), key=lambda index: len(set(filter(_is_word, self.cells[index]))))
            index = index if self.numeric_indices else plain[0]
            return index, self.cells[index]
        if self.separator != WHITESPACE or not candidates:
            for index in reversed(range(stop)):
                # Prose can have any number of cells, so two of these signs of a header are required.
                conditions = (self.separator != WHITESPACE, index == stop - 1, not _is_comment(self.lines[index]))
                if sum(conditions) >= 2 and (names := self._align_header(self.cells[index])):
                    return index, names
        # Prose may have as many words as there are columns.
        index = min(candidates, key=lambda index: bool(re.search(r"[:=,]( |$)|\.$", self.lines[index])), default=None)
        return None if index is None else (index, self.cells[index])

    def _align_header(self, cells: list[str]) -> list[str] | None:
        """Return the names of a header that has one cell too few or too many, or None if `cells` is no such header."""
        if len(cells) == self.width + 1 and not (cells[0] and cells[-1]):
            # A separator ends the header, or follows its `#`.
            names = cells[:-1] if cells[0] else cells[1:]
            return names if self.is_header(names) else None
        if len(cells) != self.width - 1 or self.width < 3 or not self.is_header(["", *cells]):
            return None
        first_cells = [row[0] for row in self.rows]
        if not any(row[-1] for row in self.rows):
            # A separator ends each row, unless a pandas index starts it and the last column is merely empty.
            if first_cells == [str(number) for number in range(1, len(first_cells) + 1)]:
                raise DiscclassError(
                    f"{self.path}: the header has {len(cells)} names, and the rows have {self.width} cells; "
                    "name the first column, or remove the separator that ends each row"
                )
            return [*cells, ""]
        # R and pandas may write row labels, which are unique, without a name.
        are_labels = len(set(first_cells)) == len(first_cells) and not any(
            "." in cell and NUMBER.fullmatch(cell) for cell in first_cells
        )
        return ["", *cells] if are_labels else None

    def find_units(self, header_index: int, stop: int) -> tuple[list[str], int]:
        """Return the units below the header, and the index of the first line after them and any rule of dashes."""
        units, index = [""] * self.width, header_index + 1
        below = self.cells[index : min(index + 2, stop)]
        is_underlined = len(below) == 2 and _is_rule(below[1])
        cells = below[0] if below and not _is_rule(below[0]) else []
        if len(cells) == self.width and (is_underlined or (self.is_header(cells) and _is_unit_row(cells))):
            units, index = [_strip_brackets(cell) for cell in cells], index + 1
        return units, index + (index < stop and _is_rule(self.cells[index]))

    def find_quoted_columns(self, start: int) -> frozenset[int]:
        rows = [split_raw_cells(self.lines[index], self.separator) for index in self.body if index >= start]
        rows = [cells for cells in rows if len(cells) == self.width]
        if not any(cell.lower() != "nan" and NUMBER.fullmatch(cell) for cells in rows for cell in cells):
            return frozenset()
        return frozenset(
            index
            for cells in rows
            for index, cell in enumerate(cells)
            if _is_quoted(cell) and NUMBER.fullmatch(cell[1:-1])
        )


def _strip_brackets(unit: str) -> str:
    return unit[1:-1] if unit[:1] + unit[-1:] in ("[]", "()") else unit.strip("-")


def _limit_sample(lines: Sequence[str]) -> Sequence[str]:
    """Return the comments and enough rows to decide the layout."""
    row_count = cell_count = 0
    for index, line in enumerate(lines):
        if line.strip() and not _is_comment(line):
            row_count, cell_count = row_count + 1, cell_count + len(re.findall(r"[\s,;|]+", line))
            if row_count >= MAX_SAMPLE_ROW_COUNT or (row_count >= 20 and cell_count > MAX_SAMPLE_CELL_COUNT):
                return lines[: index + 1]
    return lines


def detect_layout(path: Path, lines: Sequence[str]) -> TextLayout:
    """Return the layout of the table that starts with `lines`, of which at least one is not blank."""
    sample = _Sample(path, _limit_sample(lines))
    first_numeric_row = sample.find_first_numeric_row()
    if header := sample.find_header(first_numeric_row):
        header_index, names = header
        units, first_row_index = sample.find_units(header_index, first_numeric_row)
        header_line = lines[header_index] if any(map(_is_word, names)) else ""
    else:
        header_index = first_row_index = sample.find_first_headerless_row(first_numeric_row)
        names, units, header_line = [""] * sample.width, [""] * sample.width, ""
    comments = [
        _strip_comment_sign(line).strip()
        for index, line in enumerate(lines[:first_numeric_row])
        if line.strip() and (_is_comment(line) or index < header_index)
    ]
    quoted_indices = sample.find_quoted_columns(first_row_index)
    return TextLayout(sample.separator, names, units, first_row_index, header_line, comments, quoted_indices)
