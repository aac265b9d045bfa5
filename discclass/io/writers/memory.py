"""Collecting chunks into an astropy Table."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from astropy.table import Column, MaskedColumn, Table

from discclass.io.table import concatenate_rows
from discclass.io.writers.columns import Block, ColumnProfile


def build_astropy_table(profiles: Sequence[ColumnProfile], blocks: Iterable[Block], meta: dict[str, Any]) -> Table:
    """Concatenate `blocks`, with units and masks. Text becomes str, and is masked where it is empty."""
    parts = {profile.column.name: [profile.column.create_missing_values(0)] for profile in profiles}
    for block in blocks:
        for name, arrays in parts.items():
            arrays.append(block[name])
    columns = []
    for column in (profile.column for profile in profiles):
        values = concatenate_rows(parts.pop(column.name))
        if column.is_text:
            text = np.strings.decode(np.ma.filled(values, b""), "utf-8", "backslashreplace")
            values = np.ma.array(text, mask=text == "")
        if np.ma.is_masked(values):
            columns.append(MaskedColumn(values, column.name, unit=column.unit or None, copy=False))
        else:
            columns.append(Column(np.ma.getdata(values), column.name, unit=column.unit or None, copy=False))
    return Table(columns, meta=meta, copy=False)
