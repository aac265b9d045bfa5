"""Saving and loading libraries and models."""

from collections.abc import Sequence
from pathlib import Path

from discclass.io.source import AnyPath
from discclass.library.templates import Library
from discclass.products.container import Output
from discclass.products.library_file import read_library, write_library
from discclass.products.models import Model, read_model, write_model
from discclass.products.overwrite import check_product_output


def save(product: Library | Model, path: AnyPath, overwrite: bool = False, command: Sequence[str] = ()) -> None:
    """Write a library or a model to a FITS file, atomically.

    Args:
        product: A library, or a model from `fit` or `discover`.
        path: The file. It may hold an unedited product of the same kind, which is replaced.
        overwrite: Replace any other file too.
        command: The command line to record in the header.
    """
    check_product_output(Path(path), [], overwrite, "library" if isinstance(product, Library) else "model")
    output = Output(Path(path), overwrite, tuple(command))
    if isinstance(product, Library):
        write_library(product, output)
    else:
        write_model(product, output)


def load_library(path: AnyPath) -> Library:
    """Read a template library that discclass or another program wrote."""
    return read_library(Path(path))


def load_model(path: AnyPath) -> Model:
    """Read a model from `fit` or `discover`."""
    return read_model(Path(path))
