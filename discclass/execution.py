"""Mapping a function over chunks of work, in order: on threads, in worker processes or on a Dask cluster."""

import operator
import os
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from threadpoolctl import threadpool_limits

PROCESS_BYTES = 2**25  # the memory that a worker process takes beyond a thread


def count_available_cores() -> int:
    """Return the number of cores that CPU affinity, cgroup limits and Slurm's allocation all allow."""
    from loky import cpu_count

    allocation = os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("SLURM_CPUS_ON_NODE", "")
    return max(1, min(cpu_count(), int(allocation))) if allocation.isdigit() else cpu_count()


class Progress:
    """No-op progress callbacks. The command line overrides them to print."""

    @contextmanager
    def track_task(self, name: str, total: int | None, unit: str) -> Generator[Callable[[int], object]]:
        """Yield a callback that takes the number of `unit`s just completed, out of `total` if that is known."""
        yield lambda completed_count: None

    def report_error(self, message: str) -> None:
        """Report a failure that does not stop the run."""


def _read_and_apply(apply: Callable[..., Any], function: Callable[[Any], Any], read: Callable[[], Any]) -> Any:
    return apply(function, read())


class Executor:
    """Maps functions over chunks. This base class runs them in the calling thread.

    Attributes:
        count: The number of chunks that can run at once.
        remote: Whether chunks run on other machines, which share neither memory nor the working directory.
        forked: Whether `compute_chunks` calls its function in local worker processes.
    """

    count = 1
    remote = False
    forked = False

    def map_chunks[Chunk, Result](
        self, function: Callable[[Chunk], Result], chunks: Iterable[Chunk]
    ) -> Iterator[Result]:
        """Yield `function(chunk)` in the order of `chunks`. Few are pending at once, so memory stays constant."""
        return map(function, chunks)

    def compute_chunks[Chunk, Result](
        self, function: Callable[[Chunk], Result], readers: Iterable[Callable[[], Chunk]]
    ) -> Iterator[Result]:
        """As `map_chunks`, for a CPU-bound `function` of the chunk that each of `readers` returns.

        A worker receives each `function` object once, so it may hold a whole model, but must not change afterwards.
        """
        return self.map_chunks(partial(_read_and_apply, self._apply, function), readers)

    _apply: Callable[..., Any] = staticmethod(operator.call)


class LocalExecutor(Executor):
    """Runs chunks on a thread pool. With `apply_in_process`, each thread hands CPU-bound calls to a process."""

    def __init__(self, pool: ThreadPoolExecutor, count: int, apply_in_process: Callable[..., Any] | None) -> None:
        self._pool, self.count, self.forked = pool, count, apply_in_process is not None
        self._apply = apply_in_process or operator.call

    def map_chunks[Chunk, Result](
        self, function: Callable[[Chunk], Result], chunks: Iterable[Chunk]
    ) -> Iterator[Result]:
        pending: deque[Future[Result]] = deque()
        for chunk in chunks:
            pending.append(self._pool.submit(function, chunk))
            if len(pending) > 2 * self.count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


SERIAL_EXECUTOR = Executor()


@dataclass(frozen=True)
class Execution:
    """Where work runs, and with what resources.

    Attributes:
        jobs: The number of threads; None for every core allowed.
        memory: The approximate limit in bytes, which also limits `jobs`.
        scheduler: The address of a Dask scheduler, or the path of its .json file, to run on a cluster instead.
        progress: Receives progress and the errors that do not stop a run.
        fork: On Linux, give each thread of a long job a worker process, which avoids the global interpreter lock.
        initializer: Called without arguments in each new worker process and on each Dask worker.
    """

    jobs: int | None = None
    memory: int = 2**31
    scheduler: str | None = None
    progress: Progress = Progress()  # noqa: RUF009 - it holds no state
    fork: bool = False
    initializer: Callable[[], object] | None = None

    @contextmanager
    def open_executor(self, bytes_each: int = 2**25, long: bool = False) -> Generator[Executor]:
        """Yield an executor for chunks that take about `bytes_each` of memory. Only `long` work starts processes."""
        if self.scheduler:
            from discclass.cluster import connect_to_cluster

            with connect_to_cluster(self.scheduler, self.initializer) as cluster:
                yield ClusterExecutor(cluster)
            return
        use_processes = self.fork and long and sys.platform == "linux"
        max_count = self.memory // (2 * bytes_each + use_processes * PROCESS_BYTES)
        count = max(1, min(self.jobs or count_available_cores(), max_count))
        with threadpool_limits(1), _open_thread_pool(count) as pool, ExitStack() as stack:
            apply_in_process = None
            if use_processes and count > 1:
                from discclass.processes import start_processes

                apply_in_process = stack.enter_context(start_processes(count, self.initializer))
            yield LocalExecutor(pool, count, apply_in_process)


class ClusterExecutor(Executor):
    """Runs chunks, and their readers, on the workers of a Dask cluster."""

    remote = True

    def __init__(self, cluster: Any) -> None:
        self._cluster, self.count = cluster, 2 * cluster.thread_count

    def map_chunks[Chunk, Result](
        self, function: Callable[[Chunk], Result], chunks: Iterable[Chunk]
    ) -> Iterator[Result]:
        return self._cluster.map_in_order(function, chunks)


@contextmanager
def _open_thread_pool(count: int) -> Generator[ThreadPoolExecutor]:
    """Unlike the pool's own context manager, do not wait for running tasks after a signal."""
    pool, is_interrupted = ThreadPoolExecutor(count), False
    try:
        yield pool
    except KeyboardInterrupt, SystemExit:
        is_interrupted = True
        raise
    finally:
        pool.shutdown(wait=not is_interrupted, cancel_futures=True)
