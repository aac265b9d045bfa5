"""Worker processes that compute for threads, which would otherwise contend for the interpreter lock. Linux only."""

import ctypes
import json
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Collection, Generator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from queue import LifoQueue
from typing import Any

from discclass.errors import DiscclassError, WorkerLostError
from discclass.signal_handlers import exit_on_signals

PR_SET_PDEATHSIG = 1
STOP_TIMEOUT_SECONDS = 1.5
THREAD_COUNT_VARIABLES = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS")
# Unlike multiprocessing's spawn and forkserver, this does not run the caller's main module again.
SPAWN_CODE = (
    "import json, sys; sys.path[:], descriptor, signals = json.loads(sys.argv[1]); "
    "from discclass.processes import Connection, serve_calls; serve_calls(Connection(descriptor), signals)"
)

type Process = BaseProcess | subprocess.Popen[bytes]


def _forward_cpu_limit_signal(signal_number: int) -> int:
    """Return the worker's exit code. The parent prints the cause, and SIGXCPU is sent to one process only."""
    if signal_number == signal.SIGXCPU:
        os.kill(os.getppid(), signal_number)
    return 1


def serve_calls(pipe: Connection, stop_signals: Collection[int], inherited_pipes: Collection[Connection] = ()) -> None:
    """The main loop of a worker, which starts with `stop_signals` blocked."""
    exit_on_signals(stop_signals, _forward_cpu_limit_signal)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, stop_signals)
    # If the parent dies, a busy worker gets this signal and an idle one reads the end of its pipe.
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGTERM.value)
    for inherited_pipe in inherited_pipes:
        inherited_pipe.close()
    function: Any = None
    with suppress(EOFError, OSError, MemoryError):
        if initializer := pipe.recv():
            initializer()
        while True:
            new_function, argument = pipe.recv()
            function = function if new_function is None else new_function
            try:
                pipe.send((function(argument), None))
            except Exception as error:
                pipe.send((None, error))


def _start_process(pipe: Connection, stop_signals: list[int], parent_pipes: list[Connection]) -> Process:
    """Fork, which is quick, unless this process has other threads: the child could inherit a lock that one holds."""
    if len(list(Path("/proc/self/task").glob("*"))) == 1:
        process = multiprocessing.get_context("fork").Process(
            target=serve_calls, args=(pipe, stop_signals, parent_pipes)
        )
        process.start()
        return process
    settings = json.dumps([list(map(str, sys.path)), pipe.fileno(), stop_signals])
    environment = os.environ | dict.fromkeys(THREAD_COUNT_VARIABLES, "1")
    command = [sys.executable, "-P", "-c", SPAWN_CODE, settings]
    return subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=[pipe.fileno()], env=environment)


def _stop_processes(processes: list[Process]) -> None:
    """Send SIGTERM, so that workers remove their partial outputs, and SIGKILL to those that outlast the timeout."""
    for process in processes:
        process.terminate()
    deadline = time.monotonic() + STOP_TIMEOUT_SECONDS
    for process in processes:
        wait = process.join if isinstance(process, BaseProcess) else process.wait
        with suppress(subprocess.TimeoutExpired):
            wait(max(0, deadline - time.monotonic()))
        process.kill()
        wait()


@contextmanager
def start_processes(
    count: int, initializer: Callable[[], object] | None = None
) -> Generator[Callable[[Callable[[Any], Any], Any], Any]]:
    """Start `count` workers, and yield a thread-safe `apply(function, argument)` that runs in an idle one.

    Each worker has its own pipe. The standard pools share one, and hang if a process dies while writing to it.
    """
    idle_pipes, pipes, processes = LifoQueue[Connection](), list[Connection](), list[Process]()
    last_functions: dict[Connection, object] = {}  # a function may hold a whole model, so it is sent only once

    def apply(function: Callable[[Any], Any], argument: Any) -> Any:
        pipe = idle_pipes.get()
        try:
            pipe.send((None if last_functions.get(pipe) is function else function, argument))
            last_functions[pipe] = function
            result, error = pipe.recv()
        except EOFError, OSError:
            raise WorkerLostError("a worker process was killed; if memory ran out, lower --memory or --jobs") from None
        finally:
            idle_pipes.put(pipe)
        if error:
            raise error
        return result

    handled_signals = {number for number in signal.valid_signals() if callable(signal.getsignal(number))}
    stop_signals = sorted(map(int, {signal.SIGTERM, *handled_signals}))
    try:
        previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, stop_signals)
        try:
            for _ in range(count):
                parent_pipe, worker_pipe = multiprocessing.Pipe()
                pipes.append(parent_pipe)
                with worker_pipe:
                    processes.append(_start_process(worker_pipe, stop_signals, pipes))
                parent_pipe.send(initializer)
                idle_pipes.put(parent_pipe)
        except OSError as error:
            raise DiscclassError(f"cannot start {count} worker processes: {error.strerror}; lower --jobs") from None
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)
        yield apply
    finally:
        _stop_processes(processes)
