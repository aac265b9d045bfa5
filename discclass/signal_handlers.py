"""Ending a process on a signal by unwinding its stack, so that partial outputs are removed."""

import signal
import sys
from collections.abc import Callable, Collection
from functools import partial
from typing import Any, NoReturn

RETRY_SECONDS = 0.01


def _raise_error(error: SystemExit, *_: object) -> NoReturn:
    raise error


def _retry_dropped_exit(unraisable: Any) -> None:
    """Python drops an exception that interrupts a finalizer, so raise it again from a timer."""
    if isinstance(unraisable.exc_value, SystemExit):
        signal.signal(signal.SIGALRM, partial(_raise_error, unraisable.exc_value))
        signal.setitimer(signal.ITIMER_REAL, RETRY_SECONDS)
    else:
        sys.__unraisablehook__(unraisable)


def exit_on_signals(signal_numbers: Collection[int], get_exit_code: Callable[[int], str | int]) -> None:
    """Raise `SystemExit(get_exit_code(number))` on the first of these signals, and ignore any that follow."""

    def handle_signal(signal_number: int, _frame: object) -> NoReturn:
        # A second signal may be pending already, which neither blocking nor SIG_IGN would drop silently.
        for number in signal_numbers:
            signal.signal(number, lambda *_: None)
        raise SystemExit(get_exit_code(signal_number))

    sys.unraisablehook = _retry_dropped_exit
    for number in signal_numbers:
        signal.signal(number, handle_signal)
