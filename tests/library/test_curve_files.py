import astropy.units as u
import numpy as np
import pandas as pd
import pytest
from astropy.table import Table

import discclass
from discclass.errors import DiscclassError
from discclass.library.reading import load_filter, load_filters, load_spectrum

K_WAVELENGTH = np.linspace(19_000, 24_000, 51)
K_RESPONSE = np.exp(-(((K_WAVELENGTH - 21_500) / 1500) ** 4))


def write_curve(path, header, scale=1, comments="# "):
    np.savetxt(path, np.c_[K_WAVELENGTH / scale, K_RESPONSE], header=header, comments=comments)
    return str(path)


@pytest.mark.parametrize(
    ("header", "comments", "scale"),
    [
        ("wavelength_nm response", "", 10),
        ("lambda(um) T", "# ", 1e4),
        ("WAVE[A] throughput", "# ", 1),
        ("K band, measured cold\nwavelength in microns, then transmission", "# ", 1e4),
        ("Wavelength (nm)   Transmission", "# ", 10),
        ("units: nanometres", "# ", 10),
        ("wavelength in Angstrom, converted from nm", "# ", 1),
        ("central wavelength 2150 nm", "# ", 1),
        ("wavelength, and flux in W/m2/um", "# ", 1),
        ("", "# ", 1),
    ],
)
def test_wavelength_units_are_read_from_the_header(tmp_path, header, comments, scale):
    curve = load_filter("K", write_curve(tmp_path / "k.dat", header, scale, comments))
    np.testing.assert_allclose(curve.wavelength, K_WAVELENGTH)
    np.testing.assert_allclose(curve.response, K_RESPONSE)


@pytest.mark.parametrize(
    ("band", "scale", "others"),
    [("Ks", 10, {}), ("x", 1e4, {}), ("x", 10, {"r": "sdss2010-r"}), ("x", 5, {"J": "twomass-J"})],
)
def test_a_curve_in_an_unstated_unit_is_refused(tmp_path, band, scale, others):
    with pytest.raises(DiscclassError, match=r"k\.dat.*wavelength_nm"):
        load_filters(others | {band: write_curve(tmp_path / "k.dat", "", scale)})


@pytest.mark.parametrize(("band", "header"), [("NUV", ""), ("x", "wavelength_angstrom response")])
def test_an_ultraviolet_curve_is_accepted_by_name_or_unit(tmp_path, band, header):
    curves = load_filters({band: write_curve(tmp_path / "k.dat", header, 10), "r": "sdss2010-r"})
    assert curves[0].pivot == pytest.approx(2150, rel=0.01)


@pytest.mark.parametrize(
    ("names", "has_index"),
    [
        ("wavelength,flux_err,flux", False),
        ("lambda,flam", True),
        ("x,y", True),
        ("ivar,FLUX,wl", False),
        ("wave_err,wave,e_Flux,Flux", True),
        ("flux_sky,flux,wavelength", False),
    ],
)
def test_columns_are_found_in_any_order(tmp_path, names, has_index):
    values = dict.fromkeys(["wavelength", "lambda", "x", "wl", "wave"], K_WAVELENGTH)
    values |= dict.fromkeys(["flux", "flam", "y"], K_RESPONSE)
    columns = {name: values.get(name.lower(), np.full(51, 0.5)) for name in names.split(",")}
    pd.DataFrame(columns)[::-1].to_csv(tmp_path / "k.csv", index=has_index)
    curve = load_filter("K", str(tmp_path / "k.csv"))
    np.testing.assert_allclose(np.c_[curve.wavelength, curve.response], np.c_[K_WAVELENGTH, K_RESPONSE])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("wave,flux_mJy\n4000,2\n5000,2\n", 2e6),
        ("wave,f_nu\n4000,2e-26\n5000,2e-26\n", 2e6),
        ("4000 0.374741-100\n5000 0.1D-100\n", 2e-80),
    ],
)
def test_flux_units_and_fortran_numbers(tmp_path, text, expected):
    (tmp_path / "s.txt").write_text(text)
    f_nu = load_spectrum(tmp_path / "s.txt")[1]
    assert f_nu[0] == pytest.approx(expected, rel=1e-4, abs=0)


def test_own_spectra_from_text_and_fits_under_any_class_name(run_command):
    wavelength = np.geomspace(1000, 12_000, 300)
    np.savetxt("flat.txt", np.c_[wavelength, wavelength**-2.0], header="a flat f_nu")
    Table({"wave": wavelength / 10 * u.nm, "flux": np.ones(300) * u.mJy}).write("flat.fits")
    run_command(
        "templates --survey sdss --sed 'Brown Dwarf=flat.txt' --sed qso=flat.fi* --redshifts qso=0:0.4:0.1 "
        "--classes star -o own.fits"
    )
    library = discclass.load_library("own.fits")
    assert library.class_names == ["star", "brown dwarf", "qso"]
    quasars, dwarfs = (library.select_classes([name]) for name in ("qso", "brown dwarf"))
    np.testing.assert_allclose(quasars.redshift, [0, 0.1, 0.2, 0.3, 0.4])
    np.testing.assert_allclose(quasars.flux, 1e6, rtol=1e-3)
    assert np.ptp(np.log(dwarfs.flux)) < 1e-3
    assert quasars.point_source.all() and np.isnan([*dwarfs.point_source, *quasars.sky_density]).all()


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        ("--survey sdss --sed x=short.txt", 1, ["short.txt", "filter u"]),
        ("--survey sdss --sed x=magnitudes.csv", 1, ["magnitudes.csv", "neither"]),
        ("--filter r=sdss2010-rr", 1, ["sdss2010-r", "discclass filters"]),
        ("--survey sdss --sed x=none*", 1, ["none*"]),
        ("--survey sdss --classes stars", 2, ["star"]),
        ("--survey sdss --redshifts galaxy=0:2:1e-4", 1, ["limit"]),
        ("--survey sdss --redshifts galaxy=2:1:0.1", 2, ["MIN:MAX:STEP"]),
        ("--survey sdss --label class", 2, ["--label"]),
        ("--survey legacy", 2, ["legacy-north"]),
        ("--filter r=sdss2010-r --sed a-b=short.txt --sed a_b=short.txt", 1, ["a-b", "a_b"]),
    ],
)
def test_refusals(run_command, tmp_path, options, status, words):
    np.savetxt("short.txt", [[5000, 1], [8000, 1]])
    (tmp_path / "magnitudes.csv").write_text("wave,ABmag\n1000,20\n20000,20\n")
    message = run_command(f"templates {options} -o bad.fits", status)
    assert all(word in message for word in words) and not (tmp_path / "bad.fits").exists()


def test_filters_lists_matching_curves_of_both_packages(run_command):
    names = [line.split()[0] for line in run_command("filters 'WISE*w1'").splitlines()[1:]]
    assert names == ["wise2010-W1", "wise_w1"]
    assert "jwst_f444w" in run_command("filters jwst_f444x", 1)


@pytest.mark.parametrize(
    "name", ["spectrum_error_first.csv", "spectrum_pandas_index.csv", "spectrum_fortran_exponent.sed"]
)
def test_shared_spectra_have_the_colours_of_their_reference(shared, name):
    library = discclass.synthetic_library(
        {band: f"sdss2010-{band}" for band in "gri"},
        spectra={"star": [str(shared / "cases" / file) for file in (name, "reference_spectrum.csv")]},
    )
    np.testing.assert_allclose(*np.diff(np.log(library.flux)), atol=0.001)


@pytest.mark.parametrize("name", ["filter_in_nm.dat", "filter_pandas_index.csv"])
def test_shared_filters_equal_their_reference(shared, name):
    actual, expected = (load_filter("x", str(shared / "cases" / file)) for file in (name, "reference_filter.csv"))
    assert actual.pivot == pytest.approx(expected.pivot, rel=1e-4)


def test_surveys_combine(run_command):
    run_command("templates --survey 2mass,wise --classes star -o infrared.fits")
    sources = [curve.source for curve in discclass.load_library("infrared.fits").filters]
    assert {"twomass-J", "wise2010-W2"} < set(sources)
