"""Helpers of the reader tests."""

import numpy as np

from discclass.io.source import open_table, to_source


def to_lists(values):
    """Return an array as nested lists, with text as str and None where masked."""
    if isinstance(values, np.ndarray):
        values = values.tolist()
    if isinstance(values, list):
        return [to_lists(value) for value in values]
    return values.decode() if isinstance(values, bytes) else values


def read_columns(catalog, names=None, table_name=None):
    """Return the named columns of a path or a table in memory, or all of them, as lists."""
    table = open_table(to_source(catalog), table_name)
    return {name: to_lists(values) for name, values in table.read(names or table.columns).items()}
