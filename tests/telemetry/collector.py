"""What an operator's tools see: an OTLP receiver, scraped metrics and parsed logs."""

import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

from tests.support import eventually


@dataclass
class Span:
    service: str
    name: str
    trace: str
    id: str
    parent: str
    attributes: dict
    links: list
    failed: bool
    start: int
    end: int


def plain(value):
    kind = value.WhichOneof("value")
    return [plain(each) for each in value.array_value.values] if kind == "array_value" else getattr(value, kind)


def attributes_of(holder):
    return {each.key: plain(each.value) for each in holder.attributes}


class Collector(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.bodies, self.spans = [], []
        self.variables = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{self.server_port}",
            "OTEL_BSP_SCHEDULE_DELAY": "20",
        }
        threading.Thread(target=self.serve_forever, args=(0.02,)).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def receive(self, body):
        self.bodies.append(body)
        for group in ExportTraceServiceRequest.FromString(body).resource_spans:
            self.spans += [
                Span(
                    attributes_of(group.resource)["service.name"],
                    span.name,
                    span.trace_id.hex(),
                    span.span_id.hex(),
                    span.parent_span_id.hex(),
                    attributes_of(span),
                    [(link.trace_id.hex(), link.span_id.hex()) for link in span.links],
                    span.status.code == span.status.STATUS_CODE_ERROR,
                    span.start_time_unix_nano,
                    span.end_time_unix_nano,
                )
                for scope in group.scope_spans
                for span in scope.spans
            ]

    def roots(self, session, count=1):
        def found():
            own = [each for each in self.spans if each.attributes.get("gen_ai.conversation.id") == session.id]
            roots = [each for each in own if not each.parent]
            return len(roots) >= count and sorted(roots, key=lambda each: each.start)

        return eventually(found)

    def named(self, root, name, count=1):
        def found():
            spans = [each for each in self.spans if each.trace == root.trace and each.name == name]
            return len(spans) >= count and sorted(spans, key=lambda each: each.start)

        return eventually(found)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(length := int(self.headers["content-length"]))
        if self.path == "/v1/traces" and len(body) == length:  # A sender can be killed halfway.
            self.server.receive(body)
        self.send_response(200)
        self.send_header("content-length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


_HTTP = httpx.Client(trust_env=False, verify=False, headers={"connection": "close"})  # Plain HTTP: it loads no roots.


def get(service, path, timeout=10):
    return _HTTP.get(f"{service.internal_url}{path}", timeout=timeout)


def samples(*services):
    pages = [get(each, "/metrics").text for each in services if each.process.poll() is None]
    return [sample for page in pages for family in text_string_to_metric_families(page) for sample in family.samples]


def total(scraped, name, **labels):
    values = [each.value for each in scraped if each.name == name and labels.items() <= each.labels.items()]
    assert values, f"{name} {labels} is not served"
    return sum(values)


def log_lines(*services):
    """Fails on any line that is not JSON."""
    return [json.loads(line) for each in services for line in each.log.read_text().split("\n")[:-1]]


def logged(service, words, **fields):
    def found():
        return [line for line in log_lines(service) if words in line["message"] and fields.items() <= line.items()]

    return eventually(found)[0]
