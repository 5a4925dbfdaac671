"""Signals, for a command that blocks. `lifetime.py` does the same for a coroutine."""

import signal
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextmanager
def _handled_by(handler: Callable[[int, object], None]) -> Iterator[None]:
    # `nohup` has the last word.
    before = {each: signal.signal(each, handler) for each in _SIGNALS if signal.getsignal(each) is not signal.SIG_IGN}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)


def as_one_interrupt() -> AbstractContextManager[None]:
    """SIGTERM and a closed terminal count as Ctrl-C. Later signals cannot cut short the clean-up after the first."""
    received: list[int] = []

    def interrupt(number: int, _: object) -> None:
        received.append(number)
        if len(received) == 1:
            raise KeyboardInterrupt

    return _handled_by(interrupt)


def ignored() -> AbstractContextManager[None]:
    return _handled_by(lambda *_: None)
