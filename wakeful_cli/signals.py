"""Signals, for a command that blocks. `lifetime.py` does the same for a coroutine."""

import itertools
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def discard_output() -> None:
    """Once the terminal is gone, each word to it would fail, and cut short the clean-up."""
    with open(os.devnull, "wb") as nowhere:
        for descriptor in (1, 2):
            os.dup2(nowhere.fileno(), descriptor)


@contextmanager
def _handled_by(handler: Callable[[], None]) -> Iterator[None]:
    def handle(number: int, _: object) -> None:
        if number == signal.SIGHUP:
            discard_output()
        handler()

    # `nohup` has the last word.
    before = {each: signal.signal(each, handle) for each in _SIGNALS if signal.getsignal(each) is not signal.SIG_IGN}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)


def as_one_interrupt() -> AbstractContextManager[None]:
    """SIGTERM and a closed terminal count as Ctrl-C. Later signals cannot cut short the clean-up after the first."""
    received = itertools.count()

    def interrupt() -> None:
        if not next(received):
            raise KeyboardInterrupt

    return _handled_by(interrupt)


def ignored() -> AbstractContextManager[None]:
    return _handled_by(lambda: None)
