"""The summary of a `classify` run, as text."""

from collections.abc import Iterator

from discclass.report.formatting import Summary, format_flag_counts, format_value_counts


def format_run(run: Summary, _brief: bool) -> Iterator[str]:
    if "rows" in run:
        counts = [f"{count:,} {name}" for name, count in run["classes"].items()]
        counts += [f"{run['unclassified']:,} unclassified"] if run["unclassified"] else []
        yield f"Classified {run['rows']:,} rows: {', '.join(counts)}"
        if run["extinction"] is not None:
            yield "Corrected for extinction" if run["extinction"] else "Not corrected for extinction"
        yield from format_value_counts(run["values"])
        yield format_flag_counts(run["flags"])
    if run["written"] != 1 or run["skipped"] or run["failed"]:
        yield (
            f"Results: {run['written']:,} written, {run['skipped']:,} skipped as already made, {run['failed']:,} failed"
        )
