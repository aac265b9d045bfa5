"""Runs LePHARE, under its own Python: lephare_peer.py DATA WORK FLUXES.npy OUT.npy

The fluxes are in nJy, as (2, rows, 5) of values and errors in MegaCam ugriz. The first run prepares its libraries.
"""

import os
import sys
import time
from pathlib import Path

data, work, source, target = sys.argv[1:]
os.environ |= {"LEPHAREDIR": data, "LEPHAREWORK": work}

import lephare  # noqa: E402 - it reads those variables on import
import numpy as np  # noqa: E402
from astropy.table import Table  # noqa: E402

config = {key: item.value for key, item in lephare.read_config(f"{data}/examples/COSMOS.para").items()}
config |= {f"{kind.upper()}_SED": f"{data}/{kind}.list" for kind in ("star", "gal", "qso")}
config |= {
    "FILTER_LIST": ",".join(f"cfht/{band}p.pb" for band in "ugriz"),
    "FILTER_CALIB": "0",
    "Z_STEP": "0.03,0.,1.5",
    "EB_V": "0.",
    "EM_LINES": "NO",
    "ERR_SCALE": "0.05",
    "ERR_FACTOR": "1",
    "GLB_CONTEXT": "-1",
    "MABS_CONTEXT": "0",
    "MABS_REF": "1",
    "MABS_FILT": "1,1,1,1",
    "RF_COLORS": "-1,-1,-1,-1",
    "PDZ_OUT": "NONE",
    "VERBOSE": "NO",
}
if not list(Path(work).glob("lib_mag/*.bin")):
    lephare.prepare(config)

flux, error = np.load(source) * 1e-32
usable = np.isfinite(flux + error)
photometry = [np.where(usable, item, -99.0)[:, band] for band in range(5) for item in (flux, error)]
rows = len(flux)
table = Table([np.arange(rows), *photometry, usable @ 2 ** np.arange(5), np.full(rows, -99.0), np.full(rows, "x")])
start = time.perf_counter()
result = lephare.process(config, table)[0]
seconds = time.perf_counter() - start
np.save(target, np.array(result["CHI_BEST"] - result["CHI_STAR"]))
print("seconds", seconds)
