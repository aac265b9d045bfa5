"""Worker processes give the same results as threads, and signals leave nothing behind."""

import os
import resource
import signal
import subprocess
import sys
import threading
import time
import warnings
import weakref
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
import pytest

import discclass
from discclass.cli.options import parse_size
from discclass.errors import UsageError, WorkerLostError
from discclass.io.writers.atomic import open_atomic_output
from discclass.processes import start_processes
from tests.commands.pipeline_helpers import (
    has_partial_output,
    read_probabilities,
    read_result,
    small_products,  # noqa: F401
    wait_until,
    write_long_catalog,
)
from tests.helpers import DISCCLASS

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has worker processes")

LONG_ROW_COUNT = 400_000


@pytest.mark.parametrize(
    ("jobs", "fork", "long"), [(2, True, True), (1, True, True), (2, False, True), (2, True, False)]
)
def test_only_long_work_on_several_cores_starts_processes_and_only_if_asked(jobs, fork, long):
    with discclass.Execution(jobs, fork=fork).open_executor(long=long) as executor:
        process_ids = set(map(int, executor.compute_chunks(os.readlink, [lambda: "/proc/self"] * 6)))
    assert (os.getpid() not in process_ids) == (jobs > 1 and fork and long)
    assert not any(map(psutil.pid_exists, process_ids - {os.getpid()}))


def test_an_error_is_returned_and_the_process_continues():
    with start_processes(1) as apply:
        with pytest.raises(UsageError, match="write a size"):
            apply(parse_size, "much")
        assert apply(abs, -1) == 1
        with pytest.raises(WorkerLostError):
            apply(signal.raise_signal, signal.SIGKILL)


def test_a_process_receives_each_function_once():
    first, second = [1, 2].pop, [3, 4].pop
    with start_processes(1) as apply:
        assert [apply(function, 0) for function in (first, first, second, second)] == [1, 2, 3, 4]


def test_a_process_with_threads_is_not_forked():
    stop = threading.Event()
    threading.Thread(target=stop.wait).start()
    try:
        with warnings.catch_warnings(record=True, action="always") as caught, start_processes(1) as apply:
            assert apply(abs, -1) == 1
    finally:
        stop.set()
    assert not caught


def test_processes_give_what_one_thread_gives(cli, sample):
    suffixes = ["fits", "fits.gz", "ecsv", "parquet"] * 2
    tiles = {f"{index}.{suffix}": sample[index::200] for index, suffix in enumerate(suffixes)}
    for name, rows in (tiles | {"large.parquet": sample}).items():
        rows.write(name)
    Path("bad.fits").write_text("nonsense")
    inputs = " ".join([*list(tiles)[:4], "bad.fits", "large.parquet", "absent.fits", *list(tiles)[4:]])
    command = f"classify {inputs} -m model.fits --keep id,class --refit-alpha --format parquet"
    for jobs in (1, 2):
        printed = cli(f"{command} --jobs {jobs} --output-dir out{jobs}", 1)
        assert "9 written, 0 skipped as already made, 2 failed" in printed
        assert printed.index("bad.fits") < printed.index("absent.fits")
    for path in Path("out1").iterdir():
        np.testing.assert_allclose(read_probabilities(path), read_probabilities(Path("out2", path.name)), atol=1e-4)
    assert read_result("out2/large.parquet")["id"].tolist() == sample["id"].tolist()


@contextmanager
def start_long_run(sample, tile_count, format_name="fits"):
    """Yield a command that has begun to write, and its worker processes."""
    write_long_catalog(sample, LONG_ROW_COUNT)
    names = [f"{index}.fits" for index in range(tile_count)]
    for name in names:
        os.link("long.fits", name)
    options = f"-m model.fits --jobs 2 --format {format_name} --output-dir out".split()
    with subprocess.Popen(
        [*DISCCLASS, "classify", *names, *options],
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        wait_until(lambda: has_partial_output("out"))
        workers = psutil.Process(process.pid).children()
        assert len(workers) == 2
        yield process, workers


@pytest.mark.parametrize(
    ("tile_count", "format_name", "signal_number", "send"),
    [(1, "hdf5", signal.SIGINT, os.killpg), (8, "fits", signal.SIGTERM, os.kill)],
)
def test_a_signal_gives_one_message_and_leaves_nothing(cli, sample, tile_count, format_name, signal_number, send):
    with start_long_run(sample, tile_count, format_name) as (process, workers):
        send(process.pid, signal_number)
        assert process.communicate(timeout=60)[1] == f"discclass: stopped by {signal_number.name}\n"
    assert process.returncode == 1
    assert not any(worker.is_running() for worker in workers) and not list(Path("out").iterdir())


def test_a_signal_does_not_wait_for_running_threads():
    code = """
import os, signal, threading, discclass, discclass.cli
def block_forever(_):
    os.kill(os.getpid(), signal.SIGTERM)
    threading.Event().wait()
def run(_):
    with discclass.Execution(2).open_executor() as executor:
        list(executor.map_chunks(block_forever, [0]))
discclass.cli.run = run
discclass.cli.main()
"""
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60)
    assert (process.returncode, process.stderr) == (1, "discclass: stopped by SIGTERM\n")


def receive_two_signals(path):
    with open_atomic_output(path):
        try:
            # Both are pending at once, as when the parent's SIGTERM closely follows a Ctrl-C.
            signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
            signal.raise_signal(signal.SIGINT)
            signal.raise_signal(signal.SIGTERM)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT, signal.SIGTERM})
        finally:
            path.with_name("unwound").touch()


def test_a_second_signal_does_not_interrupt_the_unwinding(tmp_path):
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with start_processes(1) as apply, pytest.raises(WorkerLostError):
            apply(receive_two_signals, tmp_path / "r.fits")
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    assert [path.name for path in tmp_path.iterdir()] == ["unwound"]


def receive_signal_in_finalizer(path):
    with open_atomic_output(path):
        weakref.finalize(set(), signal.raise_signal, signal.SIGTERM)
        time.sleep(20)


def test_a_signal_that_interrupts_a_finalizer_still_stops_the_work(tmp_path):
    with start_processes(1) as apply, pytest.raises(WorkerLostError):
        apply(receive_signal_in_finalizer, tmp_path / "r.fits")
    assert not list(tmp_path.iterdir())


def test_the_workers_end_with_a_command_that_is_killed(cli, sample):
    with start_long_run(sample, 8) as (process, _):
        process.kill()
        # The workers hold its standard error open for as long as they run.
        assert process.communicate(timeout=60)[1] == ""
    assert not list(Path("out").iterdir())


@pytest.mark.parametrize(
    ("signal_number", "message"),
    [(signal.SIGKILL, "error: a worker process was killed"), (signal.SIGXCPU, "stopped by SIGXCPU")],
)
def test_a_worker_that_is_killed_stops_the_run_with_one_message(cli, sample, signal_number, message):
    with start_long_run(sample, 1) as (process, workers):
        workers[0].send_signal(signal_number)
        printed = process.communicate(timeout=60)[1]
    assert printed.startswith(f"discclass: {message}") and printed.count("\n") == 1
    assert process.returncode == 1 and not workers[1].is_running() and not list(Path("out").iterdir())


@pytest.mark.parametrize(("hard_limit", "status"), [(200, 0), (24, 1)])
def test_the_limit_on_open_files_is_raised_or_reported(cli, sample, hard_limit, status):
    names = [f"{index}.fits" for index in range(8)]
    for name in names:
        sample[:5].write(name)
    process = subprocess.run(
        [*DISCCLASS, "classify", *names, "-m", "model.fits", "--jobs", "12", "-q", "--output-dir", "out"],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (24, hard_limit)),
    )
    assert process.returncode == process.stderr.count("\n") == process.stderr.count("lower --jobs") == status
