"""Ctrl-C inside other libraries' code, which may swallow it or turn it into another error."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType


@contextmanager
def interruptible(*, wait: bool = False) -> Iterator[Callable[[], None]]:
    """If Ctrl-C is pressed, the block ends in `KeyboardInterrupt`, whatever the code inside makes of it.

    With `wait`, the block is not disturbed: the error comes at its end, or where it calls the function that
    it is given.
    """
    handler = signal.getsignal(signal.SIGINT)
    raised = list[BaseException]()

    def stop_if_asked() -> None:
        if raised and _in_main_thread():
            raise raised[0] from None

    if not (_in_main_thread() and callable(handler)):  # a program may ignore the signal
        yield stop_if_asked
        return

    def remembering(number: int, frame: FrameType | None) -> None:
        try:
            handler(number, frame)
        except BaseException as interrupt:
            raised.append(interrupt)
            if not wait:
                raise

    try:
        signal.signal(signal.SIGINT, remembering)
        yield stop_if_asked
    finally:
        signal.signal(signal.SIGINT, handler)
        stop_if_asked()


def _in_main_thread() -> bool:
    """Python handles signals in no other."""
    return threading.current_thread() is threading.main_thread()
