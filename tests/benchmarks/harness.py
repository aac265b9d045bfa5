"""What the benchmarks share: the data, whole-process timing, and tables in Markdown."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import psutil
from astropy.table import Table

import discclass

SHARED = Path(os.environ.get("DISCCLASS_SHARED", "")).resolve()
POLL_SECONDS = 0.5
_directory = tempfile.TemporaryDirectory(prefix="discclass-bench-")
WORK = Path(_directory.name)
DISCCLASS = Path(sys.executable).with_name("discclass")


class MissingPeerError(Exception):
    """Its message says how to install the peer."""


@cache
def read_survey(name):
    path = SHARED / "surveys" / f"{name}.fits"
    if not path.exists():
        sys.exit("Set DISCCLASS_SHARED to the directory that holds surveys/ and peers/: see man/benchmarks.md.")
    table = Table.read(path, mask_invalid=False, character_as_bytes=False)
    if "class" in table.colnames:
        table["class"] = np.strings.strip(np.ma.filled(table["class"], ""))
    return table


def get_baseline():
    """Return the `discclass` command of the release that this code is compared with."""
    if not (command := os.environ.get("DISCCLASS_BASELINE")):
        raise MissingPeerError("install an earlier release in its own venv, and set DISCCLASS_BASELINE to its command")
    return command


def save_file(product, name):
    path = WORK / name
    if isinstance(product, Table):
        product.write(path, overwrite=True)
    else:
        discclass.save(product, path, overwrite=True)
    return path


def get_fluxes(table, bands="ugriz"):
    """Return the (rows, bands) fluxes and their errors."""
    return tuple(np.array([table[f"{prefix}{band}"] for band in bands], float).T for prefix in ("flux_", "flux_err_"))


@dataclass
class Cost:
    seconds: float
    megabytes: float
    output: str


def _measure_total_bytes(timer):
    """Return a command's resident memory, plus what its worker processes do not share with it."""
    with suppress(psutil.Error, ValueError):
        [command] = psutil.Process(timer.pid).children()
        return command.memory_info().rss + sum(worker.memory_full_info().uss for worker in command.children())
    return 0


def _run_once(command, polls_memory, **options):
    """GNU time gives the peak of the largest process. The sum over processes is polled."""
    start, peak_bytes, pipes = time.perf_counter(), 0, {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(["time", "-f", "%M", *map(str, command)], text=True, **pipes, **options) as timer:
        while timer.returncode is None:
            try:
                output, errors = timer.communicate(timeout=POLL_SECONDS if polls_memory else None)
            except subprocess.TimeoutExpired:
                peak_bytes = max(peak_bytes, _measure_total_bytes(timer))
    if timer.returncode:
        raise RuntimeError(f"{command} failed:\n{output[-2000:]}{errors[-2000:]}")
    return Cost(time.perf_counter() - start, max(int(errors.split()[-1]) / 2**10, peak_bytes / 2**20), output)


def run_command(*command, repeats=1, polls_memory=True, **options):
    """Return the cost of the fastest of some runs of a whole process."""
    costs = [_run_once(command, polls_memory, **{"cwd": WORK} | options) for _ in range(repeats)]
    return min(costs, key=lambda cost: cost.seconds)


def print_heading(title, *columns):
    print(f"\n{title}\n\n| {' | '.join(columns)} |\n|{'---|' * len(columns)}", flush=True)


def print_row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def run_sections(sections):
    """Run the sections named on the command line, or all."""
    for section in sections:
        if not sys.argv[1:] or section.__name__ in sys.argv[1:]:
            try:
                section()
            except MissingPeerError as error:
                print(f"\nSkipped the rest of {section.__name__}: {error}")
