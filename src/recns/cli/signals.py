"""Signal handling: SIGTERM and SIGHUP unwind the stack and clean up, as SIGINT does."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

SIGNALS = [member for member in signal.Signals if member.name in ("SIGINT", "SIGTERM", "SIGHUP")]


@contextmanager
def handle_termination_signals() -> Iterator[None]:
    """A command that a signal ends exits with 128 + its number, as a shell would report it."""
    received: list[int] = []

    def raise_interrupt(number: int, frame: object) -> None:
        received.append(number)
        raise KeyboardInterrupt

    def retry_interrupt(unraisable: Any) -> None:
        """Python ignores exceptions in callbacks and finalizers, and compilation runs many."""
        if received and unraisable.exc_type is KeyboardInterrupt:
            threading.Timer(0.05, signal.raise_signal, received[:1]).start()
        else:
            previous_hook(unraisable)

    previous_hook, sys.unraisablehook = sys.unraisablehook, retry_interrupt
    previous_handlers = {
        number: signal.signal(number, raise_interrupt)
        for number in (SIGNALS if threading.current_thread() is threading.main_thread() else ())
        if signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler)  # not nohup's
    }
    try:
        yield
    except BaseException as error:  # libraries turn an interrupt into errors of their own
        if received and not (isinstance(error, SystemExit) and not error.code):
            sys.exit(128 + received[0])
        raise
    finally:
        sys.unraisablehook = previous_hook
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
