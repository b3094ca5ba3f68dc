"""Making Ctrl-C and SIGTERM end a command cleanly."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

MESSAGE = "\ntflogreg: interrupted."
STATUS = 130


@contextmanager
def exiting_at_once() -> Iterator[None]:
    """For start-up, when there is nothing to clean up, and an exception could crash an import."""

    def leave(number: int, frame: FrameType | None) -> None:
        os.write(2, f"{MESSAGE}\n".encode())
        os._exit(STATUS)

    with _handled_by(leave):
        yield


@contextmanager
def raising() -> Iterator[None]:
    """Turn a signal into a `KeyboardInterrupt`, so that unfinished files are removed."""
    received = []

    def interrupt(number: int, frame: FrameType | None) -> None:
        received.append(number)
        raise KeyboardInterrupt

    with _handled_by(interrupt):
        try:
            yield
        except Exception as error:
            if received:  # A library has turned the interrupt into an error of its own.
                raise KeyboardInterrupt from error
            raise


@contextmanager
def _handled_by(handler: Callable[[int, FrameType | None], None]) -> Iterator[None]:
    previous = {}
    if threading.current_thread() is threading.main_thread():
        for name in ("SIGINT", "SIGTERM", "SIGHUP"):
            number = getattr(signal, name, None)  # Windows has no SIGHUP.
            # `nohup` and background jobs ignore a signal on purpose.
            if number and signal.getsignal(number) not in (signal.SIG_IGN, None):
                previous[number] = signal.signal(number, handler)
    try:
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, earlier)
