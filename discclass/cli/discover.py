"""The options of `discclass discover`."""

import math
from typing import Any

import click

from discclass.cli import options
from discclass.cli.options import FILE, Command, Number, SampleSize, Words, group, option
from discclass.cli.photometry_options import extinction_options, photometry_options
from discclass.errors import UsageError


@group(
    "Attributes",
    option("--columns", type=Words(), help="Columns, or differences A-B. Text and boolean ones are discrete."),
    option("--colours", "--colors", is_flag=True, help="Add the colours of adjacent bands, with their errors."),
    option("--log", type=Words(), help="Columns of positive values that are log-normal."),
    option("--discrete", type=Words(), help="Numeric columns whose values are categories."),
    option("--errors", type=Words(), help="Error columns: one for each real attribute, or COLUMN=ERROR pairs."),
    option(
        "--correlated",
        multiple=True,
        metavar="A,B|all|none",
        help="A group with a full covariance. [default: all or none, by the evidence]",
    ),
)
@group(
    "Prior knowledge",
    option(
        "--model",
        "-m",
        type=FILE,
        metavar="MODEL",
        help="Search the rows that this template model leaves unexplained; by default in their colours.",
    ),
    option("--label", metavar="COLUMN", help="A column with the classes of some rows."),
    options.map_option,
    option("--known", multiple=True, metavar="NAME:COLUMN=MEAN:SPREAD,...", help="A class known to be present."),
)
@group(
    "Search",
    option("--max-classes", type=click.IntRange(1, 200), metavar="N", help="Maximum number of classes. [default: 50]"),
    option("--n-classes", type=click.IntRange(1, 200), metavar="N", help="Exact number of classes."),
    option(
        "--restarts",
        type=click.IntRange(1),
        metavar="N",
        help="Random initialisations for each covariance structure. [default: 3, or 1 above 3000 rows]",
    ),
    option(
        "--time-limit",
        type=Number(0, math.inf, min_open=True),
        metavar="SECONDS",
        help="Stop the search after this time, and keep the best classes so far.",
    ),
)
@group(
    "Input and output",
    options.where_option,
    option(
        "--sample",
        type=SampleSize(),
        metavar="N|all",
        help="Rows to draw from all the inputs. [default: 100000, or 20000 with errors]",
    ),
    options.list_option,
    option("--output", "-o", type=FILE, metavar="MODEL", required=True, help="The model to write."),
)
@photometry_options
@extinction_options
@options.running_options()
@click.command(
    cls=Command,
    epilog="""discclass discover catalog.fits --columns size --log size -o found.fits
discclass discover catalog.fits -m model.fits -o unexplained.fits""",
)
@click.argument("catalogs", nargs=-1, type=FILE, metavar="CATALOG...")
@click.pass_obj
def discover(command: tuple[str, ...], **given: Any) -> None:
    """Find classes without templates, and their number.

    This is AutoClass. Its model works with classify and inspect, and names the classes c1, c2 and so on by weight.
    """
    from discclass.api.discover import Choice, discover
    from discclass.api.files import save
    from discclass.cli.progress import print_message
    from discclass.discovery.autoclass import Bounds
    from discclass.products.overwrite import check_product_output
    from discclass.report.discoveries import describe_discovered_model
    from discclass.report.text import render_summary

    if given["n_classes"] and given["max_classes"]:
        raise UsageError("give only one of --n-classes and --max-classes")
    catalogs = options.collect_catalog_paths(given)
    max_class_count = given["n_classes"] or given["max_classes"] or Bounds.most
    check_product_output(
        given["output"], [*catalogs, *filter(None, [given["model"], given["input_list"]])], given["overwrite"], "model"
    )
    columns, logarithmic, discrete, errors = (given[name] or () for name in ("columns", "log", "discrete", "errors"))
    model = discover(
        catalogs,
        Choice(columns, given["colours"], logarithmic, discrete, errors, given["correlated"]),
        options.build_layout(given),
        Bounds(given["n_classes"] or 1, max_class_count, given["restarts"], given["time_limit"] or math.inf),
        model=given["model"],
        labels=options.build_labels(given, "label"),
        known=dict(options.parse_pairs(given["known"], "--known", "NAME:COLUMN=MEAN:SPREAD,...", ":")),
        where=given["where"],
        sample=given["sample"],
        seed=given["seed"],
        execution=options.build_execution(given),
    )
    save(model, given["output"], given["overwrite"], command)
    if not given["quiet"]:
        print_message(render_summary(describe_discovered_model(model), brief=True))
