"""Progress and summaries on standard error: bars on a terminal, plain lines in a log."""

import sys
import time
from collections.abc import Callable, Generator
from contextlib import contextmanager, suppress

import click

from discclass.errors import escape_unprintable
from discclass.execution import Progress

LOG_SECONDS = 15


def print_message(text: str) -> None:
    """Print to standard error. A closed stream must not stop the work."""
    with suppress(OSError):
        click.echo(text, err=True)


class TerminalProgress(Progress):
    """Prints progress unless `quiet`, and errors always."""

    def __init__(self, quiet: bool) -> None:
        self.quiet = quiet

    def report_error(self, message: str) -> None:
        print_message(f"discclass: error: {escape_unprintable(message)}")

    @contextmanager
    def track_task(self, name: str, total: int | None, unit: str) -> Generator[Callable[[int], object]]:
        if self.quiet:
            yield lambda _: None
        elif sys.stderr and sys.stderr.isatty():
            from tqdm import tqdm

            with tqdm(desc=name, total=total, unit=f" {unit}", unit_scale=unit == "rows", leave=False) as bar:
                yield bar.update
        else:
            completed_count, next_log_time = 0, time.monotonic() + LOG_SECONDS

            def advance(count: int) -> None:
                nonlocal completed_count, next_log_time
                completed_count += count
                if time.monotonic() > next_log_time:
                    print_message(f"{name}: {completed_count:,}{f' of {total:,}' if total else ''} {unit}")
                    next_log_time = time.monotonic() + LOG_SECONDS

            yield advance
