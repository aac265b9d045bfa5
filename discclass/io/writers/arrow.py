"""NumPy to Arrow arrays. `pyarrow.array` would import pandas, at 70 MB for each worker process."""

from typing import Any

import numpy as np
import pyarrow as pa

from discclass.io.table import TEXT
from discclass.io.writers.columns import decode_text
from discclass.numerics import Array


def get_arrow_type(dtype: np.dtype[Any]) -> pa.DataType:
    """Arrow has neither complex numbers nor extended precision, so they become text."""
    return pa.string() if dtype.kind in "Sc" or dtype.itemsize > 8 else pa.from_numpy_dtype(dtype.newbyteorder("="))


def _pack_bits(flags: Array) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def to_arrow(values: Array) -> pa.Array:
    """Convert a 1-D array, with nulls where it is masked."""
    arrow_type, data = get_arrow_type(values.dtype), np.ma.getdata(values)
    if arrow_type == pa.string():
        cells = data.astype(TEXT, copy=False).tolist()
        if not (content := b"".join(cells)).isascii():
            cells = [decode_text(cell).encode() for cell in cells]
            content = b"".join(cells)
        offsets = np.cumulative_sum(np.fromiter(map(len, cells), np.int32), dtype=np.int32, include_initial=True)
        buffers = [pa.py_buffer(offsets), pa.py_buffer(content)]
    elif data.dtype.kind == "b":
        buffers = [_pack_bits(data)]
    else:
        buffers = [pa.py_buffer(np.ascontiguousarray(data, data.dtype.newbyteorder("=")))]
    validity = _pack_bits(~np.ma.getmaskarray(values)) if np.ma.is_masked(values) else None
    return pa.Array.from_buffers(arrow_type, len(values), [validity, *buffers])
