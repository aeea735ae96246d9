"""Protect critical sections from Ctrl-C."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


@contextmanager
def defer_interrupts() -> Iterator[None]:
    """Delay the Python handlers of SIGINT and SIGTERM until the block ends."""
    if threading.current_thread() is not threading.main_thread():
        yield  # Only the main thread runs signal handlers.
        return
    received_signals: list[int] = []

    def record_signal(signal_number: int, _frame: object) -> None:
        received_signals.append(signal_number)

    def raise_received_signal() -> None:
        if received_signals:
            signal.raise_signal(received_signals[0])

    with ExitStack() as cleanup:
        cleanup.callback(raise_received_signal)
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            if callable(signal.getsignal(signal_number)):
                previous_handler = signal.signal(signal_number, record_signal)
                cleanup.callback(signal.signal, signal_number, previous_handler)
        yield
