"""The proxy benchmark: Wakeful beside mitmproxy, interleaved, with one client and one HTTPS server.

`scripts/bench proxy` runs it. docs/performance.md has the method.
"""

import multiprocessing
import os
import socket
import ssl
import statistics
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import uvloop
from aiohttp import web

from benchmarks.rig import HERE, LAYOUTS, Options, parse_options
from wakeful.testing import Installation
from wakeful.testing.installation import free_port
from wakeful_vault_proxy.authority import Authority, new_root

HOST, SECRET = "127.0.0.2", "sk-" + "0123456789abcdef" * 3

# The size of a response, then the client's arguments.
WORKLOADS = {
    "1 KB, 1 connection": (1000, (1, 2000, 1)),
    "1 KB, 16 connections": (1000, (16, 250, 1)),
    "1 KB, a new connection each time": (1000, (4, 1, 50)),
    "1 MB, 4 connections": (1_000_000, (4, 50, 1)),
}


def serve_api(listener: socket.socket, certificate: Path) -> None:
    async def answer(request: web.Request) -> web.Response:
        sent = request.headers["authorization"]
        return web.Response(text="." * int(request.path[1:]) + sent, status=200 if sent == SECRET else 401)

    tls, app = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), web.Application()
    tls.load_cert_chain(certificate)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    app.router.add_get("/{size}", answer)
    web.run_app(app, sock=listener, ssl_context=tls, print=None, access_log=None, loop=uvloop.new_event_loop())


def in_a_sandbox(wakeful: Installation):
    client = wakeful.client
    vault_id = client.request("POST", "/v1/vaults", {"display_name": "Bench"})["id"]
    only_the_api = {"type": "limited", "allowed_hosts": [HOST]}
    auth = {"type": "environment_variable", "secret_name": "KEY", "secret_value": SECRET, "networking": only_the_api}
    client.request("POST", f"/v1/vaults/{vault_id}/credentials", {"auth": auth})
    session_id = wakeful.create_session(only_the_api, {"vault_ids": [vault_id]})
    client.execute(session_id, "write", {"file_path": "load.py", "content": (HERE / "proxy_client.py").read_text()})
    return lambda arguments: float(client.execute(session_id, "bash", {"command": f"python3 load.py {arguments}"}).text)


def through_mitmproxy(mitmdump: str, folder: Path, stack: ExitStack):
    port = free_port()
    command = [mitmdump, "--quiet", "--listen-host", "127.0.0.1", "--listen-port", str(port)]
    command += ["--scripts", HERE / "mitmproxy_addon.py", "--set", f"confdir={folder}"]
    command += ["--set", f"ssl_verify_upstream_trusted_ca={folder}/ca.pem"]
    stack.callback(stack.enter_context(subprocess.Popen(command, env={"SWAP": f"{HOST} placeholder {SECRET}"})).kill)
    variables = {"https_proxy": f"http://127.0.0.1:{port}", "KEY": "placeholder", "PATH": os.defpath}
    variables["SSL_CERT_FILE"] = f"{folder}/mitmproxy-ca-cert.pem"
    load = ["python3", HERE / "proxy_client.py"]  # The system's Python, as in the sandbox.
    return lambda arguments: float(subprocess.check_output([*load, *arguments.split()], env=variables))


def main(options: Options) -> None:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="wakeful-bench-")))
        authority, listener = Authority(new_root()), stack.enter_context(socket.create_server((HOST, 0)))
        (folder / "ca.pem").write_text(authority.certificate)
        (folder / "api.pem").write_bytes(authority.issue(HOST))
        api = multiprocessing.Process(target=serve_api, args=(listener, folder / "api.pem"))
        api.start()
        stack.callback(api.kill)

        proxies = {"mitmproxy": through_mitmproxy(options.mitmdump, folder, stack)}
        settings = {"EGRESS_ALLOW_PRIVATE": HOST, "EGRESS_CA_FILE": str(folder / "ca.pem")}
        for name, processes in LAYOUTS.items():
            proxies[name] = in_a_sandbox(
                stack.enter_context(Installation("http://unused.invalid", processes, settings))
            )

        print("| Responses | Proxy | Requests per second | Times mitmproxy's |")
        print("|---|---|---|---|")
        for workload, (size, (at_once, *counts)) in WORKLOADS.items():
            shape = " ".join(map(str, (at_once, *map(options.scaled, counts))))
            rates = {name: [] for name in proxies}
            for _ in range(1 + options.rounds):
                for name, measure in proxies.items():
                    rates[name].append(measure(f"https://{HOST}:{listener.getsockname()[1]}/{size} {shape}"))
            medians = {name: statistics.median(own[1:]) for name, own in rates.items()}  # The first is a warm-up.
            for name, own in rates.items():
                spread = f"{medians[name]:,.0f} ({min(own[1:]):,.0f}-{max(own[1:]):,.0f})"
                print(f"| {workload} | {name} | {spread} | {medians[name] / medians['mitmproxy']:.2f} |", flush=True)


if __name__ == "__main__":
    main(parse_options(__doc__, mitmdump={"required": True}, rounds={"type": int, "default": 5}))
