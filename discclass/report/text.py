"""Summaries as text, from the same data that --json prints."""

import textwrap

from discclass.errors import escape_unprintable
from discclass.report.catalogs import format_catalog
from discclass.report.discoveries import format_discovered_model
from discclass.report.formatting import Summary
from discclass.report.libraries import format_library
from discclass.report.models import format_template_model
from discclass.report.result_text import format_result, format_row
from discclass.report.runs import format_run


def render_summary(summary: Summary, brief: bool = False) -> str:
    """Format a summary for a terminal. Control characters in users' names are shown as escapes."""
    formatters = {
        "catalog": format_catalog,
        "library": format_library,
        "templates": format_template_model,
        "discovery": format_discovered_model,
        "result": format_result,
        "run": format_run,
    }
    lines = list(
        format_row(summary["row"])
        if "row" in summary
        else formatters[str(summary.get("method", summary["kind"]))](summary, brief)
    )
    lines += [
        line
        for note in summary.get("diagnoses", [])
        for line in textwrap.wrap(f"Note: {note}", 110, subsequent_indent="      ")
    ]
    return "\n".join(map(escape_unprintable, lines))
