"""Asks for `/healthz` again and again, from a process of its own, to see for how long the server's loop stalls."""

import http.client
import multiprocessing
import time
from contextlib import contextmanager

_PAUSE_SECONDS = 0.005


def _ping(address, longest):
    connection = http.client.HTTPConnection(address)
    while True:
        start = time.perf_counter()
        connection.request("GET", "/healthz")
        response = connection.getresponse()
        response.read()
        assert response.status == 200
        with longest.get_lock():
            longest.value = max(longest.value, (time.perf_counter() - start) * 1000)
        time.sleep(_PAUSE_SECONDS)


@contextmanager
def pinging(url):
    """Gives a function for the longest wait, in milliseconds, since it was last called."""
    spawning = multiprocessing.get_context("spawn")
    longest = spawning.Value("d")
    process = spawning.Process(target=_ping, args=(url.removeprefix("http://"), longest))

    def take():
        while True:
            assert process.is_alive(), "The server stopped answering."
            with longest.get_lock():
                seen, longest.value = longest.value, 0
            if seen:
                return seen
            time.sleep(_PAUSE_SECONDS)

    process.start()
    try:
        yield take
    finally:
        process.kill()
        process.join()
