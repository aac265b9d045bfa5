"""Dask clusters that grow, lose workers and close. The workers are threads of the test process."""

import json
import threading
import time
import uuid
from pathlib import Path

import numpy as np
import pytest
from distributed import LocalCluster, get_worker

import discclass
from discclass.errors import WorkerLostError
from tests.commands.pipeline_helpers import (
    get_probabilities,
    read_probabilities,
    small_products,  # noqa: F401
)


@pytest.fixture
def local_cluster():
    options = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with LocalCluster(n_workers=1, threads_per_worker=1, processes=False, **options) as cluster:
        yield cluster


def open_executor(cluster):
    return discclass.Execution(scheduler=cluster.scheduler_address).open_executor()


class IdentifyWorker:
    """Returns the worker's name, and a token that is new in each copy of this object."""

    def __call__(self, seconds):
        time.sleep(seconds)
        return get_worker().name, vars(self).setdefault("token", uuid.uuid4())

    def __reduce__(self):
        return IdentifyWorker, ()


def test_a_cluster_gives_what_threads_give(cli, sample, local_cluster):
    sample[:1500].write("a.fits")
    sample[:40].write("b.ecsv")
    Path("scheduler.json").write_text(json.dumps({"address": local_cluster.scheduler_address}))
    execution = discclass.Execution(scheduler="scheduler.json")
    outcome = discclass.classify(["a.fits", "b.ecsv", "absent"], "model.fits", output_dir="out", execution=execution)
    assert list(outcome.failures) == [Path("absent")]
    for name in ("a.fits", "b.ecsv"):
        expected = get_probabilities(discclass.classify(name, "model.fits"))
        discclass.classify(name, "model.fits", "r.parquet", execution=execution)
        for path in ("r.parquet", Path("out", name).with_suffix(".fits")):
            np.testing.assert_allclose(read_probabilities(path), expected, atol=1e-4)


def test_a_fit_on_a_cluster_gives_what_threads_give(cli, sample, local_cluster):
    sample[:200].write("a.fits")
    for name, option in (("threads", ""), ("dask", f"--scheduler {local_cluster.scheduler_address}")):
        cli(f"fit a.fits -t library.fits --plain --sample all {option} -o {name}.fits")
    alphas = [discclass.load_model(f"{name}.fits").alpha for name in ("threads", "dask")]
    np.testing.assert_allclose(*alphas, atol=1e-4)


def test_workers_that_join_are_all_used_and_receive_the_function_once(local_cluster):
    # Dask's memory manager would drop an idle worker's copy every few seconds.
    local_cluster.loop.add_callback(local_cluster.scheduler.extensions["amm"].stop)
    tokens_by_worker = {}
    with open_executor(local_cluster) as executor:
        for index, (name, token) in enumerate(executor.map_chunks(IdentifyWorker(), [0.2] * 1000)):
            if index == 0:
                local_cluster.scale(16)
            tokens_by_worker.setdefault(name, set()).add(token)
            if len(tokens_by_worker) == 16:
                break
    assert [len(tokens) for tokens in tokens_by_worker.values()] == [1] * 16


def test_work_lost_with_the_only_worker_is_done_again(local_cluster):
    names = []
    with open_executor(local_cluster) as executor:
        for name, _ in executor.map_chunks(IdentifyWorker(), [0.02] * 12):
            if not names:
                local_cluster.sync(local_cluster.workers[name].close)
                local_cluster.scale(2)
            names.append(name)
    assert len(names) == 12 and names[0] != names[-1]


def test_an_error_of_a_task_is_raised_as_it_is(local_cluster):
    with open_executor(local_cluster) as executor, pytest.raises(FileNotFoundError):
        list(executor.map_chunks(Path.stat, [Path("/absent/file")]))


def test_a_cluster_that_closes_gives_one_error(local_cluster):
    closer = threading.Thread(target=local_cluster.close)
    with pytest.raises(WorkerLostError, match="lost the Dask cluster"), open_executor(local_cluster) as executor:
        for index, _ in enumerate(executor.map_chunks(time.sleep, [0.05] * 1000)):
            if index == 0:
                closer.start()
    closer.join()


@pytest.mark.parametrize("content", [None, "{}"])
def test_a_bad_scheduler_file_gives_one_error(cli, monkeypatch, content):
    monkeypatch.setattr("discclass.cluster.CONNECT_TIMEOUT_SECONDS", 0)
    if content:
        Path("s.json").write_text(content)
    assert "scheduler file s.json" in cli("classify catalog.fits -m model.fits --scheduler s.json -o r.fits", 1)
