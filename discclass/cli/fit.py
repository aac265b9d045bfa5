import math
from typing import Any

import click

from discclass.cli import options
from discclass.cli.options import FILE, Command, Number, SampleSize, Words, group, option
from discclass.cli.photometry_options import extinction_options, measurement_options, photometry_options
from discclass.errors import DiscclassError
from discclass.mixture.settings import Settings

DEFAULTS = Settings()


@group(
    "Input and output",
    option(
        "--templates",
        "-t",
        multiple=True,
        type=FILE,
        metavar="LIBRARY",
        help="The library; several are joined. [default: the built-in one, for --survey]",
    ),
    option("--classes", type=Words(), help="Use only these classes of the library."),
    option("--label", metavar="COLUMN", help="Known classes; a row whose label is empty has none."),
    options.map_option,
    option(
        "--feature",
        multiple=True,
        metavar="COLUMN",
        help="Another column that tells classes apart, or a difference A-B. For a size, see --size.",
    ),
    options.where_option,
    option(
        "--sample",
        type=SampleSize(),
        metavar="N|all",
        help="Rows to draw from all the inputs. [default: 100000, or all with --plain]",
    ),
    options.list_option,
    option("--output", "-o", type=FILE, metavar="MODEL", required=True, help="The model to write."),
)
@photometry_options
@extinction_options
@measurement_options
@group(
    "Parts of the model",
    option("--plain", is_flag=True, help="The textbook model: every part below is off until you name it."),
    option(
        "--amplitude",
        metavar="PRIOR",
        help=(
            "basis, none, gamma[:SHAPE,SCALE] or lognormal[:MEDIAN,WIDTH]; parameters left "
            "out are inferred. [default: basis]"
        ),
    ),
    option(
        "--tolerance",
        metavar="FRACTION",
        help="Template error: fit, or as in 0.05 or 0.04,star=0.02,u=0.1. [default: fit]",
    ),
    option(
        "--error-scale",
        type=Number(0, 100, "fit", min_open=True),
        metavar="FACTOR",
        help="What to multiply the errors by. [default: fit]",
    ),
    option(
        "--dof",
        type=Number(2, math.inf),
        metavar="NU",
        help=f"Of the Student t noise; inf is Gaussian. [default: {DEFAULTS.dof:g}]",
    ),
    option(
        "--background",
        type=Number(0, 1, "fit", max_open=True),
        metavar="SHARE",
        help="Of rows that no template explains. [default: fit]",
    ),
    option(
        "--offsets",
        type=Number(0, 10),
        metavar="WIDTH",
        help=f"Prior width of each class's band offsets, in ln flux; 0 for none. [default: {DEFAULTS.offsets}]",
    ),
    option(
        "--corrections",
        type=Number(0, 10),
        metavar="WIDTH",
        help=f"The same, for corrections that vary with colour. [default: {DEFAULTS.corrections}]",
    ),
    option(
        "--luminosity-functions/--no-luminosity-functions",
        default=None,
        help="Centre the priors on the library's, and on its sky counts. [default: on]",
    ),
    option(
        "--learn-magnitudes/--no-learn-magnitudes",
        default=None,
        help="Give each class its own magnitude distribution. [default: on]",
    ),
    option("--refine/--no-refine", default=None, help="Let labels move and add templates. [default: on]"),
)
@group(
    "Relevances",
    option(
        "--relevances",
        type=click.Choice(["fit", "equal", "library"]),
        help="Of the templates; library takes its WEIGHT column. [default: fit]",
    ),
    option("--alpha", metavar="CLASS=P,...", help="Of the classes: fit, equal, or as given. [default: fit]"),
    option(
        "--shrinkage",
        type=Number(0, 1),
        metavar="KAPPA",
        help=f"The prior's share in the templates' relevances. [default: {DEFAULTS.shrinkage}]",
    ),
    option(
        "--smoothing",
        type=Number(0, 10),
        metavar="LENGTH",
        help=f"Pool them over this distance in colour, in ln flux. [default: {DEFAULTS.smoothing}]",
    ),
    option(
        "--concentration",
        type=Number(0, 1e9, min_open=True),
        metavar="ROWS",
        help="In place of those two, a Dirichlet prior of so many rows for each template.",
    ),
    option("--marginalize", is_flag=True, help="Sample their posterior, and store draws."),
)
@group(
    "Optimising",
    option(
        "--optimizer",
        type=click.Choice(["newton", "softmax"]),
        help="For maximum-likelihood relevances. [default: newton]",
    ),
    option(
        "--gap",
        type=Number(1e-6, 1e9),
        metavar="LNL",
        help=f"newton stops when no more than this can be gained. [default: {DEFAULTS.gap}]",
    ),
    option(
        "--max-iterations",
        type=click.IntRange(1),
        metavar="N",
        help=f"Of each stage. [default: {DEFAULTS.max_iterations}]",
    ),
    option("--start", type=FILE, metavar="MODEL", help="Start from an earlier fit of the same library."),
    option("--allow-unconverged", is_flag=True, help="Write the model even if the stopping rule is not met."),
)
@options.running_options(options.scheduler_option)
@click.command(
    cls=Command,
    epilog="""discclass fit catalog.fits --survey sdss -o model.fits
discclass fit catalog.fits -t library.fits --size size -o sized.fits""",
)
@click.argument("catalogs", nargs=-1, type=FILE, metavar="CATALOG...")
@click.pass_obj
def fit(command: tuple[str, ...], **given: Any) -> None:
    """Fit a model to catalogues; no labels are needed.

    Infers how common each class and template is, and how far the templates are off. The model remembers how
    the photometry is named.
    """
    from discclass.api.files import save
    from discclass.api.fit import fit
    from discclass.cli.progress import print_message
    from discclass.products.overwrite import check_product_output
    from discclass.report.models import describe_template_model
    from discclass.report.text import render_summary

    catalogs = options.collect_catalog_paths(given)
    inputs = [*catalogs, *given["templates"], *filter(None, [given["start"], given["input_list"]])]
    check_product_output(given["output"], inputs, given["overwrite"], "model")
    model = fit(
        catalogs,
        given["templates"],
        options.build_layout(given),
        (Settings.plain if given["plain"] else Settings)(**options.select_record_options(Settings, given)),
        classes=given["classes"],
        labels=options.build_labels(given, "label"),
        features=given["feature"],
        where=given["where"],
        sample=given["sample"],
        start=given["start"],
        seed=given["seed"],
        execution=options.build_execution(given),
    )
    if model.report["converged"] or given["allow_unconverged"]:
        save(model, given["output"], given["overwrite"], command)
    if not model.report["converged"] and not given["allow_unconverged"]:
        remedy = "raise --concentration" if model.report["unfinished"] == "the sampler" else "raise --max-iterations"
        raise DiscclassError(
            f"{model.report['unfinished']} did not meet its stopping rule, so no model was written; "
            f"{remedy}, or give --allow-unconverged"
        )
    if not given["quiet"]:
        print_message(render_summary(describe_template_model(model), brief=True))
