"""Loopback stand-ins that speak each provider's wire format in front of the scripted model. They are not the clouds."""

import base64
import hashlib
import hmac
import json
import re
import struct
import threading
import time
import zlib
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

import httpx
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa


@dataclass
class Answer:
    status: int
    body: object = b""
    headers: dict = field(default_factory=dict)
    is_endless: bool = False


@dataclass
class Seen:
    path: str
    headers: dict
    raw: bytes

    @property
    def body(self):
        return json.loads(self.raw)


class StandIn(ThreadingHTTPServer):
    """Serves `/v1/messages` as it is. `answers` go out ahead of the model's; each may be a function of the request."""

    credentials = ()
    refused_fields = frozenset()

    def __init__(self, model, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.model, self.folder = model, folder
        self.seen, self.answers = [], deque()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,)).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def variables(self):
        """Were a library to call any other host, it would come here instead."""
        return {"HTTPS_PROXY": self.url, "https_proxy": self.url, "NO_PROXY": "127.0.0.1", **self.own_variables()}

    def answer(self, request):
        self.seen.append(request)
        if self.answers:
            answer = self.answers.popleft()
            return answer(request) if callable(answer) else answer
        if not self.is_authentic(request):
            return Answer(401, {"message": "The stand-in does not know these credentials."})
        if extra := self.refused_fields & request.body.keys():
            return Answer(400, {"message": f"{min(extra)}: Extra inputs are not permitted"})
        return None

    def as_messages_request(self, request):
        assert request.path == "/v1/messages"
        return request.body

    def encode(self, event):
        return f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def do_POST(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Seen(self.path, headers, self.rfile.read(int(headers["content-length"])))
        self.close_connection = True
        with suppress(ConnectionError, httpx.TransportError):
            if answer := self.server.answer(request):
                return self.send(answer)
            url, body = f"{self.server.model.url}/v1/messages", self.server.as_messages_request(request)
            betas = {"anthropic-beta": headers.get("anthropic-beta", "")}
            with httpx.stream("POST", url, json=body, headers=betas, trust_env=False, verify=False) as response:
                if response.status_code != 200:
                    return self.send(Answer(response.status_code, response.read()))
                self.begin(200, {})
                for line in response.iter_lines():
                    if line.startswith("data:"):
                        encoded = self.server.encode(json.loads(line[5:]))
                        self.chunk(encoded[:9])  # An event need not arrive whole.
                        self.chunk(encoded[9:])
                self.chunk(b"")
        return None

    def send(self, answer):
        body = answer.body if isinstance(answer.body, bytes) else json.dumps(answer.body).encode()
        self.begin(answer.status, answer.headers)
        while answer.is_endless:
            self.chunk(body)
        for each in (body, b"") if body else (b"",):
            self.chunk(each)

    def begin(self, status, headers):
        self.send_response(status)
        for name, value in {"transfer-encoding": "chunked", "connection": "close", **headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def chunk(self, data):
        self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))


def aws_frame(payload, **headers):
    packed = b""
    for name, value in headers.items():
        name = f":{name.replace('_', '-')}"
        packed += struct.pack(f">B{len(name)}sBH", len(name), name.encode(), 7, len(value)) + value.encode()
    body = json.dumps(payload).encode()
    prelude = struct.pack(">II", 16 + len(packed) + len(body), len(packed))
    frame = prelude + struct.pack(">I", zlib.crc32(prelude)) + packed + body
    return frame + struct.pack(">I", zlib.crc32(frame))


def aws_exception(name, message="It failed."):
    return aws_frame({"message": message}, message_type="exception", exception_type=name)


class Bedrock(StandIn):
    credentials = key_id, secret, token = "AKIAMADEUPFORTESTS", "made-up-secret", "made/up+session-token="
    refused_fields = frozenset({"model", "stream", "cache_control", "speed", "inference_geo", "compaction"})

    def own_variables(self):
        return {
            "WAKEFUL_MODEL_PROVIDER": "bedrock",
            "ANTHROPIC_BEDROCK_BASE_URL": self.url,
            "AWS_REGION": "eu-west-1",
            "AWS_ACCESS_KEY_ID": self.key_id,
            "AWS_SECRET_ACCESS_KEY": self.secret,
            "AWS_SESSION_TOKEN": self.token,
        }

    def is_authentic(self, request):
        """Signature Version 4, worked out without botocore."""
        headers = request.headers
        if headers["authorization"] == "Bearer made-up-bedrock-key":
            return True
        scope = f"{headers['x-amz-date'][:8]}/eu-west-1/bedrock/aws4_request"
        pattern = rf"AWS4-HMAC-SHA256 Credential={self.key_id}/{scope}, SignedHeaders=(\S+), Signature=(\w+)"
        names, signature = re.fullmatch(pattern, headers["authorization"]).groups()
        signed = "".join(f"{name}:{headers[name]}\n" for name in names.split(";"))
        canonical = "\n".join(["POST", quote(request.path), "", signed, names, hashlib.sha256(request.raw).hexdigest()])
        text = ["AWS4-HMAC-SHA256", headers["x-amz-date"], scope, hashlib.sha256(canonical.encode()).hexdigest()]
        key = f"AWS4{self.secret}".encode()
        for part in [*scope.split("/"), "\n".join(text)]:
            key = hmac.digest(key, part.encode(), "sha256")
        return key.hex() == signature and headers["x-amz-security-token"] == self.token

    def as_messages_request(self, request):
        model_id = re.fullmatch(r"/model/([^/]+)/invoke-with-response-stream", request.path)[1]
        return request.body | {"model": unquote(model_id), "stream": True}

    def encode(self, event):
        if event["type"] == "error":
            return aws_exception("serviceUnavailableException")
        payload = {"bytes": base64.b64encode(json.dumps(event).encode()).decode()}
        return aws_frame(payload, message_type="event", event_type="chunk", content_type="application/json")


@cache
def private_key():
    pem = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    return rsa.generate_private_key(65537, 2048).private_bytes(*pem).decode()


class Vertex(StandIn):
    """Also the token endpoint of a made-up service account."""

    refused_fields = frozenset({"model", "cache_control", "speed", "inference_geo"})
    token_seconds, token_delay, token_refusal = 3600, 0, None

    def own_variables(self):
        account = {"type": "service_account", "project_id": "made-up", "client_email": "tests@made-up.invalid"}
        account |= {"private_key": private_key(), "token_uri": f"{self.url}/token"}
        (self.folder / "account.json").write_text(json.dumps(account))
        return {
            "WAKEFUL_MODEL_PROVIDER": "vertex",
            "ANTHROPIC_VERTEX_BASE_URL": f"{self.url}/v1",
            "ANTHROPIC_VERTEX_PROJECT_ID": "made-up",
            "CLOUD_ML_REGION": "global",
            "GOOGLE_APPLICATION_CREDENTIALS": str(self.folder / "account.json"),
        }

    def answer(self, request):
        if request.path != "/token":
            return super().answer(request)
        time.sleep(self.token_delay)
        if self.token_refusal:
            return self.token_refusal
        self.credentials += (f"ya29.made-up-{len(self.credentials)}",)
        return Answer(200, {"access_token": self.credentials[-1], "expires_in": self.token_seconds})

    def is_authentic(self, request):
        return request.headers["authorization"] == f"Bearer {self.credentials[-1]}"

    def as_messages_request(self, request):
        models = "/v1/projects/made-up/locations/global/publishers/anthropic/models"
        return request.body | {"model": unquote(re.fullmatch(f"{models}/([^/]+):streamRawPredict", request.path)[1])}


class Foundry(StandIn):
    credentials = ("made-up-foundry-key",)
    refused_fields = frozenset({"speed", "inference_geo"})

    def own_variables(self):
        return {
            "WAKEFUL_MODEL_PROVIDER": "foundry",
            "ANTHROPIC_FOUNDRY_BASE_URL": f"{self.url}/anthropic/",
            "ANTHROPIC_FOUNDRY_API_KEY": self.credentials[0],
        }

    def is_authentic(self, request):
        return request.headers.get("api-key") == self.credentials[0]

    def as_messages_request(self, request):
        assert request.path == "/anthropic/v1/messages"
        return request.body


class Compatible(StandIn):
    credentials = ("made-up-server-key",)

    def own_variables(self):
        return {
            "WAKEFUL_MODEL_PROVIDER": type(self).__name__.lower(),
            "WAKEFUL_MODEL_BASE_URL": self.url,
            "WAKEFUL_MODEL_API_KEY": self.credentials[0],
        }

    def is_authentic(self, request):
        return request.headers.get("x-api-key") in (None, self.credentials[0])


class Anthropic(Compatible):
    pass
