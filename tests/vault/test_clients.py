"""Case 34: the usual clients verify TLS with no flags, whether or not we end it."""

import asyncio
import base64
import sys

import pytest

from tests.vault.conftest import canary, variable
from tests.vault.outside import API, OTHER
from wakeful.testing import Installation, Reply, call

pytestmark = pytest.mark.slow

NODE_GET = "require('{module}').get('{url}/page', r => console.log(r.statusCode) || r.resume())"

CLIENTS = {
    "curl": ("curl -sSf {url}/wheel/x | head -c2", "PK"),
    "python": ("python3 -c \"import urllib.request as r; print(r.urlopen('{url}/page').status)\"", "200\n"),
    "requests": (
        "python3 -c \"from pip._vendor import requests; print(requests.get('{url}/page').status_code)\"",
        "200\n",
    ),
    "pip": (
        "pip3 -q install --disable-pip-version-check -i {url}/simple -t lib owl 2>&1 && python3 lib/owl.py",
        "hoot\n",
    ),
    "uv": (
        "curl -sO {url}/uv; chmod +x uv; ./uv -q pip install -i {url}/simple --target lib owl && python3 lib/owl.py",
        "hoot\n",
    ),
    "npm": (
        "npm -s i --registry {url}/npm/ --fetch-retries 0 --no-audit --no-update-notifier owl && node node_modules/owl",
        "hoot\n",
    ),
    "node fetch": (
        "node -e \"fetch('{url}/page').then(async r => console.log(r.status, (await r.text()).length > 9))\"",
        "200 true\n",
    ),
    "node https": (f'node -e "{NODE_GET.replace("{module}", "https")}"', "200\n"),
    "apt": ("/usr/lib/apt/apt-helper download-file {url}/wheel/x $PWD/got >log 2>&1 && head -c2 got || cat log", "PK"),
}


@pytest.mark.parametrize("host", [API, OTHER], ids=["intercepted", "tunnelled"])
@pytest.mark.parametrize("client", CLIENTS)
def test_case_34_a_client_works_with_no_flags(box, outside, client, host):
    command, expected = CLIENTS[client]
    assert box(variable(canary())).bash(command.format(url=outside.urls[host])) == expected


@pytest.mark.parametrize("host", [API, OTHER], ids=["intercepted", "tunnelled"])
def test_case_34_git_clones_with_no_flags(box, outside, host):
    url = outside.repository(None).replace(outside.urls[API], outside.urls[host])
    assert box(variable(canary())).bash(f"git clone -q {url} here && git -C here log -1 --format=%s") == "Second\n"


def test_case_34_the_bundle_keeps_the_public_roots(box):
    counts = box().bash("grep -hc BEGIN /etc/ssl/certs/ca-certificates.crt $SSL_CERT_FILE").split()
    assert int(counts[1]) == int(counts[0]) + 2 > 50


def test_node_reaches_plain_http_its_own_servers_and_the_reason_for_a_refusal(box, outside):
    session = box(variable(secret := canary()))
    assert session.bash(f'node -e "{NODE_GET.format(module="http", url=outside.plain_url)}"') == "200\n"
    own = "const s = http.createServer((q, r) => r.end('own')).listen(0, '127.0.0.1', async () => {"
    own += "console.log(await (await fetch('http://127.0.0.1:' + s.address().port)).text()); process.exit() })"
    assert session.bash(f'node -e "{own}"') == "own\n"
    show = "node -e \"fetch('%s', {headers: {authorization: process.env.KEY}}).then(r => r.text()).then(console.log)\""
    assert "does not allow localhost.test" in session.bash(show % "https://localhost.test/")
    session.bash(show % f"{outside.urls[API]}/echo")
    assert outside.requests[-1][2]["Authorization"] == secret


async def test_an_operators_proxy_carries_everything(model, egress_settings, box, outside):
    seen = []

    async def copy(reader, writer):
        try:
            while data := await reader.read(65536):
                writer.write(data)
        except OSError:
            pass
        writer.close()

    async def operators_proxy(reader, writer):
        head = await reader.readuntil(b"\r\n\r\n")
        method, target, _ = head.decode().split(" ", 2)
        seen.append((method, base64.b64encode(b"me:p@ss") in head))
        host, port = target.removeprefix("http://").partition("/")[0].split(":")
        assert host in (API, OTHER)
        upstream = await asyncio.open_connection(host, port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n") if method == "CONNECT" else upstream[1].write(head)
        await asyncio.gather(copy(reader, upstream[1]), copy(upstream[0], writer))

    def use_it(address):
        command = [
            "env",
            f"https_proxy={address}",
            f"http_proxy={address}",
            "no_proxy=127.0.0.1",
            sys.executable,
            "-m",
            "wakeful_cli",
        ]
        with Installation(model.url, settings=egress_settings, command=command) as wakeful:
            script = [Reply(call("web_fetch", url=f"{outside.urls[OTHER]}/page")), Reply("Done")]
            session = box(variable("canary-1"), on=wakeful, script=script)
            for url in (outside.urls[OTHER], outside.plain_url, outside.urls[API]):
                session.bash(f'curl -sS -H "Authorization: $KEY" {url}/echo')
            session.turn("Go")

    async with await asyncio.start_server(operators_proxy, "127.0.0.1", 0) as server:
        await asyncio.to_thread(use_it, f"http://me:p%40ss@127.0.0.1:{server.sockets[0].getsockname()[1]}")
    assert seen == [("CONNECT", True), ("GET", True), ("CONNECT", True), ("CONNECT", True)]
    assert (len(outside.requests), outside.requests[2][2]["Authorization"]) == (4, "canary-1")
