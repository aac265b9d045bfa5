"""Exceptions for errors that users can correct. The command line turns them into messages and exit codes."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType


class DiscclassError(Exception):
    """Bad input, or work that could not be finished."""

    exit_code = 1


class UsageError(DiscclassError):
    """Options that are missing, malformed or in conflict."""

    exit_code = 2


class WorkerLostError(DiscclassError):
    """A worker or cluster failed. The input is not at fault, so this stops a run over many inputs."""


def format_suggestions(name: str, known: Iterable[str]) -> str:
    """Return a hint that lists the `known` names closest to the misspelt `name`."""
    spelling = {word.lower(): word for word in known}
    matches = difflib.get_close_matches(name.lower(), spelling, n=4, cutoff=0.5)
    if matches:
        return "nearest: " + ", ".join(spelling[word] for word in matches)
    return "known: " + (format_list(spelling.values()) or "none")


def format_list(names: Iterable[str], max_count: int = 12) -> str:
    """Join at most `max_count` names with commas, and count the rest."""
    names = list(names)
    return ", ".join(names[:max_count]) + (f" and {len(names) - max_count} more" if len(names) > max_count else "")


def escape_unprintable(text: str) -> str:
    """Replace control characters with backslash escapes, so that a terminal does not interpret them."""
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def import_optional(name: str, extra: str) -> ModuleType:
    """Import the module `name`, or say which `extra` of the package installs it."""
    try:
        return importlib.import_module(name)
    except ImportError:
        raise DiscclassError(
            f"this needs {name.split('.')[0]}: run pip install '.[{extra}]' in the discclass source directory"
        ) from None
