"""What the plots show."""

import json
from pathlib import Path

import numpy as np
import pytest
from astropy.table import Table

import discclass
from discclass.library.filters import compute_band_fluxes
from tests.helpers import read_table


def find_axes(figure, title):
    return [axes for axes in figure.axes if title in axes.get_title()]


def get_lines(axes):
    return {line.get_label(): line for line in axes.lines}


@pytest.mark.parametrize(
    ("arguments", "image", "signature"),
    [
        ("catalog.fits", "p.png", b"\x89PNG"),
        ("library.fits", "p.svg", b"<?xml"),
        ("result.fits --row 7", "p.pdf", b"%PDF"),
    ],
)
def test_plots_are_written_and_replaced(cli, result, arguments, image, signature):
    for _ in range(2):
        json.loads(cli(f"inspect {arguments} --json --plot {image}"), parse_constant=pytest.fail)
    assert Path(image).read_bytes().startswith(signature)


def test_the_result_plot_shows_the_threshold_and_the_counts(result):
    options = {"truth": "class", "threshold": 0.83, "purity": 0.95}
    figure, summary = discclass.plot(result, **options), discclass.describe(result, **options)
    assert list(find_axes(figure, "Posteriors")[0].lines[0].get_xdata()) == [0.83, 0.83]
    markers = [line.get_xydata().tolist() for line in find_axes(figure, "Measured")[0].lines]
    for scores in (summary["truth"]["classes"]["star"], summary["at_purity"]["classes"]["star"]):
        assert [[scores["completeness"], scores["purity"]]] in markers
    table = read_table(result)
    magnitudes = table["MEAN_MAG"][np.strings.strip(table["CLASS"]) == "star"]
    counts = get_lines(find_axes(figure, "Counts")[0])["star"].get_ydata()
    np.testing.assert_array_equal(np.nan_to_num(counts), np.histogram(magnitudes, np.arange(41))[0])
    assert len(find_axes(figure, "Rows by class")) == 2
    Path("model.fits").unlink()
    assert not find_axes(discclass.plot(result), "Rows by class")


def test_sky_maps_give_the_density_of_a_field_across_ra_zero(cli, sample, monkeypatch):
    monkeypatch.setattr("discclass.report.plots.sky.MAX_POSITIONS", 200)
    rng, catalog = np.random.default_rng(0), Table(sample[:1500])
    catalog["ra"], catalog["dec"] = rng.uniform(-1, 1, len(catalog)) % 360, rng.uniform(59.5, 60.5, len(catalog))
    result = discclass.classify(catalog, "model.fits", keep=["ra", "dec"])
    (axes,) = find_axes(discclass.plot(result), "galaxy: rows per deg²")
    assert abs(np.diff(axes.get_xlim())[0]) == pytest.approx(2, abs=0.1)
    area = 2 * np.cos(np.radians(60))
    expected_density = (result["CLASS"] == "galaxy").sum() / area
    assert axes.collections[0].get_array().filled(0).mean() == pytest.approx(expected_density, rel=0.05)


def test_a_row_agrees_with_the_result_and_its_spectra_with_the_band_fluxes(cli):
    cli("classify catalog.fits -m model.fits --prior star=1,galaxy=1,qso=5 --shard 0/100 -o r.fits")
    row = json.loads(cli("inspect r.fits --row 11 --json"))["row"]
    assert row["classes"]["qso"]["probability"] == pytest.approx(read_table("r.fits")["P_QSO"][11], abs=0.02)
    spectra = [line for line in discclass.plot("r.fits", row=11).axes[0].lines if len(line.get_xdata()) > 100]
    r_filter = discclass.load_model("model.fits").library.filters[2]
    for line, best in zip(spectra, row["classes"].values(), strict=True):
        synthetic = compute_band_fluxes("", 1e4 * line.get_xdata(), line.get_ydata()[None], [r_filter], np.zeros(1))
        assert synthetic.item() == pytest.approx(best["flux"][2], rel=0.2)


def test_a_template_without_a_spectrum_is_drawn_as_band_fluxes(cli):
    model = discclass.load_model("model.fits")
    model.library.names[:] = "mine"
    axes = discclass.plot(model, row=11).axes[0]
    lines = [line for label, line in get_lines(axes).items() if "mine" in label]
    assert len(lines) == 3 and all(line.get_linewidth() > 0 for line in lines)
    assert max(len(line.get_xdata()) for line in axes.lines) == 5


def test_a_figure_displays_in_a_notebook(sample):
    assert discclass.plot(sample)._repr_png_().startswith(b"\x89PNG")


def test_the_model_plot_compares_counts_and_sizes_with_the_fit(cli, sample):
    catalog, library = sample[:1000], discclass.load_library("library.fits")
    model = discclass.fit(catalog, library[np.arange(0, len(library), 8)], discclass.Layout(size="size"))
    figure = discclass.plot(model, catalog=catalog)
    lines = find_axes(figure, "Counts")[0].lines[:-1]
    counts, expected = (np.array([line.get_ydata() for line in lines[start::2]]) for start in (0, 1))
    fullest_bin = np.nansum(counts, 0).argmax()
    assert expected[:, fullest_bin].sum() == pytest.approx(np.nansum(counts[:, fullest_bin]), rel=1e-3)
    assert expected[2, fullest_bin] < 0.05 * expected[:, fullest_bin].sum()
    sizes = get_lines(find_axes(figure, "Size by class")[0])
    star_size = np.nanmedian(catalog["size"][catalog["class"] == "star"])
    assert np.median(sizes["point"].get_ydata()) == pytest.approx(star_size, rel=0.1)
    assert (sizes["extended"].get_ydata() > sizes["point"].get_ydata()).all()
    assert not find_axes(discclass.plot(model), "Rows by class")
