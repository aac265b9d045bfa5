"""The command line. Commands import their work only when they run, so that --help is quick."""

import os
import signal
import sys
from contextlib import suppress
from typing import NoReturn

import click

from discclass import __version__
from discclass.cli.classify import classify
from discclass.cli.discover import discover
from discclass.cli.filters import filters
from discclass.cli.fit import fit
from discclass.cli.inspect import inspect
from discclass.cli.options import Tool
from discclass.cli.process_settings import configure_main_process
from discclass.cli.templates import templates
from discclass.errors import DiscclassError, escape_unprintable
from discclass.signal_handlers import exit_on_signals

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGXCPU)


@click.group(
    cls=Tool,
    commands=[templates, fit, classify, discover, inspect, filters],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="""discclass fit catalog.fits --survey sdss -o model.fits
discclass classify catalog.fits -m model.fits -o classes.fits
discclass inspect classes.fits --plot classes.png""",
)
@click.version_option(__version__, prog_name="discclass")
def discclass() -> None:
    """Tell stars, galaxies and quasars apart in photometric catalogues.

    Results go to files or standard output, and progress to standard error. The exit status is 0 for success,
    2 for a wrong call and 1 for anything else.
    """


def run(arguments: list[str]) -> int:
    """Run a command and return its exit status. Exceptions become messages here and nowhere else."""
    try:
        return discclass.main(arguments, "discclass", standalone_mode=False, obj=("discclass", *arguments)) or 0
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return 2
    except click.ClickException as error:
        message, status = error.format_message(), error.exit_code
    except DiscclassError as error:
        message, status = str(error), error.exit_code
    except MemoryError:
        message, status = "out of memory; lower --memory, --jobs or --sample", 1
    except OSError as error:
        message, status = f"{error.filename or 'input or output failed'}: {error.strerror or error}", 1
    except Exception as error:
        message, status = f"internal error, please report it: {error!r}", 1
    click.echo(f"discclass: error: {escape_unprintable(message)}", err=True)
    return status


def main() -> NoReturn:
    configure_main_process()
    # nohup and background jobs start with some of these ignored, and they stay ignored.
    stop_signals = [number for number in STOP_SIGNALS if signal.getsignal(number) != signal.SIG_IGN]
    exit_on_signals(stop_signals, lambda number: f"discclass: stopped by {signal.Signals(number).name}")
    try:
        status = run(sys.argv[1:])
    except SystemExit as stop:
        if not isinstance(stop.code, str):
            raise
        # Partial outputs are removed by now. A normal exit would wait for the threads that are still computing.
        with suppress(OSError):
            click.echo(stop.code, err=True)
        os._exit(1)
    sys.exit(status)
