"""Stands where a Kubernetes Service would: each connection goes to the next port that takes it."""

import itertools
import socket
import socketserver
import threading
from contextlib import suppress

from wakeful.testing.installation import free_port


class Forwarder(socketserver.ThreadingTCPServer):
    """`ports` is called for each connection."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, ports):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.ports = ports
        self._turns = itertools.count()
        self._open = set()
        super().__init__(("127.0.0.1", self.port), None)
        threading.Thread(target=self.serve_forever, args=[0.02]).start()

    def __exit__(self, *_):
        self.shutdown()
        self.cut()
        self.server_close()

    def cut(self):
        for connection in list(self._open):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def finish_request(self, client, _):
        ports, turn = self.ports(), next(self._turns)
        for step in range(len(ports)):
            with (
                suppress(OSError),
                socket.create_connection(("127.0.0.1", ports[(turn + step) % len(ports)])) as server,
            ):
                self._open.add(client)
                back = threading.Thread(target=_pump, args=[server, client], daemon=True)
                back.start()
                _pump(client, server)
                back.join()
                self._open.discard(client)
                return


def _pump(source, sink):
    with suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(2**16):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
