"""`wakeful`, with the faults that a bug would cause. SIGUSR1 blocks its event loop, and SIGUSR2 kills a job."""

import asyncio
import logging
import signal
import sys
import threading
import time
import warnings
from pathlib import Path

from wakeful_cli.main import main


def wait_for_the_test():
    while not Path("go").exists():
        time.sleep(0.01)


def kill_a_job():
    logging.getLogger("library").info("A library's chatter")
    logging.getLogger("library").warning("A library's\nwarning \ud800", extra={"request": "its secret"})
    logging.getLogger("library").warning("Wrong %d", "arguments")
    warnings.warn("A Python warning", stacklevel=1)
    threading.Thread(target=lambda: 1 / 0).start()
    logging.getLogger("wakeful").info("The SDK is loaded: %s", "opentelemetry.sdk" in sys.modules)
    next(each for each in asyncio.all_tasks() if each.get_coro().__name__ == "repeat").cancel()


for number, fault in ((signal.SIGUSR1, wait_for_the_test), (signal.SIGUSR2, kill_a_job)):
    signal.signal(number, lambda *_, fault=fault: asyncio.get_running_loop().call_soon_threadsafe(fault))
main()
