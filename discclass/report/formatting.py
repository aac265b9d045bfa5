"""Text tables and lines that several summaries share."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

Summary = dict[str, Any]
MAX_LISTED_BANDS = 100


def _format_cell(value: Any) -> str:
    if isinstance(value, float):
        value = 0.0 if abs(value) < 1e-9 else value
        return f"{value:.3f}" if value == 0 or 0.002 <= abs(value) < 1e5 else f"{value:.2g}"
    return "-" if value is None else f"{value:,}" if isinstance(value, int) else str(value)


def format_table(headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> Iterator[str]:
    """Yield indented lines, with text aligned left and numbers aligned right."""
    rows = list(rows)
    lines = [list(headings), *([_format_cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    is_text = [isinstance(value, str) for value in (rows[0] if rows else headings)]
    for line in lines:
        cells = (
            cell.ljust(width) if is_left else cell.rjust(width)
            for cell, width, is_left in zip(line, widths, is_text, strict=True)
        )
        yield "  " + "  ".join(cells).rstrip()


def format_interval(bounds: Sequence[float]) -> str:
    return f"{_format_cell(bounds[0])} to {_format_cell(bounds[1])}"


def format_value_counts(values: Summary) -> Iterator[str]:
    """Yield the counts of each kind of value by band, or summed for a spectrum."""
    if not values:
        return
    totals = {kind: sum(counts[kind] for counts in values.values()) for kind in next(iter(values.values()))}
    negative_error_count = totals.pop("negative_error", 0)
    listed = {"all": totals} if len(values) > MAX_LISTED_BANDS else values
    yield from format_table(
        ["band", *(kind.replace("_", "-") for kind in totals)],
        ([band, *(counts[kind] for kind in totals)] for band, counts in listed.items()),
    )
    if negative_error_count:
        yield (
            f"Missing because the error is negative: {negative_error_count:,}. "
            "If those are upper limits, give --negative-error-limit."
        )


def format_flag_counts(flags: dict[str, int]) -> str:
    return "Flagged rows: " + (
        ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in flags.items() if count) or "none"
    )


def format_row_counts(fit: Summary) -> str:
    line = f"Used {fit['rows_used']:,} of {fit['rows_read']:,} rows"
    if fit["rows_eligible"] < fit["rows_read"]:
        line += f"; {fit['rows_eligible']:,} have data" + (" and pass the cuts" if fit["cuts"] else "")
    return (
        line
        + (f"; {fit['rows_labelled']:,} have labels" if fit["rows_labelled"] else "")
        + (f" (cuts: {'; '.join(fit['cuts'])})" if fit["cuts"] else "")
    )
