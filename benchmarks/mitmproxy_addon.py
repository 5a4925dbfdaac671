"""The same swap on mitmproxy: a placeholder becomes the secret for one host, and its echo is swapped back."""

import os

HOST, PLACEHOLDER, SECRET = os.environ["SWAP"].split()


def request(flow) -> None:
    if flow.request.host == HOST and flow.request.scheme == "https":
        for name, value in flow.request.headers.items():
            if PLACEHOLDER in value:
                flow.request.headers[name] = value.replace(PLACEHOLDER, SECRET)


def response(flow) -> None:
    if flow.request.host == HOST:
        flow.response.content = flow.response.content.replace(SECRET.encode(), PLACEHOLDER.encode())
