"""`inspect` on catalogues and models. tests/report has its scores and plots."""

import json
import shlex

import numpy as np
import pytest

import discclass


def test_the_suggested_commands_work(cli):
    templates, fit = json.loads(cli("inspect catalog.fits --json"))["commands"]
    cli(" ".join(word.replace("CURVE", f"sdss2010-{word[0]}") for word in shlex.split(templates)[1:]))
    assert "Converged" in cli(fit.removeprefix("discclass") + " --sample 200")


def test_objects_are_described_as_their_files_are(cli, sample):
    assert discclass.describe(discclass.load_model("model.fits")) == discclass.describe("model.fits")
    assert discclass.describe(discclass.load_library("library.fits")) == discclass.describe("library.fits")
    in_memory, on_disk = discclass.describe(sample), discclass.describe("catalog.fits")
    assert (in_memory["rows"], in_memory["photometry"]) == (on_disk["rows"], on_disk["photometry"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("model.fits --truth class", "scores a whole result"),
        ("catalog.fits --purity 0.9", "scores a whole result"),
        ("catalog.fits --row 1", "one result or a model"),
        ("model.fits --row 999999999", "has rows 0 to"),
        ("model.fits --key id", "go with --truth and --catalog"),
        ("model.fits --plot model.jpg", ".png, .pdf, .svg"),
    ],
)
def test_options_that_do_not_apply_are_refused(cli, arguments, message):
    assert message in cli(f"inspect {arguments}", 2)


def test_a_bug_in_the_analysis_is_not_blamed_on_the_file(cli, monkeypatch):
    monkeypatch.setattr("discclass.api.inspect.descriptions.describe_template_model", None)
    with pytest.raises(TypeError):
        discclass.describe("model.fits")


def test_a_band_that_is_far_off_is_diagnosed(cli, sample):
    assert not [note for note in discclass.describe("model.fits")["diagnoses"] if note.startswith("Band")]
    sample["flux_r"] *= 0.8
    library = discclass.load_library("library.fits")
    model = discclass.fit(sample[:1500], library[np.arange(0, len(library), 6)])
    assert any(note.startswith("Band r is 0.2") for note in discclass.describe(model)["diagnoses"])
