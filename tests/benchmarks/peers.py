"""The other classifiers: LePHARE and a random forest."""

import os
import tarfile
from pathlib import Path

import numpy as np
from sklearn.ensemble import RandomForestClassifier

from tests.benchmarks.harness import SHARED, WORK, MissingPeerError, get_fluxes, run_command


def run_lephare(flux, error):
    """Return CHI_BEST − CHI_STAR, the cost of the whole process, and the seconds of classifying alone."""
    if not (python := os.environ.get("LEPHARE_PYTHON")):
        raise MissingPeerError("pip install lephare in a venv of its own, and set LEPHARE_PYTHON to that venv's python")
    data, work = WORK / "lephare-data", WORK / "lephare-work"
    np.save(WORK / "fluxes.npy", [flux, error])
    command = (python, Path(__file__).with_name("lephare_peer.py"), data, work, "fluxes.npy", "lephare.npy")
    if not data.exists():
        with tarfile.open(SHARED / "peers/lephare-data.tar.xz") as archive:
            archive.extractall(data, filter="data")
        work.mkdir()
        run_command(*command)
    cost = run_command(*command)
    return np.load(WORK / "lephare.npy"), cost, float(cost.output.split("seconds")[-1].split()[0])


def run_forest(table, is_labelled, class_names):
    """200 trees on asinh colours and the i magnitude."""
    flux, error = get_fluxes(table)
    magnitudes = np.arcsinh(flux / (2 * np.nanmin(error, axis=0)))
    features = np.c_[np.diff(magnitudes), magnitudes[:, 3]]
    trees = RandomForestClassifier(200, n_jobs=-1, random_state=0).fit(
        features[is_labelled], table["class"][is_labelled]
    )
    return trees.predict_proba(features)[:, [list(trees.classes_).index(name) for name in class_names]]
