"""`discover` from end to end."""

import json
import os
import re
import signal
import threading

import numpy as np
import pytest
from astropy.table import Table, vstack
from scipy import stats

import discclass
from discclass.catalog.attributes import colours
from discclass.execution import Progress
from discclass.photometry import PhotometryBatch
from tests.discovery.simulation import simulate_many_bands
from tests.helpers import BANDS, build_catalog, read_probabilities, read_table, verify_fits


@pytest.fixture
def blobs(cli):
    rng = np.random.default_rng(0)
    truth = rng.choice(3, 900, p=[0.5, 0.3, 0.2])
    table = Table(
        {
            "id": np.arange(900),
            "x": 8 * truth + rng.normal(size=900),
            "mass": rng.lognormal(3 * (truth == 1), 0.5),
            "shape": np.where(rng.random(900) < 0.9, np.array(["round", "flat", "round"])[truth], "odd"),
            "hot": (truth == 2) ^ (rng.random(900) < 0.1),
            "same": np.ones(900),
            "truth": np.array(["c1", "c2", "c3"])[truth],
            "partial": np.where((truth == 2) & (np.arange(900) < 60), "Rare", ""),
            "name": [f"J{n}" for n in range(900)],
        }
    )
    table["x"][::17] = np.nan
    table.write("blobs.fits")
    return table


def test_a_model_of_mixed_attributes_classifies_and_is_described(cli, blobs):
    assert "same in every row: same" in cli("discover blobs.fits --columns x,mass,shape,hot,same --log mass -o d.fits")
    cli("classify blobs.fits -m d.fits --keep truth -o r.fits")
    result, summary = read_table("r.fits"), json.loads(cli("inspect d.fits --json --plot d.png"))
    assert result.colnames[:3] == ["truth", "ROW", "CLASS"]
    assert result.colnames[3:] == [
        *(f"{kind}_C{n}" for kind in ("P", "LNL") for n in "123"),
        "LN_EVIDENCE",
        "NBANDS",
        "FLAGS",
    ]
    assert json.loads(cli("inspect r.fits --truth truth --json --plot r.png"))["truth"]["accuracy"] > 0.98
    assert sum(row["posterior"] for row in summary["number_of_classes"]) == pytest.approx(1)
    assert summary["correlated"] == [] and "ln mass" in summary["classes"]["c2"]["distinguished_by"]
    c2, row = summary["classes"]["c2"]["attributes"], blobs[1]
    expected = stats.norm(c2["x"]["mean"], c2["x"]["spread"]).logpdf(row["x"])
    expected += stats.lognorm(c2["ln mass"]["spread"], scale=np.exp(c2["ln mass"]["mean"])).logpdf(row["mass"])
    expected += np.log(c2["shape"]["probabilities"][row["shape"]] * c2["hot"]["probabilities"][str(row["hot"]).lower()])
    assert result["LNL_C2"][1] == pytest.approx(expected)
    verify_fits("d.fits", "r.fits")


@pytest.mark.parametrize("option", ["--label partial", "--known Rare:x=15:2"])
def test_labels_and_known_parameters_name_a_class(cli, blobs, option):
    cli(f"discover blobs.fits --columns x,mass --log mass {option} -o d.fits")
    model = discclass.load_model("d.fits")
    assert model.class_names == ["rare", "c1", "c2"]
    np.testing.assert_allclose(
        model.alpha, [np.mean(blobs["truth"] == name) for name in ("c3", "c1", "c2")], atol=0.015
    )


def test_many_bands_give_the_true_classes_for_any_jobs(cli):
    catalog, bands, truth = simulate_many_bands(200, 32, 4)
    catalog.write("wide.fits")
    for jobs in (1, 3):
        cli(f"discover wide.fits --colours --bands {','.join(bands)} --restarts 1 --jobs {jobs} -o d.fits")
        cli(f"classify wide.fits -m d.fits -o {jobs}.fits")
    np.testing.assert_array_equal(read_probabilities("1.fits"), read_probabilities("3.fits"))
    classes = list(read_table("1.fits")["CLASS"])
    assert len(set(classes)) == len(set(zip(classes, truth, strict=True))) == 4


@pytest.mark.parametrize("convert", [Table, Table.to_pandas, dict, lambda table: [table, table[:0]]])
def test_a_table_in_memory_gives_the_model_of_its_file(blobs, convert):
    choice = discclass.Choice(["x", "shape"], logarithmic="mass", correlated="none")
    expected, model = (discclass.discover(catalog, choice) for catalog in ("blobs.fits", convert(blobs)))
    np.testing.assert_array_equal(model.compute_moments()[0], expected.compute_moments()[0])
    assert re.fullmatch(r"<DiscoveredModel: 3 classes \(c1 \d\d\.\d%, .*\) in x, mass, shape; 900 rows>", repr(model))
    discclass.save(model, "d.fits")
    np.testing.assert_allclose(discclass.load_model("d.fits").compute_moments()[1], model.compute_moments()[1])


def test_attributes_and_errors_are_converted_to_the_units_of_the_first_catalogue(cli, blobs):
    for unit, factor in (("arcsec", 1), ("deg", 1 / 3600)):
        Table({"x": blobs["x"] * factor, "e": np.full(900, 0.5 * factor)}, units=[unit] * 2).write(f"{unit}.fits")
    cli("discover arcsec.fits deg.fits --columns x --errors e -o d.fits")
    np.testing.assert_allclose(discclass.load_model("d.fits").compute_moments()[0][:, 0], [0, 8, 16], atol=0.3)
    for unit in ("arcsec", "deg"):
        cli(f"classify {unit}.fits -m d.fits -o {unit}_result.fits")
    np.testing.assert_allclose(
        read_probabilities("deg_result.fits"), read_probabilities("arcsec_result.fits"), atol=1e-6
    )


def test_sigint_stops_the_search_and_its_threads():
    class InterruptingProgress(Progress):
        def track_task(self, name, total, unit):
            if name == "searching":
                threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
            return super().track_task(name, total, unit)

    (catalog, bands, _), earlier_threads = simulate_many_bands(3000, 40, 50), set(threading.enumerate())
    execution = discclass.Execution(jobs=2, progress=InterruptingProgress())
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            layout, bounds = discclass.Layout(bands=bands), discclass.Bounds(restarts=1000)
            discclass.discover(catalog, discclass.Choice(colours=True), layout, bounds, execution=execution)
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    for thread in set(threading.enumerate()) - earlier_threads:
        thread.join(timeout=20)
        assert not thread.is_alive()


def test_duplicate_rows_count_once(cli, blobs):
    vstack([blobs[blobs["truth"] == "c1"][:80]] * 20).write("duplicates.fits")
    assert "duplicate" in cli("discover duplicates.fits --columns x,mass --log mass -o d.fits")
    assert discclass.load_model("d.fits").class_names == ["c1"]


@pytest.mark.parametrize("row_count", [2, 3, 7])
def test_very_few_rows(cli, blobs, row_count):
    blobs[1 : row_count + 1].write("few.fits")
    cli("discover few.fits --columns x,mass -o d.fits")
    assert (np.einsum("kaa->ka", discclass.load_model("d.fits").compute_moments()[1]) > 0).all()
    assert "cannot fill" in cli("discover few.fits --columns x,mass --n-classes 9 -o d.fits", 1)


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ("--columns x,id", 1, "identifier"),
        ("--columns x,name", 1, "identifier"),
        ("--columns same", 1, "no classes to find"),
        ("--columns x,mas", 1, "nearest: mass"),
        ("", 2, "--columns"),
        ("--columns x,mass --errors same", 2, "one column for each"),
        ("--columns x --known a:x=1", 2, "MEAN:SPREAD"),
        ("--columns x --known a:x=nan:1", 2, "MEAN:SPREAD"),
    ],
)
def test_invalid_options_are_refused(cli, blobs, options, status, message):
    assert message in cli(f"discover blobs.fits {options} -o d.fits", status)


def test_colours_that_share_a_band_have_correlated_errors(cli):
    rng, sigma = np.random.default_rng(1), np.array([20.0, 50, 30])
    flux = 1000 + sigma * rng.normal(size=(6000, 3))
    values, noise = colours(PhotometryBatch(flux, np.tile(sigma**2, (6000, 1))))
    np.testing.assert_allclose(noise.mean(0), np.cov(values.T), rtol=0.06)
    magnitudes = 0.05 * rng.normal(size=(6000, 3)) + np.outer(rng.normal(size=6000), [0.1, 0, 0])
    Table([*magnitudes.T, np.full(6000, 0.05)], names=list("grie")).write("m.fits")
    cli("discover m.fits --columns g-r,r-i --errors g=e,r=e,i=e --n-classes 1 --correlated all -o d.fits")
    np.testing.assert_allclose(discclass.load_model("d.fits").compute_moments()[1][0], [[0.01, 0], [0, 0]], atol=8e-4)


def test_a_population_absent_from_the_library_is_recovered_and_added_to_it(cli, sample):
    rng = np.random.default_rng(2)
    flux = np.array([1.3, 0.7, 1.1, 0.7, 1.3]) * rng.lognormal(10.5, 0.5, (80, 1)) * rng.lognormal(0, 0.04, (80, 5))
    error = np.hypot([460, 180, 260, 420, 1260], 0.01 * flux)
    vstack([sample, build_catalog(BANDS, flux + error * rng.normal(size=flux.shape), error)]).write("injected.fits")
    is_injected = np.arange(len(sample) + 80) >= len(sample)

    def find_injected_class(model):
        cli(f"classify injected.fits -m {model} -o r.fits")
        classes = np.array(read_table("r.fits")["CLASS"])
        name = max(set(classes[is_injected]), key=list(classes[is_injected]).count)
        assert np.mean(classes[is_injected] == name) > 0.8 and np.mean(is_injected[classes == name]) > 0.8
        return name

    cli("fit injected.fits -t library.fits -o m.fits")
    cli("discover injected.fits -m m.fits -o d.fits")
    from_objects = discclass.discover(Table.read("injected.fits"), model=discclass.load_model("m.fits"))
    np.testing.assert_allclose(from_objects.alpha, discclass.load_model("d.fits").alpha)
    with pytest.raises(discclass.DiscclassError, match="model from fit"):
        discclass.discover("injected.fits", model=from_objects)
    cli("inspect d.fits --plot d.png")
    name = find_injected_class("d.fits")
    cli(f"templates --from-model d.fits --classes {name} -o new.fits")
    cli("fit injected.fits -t library.fits -t new.fits -o joined.fits")
    assert find_injected_class("joined.fits") == name
