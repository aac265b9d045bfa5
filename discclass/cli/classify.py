"""The `classify` command."""

import re
from typing import Any

import click

from discclass.cli import options
from discclass.cli.options import FILE, Command, Words, group, option
from discclass.cli.photometry_options import extinction_options, measurement_options, photometry_options
from discclass.errors import DiscclassError, UsageError


@group(
    "Input and output",
    option("--model", "-m", type=FILE, metavar="MODEL", required=True, help="From fit or discover."),
    option(
        "--keep",
        type=Words(),
        multiple=True,
        help="Input columns to copy into the result: names, patterns with * and ?, or all.",
    ),
    option(
        "--subclass",
        multiple=True,
        metavar="NAME=CLASS:CUT",
        help="Add PSUB_NAME, the posterior of the templates of CLASS that pass CUT, as in 'distant=qso:redshift>2.1'.",
    ),
    option(
        "--output",
        "-o",
        type=FILE,
        metavar="OUTPUT",
        help="The result of one catalogue: FITS, or by suffix .parquet, .h5, .hdf5, .ecsv or .csv.",
    ),
    option(
        "--output-dir",
        type=FILE,
        metavar="DIR",
        help="One result for each catalogue, at its relative path. Those that are up to date are skipped.",
    ),
    option(
        "--format", metavar="FORMAT", help="Of the results in DIR: fits, parquet, hdf5, ecsv or csv. [default: fits]"
    ),
    options.list_option,
    option(
        "--shard",
        metavar="I/N",
        default="0/1",
        help="Do part I of N, counted from 0: a range of rows of one input, or whole files of several.",
    ),
)
@group(
    "Class priors",
    option("--prior", metavar="CLASS=P,...", help="Your own, naming every class. [default: the model's]"),
    option("--refit-alpha", is_flag=True, help="Estimate them again for each input, shrunk toward those."),
)
@photometry_options
@extinction_options
@measurement_options
@options.running_options(options.scheduler_option)
@click.command(
    cls=Command,
    epilog="""discclass classify catalog.fits -m model.fits --keep id,class -o classes.fits
discclass classify catalog.fits -m model.fits --refit-alpha --output-dir results""",
)
@click.argument("catalogs", nargs=-1, type=FILE, metavar="CATALOG...")
@click.pass_obj
def classify(command: tuple[str, ...], **given: Any) -> None:
    """Give every row its class probabilities.

    Streams catalogues of any length, and writes one result row for each input row. A directory of Parquet files is
    one catalogue. Name the photometry only where it differs from that of the catalogue that the model was fitted to.
    """
    from discclass.api.classify import Outcome, classify
    from discclass.cli.progress import print_message
    from discclass.io.writers.atomic import check_writable

    if not (shard := re.fullmatch(r"(\d+)/(\d+)", given["shard"])):
        raise UsageError(f"--shard {given['shard']}: write I/N, as in 0/8")
    if given["output"] and given["input_list"]:
        check_writable(given["output"], [given["input_list"]])
    if (given["output"] is None) == (given["output_dir"] is None):
        raise UsageError("give -o for one catalogue, or --output-dir for one or more")
    outcome = classify(
        options.collect_catalog_paths(given),
        given["model"],
        given["output"],
        output_dir=given["output_dir"],
        format=given["format"] and given["format"].lower(),
        layout=options.build_layout(given),
        keep=[name for names in given["keep"] for name in names],
        subclass=given["subclass"],
        prior=given["prior"],
        refit_alpha=given["refit_alpha"],
        shard=(int(shard[1]), int(shard[2])),
        overwrite=given["overwrite"],
        command=command,
        execution=options.build_execution(given),
    )
    assert isinstance(outcome, Outcome)
    if not given["quiet"]:
        from discclass.report.text import render_summary

        print_message(render_summary(outcome.summary()))
    if outcome.failures:
        raise DiscclassError(
            f"{len(outcome.failures)} of the catalogues could not be classified; correct them and run again"
        )
