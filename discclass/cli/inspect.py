"""The `inspect` command."""

import json
from typing import Any

import click

from discclass.cli import options
from discclass.cli.options import FILE, Command, Number, group, option


@group(
    "Scoring a result",
    option(
        "--threshold",
        type=Number(0, 1),
        metavar="P",
        help="Give purity and completeness for the rows with at least this probability. "
        "[default: 0.5 for the predicted figures, the most probable class for the measured ones]",
    ),
    option(
        "--purity",
        type=Number(0, 1),
        metavar="P",
        help="Find each class's lowest threshold that gives this purity: measured with --truth, otherwise predicted.",
    ),
    option("--truth", metavar="COLUMN", help="The true classes: a kept column, or one of the input catalogue."),
    option(
        "--map",
        "spellings",
        metavar="FROM=TO,...",
        help="Your own spellings or codes of the classes. A + joins classes, as in point=star+qso,extended=galaxy.",
    ),
    option("--key", metavar="COLUMN", help="Match the rows of --catalog to the result by this identifier."),
    option("--same-order", is_flag=True, help="Match them by position, even if no shared column confirms the order."),
)
@group(
    "Rows and related files",
    option("--row", type=int, metavar="N", help="Show input row N, from 0, with the best template of each class."),
    option(
        "--catalog",
        type=FILE,
        metavar="CATALOG",
        help="The data for --truth, --row or --plot. [default: the one it was made from]",
    ),
    option(
        "--model",
        "-m",
        type=FILE,
        metavar="MODEL",
        help="The model for --row or --plot. [default: the one it was made with]",
    ),
    options.table_option,
)
@group(
    "Output",
    option("--json", "as_json", is_flag=True, help="Print the same figures as JSON."),
    option("--plot", type=FILE, metavar="IMAGE", help="Also draw them, as .png, .pdf or .svg."),
    option(
        "--output",
        "-o",
        type=FILE,
        metavar="TABLE",
        help="Also write the results as one table: .fits, .parquet, .h5, .hdf5, .ecsv or .csv.",
    ),
    options.overwrite_option,
    option("--quiet", "-q", is_flag=True, help="Print nothing but what --json asks for."),
    options.config_option,
)
@click.command(
    cls=Command,
    epilog="""discclass inspect catalog.fits
discclass inspect classes.fits --truth class --purity 0.99 --plot scores.png""",
)
@click.argument("files", type=FILE, nargs=-1, required=True, metavar="FILE...")
@click.pass_obj
def inspect(command: tuple[str, ...], **given: Any) -> None:
    """Describe a catalogue, library, model or result.

    For a catalogue it suggests the fit command, and for a model it says what looks wrong. Several results, or a
    directory of them, are described as one.
    """
    from discclass.api.inspect import describe
    from discclass.report.text import render_summary

    names = (
        "threshold",
        "purity",
        "row",
        "catalog",
        "key",
        "same_order",
        "model",
        "table",
        "plot",
        "output",
        "overwrite",
    )
    truth = options.build_labels(given, "truth")
    summary = describe(given["files"], truth=truth, command=command, **{name: given[name] for name in names})
    if given["as_json"]:
        click.echo(json.dumps(summary, indent=2))
    elif not given["quiet"]:
        click.echo(render_summary(summary))
