"""A CRC-32 of a whole Parquet or HDF5 file, stored inside it after a marker."""

import os
import zlib
from typing import IO

MARKER = b"discclass result crc32="
PLACEHOLDER = MARKER + b"00000000"
BLOCK_BYTES = 2**20


def _compute_field(file: IO[bytes], offset: int) -> bytes:
    """Return the marker and the CRC-32 of every byte outside the field at `offset`."""
    crc, size = 0, os.fstat(file.fileno()).st_size
    for start, stop in ((0, offset), (offset + len(PLACEHOLDER), size)):
        for position in range(start, stop, BLOCK_BYTES):
            crc = zlib.crc32(os.pread(file.fileno(), min(BLOCK_BYTES, stop - position), position), crc)
    return MARKER + b"%08x" % crc


def write_checksum(file: IO[bytes], offset: int) -> None:
    """Replace the PLACEHOLDER at `offset` of a finished file."""
    file.flush()
    os.pwrite(file.fileno(), _compute_field(file, offset), offset)


def is_checksum_valid(file: IO[bytes], offset: int) -> bool:
    return os.pread(file.fileno(), len(PLACEHOLDER), offset) == _compute_field(file, offset)
