"""Running tasks on a Dask cluster whose workers may join and leave during the run."""

import json
import os
import pickle
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from discclass.errors import DiscclassError, WorkerLostError, import_optional

distributed = import_optional("distributed", "cluster")

CONNECT_TIMEOUT_SECONDS = 20
WORKER_TIMEOUT_SECONDS = 3600  # workers may be waiting in a batch queue
POLL_SECONDS = 0.25
PENDING_TASKS_PER_THREAD = 4


class _WorkerFunction:
    """Calls the initializer wherever it is unpickled, which includes the workers that join late."""

    def __init__(self, function: Callable[[Any], Any], initializer: Callable[[], object] | None) -> None:
        self.function, self.initializer = function, initializer

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self.initializer:
            self.initializer()


def _call_on_chunk(chunk: Any, shared: _WorkerFunction) -> Any:
    return shared.function(chunk)


class Cluster:
    """A connected client, which raises WorkerLostError for any failure of the cluster rather than of a task.

    Attributes:
        thread_count: The number of worker threads when the scheduler was last asked.
    """

    def __init__(self, client: Any, address: str, initializer: Callable[[], object] | None) -> None:
        self._client, self._address, self._initializer = client, address, initializer
        self.thread_count, self._next_poll_time, self._worker_seen_time = 0, 0.0, time.monotonic()
        while not self._poll_thread_count():
            time.sleep(POLL_SECONDS)

    @contextmanager
    def _translate_errors(self) -> Generator[None]:
        try:
            yield
        except (OSError, CancelledError, RuntimeError, distributed.client.ClosedClientError) as error:
            cause = "its tasks were cancelled" if isinstance(error, CancelledError) else str(error) or "it timed out"
            raise WorkerLostError(f"lost the Dask cluster at {self._address}: {cause}") from None

    def _poll_thread_count(self) -> int:
        if (now := time.monotonic()) >= self._next_poll_time:
            with self._translate_errors():
                if self._client.status != "running":
                    raise ConnectionError("the scheduler closed the connection")
                threads = self._client.sync(self._client.scheduler.ncores, callback_timeout=CONNECT_TIMEOUT_SECONDS)
                self.thread_count, self._next_poll_time = sum(threads.values()), time.monotonic() + POLL_SECONDS
                if self.thread_count:
                    self._worker_seen_time = now
                elif now - self._worker_seen_time > WORKER_TIMEOUT_SECONDS:
                    raise TimeoutError(f"it has had no workers for {WORKER_TIMEOUT_SECONDS} s")
        return self.thread_count

    def _submit(self, name: str, function: Callable[..., Any], *arguments: Any) -> Any:
        with self._translate_errors():
            return self._client.submit(function, *arguments, key=f"discclass_{name}-{os.urandom(16).hex()}")

    def _wait_for(self, future: Any) -> bool:
        """Return whether the task has ended, after at most POLL_SECONDS."""
        if not future.done():
            with self._translate_errors(), suppress(TimeoutError):
                future.exception(timeout=POLL_SECONDS)
        return future.done()

    def _fetch_result(self, future: Any) -> Any:
        with self._translate_errors():
            if future.status != "error":
                return future.result()
            error = future.exception()
            if isinstance(error, distributed.KilledWorker):
                raise ConnectionError("a task killed every worker that ran it; give the workers more memory")
        raise error

    def map_in_order(self, function: Callable[[Any], Any], chunks: Iterable[Any]) -> Iterator[Any]:
        """Yield `function(chunk)` for each chunk, with pending tasks in proportion to the cluster's current size."""
        # Each worker fetches this task's result once. Unlike scattered data, it is made again if its worker is lost.
        pickled = distributed.protocol.pickle.dumps(_WorkerFunction(function, self._initializer))
        shared = self._submit("function", partial(pickle.loads, pickled))
        pending: deque[Any] = deque()
        remaining = iter(chunks)
        while True:
            max_pending_count = PENDING_TASKS_PER_THREAD * max(1, self._poll_thread_count())
            for chunk in islice(remaining, max(0, max_pending_count - len(pending))):
                # Dask searches arguments for futures, which is slow, so the chunk is bound into the callable.
                pending.append(self._submit("chunk", partial(_call_on_chunk, chunk), shared))
            if not pending:
                return
            if self._wait_for(pending[0]):
                yield self._fetch_result(pending.popleft())


def _read_scheduler_address(path: Path) -> str:
    """A job script may start the scheduler at the same time, so wait for its file to be written."""
    deadline = time.monotonic() + CONNECT_TIMEOUT_SECONDS
    while True:
        try:
            return str(json.loads(path.read_bytes())["address"])
        except (OSError, ValueError, LookupError, TypeError) as error:
            if time.monotonic() > deadline:
                cause = error.strerror if isinstance(error, OSError) else "it holds no scheduler address"
                raise DiscclassError(
                    f"cannot read the Dask scheduler file {path} after {CONNECT_TIMEOUT_SECONDS} s: {cause}"
                ) from None
        time.sleep(POLL_SECONDS)


@contextmanager
def connect_to_cluster(scheduler: str, initializer: Callable[[], object] | None) -> Generator[Cluster]:
    """Connect to `scheduler`, an address or a .json file, and wait for its first worker."""
    address = _read_scheduler_address(Path(scheduler)) if scheduler.endswith(".json") else scheduler
    try:
        client = distributed.Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise DiscclassError(f"cannot reach the Dask scheduler at {scheduler}: {error}") from None
    try:
        yield Cluster(client, scheduler, initializer)
    finally:
        with suppress(OSError):
            client.close(timeout=1)
