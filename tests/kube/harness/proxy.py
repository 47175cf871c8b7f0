"""A loopback proxy in front of the API server, through which a test delays, refuses or cuts requests."""

import json
import socket
import ssl
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, field
from http.client import HTTPException, HTTPSConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from control_plane import HOST, Json

from .cluster import Cluster

HOP_HEADERS = {"connection", "content-length", "transfer-encoding", "host"}


@dataclass(frozen=True)
class Request:
    path: str
    query: dict[str, list[str]]

    @property
    def is_bind(self) -> bool:
        return self.path.endswith("/binding")

    @property
    def is_watch(self) -> bool:
        return self.query.get("watch") in (["true"], ["1"])

    @property
    def resumes_a_watch(self) -> bool:
        return self.is_watch and self.query.get("sendInitialEvents") != ["true"]


@dataclass(frozen=True)
class Reply:
    code: int
    body: Json
    headers: dict[str, str] = field(default_factory=dict)


def failure(code: int, reason: str) -> Json:
    return {"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "reason": reason,
            "message": f"{reason}, says the test's proxy"}


def too_many_requests(seconds: int) -> Reply:
    body = failure(429, "TooManyRequests") | {"details": {"retryAfterSeconds": seconds}}
    return Reply(429, body, {"Retry-After": str(seconds)})


EXPIRED_WATCH = Reply(200, {"type": "ERROR", "object": failure(410, "Expired")})
UNAVAILABLE = Reply(503, failure(503, "ServiceUnavailable"))

# It runs on the request's own thread, so it may block. None forwards the request.
Rule = Callable[[Request], Reply | None]


class BindGate:
    """A rule that forwards `allowed` binds and holds the next. Once it opens, those fail and later ones pass."""

    def __init__(self, allowed: int) -> None:
        self._permits = threading.Semaphore(allowed)
        self._open = threading.Event()

    def __call__(self, request: Request) -> Reply | None:
        if not request.is_bind or self._open.is_set() or self._permits.acquire(blocking=False):
            return None
        self._open.wait()
        return UNAVAILABLE

    def open(self) -> None:
        self._open.set()


class Proxy(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, cluster: Cluster, rule: Rule) -> None:
        super().__init__((HOST, 0), Handler)
        self.rule = rule
        self.upstream_port = cluster.api.port
        self.upstream_tls = ssl.create_default_context(cafile=cluster.cert)
        self.watches: set[socket.socket] = set()
        self.muted: set[socket.socket] = set()
        # Clients send their token only over TLS.
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(cluster.cert, cluster.key)
        self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def cut_watches(self) -> None:
        for upstream in self.watches.copy():
            with suppress(OSError):
                # SSLSocket's own method would drop the TLS state under the thread that reads it.
                socket.socket.shutdown(upstream, socket.SHUT_RDWR)

    def mute_watches(self) -> None:
        """The watches under way stay open, and say nothing more."""
        self.muted |= self.watches

    def close(self) -> None:
        self.shutdown()
        self.cut_watches()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Proxy

    def handle(self) -> None:
        self.upstream = HTTPSConnection(HOST, self.server.upstream_port, context=self.server.upstream_tls)
        # When either side goes away, the other sees its connection close.
        with closing(self.upstream), suppress(OSError, HTTPException):
            super().handle()

    def serve(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        url = urlsplit(self.path)
        request = Request(url.path, parse_qs(url.query))
        if reply := self.server.rule(request):
            self.send_head(reply.code, reply.headers | {"Content-Type": "application/json"})
            self.send_chunk(json.dumps(reply.body).encode() + b"\n")
        else:
            self.forward(request, body)
        self.send_chunk(b"")

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = serve

    def forward(self, request: Request, body: bytes) -> None:
        headers = {name: value for name, value in self.headers.items() if name.lower() not in HOP_HEADERS}
        self.upstream.request(self.command, self.path, body or None, headers)
        stream = self.upstream.sock
        if request.is_watch:
            self.server.watches.add(stream)
        try:
            with self.upstream.getresponse() as response:
                self.send_head(response.status, dict(response.getheaders()))
                while chunk := response.read1(65536):
                    if stream not in self.server.muted:
                        self.send_chunk(chunk)
                if stream in self.server.muted:
                    self.rfile.read(1)  # Until the client gives up.
        finally:
            self.server.watches.discard(stream)

    def send_head(self, code: int, headers: dict[str, str]) -> None:
        self.send_response_only(code)
        for name, value in headers.items():
            if name.lower() not in HOP_HEADERS:
                self.send_header(name, value)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()

    def send_chunk(self, data: bytes) -> None:
        self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))
