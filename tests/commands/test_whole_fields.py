"""What keeps a default fit right on a survey's own catalogue: sky counts, size, astrometry and diagnoses."""

from dataclasses import replace

import numpy as np
import pytest
from astropy.table import Table, vstack

import discclass
from discclass import Layout
from discclass.photometry import magnitude_to_flux
from tests.helpers import BANDS


@pytest.fixture(scope="module")
def library(sample_products):
    return discclass.load_library(sample_products / "small.fits")


def get_called(result):
    return np.asarray(np.ma.filled(result["CLASS"], "")).astype(str)


def test_a_class_that_is_absent_takes_almost_no_rows(library, sample):
    galaxies = sample[sample["class"] == "galaxy"]
    model = discclass.fit(galaxies, library)
    assert np.mean(get_called(discclass.classify(galaxies, model)) == "galaxy") > 0.98
    assert any("Class star has" in note and "whole field" in note for note in discclass.describe(model)["diagnoses"])


def test_stars_may_dominate_as_at_low_latitude(library, sample):
    field = sample[(sample["class"] == "star") | (sample["id"] % 30 == 0)]
    assert discclass.fit(field, library).alpha[0] == pytest.approx(np.mean(field["class"] == "star"), abs=0.06)


def test_quasars_do_not_replace_galaxy_templates_that_are_missing(library, sample):
    is_blue_galaxy = (library.classes == "galaxy") & (library.flux[:, 3] < 1.7 * library.flux[:, 1])
    incomplete = library[~is_blue_galaxy]
    unconstrained = replace(incomplete, sky_density=np.full(len(incomplete), np.nan))
    with_counts, without_counts = (
        discclass.fit(sample, templates).alpha[2] for templates in (incomplete, unconstrained)
    )
    assert with_counts < 0.5 * without_counts


def test_a_class_without_counts_or_flags_is_learned_from_the_rows(library, sample):
    is_star = library.classes == "star"
    unknown = {
        name: np.where(is_star, np.nan, getattr(library, name))
        for name in ("sky_density", "point_source", "extragalactic")
    }
    model = discclass.fit(sample, replace(library, **unknown), Layout(size="size"))
    assert model.alpha[0] == pytest.approx(np.mean(sample["class"] == "star"), abs=0.04)
    assert model.mixture.point_source[is_star].min() > 0.9


def test_larger_errors_of_galaxies_do_not_bias_the_fit_or_a_noisier_tile(library, sample):
    def add_noise(table, factor):
        noisy, rng = table.copy(), np.random.default_rng(0)
        for band in BANDS:
            noisy[f"flux_{band}"] += (
                table[f"flux_err_{band}"].value * np.sqrt(factor**2 - 1) * rng.normal(size=len(table))
            )
            noisy[f"flux_err_{band}"] *= factor
        return noisy

    is_star = np.asarray(sample["class"] == "star")
    field = add_noise(sample, np.where(sample["class"] == "galaxy", 1.6, 1.0))
    model = discclass.fit(field, library)
    assert model.alpha[0] == pytest.approx(is_star.mean(), rel=0.15)
    is_bright_star = is_star & (sample["flux_r"] > magnitude_to_flux(19))
    assert np.mean(get_called(discclass.classify(add_noise(field, 2.0), model))[is_bright_star] == "star") > 0.85


def test_unexplained_rows_are_classed_by_their_size_or_not_at_all(library, sample):
    sized, rows = discclass.fit(sample[:2000], library, Layout(size="size")), sample[sample["flux_r"] > 1e5][:40]
    rows["flux_g"] *= 0.05
    rows["flux_i"] *= 0.05
    rows["flux_err_g"] *= 0.2
    result = discclass.classify(rows, sized)
    is_outlier = result["OUTLIER"] > 0.5
    assert is_outlier.mean() > 0.8 and np.mean((get_called(result) == rows["class"].astype(str))[is_outlier]) > 0.9
    rows.remove_column("size")
    result = discclass.classify(rows, sized)
    assert set(get_called(result)[result["OUTLIER"] > 0.5]) == {""}


def test_the_summaries_say_whether_a_size_is_used(cli, sample):
    assert "Size: size" in cli("fit catalog.fits -t small.fits --size size --sample 500 -o m.fits")
    sample[[name for name in sample.colnames if name != "size"]].write("without.fits")
    assert "size" in cli("classify without.fits -m m.fits -o r.fits")
    sample["size"] = 1.0
    sample.write("constant.fits")
    assert "not all equal" in cli("fit constant.fits -t small.fits --size size -o m.fits", 1)


@pytest.mark.parametrize(
    "options", [{"parallax": "plx", "parallax_error": "e"}, {"proper_motion": "a,b", "proper_motion_error": "e,e"}]
)
def test_astrometry_separates_stars_within_each_row_s_errors(sample_products, library, sample, options):
    rng, is_star = np.random.default_rng(0), np.asarray(sample["class"] == "star")
    sample["e"] = np.where(sample["id"] % 3, 0.1, 50.0)
    sample["plx"] = is_star * rng.lognormal(0.5, 0.5, len(sample)) + sample["e"] * rng.standard_t(6, len(sample))
    for name in "ab":
        sample[name] = is_star * rng.normal(0, 8, len(sample)) + sample["e"] * rng.standard_t(6, len(sample))
    sample["plx"][:100] = sample["a"][:100] = np.nan
    result = discclass.classify(sample, discclass.fit(sample[:2000], library, Layout(**options)))
    photometric = discclass.classify(sample, sample_products / "model.fits")
    is_precise = np.asarray((sample["e"] < 1) & (sample["id"] >= 100))
    assert np.mean(((get_called(result) == "star") == is_star)[is_precise]) > 0.98
    assert np.median(np.abs(result["P_STAR"] - photometric["P_STAR"])[~is_precise]) < 0.05


def simulate_infrared_magnitudes(library, row_count=300):
    rng = np.random.default_rng(0)
    flux = library.flux[rng.choice(len(library), row_count, p=library.weight / library.weight.sum())]
    magnitudes = 18 - 2.5 * np.log10(flux / flux.mean(1, keepdims=True) + 1e-3) + rng.normal(0, 0.04, flux.shape)
    columns = {f"mag_{band}": column for band, column in zip(library.bands, magnitudes.T, strict=True)}
    return Table(columns | {f"mag_err_{band}": np.full(row_count, 0.04) for band in library.bands})


def test_vega_magnitudes_read_as_ab_are_refused_with_the_option_that_fixes_them():
    curves = {band: f"sdss2010-{band}" for band in "gri"} | {"H": "twomass-H", "K": "twomass-Ks"}
    library = discclass.synthetic_library(curves, ["star", "galaxy"])[::4]
    table = simulate_infrared_magnitudes(library)
    table["mag_H"] -= 1.39
    table["mag_K"] -= 1.85
    with pytest.raises(discclass.DiscclassError, match="Vega magnitudes read as AB; give --mag-system H=vega,K=vega"):
        discclass.fit(table, library, Layout(mag="mag_{band}"))
    model = discclass.fit(table, library, Layout(mag="mag_{band}", mag_system="H=vega,K=vega"))
    assert np.abs(model.report["shared_offsets"]).max() < 0.1


def test_a_band_is_absorbed_and_reported_or_else_refused(cli, sample):
    for name, factor in (("near", 1.3), ("far", 4)):
        shifted = sample[:1500].copy()
        shifted["flux_r"] *= factor
        shifted["flux_err_r"] *= factor
        shifted.write(f"{name}.fits")
    assert "Band r is 0.2" in cli("fit near.fits -t small.fits -o m.fits")
    message = cli("fit far.fits -t small.fits -o m.fits", 1)
    assert "band r is roughly" in message and "brighter" in message
    suggested = message.split("--offsets")[1].strip()
    assert "Band r is 1.5" in cli(f"fit far.fits -t small.fits --offsets {suggested} -o m.fits")


def test_refitting_alpha_to_the_fitted_field_changes_it_little(sample_products, sample):
    model = discclass.load_model(sample_products / "model.fits")
    result = discclass.classify(vstack([sample] * 3), model, refit_alpha=True)
    np.testing.assert_allclose(
        [result[f"P_{name.upper()}"].mean() for name in model.class_names], model.alpha, rtol=0.3
    )


@pytest.mark.parametrize(
    ("name", "limits"),
    [
        ("sdss_field", {"mean P_QSO": (0.005, 0.02), "known quasars found": (0.75, 1)}),
        ("stripe82", {"Brier of P(point), r < 22.5": (0, 0.04)}),
        ("sdss, galaxies alone", {"called star": (0, 0.05)}),
    ],
)
def test_real_catalogues(shared, name, limits):
    from tests.benchmarks.cases import CASES

    table, _, result = CASES[name].run(sample=3000)
    scores = CASES[name].score(table, result)
    for figure, (low, high) in limits.items():
        assert low <= scores[figure] <= high, figure


def test_classes_that_the_bands_cannot_separate_are_reported(library, sample):
    stars = library[library.classes == "star"]
    twins = replace(stars, classes=np.where(np.arange(len(stars)) % 2, "odd", "even"))
    notes = discclass.describe(discclass.fit(sample[sample["class"] == "star"], twins))["diagnoses"]
    assert any("hardly tell odd from even" in note for note in notes)
