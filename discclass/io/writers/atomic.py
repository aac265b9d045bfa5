"""Outputs that appear complete or not at all, and checks that an output path is safe to write."""

import os
import stat
from collections.abc import Generator, Iterable
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from discclass.errors import DiscclassError, UsageError

# Products and plots name their creator in the first FITS block, and a PDF near its end.
SIGNATURES = (b"CREATOR = 'discclass ", b"made by discclass ")
SIGNATURE_BYTES = 2880
NON_FITS_SUFFIXES = (".csv", ".ecsv", ".h5", ".hdf5", ".parquet", ".pq", ".xml", ".vot", ".gz", ".bz2", ".xz", ".zst")


@contextmanager
def translate_write_errors(path: Path) -> Generator[None]:
    """Turn an OSError into a DiscclassError that names `path`."""
    try:
        yield
    except OSError as error:
        raise DiscclassError(f"cannot write {path}: {os.strerror(error.errno) if error.errno else error}") from error


def read_file_ends(path: Path, size: int) -> tuple[bytes, bytes]:
    """Return the first and the last `size` bytes of a file."""
    with path.open("rb") as file:
        head = file.read(size)
        file.seek(max(0, path.stat().st_size - size))
        return head, file.read()


def has_content(path: Path) -> bool:
    """Return whether replacing `path` could lose anything. An empty file, as mktemp leaves, cannot."""
    return path.is_file() and path.stat().st_size > 0


def _create_temporary_path(target: Path) -> Path:
    return target.with_name(f".{target.name[:40]}.{os.urandom(4).hex()}.partial")


def check_writable(path: Path, inputs: Iterable[Path]) -> None:
    """Raise DiscclassError if `path` is one of `inputs`, is not a regular file, or cannot be created."""
    with translate_write_errors(path):
        if path.exists():
            if any(input_path.exists() and path.samefile(input_path) for input_path in inputs):
                raise UsageError(f"{path} is also an input; choose another output")
            if not path.is_file():
                raise DiscclassError(f"cannot write {path}: it is a directory or a device; name a file")
        probe = _create_temporary_path(path.resolve())
        try:
            probe.touch()
        finally:
            probe.unlink(missing_ok=True)


def check_output(path: Path, inputs: Iterable[Path], overwrite: bool) -> None:
    """Check the path of a plot or a FITS product before the work. Without `overwrite`, discclass must have made it."""
    check_writable(path, inputs)
    with translate_write_errors(path):
        if not overwrite and has_content(path):
            head, tail = read_file_ends(path, 8 * SIGNATURE_BYTES)
            searched = tail if head.startswith(b"%PDF") else head[:SIGNATURE_BYTES]
            if not any(signature in searched for signature in SIGNATURES):
                raise DiscclassError(f"{path} exists and discclass did not make it; give --overwrite to replace it")
    if path.suffix.lower() in NON_FITS_SUFFIXES:
        raise UsageError(f"{path}: this output is uncompressed FITS, so end the name in .fits")


def _copy_permissions(target: Path, file: IO[bytes]) -> None:
    """A file system may have no modes, and the user may not belong to the old file's group."""
    with suppress(FileNotFoundError):
        status = target.stat()
        with suppress(OSError):
            os.fchown(file.fileno(), -1, status.st_gid)
        with suppress(OSError):
            os.fchmod(file.fileno(), stat.S_IMODE(status.st_mode))


@contextmanager
def open_atomic_output(path: Path) -> Generator[IO[bytes]]:
    """Yield a temporary file beside `path`, which replaces it once flushed to disk, unless the block raises.

    The file is open for reading too, and has the mode and group of the file that it replaces.
    """
    target = path.resolve()
    temporary = _create_temporary_path(target)
    with translate_write_errors(path):
        try:
            with temporary.open("x+b") as file:
                _copy_permissions(target, file)
                yield file
                file.flush()
                os.fsync(file.fileno())
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
