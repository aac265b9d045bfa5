"""`fit` and `classify` from end to end, on the simulated sample."""

import json
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table
from scipy import special, stats

import discclass
from tests.helpers import (
    BANDS,
    build_catalog,
    build_toy_library,
    compute_accuracy,
    read_probabilities,
    read_table,
    verify_fits,
)

CLASSES = ("STAR", "GALAXY", "QSO")


def compute_brier(path, truth):
    return (
        ((read_probabilities(path) - (np.strings.upper(np.asarray(truth).astype(str))[:, None] == CLASSES)) ** 2)
        .sum(1)
        .mean()
    )


def get_class_shares(table):
    return [np.mean(table["class"] == name.lower()) for name in CLASSES]


def fit_and_classify(cli, options, catalog="catalog.fits"):
    cli(f"fit {catalog} -t small.fits {options} -o m.fits")
    cli(f"classify {catalog} -m m.fits -o r.fits")
    return discclass.load_model("m.fits")


def test_files_are_as_the_manual_says(cli, sample):
    cli("classify catalog.fits -m model.fits --keep id,class -o r.fits")
    result, classes, templates = (
        read_table("r.fits"),
        read_table("r.fits", "CLASSES"),
        read_table("model.fits", "TEMPLATES"),
    )
    assert result.colnames[:4] == ["id", "INPUT_CLASS", "ROW", "CLASS"]
    assert {"LN_EVIDENCE", "TEMPLATE", "REDSHIFT", "AMPLITUDE", "CHI2", "OUTLIER", "NBANDS", "FLAGS"} < set(
        result.colnames
    )
    ln_joint = np.array([result[f"LNL_{name}"] for name in CLASSES]).T + np.log(classes["ALPHA"].value)
    np.testing.assert_allclose(read_probabilities("r.fits"), special.softmax(ln_joint, 1), atol=1e-12)
    np.testing.assert_allclose(result["LN_EVIDENCE"], special.logsumexp(ln_joint, 1))
    assert templates["NAME"].tolist() == read_table("library.fits")["NAME"].tolist()
    np.testing.assert_allclose([templates["BETA"][templates["CLASS"] == name.lower()].sum() for name in CLASSES], 1)
    assert (templates["BETA_LOW"] <= templates["BETA"]).all() and (templates["BETA"] <= templates["BETA_HIGH"]).all()
    fitted_flux = result["AMPLITUDE"] * templates["FLUX"][result["TEMPLATE"], 3].value
    assert np.nanmedian(np.abs(fitted_flux / sample["flux_i"].value - 1)) < 0.05
    assert "classify catalog.fits" in str(fits.getheader("r.fits")["HISTORY"])
    assert compute_accuracy("r.fits", sample["class"]) > 0.83
    np.testing.assert_allclose(classes["ALPHA"], get_class_shares(sample), rtol=0.2, atol=0.003)
    verify_fits("library.fits", "model.fits", "r.fits")


@pytest.mark.parametrize(
    ("catalog_unit", "library_unit", "ratio"), [(None, None, 1), ("uJy", None, 1), ("uJy", "nJy", 1000)]
)
def test_the_plain_model_is_the_textbook_one(cli, catalog_unit, library_unit, ratio):
    rng = np.random.default_rng(0)
    library = build_toy_library(rng)
    columns = {"CLASS": library.classes} | dict(zip(library.bands, ratio * library.flux.T, strict=True))
    Table(columns, units=dict.fromkeys(library.bands, library_unit)).write("toy.fits")
    flux = library.flux[rng.integers(12, size=500)] + 200 * rng.normal(size=(500, 4))
    build_catalog(library.bands, flux, 200.0, catalog_unit).write("c.fits")
    assert "no other weights can add" in cli("fit c.fits -t toy.fits --plain -o m.fits")
    cli("classify c.fits -m m.fits -o r.fits")
    beta, alpha, result = (
        read_table("m.fits", "TEMPLATES")["BETA"].value,
        read_table("m.fits", "CLASSES")["ALPHA"].value,
        read_table("r.fits"),
    )
    ln_l = stats.norm(library.flux, 200).logpdf(flux[:, None]).sum(2)
    np.testing.assert_allclose(result["LNL_B"], special.logsumexp(ln_l[:, 1::3], 1, beta[1::3]), atol=1e-3)
    best = (np.exp(ln_l) * beta * np.tile(alpha, 4)).argmax(1)
    assert result["TEMPLATE"].tolist() == best.tolist() and not result["OUTLIER"].any()
    np.testing.assert_allclose(result["CHI2"], (((flux - library.flux[best]) / 200) ** 2).sum(1), atol=1e-3)
    assert fits.getval("m.fits", "BOUND") <= 0.01


def has_fixed_noise(model):
    tolerance = [[0.08, 0.02, 0.02, 0.02, 0.02], *[[0.08, 0.05, 0.05, 0.05, 0.05]] * 2]
    mixture = model.mixture
    is_fixed = (mixture.tolerance == tolerance).all() and (mixture.error_scale == 1.5).all()
    return is_fixed and not mixture.noise.has_heavy_tails and mixture.background.share == 0.01


def has_corrections_that_vary(model):
    ln_ratio = np.log(model.mixture.flux / model.library.flux)[model.mixture.members[1], 2]
    return np.ptp(ln_ratio) > 0.003 and not any(model.report["shared_offsets"])


def has_one_magnitude_distribution(model):
    distributions = model.mixture.sum_by_class(model.mixture.joint) / model.alpha[:, None]
    return np.allclose(distributions, distributions[0])


def has_equal_relevances(model):
    return np.allclose(model.alpha, 1 / 3) and np.ptp(model.mixture.beta[model.mixture.members[1]]) == 0


def has_dirichlet_prior(model):
    return (
        model.report["settings"]["concentration"] == 1e6
        and np.corrcoef(model.mixture.beta, model.library.weight)[0, 1] > 0.99
    )


EFFECTS = {
    "--tolerance 0.05,star=0.02,u=0.08 --error-scale 1.5 --dof inf --background 0.01": has_fixed_noise,
    "--offsets 0 --corrections 0.02": has_corrections_that_vary,
    "--no-learn-magnitudes": has_one_magnitude_distribution,
    "--no-luminosity-functions": lambda model: model.report["sky_fractions"] is None,
    "--shrinkage 0 --smoothing 0": lambda model: (
        np.mean(model.mixture.beta == 0) > 0.3 and model.report["bound"] <= 0.01
    ),
    "--relevances equal --alpha equal": has_equal_relevances,
    "--concentration 1e6 --amplitude lognormal": has_dirichlet_prior,
    "--optimizer softmax": lambda model: model.report["bound"] < 0.1,
    "--amplitude gamma:0.5,4": lambda model: (
        (model.mixture.amplitude[1].shape, model.mixture.amplitude[1].scale) == (0.5, 4)
    ),
    "--plain --amplitude gamma --tolerance 0.04": lambda model: (
        len({prior.scale for prior in model.mixture.amplitude}) == 3
    ),
    "--plain --amplitude basis --dof 4": lambda model: model.mixture.noise.dof == 4 and not model.mixture.background,
    "--bands r,g,i,z": lambda model: model.library.bands == list("rgiz"),
}


@pytest.mark.parametrize("options", EFFECTS)
def test_each_option_has_its_effect_on_the_model(cli, sample, options):
    sample[:300].write("part.fits")
    assert EFFECTS[options](fit_and_classify(cli, options, "part.fits"))
    is_star = sample["class"][:300] == "star"
    assert read_table("r.fits")["P_STAR"][is_star].mean() > 1.5 * read_table("r.fits")["P_STAR"][~is_star].mean()
    assert "Most relevant" in cli("inspect m.fits")


def test_a_start_from_an_earlier_model_saves_steps(cli):
    cli("fit catalog.fits -t library.fits --start model.fits -o again.fits")
    first, again = (discclass.load_model(name) for name in ("model.fits", "again.fits"))
    assert again.report["iterations"] < first.report["iterations"]
    np.testing.assert_allclose(again.alpha, first.alpha, atol=0.02)


@pytest.mark.parametrize(
    ("option", "kind"),
    [
        *(("--feature", kind) for kind in ("real", "words", "difference", "mostly missing")),
        *(("--size", kind) for kind in ("real", "zero for points", "boolean", "larger for points", "mostly missing")),
    ],
)
def test_sizes_and_features_are_learned_without_labels(cli, sample, option, kind):
    size, is_extended = sample["size"].value.astype(float), sample["size"] > 0.68
    sample["a"], sample["b"] = 20 + size, np.full(len(size), 20.0)
    sample["f"] = {
        "zero for points": size * is_extended,
        "words": np.where(is_extended, "DEV", "PSF"),
        "boolean": is_extended,
        "larger for points": 1 / size,
        "mostly missing": np.where(sample["id"] % 2, size, np.where(sample["id"] % 4, np.nan, -999)),
    }.get(kind, size)
    sample[:2000].write("f.fits")
    cli("classify f.fits -m model.fits -o without.fits")
    fit_and_classify(cli, f"{option} {'a-b' if kind == 'difference' else 'f'}", "f.fits")
    assert compute_brier("r.fits", sample["class"][:2000]) < 0.9 * compute_brier("without.fits", sample["class"][:2000])


def test_labels_correct_templates_that_are_wrong(cli, sample):
    sample["flux_g"][(sample["class"] == "star") & (sample["flux_g"] > sample["flux_i"] / 2)] *= 0.8
    sample["label"] = np.where(sample["id"] < 1000, sample["class"], b"")
    sample[:2000].write("l.fits")
    scores = []
    for options in ("", "--label label"):
        fit_and_classify(cli, options, "l.fits")
        scores.append(((read_probabilities("r.fits")[1000:, 0] - (sample["class"][1000:2000] == "star")) ** 2).mean())
    assert scores[1] < 0.97 * scores[0]


@pytest.mark.parametrize("selection", ["bright", "stars", "faint galaxies and bright stars"])
def test_biased_labels_do_not_bias_alpha(cli, sample, selection):
    is_bright, is_star = sample["flux_i"] > 3e4, sample["class"] == "star"
    is_labelled = {"bright": is_bright, "stars": is_star}.get(selection, is_bright == is_star) & (sample["id"] % 3 == 0)
    sample["label"] = np.where(is_labelled, sample["class"], b"")
    sample.write("l.fits")
    model = fit_and_classify(cli, "--label label --sample 1500", "l.fits")
    np.testing.assert_allclose(model.alpha, get_class_shares(sample), atol=0.05)
    assert compute_accuracy("r.fits", sample["class"]) > 0.8


def test_many_labels_add_templates_only_if_they_are_representative(cli, sample):
    sample["label"] = np.where(sample["id"] < 2400, sample["class"], b"")
    sample["biased"] = np.where((sample["class"] == "galaxy") & (sample["flux_r"] < 8000), sample["class"], b"")
    sample.write("l.fits")
    model, library = fit_and_classify(cli, "--label label", "l.fits"), discclass.load_library("small.fits")
    assert set(model.library.classes[len(library) :]) == {"galaxy"}
    np.testing.assert_allclose(model.alpha, get_class_shares(sample), atol=0.015)
    assert np.count_nonzero(sample["biased"] != "") > 1500
    assert len(fit_and_classify(cli, "--label biased --sample 1000", "l.fits").library) == len(library)


def test_a_labelled_class_without_templates_gets_some(cli, sample):
    sample["code"] = np.where(sample["id"] < 1000, np.unique(sample["class"], return_inverse=True)[1], -99)
    sample[:2000].write("l.fits")
    assert "--map" in cli("fit l.fits -t small.fits --label code -o m.fits", 1)
    model = fit_and_classify(cli, "--classes qso,galaxy --size size --label code --map 0=galaxy,1=QSO,2=star", "l.fits")
    assert model.class_names[2] == "star" and model.alpha[2] == pytest.approx(get_class_shares(sample)[0], abs=0.04)
    assert np.mean(read_table("r.fits")["CLASS"][sample["class"][:2000] == "star"] == "star") > 0.7


def test_a_fit_without_label_never_sees_the_classes(cli, sample):
    sample[:500].write("original.fits")
    sample["class"] = sample["class"][::-1]
    sample[:500].write("shuffled.fits")
    original, shuffled = (
        fit_and_classify(cli, "", f"{name}.fits").mixture.weights for name in ("original", "shuffled")
    )
    np.testing.assert_array_equal(shuffled, original)


def test_marginalising_adds_errors_to_the_probabilities(cli, sample):
    sample[:300].write("few.fits")
    model = fit_and_classify(cli, "--marginalize", "few.fits")
    assert max(model.report["r_hat"].values()) < 1.03 and min(model.report["effective_samples"].values()) > 200
    np.testing.assert_allclose(model.mixture.sum_by_class(model.mixture.draws.mean(0)), model.alpha, atol=0.01)
    result = read_table("r.fits")
    is_unsure, is_sure = np.abs(result["P_STAR"] - 0.5) < 0.3, np.abs(result["P_STAR"] - 0.5) > 0.47
    assert 0.01 < np.median(result["P_STAR_ERR"][is_unsure]) < 0.3 and np.median(result["P_STAR_ERR"][is_sure]) < 0.01
    verify_fits("m.fits", "r.fits")


def test_class_priors(cli):
    cli("classify catalog.fits -m model.fits --prior QSO=0,star=1,galaxy=3 -o r.fits")
    classes = read_table("r.fits", "CLASSES")
    assert classes["ALPHA"].tolist() == [0.25, 0.75, 0] and not read_table("r.fits")["P_QSO"].any()
    assert classes["ALPHA_FIT"].tolist() == read_table("model.fits", "CLASSES")["ALPHA"].tolist()
    assert "lacks qso" in cli("classify catalog.fits -m model.fits --prior star=1,galaxy=3 -o r.fits", 2)


def test_alpha_is_refitted_alike_in_every_shard(cli, sample):
    tile = sample[(sample["class"] == "star") | (sample["id"] % 10 == 0)]
    tile.write("plane.fits")
    for name, shard in (("whole", "0/1"), ("a", "0/2"), ("b", "1/2")):
        cli(f"classify plane.fits -m model.fits --refit-alpha --shard {shard} -o {name}.fits")
    alphas = [read_table(f"{name}.fits", "CLASSES")["ALPHA"][0] for name in ("whole", "a", "b")]
    assert alphas[0] == alphas[1] == alphas[2] == pytest.approx(np.mean(tile["class"] == "star"), abs=0.06)


def test_subclasses_divide_their_class(cli):
    cuts = "--subclass 'near=galaxy:redshift<=0.3' --subclass 'far=galaxy:REDSHIFT > 0.3'"
    cuts += " --subclass wd=star:type==white_dwarf"
    cli(f"classify catalog.fits -m model.fits {cuts} -o r.fits")
    cli("classify catalog.fits -m model.fits -o plain.fits")
    result = read_table("r.fits")
    np.testing.assert_array_equal(read_probabilities("r.fits"), read_probabilities("plain.fits"))
    np.testing.assert_allclose(result["PSUB_NEAR"] + result["PSUB_FAR"], result["P_GALAXY"], atol=1e-4)
    assert (
        np.median(result["CLASS_REDSHIFT"][result["PSUB_NEAR"] > 0.9])
        < 0.3
        < np.median(result["CLASS_REDSHIFT"][result["PSUB_FAR"] > 0.9])
    )
    assert 0 < result["PSUB_WD"].sum() < 0.1 * result["P_STAR"].sum()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("distant", "NAME=CLASS:CUT"),
        ("a=quasar:redshift>2", "no class 'quasar'"),
        ("a=qso:redshfit>2", "REDSHIFT"),
        ("a=star:type==wd", "white_dwarf"),
        ("a=qso:redshift>1 --subclass A=qso:redshift>2", "twice"),
    ],
)
def test_an_invalid_subclass_is_refused(cli, text, message):
    assert message in cli(f"classify catalog.fits -m model.fits --subclass {text} -o r.fits", 2)


def test_jobs_memory_and_tiles_do_not_change_a_fit(cli, sample):
    Table(np.tile(sample, 5), units={name: sample[name].unit for name in sample.colnames}).write("long.fits")
    read_table("small.fits")[::8].write("tiny.fits")
    models = []
    for options in ("--jobs 1", "--jobs 3", "--memory 1M"):
        command = (
            f"fit long.fits catalog.fits -t tiny.fits --sample 21000 --max-iterations 3 --allow-unconverged {options}"
        )
        assert "Used 21,000 of 24,000" in cli(f"{command} -o m.fits")
        models.append(discclass.load_model("m.fits").mixture)
    np.testing.assert_array_equal(models[0].weights, models[1].weights)
    np.testing.assert_allclose(models[0].weights, models[2].weights, rtol=1e-4)


def test_the_sample_is_uniform_across_the_inputs(cli, sample):
    for name in ("star", "galaxy"):
        sample[sample["class"] == name].write(f"{name}.fits")
    Path("list.txt").write_text("# tiles\nstar.fits\n\ngalaxy.fits\n")
    cli("fit --input-list list.txt -t small.fits --size size --sample 1000 -o m.fits")
    assert discclass.load_model("m.fits").alpha[0] == pytest.approx(get_class_shares(sample)[0], abs=0.04)


def test_a_config_file_gives_defaults(cli):
    Path("run.toml").write_text(
        'quiet = true\nbands = ["g", "r", "i"]\n[fit]\nwhere = ["id < 900"]\nmax_iterations = 99\n'
        '[classify]\nkeep = "id"'
    )
    assert not cli("fit catalog.fits -t small.fits --config run.toml --max-iterations 50 -o m.fits")
    summary = json.loads(cli("inspect m.fits --json"))
    assert summary["bands"] == list("gri")
    assert (summary["fit"]["rows_used"], summary["fit"]["settings"]["max_iterations"]) == (900, 50)


def test_arrays_in_python_give_the_same_as_files(cli, sample):
    discclass.classify("catalog.fits", "model.fits", "r.fits")
    flux, error = (np.array([sample[prefix + band] for band in BANDS]).T for prefix in ("flux_", "flux_err_"))
    columns = discclass.classify_arrays(discclass.load_model("model.fits"), flux, error)
    np.testing.assert_allclose(columns["P_STAR"], read_table("r.fits")["P_STAR"], atol=1e-4)
