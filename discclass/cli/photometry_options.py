"""The options that name the photometry of a catalogue, which several commands share."""

from discclass.cli.options import Number, Words, group, option, table_option

photometry_options = group(
    "Naming the photometry",
    option(
        "--survey",
        metavar="NAME",
        help=(
            "Filters, columns, unit, extinction, size, flags and keys of sdss, legacy, legacy-north, legacy-south, "
            "lsst, des, delve, hsc, panstarrs, gaia, euclid, roman, jwst, 2mass or wise; or a list, for a cross-match."
        ),
    ),
    option(
        "--flux",
        metavar="PATTERN",
        help="Flux columns: a name with {band} in it, a vector column, or a list in band order. [default: flux_{band}]",
    ),
    option("--mag", metavar="PATTERN", help="Magnitude columns, in place of fluxes."),
    option("--error", metavar="PATTERN", help="Their errors. [default: flux_err_{band} or mag_err_{band}]"),
    option("--ivar", metavar="PATTERN", help="Their inverse variances, in place of errors."),
    option("--snr", metavar="PATTERN", help="Their signal-to-noise ratios, in place of errors."),
    option("--covariance", metavar="COLUMN", help="A bands x bands matrix in each row, in place of errors."),
    option(
        "--default-error",
        type=Number(0, 1, min_open=True),
        metavar="FRACTION",
        help="The error, as a fraction of the flux, of bands that have no error column.",
    ),
    option("--unit", metavar="UNIT", help="Of the fluxes, such as uJy or nanomaggy. [default: the column's own]"),
    option("--zeropoint", metavar="MAG", help="The AB magnitude of a flux of 1; one for all bands, or BAND=MAG,..."),
    option(
        "--mag-system", metavar="SYSTEM", help="ab, vega or asinh; one for all bands, or BAND=SYSTEM,... [default: ab]"
    ),
    option("--ab-offset", metavar="BAND=MAG,...", help="What to add to magnitudes to make them AB."),
    option("--bands", type=Words(), help="Use only these bands. [default: the library's]"),
    option("--bad", metavar="PATTERN", help="A true or non-zero value there makes that band missing."),
    option("--limit", metavar="PATTERN", help="A true value or the quality letter U there marks an upper limit."),
    option(
        "--negative-error-limit",
        is_flag=True,
        default=None,
        help="A value with a negative error is an upper limit, as in LePHARE and CIGALE.",
    ),
    option("--depth", metavar="BAND=MAG,...", help="A missing value in that band is a non-detection at this AB limit."),
    option(
        "--limit-sigma", type=Number(0, 100, min_open=True), metavar="N", help="Limits are at N sigma. [default: 1]"
    ),
    table_option,
)
extinction_options = group(
    "Milky Way extinction",
    option("--transmission", metavar="PATTERN", help="Columns of the fraction of light that gets through."),
    option("--extinction", metavar="PATTERN", help="Columns of the extinction in magnitudes."),
    option("--ebv", metavar="COLUMN", help="E(B-V), on the scale of the SFD map."),
    option("--ebv-coefficients", metavar="BAND=R,...", help="A / E(B-V). [default: from the filter curves]"),
    option("--no-extinction", is_flag=True, default=None, help="Leave the fluxes as they are."),
)

measurement_options = group(
    "Size and astrometry",
    option("--size", metavar="COLUMN", help="A measure of extent, or a difference A-B. [default: the survey's own]"),
    option("--no-size", is_flag=True, default=None, help="Use no size, although the survey has one."),
    option("--parallax", metavar="COLUMN", help="Parallax, in the column's unit or else mas."),
    option("--parallax-error", metavar="COLUMN", help="Its error."),
    option("--proper-motion", metavar="A,B", help="Its two components, in the columns' unit or else mas/yr."),
    option("--proper-motion-error", metavar="A,B", help="Their errors."),
    option("--no-astrometry", is_flag=True, default=None, help="Use no astrometry, although the survey has it."),
)
