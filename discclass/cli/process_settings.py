"""Process-wide settings, which the command line applies to itself and its workers. Library calls change none."""

import atexit
import gc
import os
import resource
from contextlib import suppress

# M_TRIM_THRESHOLD, M_TOP_PAD and M_MMAP_THRESHOLD of glibc's mallopt, in bytes.
MALLOC_SETTINGS = {-1: 2**27, -2: 2**26, -3: 2**25}
DASK_LOGGERS = ("distributed", "distributed.client", "tornado", "tornado.application", "asyncio")


def configure_main_process() -> None:
    """Apply the settings that must precede the heavy imports."""
    # BLAS and Arrow's allocator would start threads on import, and a process with threads cannot fork safely.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    os.environ.setdefault("JE_ARROW_MALLOC_CONF", "background_thread:false")
    # A lost cluster is reported as one error, without the client's log of it.
    os.environ.setdefault("DASK_LOGGING", repr(dict.fromkeys(DASK_LOGGERS, "critical")))
    # Collecting garbage during the imports, and again at exit, would take an eighth of a small tile's time.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    # Each worker process takes three file descriptors in its parent. macOS refuses its own hard limit.
    with suppress(ValueError, OSError):
        _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))


def configure_worker() -> None:
    """Prepare a worker process, or a Dask worker, whose threads each compute one chunk."""
    from threadpoolctl import threadpool_limits

    threadpool_limits(1)
    retain_freed_memory()


def retain_freed_memory() -> None:
    """glibc returns freed arrays to the system, under Dask's nanny every one, and mapping them again is slow."""
    import ctypes
    import platform

    if platform.libc_ver()[0] == "glibc":
        for parameter, value in MALLOC_SETTINGS.items():
            ctypes.CDLL(None).mallopt(parameter, value)
