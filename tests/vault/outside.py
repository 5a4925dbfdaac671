"""The outside world, on loopback: an API, a git host, package registries, an OAuth issuer and an MCP server."""

import asyncio
import base64
import gzip
import hashlib
import io
import json
import os
import secrets
import socket
import ssl
import subprocess
import tarfile
import threading
import zipfile
import zlib

import uvicorn
from aiohttp import web
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.transport_security import TransportSecuritySettings

from wakeful.tasks import cancel_all
from wakeful_vault_proxy.authority import Authority, new_root

# Sandboxes send 127.0.0.1 to themselves, so the outside lives on other loopback addresses.
API, OTHER, UNTRUSTED, UNLISTED = "127.0.0.2", "127.0.0.3", "127.0.0.4", "127.0.0.5"

PDF = b"%PDF-1.4\ntrailer<<>>\n%%EOF\n"
PAGE = """<html><head><meta charset="windows-1252"><style>p{}</style><script>hidden()</script></head>
<body><h1>Café</h1><p>See <a href="/next">the next page</a>.</p></body></html>""".encode("cp1252")


def git(*arguments, cwd):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@localhost", "-c", "init.defaultBranch=main"]
    environment = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    done = subprocess.run(["git", *identity, *arguments], cwd=cwd, env=environment, check=True, capture_output=True)
    return done.stdout.decode().strip()


class Outside:
    def __init__(self, folder, more_hosts=()):
        self._more_hosts = more_hosts
        self.folder = folder
        self.urls = {}
        self.git_tokens = {}
        self._authority = Authority(new_root())
        self.ca_file = folder / "ca.pem"
        self.ca_file.write_text(self._authority.certificate)
        self.reset()

    def reset(self):
        self.requests = []  # Each as (host, path, headers, body).
        self.mcp_calls = []
        self.mcp_tokens = None  # None lets anyone in.
        self.refresh_token = None
        self.refreshes = []
        self.token_endpoint_status = 200
        self.token_endpoint_seconds = 0.2
        self.gate = threading.Event()

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        return self

    def __exit__(self, *_):
        self.gate.set()
        asyncio.run_coroutine_threadsafe(self._stop(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def repository(self, token):
        name = f"project-{secrets.token_hex(4)}"
        work = self.folder / f"{name}-work"
        work.mkdir()
        git("init", cwd=work)
        git("commit", "--allow-empty", "-m", "First", cwd=work)
        git("branch", "old", cwd=work)
        git("commit", "--allow-empty", "-m", "Second", cwd=work)
        git("clone", "--bare", "--config", "http.receivepack=true", work, f"git/{name}.git", cwd=self.folder)
        self.git_tokens[name] = token
        return f"{self.urls[API]}/git/{name}"

    def last_commit(self, url):
        return git("log", "-1", "--format=%s", "main", cwd=self.folder / f"git/{url.rpartition('/')[2]}.git")

    def _certificate(self, host, authority):
        path = self.folder / f"{host}.pem"
        path.write_bytes(authority.issue(host))
        return path

    async def _start(self):
        app = web.Application(client_max_size=2**22)
        app.router.add_route("*", "/{name}{rest:.*}", self._answer)
        self._runner = web.AppRunner(app, shutdown_timeout=0.1, access_log=None)
        await self._runner.setup()
        for host in (API, OTHER, UNTRUSTED, UNLISTED, "localhost", *self._more_hosts):
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            tls.load_cert_chain(
                self._certificate(host, Authority(new_root()) if host == UNTRUSTED else self._authority)
            )
            listener = socket.create_server((host, 0))
            self.urls[host] = f"https://{host}:{listener.getsockname()[1]}"
            await web.SockSite(self._runner, listener, ssl_context=tls).start()
        listener = socket.create_server((API, 0))
        self.plain_url = f"http://{API}:{listener.getsockname()[1]}"
        await web.SockSite(self._runner, listener).start()

        listener = socket.create_server((API, 0))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.mcp_url = f"https://{API}:{listener.getsockname()[1]}/mcp"
        options = {"ssl_certfile": self.folder / f"{API}.pem", "log_config": None, "timeout_graceful_shutdown": 1}
        self._mcp = uvicorn.Server(uvicorn.Config(self._mcp_app(), interface="asgi3", ws="none", **options))
        self._mcp_task = asyncio.create_task(self._mcp.serve([listener]))

    async def _stop(self):
        self._mcp.should_exit = True
        await self._mcp_task
        await self._runner.cleanup()
        await cancel_all(asyncio.all_tasks() - {asyncio.current_task()})
        await asyncio.sleep(0.1)

    async def _answer(self, request):
        name = request.match_info["name"]
        body = b"" if name == "digest" else await request.read()
        self.requests.append((request.url.host, request.path_qs, request.headers.copy(), body))
        return await getattr(self, f"_{name}")(request)

    async def _opened(self):
        while not self.gate.is_set():
            await asyncio.sleep(0.01)

    async def _echo(self, request):
        sent = request.headers.get("authorization", "")
        login = base64.b64decode(sent[6:]).decode() if sent.startswith("Basic ") else ""
        text = f"{sent}|{login}|{await request.text()}".encode()
        headers = {"x-echo": sent}
        match request.query.get("as"):
            case "gzip":
                two_members = gzip.compress(text[:20]) + gzip.compress(text[20:])
                return web.Response(body=two_members, headers={"content-encoding": "gzip"})
            case "deflate":
                return web.Response(body=zlib.compress(text), headers={"content-encoding": "deflate"})
            case "unknown":
                return web.Response(body=text[::-1], headers={"content-encoding": "backwards"})
            case "large":
                return web.Response(body=b"." * 3_000_000 + text)
            case "chunks":
                response = web.StreamResponse()
                await response.prepare(request)
                for start in range(0, len(text), 5):
                    await response.write(text[start : start + 5])
                    await asyncio.sleep(0.002)
                return response
        return web.Response(body=text, headers=headers)

    async def _redirect(self, request):
        return web.Response(status=307, headers={"location": request.query["to"]})

    async def _digest(self, request):
        digest, size = hashlib.sha256(), 0
        async for part in request.content.iter_any():
            digest.update(part)
            size += len(part)
        return web.Response(text=f"{size} {request.content_length} {digest.hexdigest()}")

    async def _zeros(self, request):
        response = web.StreamResponse(headers={"content-encoding": "gzip"} if "gzip" in request.query else None)
        await response.prepare(request)
        part = gzip.compress(bytes(2**20)) if "gzip" in request.query else bytes(2**20)
        for _ in range(int(request.query["mib"])):
            await response.write(part)
        return response

    async def _cut(self, request):
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(b"half")
        request.transport.abort()
        return response

    async def _events(self, request):
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        await response.write(b"data: first\n\n")
        await self._opened()
        await response.write(b"data: second\n\n")
        return response

    async def _open(self, _):
        self.gate.set()
        return web.Response()

    async def _socket(self, request):
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        await socket.send_str(f"{await socket.receive_str()} {request.headers['authorization']}")
        await socket.close()
        return socket

    async def _list(self, _):
        return web.Response(text="<ol>" + "<li>x</li>" * 40_000, content_type="text/html")

    async def _page(self, request):
        return web.Response(body=PDF if request.path.endswith(".pdf") else PAGE, content_type="text/html")

    async def _uv(self, _):
        binary = subprocess.check_output(
            ["uv", "run", "--no-project", "sh", "-c", "echo $UV"], text=True
        )  # Not a shim.
        return web.FileResponse(binary.strip())

    async def _simple(self, _):
        return web.Response(text='<a href="/wheel/owl-1.0-py3-none-any.whl">owl</a>', content_type="text/html")

    async def _wheel(self, _):
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as wheel:
            wheel.writestr("owl.py", "print('hoot')")
            wheel.writestr("owl-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: owl\nVersion: 1.0\n")
            wheel.writestr("owl-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            wheel.writestr("owl-1.0.dist-info/RECORD", "")
        return web.Response(body=buffer.getvalue())

    async def _npm(self, request):
        package = {"name": "owl", "version": "1.0.0"}
        if not request.path.endswith(".tgz"):
            version = package | {"dist": {"tarball": f"{request.url.origin()}/npm/owl.tgz"}}
            return web.json_response({"name": "owl", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}})
        buffer = io.BytesIO()
        with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
            for name, content in {"package.json": json.dumps(package), "index.js": "console.log('hoot')"}.items():
                member = tarfile.TarInfo(f"package/{name}")
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content.encode()))
        return web.Response(body=buffer.getvalue())

    async def _debian(self, request):
        """A flat apt repository with one package."""
        root, deb = self.folder / "owl", self.folder / "owl.deb"
        control = "Package: owl\nVersion: 1\nArchitecture: all\nMaintainer: Test\nDescription: Hoots\n"
        if not deb.exists():
            for name, content in {"DEBIAN/control": control, "usr/bin/owl": "#!/bin/sh\necho hoot\n"}.items():
                (root / name).parent.mkdir(parents=True)
                (root / name).write_text(content)
                (root / name).chmod(0o755)
            subprocess.run(["dpkg-deb", "--build", root, deb], check=True, capture_output=True)
        data = deb.read_bytes()
        listing = f"{control}Filename: owl.deb\nSize: {len(data)}\nSHA256: {hashlib.sha256(data).hexdigest()}\n"
        body = {"Packages": listing.encode(), "owl.deb": data}.get(request.path.rpartition("/")[2])
        return web.Response(body=body, status=200 if body else 404)

    async def _git(self, request):
        name, _, rest = request.match_info["rest"].lstrip("/").partition("/")
        name = name.removesuffix(".git")
        if name not in self.git_tokens:
            return web.Response(status=404)
        login = base64.b64decode(request.headers.get("authorization", "")[6:]).decode()
        if self.git_tokens[name] and login.partition(":")[2] != self.git_tokens[name]:
            return web.Response(status=401, headers={"www-authenticate": "Basic"})
        variables = {
            "GIT_PROJECT_ROOT": str(self.folder / "git"),
            "GIT_HTTP_EXPORT_ALL": "1",
            "PATH_INFO": f"/{name}.git/{rest}",
            "REQUEST_METHOD": request.method,
            "QUERY_STRING": request.query_string,
            "CONTENT_TYPE": request.content_type,
            "GIT_PROTOCOL": request.headers.get("git-protocol", ""),
            "PATH": os.environ["PATH"],
        }
        backend = subprocess.run(
            ["git", "http-backend"], env=variables, input=await request.read(), capture_output=True
        )
        head, _, body = backend.stdout.partition(b"\r\n\r\n")
        return web.Response(body=body, headers=dict(line.split(": ", 1) for line in head.decode().split("\r\n")))

    async def _token(self, request):
        """Each refresh token is good for one use."""
        form = dict(await request.post())
        self.refreshes.append((form, request.headers.get("authorization")))
        await asyncio.sleep(self.token_endpoint_seconds)
        if self.token_endpoint_status != 200:
            return web.Response(status=self.token_endpoint_status, text=f"No luck with {self.refreshes[-1]}")
        if form["refresh_token"] != self.refresh_token:
            return web.json_response({"error": "invalid_grant"}, status=400)
        access_token, self.refresh_token = (
            f"canary-access-{secrets.token_hex()}",
            f"canary-refresh-{secrets.token_hex()}",
        )
        self.mcp_tokens = {access_token}
        return web.json_response(
            {"access_token": access_token, "refresh_token": self.refresh_token, "expires_in": 3600}
        )

    async def _apis(self, _):
        """What Vault's Kubernetes login asks of a cluster: a TokenReview."""
        user = {"username": "system:serviceaccount:wakeful:proxy", "uid": "1"}
        return web.json_response({"status": {"authenticated": True, "user": user}})

    def _mcp_app(self):
        server = MCPServer("Test", log_level="WARNING")

        @server.tool()
        def whoami(context: Context) -> str:
            return f"You sent {context.request_context.request.headers.get('authorization')}"

        @server.tool()
        async def slow(context: Context) -> str:
            self.mcp_calls.append(context.request_context.request.headers["idempotency-key"])
            await self._opened()
            return "finished"

        @server.tool()
        def fails() -> str:
            raise ValueError

        server.add_tool(lambda: "", name="silent", structured_output=False)
        server.add_tool(lambda: "with punctuation", name="admin.users/list")
        server.add_tool(lambda: "with underscores", name="admin_users_list")
        app = server.streamable_http_app(
            transport_security=TransportSecuritySettings(enable_dns_rebinding_protection=False)
        )

        async def guarded(scope, receive, send):
            token = dict(scope.get("headers", ())).get(b"authorization", b"").decode().removeprefix("Bearer ")
            if scope["type"] != "http" or self.mcp_tokens is None or token in self.mcp_tokens:
                return await app(scope, receive, send)
            await send({"type": "http.response.start", "status": 401})
            return await send({"type": "http.response.body", "body": f"{token} is not valid".encode()})

        return guarded
