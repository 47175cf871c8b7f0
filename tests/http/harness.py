"""A real `posse serve` on loopback, and the bodies to send it."""

import json
import os
import queue
import socket
import subprocess
import tempfile
import threading
import time
import unittest
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException, HTTPMessage
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

T = TypeVar("T")
Json = dict[str, Any]

ROOT = Path(__file__).resolve().parents[2]
POSSE = os.environ.get("POSSE", str(ROOT / "target/debug/posse"))
TIMEOUT = 30
HOST = "127.0.0.1"
LEVELS = 'topology.levels = ["ib", "rack"]\n'
ENV = {name: value for name, value in os.environ.items()
       if not name.lower().endswith("_proxy") and not name.startswith("POSSE_")}


def node(gpu: int = 8, **labels: str) -> Json:
    return {"resources": {"cpu": 64, "gpu": gpu}, "labels": labels}


def gang(replicas: int = 1, gpu: float = 8, role: Json | None = None, **keys: Any) -> Json:
    return {"roles": [{"name": "worker", "replicas": replicas, "requests": {"gpu": gpu}, **(role or {})}], **keys}


def path_of(kind: str, name: str, *rest: str) -> str:
    return "/".join(["/v1", kind, quote(name, safe=""), *rest])


@dataclass
class Reply:
    status: int
    headers: HTTPMessage
    text: str

    @property
    def json(self) -> Any:
        return json.loads(self.text)


class Server:
    def __init__(self, *flags: str, token: str | None = None, **options: Any) -> None:
        self.token = token
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        options.setdefault("stderr", self._log)
        env = ENV | ({"POSSE_TOKEN": token} if token else {})
        listen = () if "--listen" in flags else ("--listen", f"{HOST}:0")
        self.process = subprocess.Popen([POSSE, "serve", *listen, *flags], env=env, text=True,
                                        stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, **options)
        assert self.process.stdout
        with self.process.stdout as out:
            line = out.readline()
        assert line.startswith("listening on "), self.kill()
        self.url = line.split()[-1]
        self.port = int(self.url.rpartition(":")[2])

    def kill(self) -> str:
        """Returns its log."""
        self.process.kill()
        self.process.wait()
        if self._log.closed:
            return ""
        with self._log as log:
            log.seek(0)
            return log.read().decode(errors="replace")

    def call(self, method: str, path: str, body: Any = None, **headers: str) -> Reply:
        sent = {name.replace("_", "-"): value for name, value in headers.items()}
        if self.token:
            sent.setdefault("Authorization", f"Bearer {self.token}")
        with closing(HTTPConnection(HOST, self.port, timeout=TIMEOUT)) as connection:
            connection.request(method, path, body if body is None or isinstance(body, bytes) else json.dumps(body), sent)
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read().decode())

    def ok(self, method: str, path: str, body: Any = None) -> Any:
        reply = self.call(method, path, body)
        assert reply.status < 300, f"{method} {path}: {reply.status} {reply.text}"
        return reply.json if reply.text else None

    def get(self, path: str) -> Any:
        return self.ok("GET", path)

    def put(self, kind: str, name: str, body: Json) -> Any:
        return self.ok("PUT", path_of(kind, name), body)

    def gang(self, name: str) -> Any:
        return self.get(path_of("gangs", name))

    def act(self, name: str, action: str, **body: Any) -> Any:
        return self.ok("POST", path_of("gangs", name, action), body)

    def batch(self, **lists: list[Json]) -> Any:
        return self.ok("POST", "/v1/batch", lists)

    def all(self, kind: str, query: str = "limit=1000") -> list[Json]:
        pages = [self.get(f"/v1/{kind}?{query}")]
        while pages[-1]["next"]:
            pages.append(self.get(f"/v1/{kind}?{query}&after={quote(pages[-1]['next'], safe='')}"))
        return [item for page in pages for item in page["items"]]


class Stream:
    """Follows /v1/events on a thread. A message has its `id`, its `event` and its data's keys."""

    def __init__(self, server: Server, last_id: str = "", query: str = "", token: str = "") -> None:
        self._connection = HTTPConnection(HOST, server.port, timeout=TIMEOUT)
        headers = {"Last-Event-ID": last_id, "Authorization": token and f"Bearer {token}"}
        self._connection.request("GET", f"/v1/events?{query}", headers={key: of for key, of in headers.items() if of})
        self._response = self._connection.getresponse()
        self.messages: queue.Queue[Json] = queue.Queue()
        self.thread = threading.Thread(target=self._read, daemon=True)
        self.thread.start()

    def _read(self) -> None:
        fields: Json = {}
        with suppress(OSError, HTTPException), closing(self._connection), self._response as lines:
            for line in lines:
                key, _, value = line.decode().rstrip("\n").partition(": ")
                if key:
                    fields[key] = value
                elif line == b"\n" and "data" in fields:
                    self.messages.put(json.loads(fields.pop("data")) | fields)
                    fields = {}

    def take(self, count: int = 1) -> list[Json]:
        return [self.messages.get(timeout=TIMEOUT) for _ in range(count)]

    def close(self) -> None:
        with suppress(OSError, AttributeError):
            self._connection.sock.shutdown(socket.SHUT_RDWR)
        self.thread.join()


class Webhook(ThreadingHTTPServer):
    """Answers each POST with what `judge` makes of its path and body: JSON, bytes or a status."""

    def __init__(self, judge: Callable[[str, Json], Any]) -> None:
        self.requests: list[Json] = []
        self.judge = judge
        super().__init__((HOST, 0), _Hook)
        self.url = f"http://{HOST}:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.socket.close()


class _Hook(BaseHTTPRequestHandler):
    server: Webhook

    def do_POST(self) -> None:
        self.server.requests.append(request := json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        answer = self.server.judge(self.path, request)
        with suppress(OSError):
            self.send_response(answer if isinstance(answer, int) else 200)
            self.end_headers()
            self.wfile.write(answer if isinstance(answer, bytes) else json.dumps(answer).encode())

    def log_message(self, *_: Any) -> None:
        pass


class ServeTest(unittest.TestCase):
    maxDiff = None

    def setUp(self) -> None:
        self.directory = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.data = str(self.directory / "data")

    def file(self, name: str, text: str) -> str:
        (self.directory / name).write_text(text, encoding="utf-8")
        return str(self.directory / name)

    def start(self, config: str = LEVELS, flags: tuple[str, ...] = (), **options: Any) -> Server:
        server = Server("--data", self.data, "--config", self.file("posse.toml", config), *flags, **options)
        self.addCleanup(lambda: self.assertNotIn("panicked", server.kill()))
        return server

    def posse(self, *args: str, status: int = 0, **env: str) -> subprocess.CompletedProcess[str]:
        done = subprocess.run([POSSE, *args], capture_output=True, text=True, env=ENV | env, cwd=ROOT,
                              timeout=4 * TIMEOUT, check=False)
        self.assertEqual(done.returncode, status, done.stderr)
        return done

    def until(self, what: str, probe: Callable[[], T]) -> T:
        deadline = time.monotonic() + TIMEOUT
        while not (found := probe()):
            self.assertLess(time.monotonic(), deadline, f"waited in vain for {what}")
            time.sleep(0.02)
        return found

    def assert_problem(self, reply: Reply, status: int, field: str | None = None, words: str = "") -> None:
        self.assertEqual((reply.status, reply.headers["Content-Type"]), (status, "application/problem+json"), reply.text)
        self.assertEqual((reply.json["status"], reply.json.get("field")), (status, field), reply.text)
        self.assertIn(words, reply.json["detail"])
