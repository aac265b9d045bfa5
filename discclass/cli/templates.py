from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from discclass.cli import options
from discclass.cli.options import FILE, Command, Given, Words, group, option
from discclass.cli.photometry_options import extinction_options, photometry_options
from discclass.errors import UsageError

if TYPE_CHECKING:
    from discclass.library.templates import Library


@group(
    "From spectra",
    option(
        "--filter",
        "filters",
        multiple=True,
        metavar="BAND=CURVE",
        help=(
            "A name that `discclass filters` lists, such as sdss2010-u or jwst_f444w, or a file of wavelength and "
            "photon response. --survey gives the filters of its bands."
        ),
    ),
    option(
        "--classes",
        type=Words(),
        help="Which of star, galaxy and qso, or of a model's classes. [default: all, or with --sed none]",
    ),
    option(
        "--sed",
        multiple=True,
        metavar="CLASS=GLOB",
        help="Your own spectra, in place of any built-in ones of that class.",
    ),
    option("--redshifts", multiple=True, metavar="CLASS=MIN:MAX:STEP", help="A class's redshift grid."),
)
@group(
    "From data",
    option(
        "--from-catalog",
        multiple=True,
        type=FILE,
        metavar="CATALOG",
        help="Make empirical templates from its labelled rows.",
    ),
    option("--label", metavar="COLUMN", help="The column of classes."),
    options.map_option,
    options.where_option,
    option(
        "--size",
        "max_templates",
        type=click.IntRange(1),
        metavar="N",
        help="The most templates of a class. [default: 500]",
    ),
    option(
        "--from-model",
        type=FILE,
        metavar="MODEL",
        help="Take a fit's corrected templates, or the classes that discover found.",
    ),
)
@group("Output", option("--output", "-o", type=FILE, metavar="LIBRARY", required=True, help="The library to write."))
@photometry_options
@extinction_options
@options.running_options()
@click.command(
    cls=Command,
    epilog="""discclass templates --survey sdss -o library.fits
discclass templates --filter g=decam2014-g --filter r=decam2014-r --filter z=decam2014-z \\
    --classes star,galaxy -o grz.fits""",
)
@click.pass_obj
def templates(command: tuple[str, ...], **given: Any) -> None:
    """Make a library of templates.

    From the built-in star, galaxy and quasar spectra or your own, through filter curves; from the labelled
    rows of a catalogue; or from a model.
    """
    from discclass.api.files import save
    from discclass.cli.progress import print_message
    from discclass.library.reading import find_spectrum_files
    from discclass.products.overwrite import check_product_output
    from discclass.report.libraries import describe_library
    from discclass.report.text import render_summary

    curves = [Path(curve) for _, curve in options.parse_pairs(given["filters"], "--filter", "BAND=CURVE")]
    curves += [
        path
        for _, pattern in options.parse_pairs(given["sed"], "--sed", "CLASS=GLOB")
        for path in find_spectrum_files(pattern)
    ]
    check_product_output(
        given["output"],
        [*curves, *given["from_catalog"], *filter(None, [given["from_model"]])],
        given["overwrite"],
        "library",
    )
    library = _build_library(given)
    save(library, given["output"], given["overwrite"], command)
    if not given["quiet"]:
        print_message(render_summary(describe_library(library), brief=True))


def _refuse_unused_options(given: Given, source: str, *allowed: str) -> None:
    option_names = {"filters": "filter", "spellings": "map", "max_templates": "size"}
    common_options = ("output", "jobs", "memory", "seed", "overwrite", "quiet")
    for name in (name for name, value in given.items() if value and name not in (*common_options, *allowed)):
        if click.get_current_context().get_parameter_source(name) == click.core.ParameterSource.COMMANDLINE:
            raise UsageError(
                f"--{option_names.get(name, name).replace('_', '-')} has no meaning for templates made from {source}"
            )


def _build_library(given: Given) -> Library:
    from discclass.api.templates import EMPIRICAL_TEMPLATES, empirical_library, library_from_model, synthetic_library
    from discclass.catalog.layout import match_bands
    from discclass.catalog.surveys import get_survey

    if given["from_model"]:
        _refuse_unused_options(given, "a model", "from_model", "classes")
        return library_from_model(given["from_model"], given["classes"])
    if given["from_catalog"]:
        layout, labels = options.build_layout(given), options.build_labels(given, "label")
        _refuse_unused_options(
            given,
            "a catalogue",
            "from_catalog",
            "label",
            "spellings",
            "where",
            "max_templates",
            "classes",
            *layout.get_explicit_options(),
        )
        if not labels:
            raise UsageError("--from-catalog needs --label COLUMN")
        size = given["max_templates"] or EMPIRICAL_TEMPLATES
        library = empirical_library(
            given["from_catalog"], labels, layout, given["where"], size, given["seed"], options.build_execution(given)
        )
        return library.select_classes(given["classes"]) if given["classes"] else library
    _refuse_unused_options(given, "spectra", "filters", "classes", "sed", "redshifts", "survey", "bands")
    named = options.parse_pairs(given["filters"], "--filter", "BAND=CURVE")
    if len({band.lower() for band, _ in named}) < len(named):
        raise UsageError("--filter names a band twice")
    filters = (get_survey(given["survey"]).filters if given["survey"] else {}) | dict(named)
    if not filters:
        raise UsageError("give --filter BAND=CURVE for each band, --survey, --from-catalog or --from-model")
    spectra = defaultdict(list)
    for name, pattern in options.parse_pairs(given["sed"], "--sed", "CLASS=GLOB"):
        spectra[name.lower()].append(pattern)
    bands = match_bands(given["bands"], list(filters)) if given["bands"] else filters
    redshifts = dict(options.parse_pairs(given["redshifts"], "--redshifts", "CLASS=MIN:MAX:STEP"))
    return synthetic_library({band: filters[band] for band in bands}, given["classes"], spectra, redshifts)
