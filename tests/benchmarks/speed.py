"""Time and peak memory of whole processes, beside LePHARE, mixsqp and an earlier release. Run it on an idle machine."""

import shutil
import sys
import time
from dataclasses import replace
from functools import cache

import numpy as np
from astropy.table import Table

import discclass
from discclass.mixture.fit.weights import solver
from discclass.mixture.fit.weights.matrix import LikelihoodMatrix, Slab
from discclass.photometry import LN_FLUX_PER_MAG, magnitude_to_flux
from tests.benchmarks import peers
from tests.benchmarks.cases import build_library, list_curve_files
from tests.benchmarks.harness import (
    DISCCLASS,
    WORK,
    MissingPeerError,
    get_baseline,
    get_fluxes,
    print_heading,
    print_row,
    read_survey,
    run_command,
    run_sections,
    save_file,
)
from tests.helpers import BANDS, build_catalog, read_probabilities

MILLION = 10**6
LEPHARE_ROWS = 10_000
MIXSQP = """
size <- as.integer(commandArgs(TRUE)); L <- matrix(readBin("L.bin", "double", prod(size)), size[1])
seconds <- system.time(w <- mixsqp::mixsqp(L, control = list(tol.svd = 0, verbose = FALSE))$x)[["elapsed"]]
cat(seconds, size[1] * log(max(colMeans(L / drop(L %*% w)))))
"""


def get_field_fluxes():
    """Return the fluxes and errors of sdss_field in nJy, taking its magnitudes as AB."""
    table = read_survey("sdss_field")
    flux = magnitude_to_flux(np.array([table[f"modelMag_{band}"] - table[f"extinction_{band}"] for band in BANDS]).T)
    return flux, LN_FLUX_PER_MAG * flux * np.array([table[f"modelMagErr_{band}"] for band in BANDS]).T


@cache
def write_field(row_count):
    """Write rows of sdss_field drawn with replacement, each with fresh noise in its magnitudes."""
    rng, field = np.random.default_rng(0), read_survey("sdss_field")
    columns = [name for name in field.colnames if name.startswith(("model", "extinction")) or name == "psfMag_r"]
    table = field[columns][rng.integers(len(field), size=row_count)]
    for band in BANDS:
        noise = np.minimum(table[f"modelMagErr_{band}"], 1) * rng.standard_normal(row_count, "f4")
        table[f"modelMag_{band}"] += noise
        if band == "r":
            table["psfMag_r"] += noise
    return save_file(table, f"field{row_count}.fits")


def write_resampled(name, row_count, error_factor=1.0):
    """Write rows of cfhtlens drawn with replacement, with fresh noise and errors times `error_factor`."""
    rng, (flux, error) = np.random.default_rng(0), get_fluxes(read_survey("cfhtlens"))
    indices = rng.integers(len(flux), size=row_count)
    flux, error = flux[indices].astype("f4"), (error_factor * error)[indices].astype("f4")
    return save_file(build_catalog(BANDS, flux + error * rng.standard_normal(flux.shape, "f4"), error), f"{name}.fits")


def write_faint_rows(row_count):
    """Write rows of sdss_field with noise added, to a median signal-to-noise ratio of 6 over all bands."""
    rng, (flux, error) = np.random.default_rng(0), get_field_fluxes()
    error = np.median(error, 0)
    error *= np.median(np.linalg.norm(flux / error, axis=1)) / 6
    flux = flux[rng.integers(len(flux), size=row_count)] + error * rng.standard_normal((row_count, len(BANDS)))
    return save_file(build_catalog(BANDS, flux.astype("f4"), error.astype("f4")), "faint.fits")


@cache
def fit_field():
    path = save_file(read_survey("sdss_field"), "sdss_field.fits")
    return run_command(DISCCLASS, "fit", path, "--survey", "sdss", "-o", "field_model.fits")


def classify_field(path, *options, output="result.fits", repeats=1):
    fit_field()
    return run_command(
        DISCCLASS, "classify", path, "-m", "field_model.fits", *options, "--overwrite", "-o", output, repeats=repeats
    )


def print_cost(title, cost, row_count=None):
    print_row(
        title, f"{cost.seconds:.2f}", f"{cost.megabytes:.0f}", f"{row_count / cost.seconds:,.0f}" if row_count else ""
    )


def measure_field():
    print_heading("sdss_field", "", "s", "MB", "rows a second")
    print_cost("`fit`, 65,516 rows, with building the library", fit_field())
    for row_count in (1000, 10**5, MILLION):
        print_cost(f"`classify`, {row_count:,} rows", classify_field(write_field(row_count), repeats=2), row_count)
    print_cost("`inspect`, that result", run_command(DISCCLASS, "inspect", "result.fits"), MILLION)
    code = f"import discclass; discclass.classify('{write_field(MILLION)}', 'field_model.fits', 'python.fits')"
    print_cost("`discclass.classify` in Python, on threads", run_command(sys.executable, "-c", code), MILLION)
    print_cost(
        "`fit`, a million rows", run_command(DISCCLASS, "fit", write_field(MILLION), "--survey", "sdss", "-o", "m.fits")
    )
    print_cost("`templates --survey sdss`", run_command(DISCCLASS, "templates", "--survey", "sdss", "-o", "l.fits"))
    print_cost("`--help`", run_command(DISCCLASS, "--help", repeats=3))
    # LePHARE's time varies twofold from run to run, so it gets its best.
    flux, error = (values[:: len(values) // LEPHARE_ROWS] for values in get_field_fluxes())
    _, cost, seconds = min((peers.run_lephare(flux, error) for _ in range(3)), key=lambda run: run[2])
    print_cost(f"LePHARE, {len(flux):,} rows, classifying alone", replace(cost, seconds=seconds), len(flux))


def measure_formats():
    print_heading("`classify` by format", "", "s", "MB", "rows a second")
    table = Table.read(write_field(MILLION))
    for suffix, options in (("parquet", {}), ("h5", {"path": "table"}), ("csv", {})):
        table.write(WORK / f"input.{suffix}", overwrite=True, **options)
        print_cost(f"from {suffix}, a million rows", classify_field(f"input.{suffix}"), MILLION)
    for row_count, suffixes in ((MILLION, ("parquet", "h5", "csv")), (10 * MILLION, ("fits", "parquet", "h5"))):
        for suffix in suffixes:
            cost = classify_field(write_field(row_count), output=f"result.{suffix}")
            print_cost(f"to {suffix}, {row_count:,} rows", cost, row_count)


def measure_library_size():
    print_heading("`classify` by library size, 300,000 rows of sdss_field", "", "s", "MB", "rows a second")
    rng, library = np.random.default_rng(0), build_library("sdss")
    for factor in (1, 10):
        larger = library[np.repeat(np.arange(len(library)), factor)]
        larger = replace(
            larger,
            flux=larger.flux * rng.lognormal(0, 0.02, larger.flux.shape),
            sky_density=larger.sky_density / factor,
        )
        run_command(
            DISCCLASS, "fit", write_field(5000), "--survey", "sdss", "-t", save_file(larger, "l.fits"), "-o", "m.fits"
        )
        cost = run_command(DISCCLASS, "classify", write_field(300_000), "-m", "m.fits", "-o", "result.fits")
        print_cost(f"{len(larger):,} templates", cost, 300_000)


def list_filter_options(prefix):
    return [word for band, path in list_curve_files(prefix).items() for word in ("--filter", f"{band}={path}")]


def measure_against_baseline():
    """Each version has its own default library. The last column compares both versions on the earlier model."""
    commands = {"new": DISCCLASS, "old": get_baseline()}
    columns = "`fit` (s)", "earlier release", "`classify` (s)", "earlier release", "99th percentile of the change in P"
    print_heading("Beside an earlier release", "catalogue", *columns)
    megacam = [*list_filter_options("megacam_"), "--classes", "star,galaxy"]
    faint, bright = write_faint_rows(200_000), write_resampled("bright", MILLION)
    field, combo, cosmos, cfhtlens = (
        save_file(read_survey(name), f"{name}.fits") for name in ("sdss_field", "combo17", "cosmos2020", "cfhtlens")
    )
    for title, training, catalog, library_options, fit_options in (
        (
            "sdss_field; a million rows classified",
            field,
            write_field(MILLION),
            ["--survey", "sdss"],
            ["--survey", "sdss"],
        ),
        ("cfhtlens; a million rows classified", cfhtlens, bright, megacam, []),
        (
            "median signal-to-noise 6; 200,000 rows classified",
            faint,
            faint,
            ["--survey", "sdss"],
            ["--sample", "10000"],
        ),
        ("combo17", combo, combo, list_filter_options("combo17_"), []),
        ("cosmos2020", cosmos, cosmos, list_filter_options("cosmos_"), []),
    ):
        seconds = []
        for version, command in commands.items():
            run_command(command, "templates", *library_options, "--overwrite", "-o", f"{version}_library.fits")
            model = f"{version}_model.fits"
            fit = run_command(command, "fit", training, "-t", f"{version}_library.fits", *fit_options, "-o", model)
            classify = run_command(command, "classify", catalog, "-m", model, "-o", f"{version}_result.fits", repeats=2)
            seconds.append((fit.seconds, classify.seconds))
        run_command(
            DISCCLASS, "classify", catalog, "-m", "old_model.fits", "--shard", "0/4", "--overwrite", "-o", "again.fits"
        )
        again = read_probabilities(WORK / "again.fits")
        errors = np.abs(again - read_probabilities(WORK / "old_result.fits")[: len(again)]).max(1)
        print_row(
            title, *(f"{value:.1f}" for value in np.transpose(seconds).ravel()), f"{np.quantile(errors, 0.99):.3f}"
        )


def measure_solver():
    print_heading("The `--plain` solver beside mixsqp", "rows × templates", "s", "bound", "mixsqp (s)", "its bound")
    if not shutil.which("Rscript"):
        raise MissingPeerError("apt-get install r-cran-mixsqp libopenblas0-pthread")
    # exp(−χ² / 2) of real rows, with free amplitudes and a tolerance of 5%.
    rng, row_count, template_count = np.random.default_rng(0), 10_000, 600
    flux, error = get_fluxes(read_survey("cfhtlens")[::5][:row_count])
    weight, flux = np.nan_to_num(1 / (error**2 + (0.05 * flux) ** 2)), np.nan_to_num(flux)
    templates = rng.choice(build_library("cfhtlens").flux, template_count, replace=False)
    explained = (templates @ (weight * flux).T) ** 2 / (templates**2 @ weight.T + 1e-300)
    likelihood = (np.exp(0.5 * (explained - explained.max(0))) + 1e-18).astype("f4")
    likelihood.astype(float).tofile(WORK / "L.bin")
    peer_seconds, peer_bound = map(
        float, run_command("Rscript", "-e", MIXSQP, row_count, template_count).output.split()
    )
    totals, start_weights = (
        solver.FixedTotals(np.zeros(template_count, int), np.ones(1)),
        np.full(template_count, 1 / template_count),
    )
    with discclass.Execution().open_executor() as executor:
        matrix = LikelihoodMatrix(executor, row_count, [Slab(piece.copy()) for piece in np.hsplit(likelihood, 2)])
        start = time.perf_counter()
        solution = solver.maximise_with_newton(matrix, totals, start_weights, 0.01, 300, int)
    figures = f"{time.perf_counter() - start:.2f}", f"{solution.bound:.1g}", f"{peer_seconds:.1f}", f"{peer_bound:.1g}"
    print_row(f"{row_count:,} × {template_count}", *figures)


if __name__ == "__main__":
    run_sections([measure_field, measure_formats, measure_library_size, measure_against_baseline, measure_solver])
