"""The load for the proxy benchmark: standard library only, so that it also runs inside a sandbox.

Arguments: URL, connections, requests on each connection, rounds of connections. Prints requests per second.
"""

import asyncio
import os
import ssl
import sys
import time
from urllib.parse import urlsplit

url, (connections, requests, rounds) = urlsplit(sys.argv[1]), map(int, sys.argv[2:])
proxy, key = urlsplit(os.environ["https_proxy"]), os.environ["KEY"].encode()
REQUEST = b"GET %b HTTP/1.1\r\nHost: %b\r\nAuthorization: %b\r\n\r\n" % (url.path.encode(), url.netloc.encode(), key)
TLS = ssl.create_default_context(cafile=os.environ["SSL_CERT_FILE"])


async def use_connections() -> None:
    for _ in range(rounds):
        reader, writer = await asyncio.open_connection(proxy.hostname, proxy.port)
        writer.write(b"CONNECT %b HTTP/1.1\r\nHost: %b\r\n\r\n" % (url.netloc.encode(), url.netloc.encode()))
        await reader.readuntil(b"\r\n\r\n")
        await writer.start_tls(TLS, server_hostname=url.hostname)
        for _ in range(requests):
            writer.write(REQUEST)
            head = (await reader.readuntil(b"\r\n\r\n")).lower()
            body = await reader.readexactly(int(head.partition(b"content-length:")[2].split()[0]))
            assert head.startswith(b"http/1.1 200"), "the secret was not swapped in"
            assert body.endswith(key), "its echo was not swapped back"
        writer.close()


async def main() -> None:
    start = time.perf_counter()
    await asyncio.gather(*(use_connections() for _ in range(connections)))
    print(connections * requests * rounds / (time.perf_counter() - start))


asyncio.run(main())
