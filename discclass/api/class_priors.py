"""Parsing the options that state numbers for the model: class priors, tolerances, amplitude priors and sub-classes."""

import re
from dataclasses import dataclass

import numpy as np

from discclass.catalog.cuts import parse_cuts
from discclass.errors import DiscclassError, UsageError, format_suggestions
from discclass.io.source import open_table, to_sources
from discclass.library.templates import Library
from discclass.mixture.fit.initial import GivenValues
from discclass.mixture.priors import PRIOR_FAMILIES, ClassPrior
from discclass.mixture.settings import Settings
from discclass.numerics import Array, normalise
from discclass.products.library_file import get_metadata_columns


def _parse_number(text: str, option: str) -> float:
    try:
        if 0 <= (number := float(text)) < np.inf:
            return number
    except ValueError:
        pass
    raise UsageError(f"{option}: '{text}' is not a number of 0 or more")


def parse_class_priors(text: str, class_names: list[str], option: str) -> Array:
    """Parse CLASS=P for every class, or `equal`, into probabilities that sum to 1."""
    if text.lower() == "equal":
        return normalise(np.ones(len(class_names)))
    priors: dict[str, float] = {}
    for name, _, value in (part.rpartition("=") for part in text.lower().split(",")):
        if name.strip() not in class_names or name.strip() in priors:
            raise UsageError(
                f"{option} {text}: name each class once, as CLASS=P ({format_suggestions(name, class_names)})"
            )
        priors[name.strip()] = _parse_number(value, option)
    if absent := [name for name in class_names if name not in priors]:
        raise UsageError(f"{option} must name every class; it lacks {', '.join(absent)}")
    if not sum(priors.values()):
        raise UsageError(f"{option}: at least one class needs a probability above 0")
    return normalise(np.array([priors[name] for name in class_names]))


def _parse_tolerance(text: str, class_names: list[str], bands: list[str]) -> Array:
    """Parse a fraction for all, then any of CLASS=F, BAND=F and CLASS.BAND=F, into (classes, bands); later ones win."""
    tolerance, everything = np.zeros((len(class_names), len(bands))), slice(None)
    indices: dict[str, tuple[int | slice, int | slice]] = {"": (everything, everything)}
    indices |= {band.lower(): (everything, b) for b, band in enumerate(bands)}
    for k, name in enumerate(class_names):
        indices |= {name: (k, everything)} | {f"{name}.{band.lower()}": (k, b) for b, band in enumerate(bands)}
    for name, _, value in (part.rpartition("=") for part in text.lower().split(",")):
        if name.strip() not in indices:
            raise UsageError(
                f"--tolerance: '{name}' is no class or band ({format_suggestions(name, [*class_names, *bands])})"
            )
        tolerance[indices[name.strip()]] = _parse_number(value, "--tolerance")
    return tolerance


def _parse_amplitude_prior(text: str) -> ClassPrior | None:
    """Return None unless the text states the prior's parameters."""
    if text in ("basis", "none", *PRIOR_FAMILIES):
        return None
    name, _, parameters = text.partition(":")
    numbers = [_parse_number(part, "--amplitude") for part in parameters.split(",") if name in PRIOR_FAMILIES]
    if len(numbers) != 2 or not all(numbers):
        raise UsageError(
            f"--amplitude {text}: write basis, none, gamma, gamma:SHAPE,SCALE, lognormal or lognormal:MEDIAN,WIDTH, "
            "with positive numbers"
        )
    return PRIOR_FAMILIES[name](*numbers)


def parse_given_values(settings: Settings, library: Library) -> GivenValues:
    return GivenValues(
        None if settings.alpha == "fit" else parse_class_priors(settings.alpha, library.class_names, "--alpha"),
        None
        if settings.tolerance == "fit"
        else _parse_tolerance(settings.tolerance, library.class_names, library.bands),
        _parse_amplitude_prior(settings.amplitude),
    )


@dataclass(frozen=True)
class Subclass:
    name: str
    class_index: int
    mask: Array  # (templates,)


def parse_subclasses(texts: list[str], library: Library) -> list[Subclass]:
    """Parse each NAME=CLASS:CUT, where CUT is on the library's columns."""
    subclasses: list[Subclass] = []
    for text in texts:
        if not (parts := re.fullmatch(r"\s*(\w+)\s*=\s*([^:]+?)\s*:\s*(\S.*)", text, re.ASCII)):
            raise UsageError(f"--subclass {text}: write NAME=CLASS:CUT, as in distant=qso:redshift>2.1")
        name, class_name, cut_text = parts[1].upper(), parts[2].lower(), parts[3]
        if name in (subclass.name for subclass in subclasses):
            raise UsageError(f"--subclass: the name {parts[1]} is used twice")
        if class_name not in library.class_names:
            raise UsageError(
                f"--subclass {text}: there is no class '{class_name}' "
                f"({format_suggestions(class_name, library.class_names)})"
            )
        [source] = to_sources(dict(zip(library.bands, library.flux.T, strict=True)) | get_metadata_columns(library))
        table = open_table(source)
        try:
            cuts = parse_cuts(cut_text, table)
        except DiscclassError as error:
            cause = str(error).replace(str(source), "the model's library").removeprefix(f"--where '{cut_text}': ")
            raise UsageError(f"--subclass {text}: {cause}") from None
        block = table.read(cut.field.column.name for cut in cuts)
        mask = np.logical_and.reduce([library.classes == class_name, *(cut.passes(block) for cut in cuts)])
        if not mask.any():
            types = np.setdiff1d(library.types[library.classes == class_name], [""]).tolist()
            hint = f"; its types are {', '.join(types)}" if types else ""
            raise UsageError(f"--subclass {text}: no template of class {class_name} passes the cut{hint}")
        subclasses.append(Subclass(name, library.class_names.index(class_name), mask))
    return subclasses
