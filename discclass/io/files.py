"""Input files on disk: decompression, and detection of changes."""

import importlib
import os
import re
import tempfile
import zlib
from pathlib import Path
from typing import IO

from discclass import limits
from discclass.errors import DiscclassError
from discclass.io.table import translate_read_errors

# The modules of the standard library's `compression` package, by the first bytes of their files.
COMPRESSION_SIGNATURES = {
    rb"\x1f\x8b": "gzip",
    rb"BZh[1-9]": "bz2",
    rb"\xfd7zXZ\0": "lzma",
    rb"\x28\xb5\x2f\xfd": "zstd",
}
COPY_BYTES = 2**22

FileState = tuple[int, int]  # size in bytes, modification time in ns


def get_file_state(path: Path) -> FileState:
    with translate_read_errors(path):
        status = path.stat()
    return status.st_size, status.st_mtime_ns


def check_unchanged(path: Path, expected_state: FileState) -> None:
    if get_file_state(path) != expected_state:
        raise DiscclassError(f"{path} changed while it was being read; run again")


def detect_compression(file: IO[bytes]) -> str | None:
    first_bytes = os.pread(file.fileno(), 8, 0)
    return next((name for signature, name in COMPRESSION_SIGNATURES.items() if re.match(signature, first_bytes)), None)


def decompress_file(path: Path, compression: str) -> IO[bytes]:
    """Return a decompressed temporary copy. It allows random access, and has no name, so it cannot be left behind."""
    module = importlib.import_module(f"compression.{compression}")
    format_error = getattr(module, "LZMAError", None) or getattr(module, "ZstdError", zlib.error)
    copy = tempfile.TemporaryFile()  # noqa: SIM115 - the caller closes it
    try:
        with translate_read_errors(path, format_error), module.open(path) as stream:
            while data := stream.read(COPY_BYTES):
                copy.write(data)
                limits.check_limit(f"{path}, decompressed bytes", copy.tell(), limits.UNPACKED_BYTES, "decompress it")
            copy.seek(0)
    except BaseException:
        copy.close()
        raise
    return copy
