"""Making Ctrl-C and SIGTERM end a command cleanly, whatever it is doing at the time."""

import _thread
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

MESSAGE = "\ntflogreg: interrupted."
STATUS = 130
_REPEAT_SECONDS = 0.01


@contextmanager
def exiting_at_once() -> Iterator[None]:
    """For start-up, when there is nothing to clean up, and an exception could crash an import."""

    def leave(number: int, frame: FrameType | None) -> None:
        os.write(2, f"{MESSAGE}\n".encode())
        os._exit(STATUS)

    with _handled_by(leave):
        yield


@contextmanager
def raising_repeatedly() -> Iterator[None]:
    """Turn a signal into a `KeyboardInterrupt` that is certain to leave the block.

    Python discards an exception that is raised in a finaliser, and some libraries catch it or turn
    it into another. So it is raised again and again, except while code is cleaning up after it.
    """
    received: list[int] = []
    ended = False

    def interrupt(number: int, frame: FrameType | None) -> None:
        if not received:
            received.append(number)
            repeater.start()
        if not ended and not _is_cleaning_up():
            raise KeyboardInterrupt

    def repeat() -> None:
        while not stop.wait(_REPEAT_SECONDS):
            _thread.interrupt_main(signal.Signals(received[0]))

    def hide_discarded(unraisable: Any) -> None:
        if not received:
            original_hook(unraisable)

    stop, repeater = threading.Event(), threading.Thread(target=repeat, daemon=True)
    original_hook, sys.unraisablehook = sys.unraisablehook, hide_discarded
    with _handled_by(interrupt):
        try:
            yield
        finally:
            ended = True
            stop.set()
            sys.unraisablehook = original_hook
            if received:
                repeater.join()
                raise KeyboardInterrupt


def _is_cleaning_up() -> bool:
    """Whether the running code is in an `except` or `finally` block after a `KeyboardInterrupt`."""
    error = sys.exception()
    while error is not None and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    return error is not None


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
