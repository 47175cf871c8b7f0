"""The base of the tests: a `posse yunikorn` for each, and a resource manager that records what it hears.

$POSSE is the binary, by default target/debug/posse. $POSSE_PROTO is the directory of the .proto files.
"""

import contextlib
import itertools
import json
import os
import queue
import subprocess
import sys
import tempfile
import threading
import time
import unittest
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import grpc

ROOT = Path(__file__).resolve().parents[2]
POSSE = Path(os.environ.get("POSSE") or ROOT / "target/debug/posse").resolve()

# grpcio compiles the .proto files that it finds on the import path.
sys.path.append(os.environ.get("POSSE_PROTO") or str(ROOT / "crates/posse-yunikorn/proto"))
si, si_grpc = grpc.protos_and_services("si.proto")
extension, extension_grpc = grpc.protos_and_services("extension.proto")

T = TypeVar("T")
Json = dict[str, Any]
# Whole cores, or wire values by name.
Size = int | dict[str, int]
# Only a failing test waits this long.
TIMEOUT = 15
SERIALS = itertools.count()
RM = "rm"


def resource(size: Size) -> Any:
    amounts = {"vcore": size * 1000} if isinstance(size, int) else size
    return si.Resource(resources={name: {"value": value} for name, value in amounts.items()})


def leaf(name: str, **fields: Any) -> Json:
    return {"name": name, "submitacl": "*", **fields}


def partition(*queues: Json, name: str = "default", **fields: Any) -> Json:
    """A partition with these queues under root, and one for `settle`."""
    return {"name": name, "queues": [{"name": "root", "queues": [*queues, leaf("sentinel")]}], **fields}


def config(*queues: Json, **fields: Any) -> str:
    """A queues.yaml with one partition. JSON is YAML."""
    return json.dumps({"partitions": [partition(*queues, **fields)]})


def application_of(key: str) -> str:
    """Allocation keys are `APPLICATION-ANYTHING`."""
    return key.split("-")[0]


class Stream:
    """A call that streams both ways. `hear` gets each response, on a thread of the stream's own."""

    def __init__(self, method: Any, hear: Callable[[Any], None]) -> None:
        self._requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.call = method(iter(self._requests.get, None))
        self._reader = threading.Thread(target=self._read, args=(hear,), daemon=True)
        self._reader.start()

    def _read(self, hear: Callable[[Any], None]) -> None:
        with contextlib.suppress(grpc.RpcError):  # `call` keeps the status.
            for response in self.call:
                hear(response)

    def send(self, request: Any) -> None:
        self._requests.put(request)

    def cancel(self) -> None:
        self.call.cancel()
        self._requests.put(None)
        self._reader.join()


class YunikornTest(unittest.TestCase):
    """Streams are not ordered among themselves, so `settle` between requests of two kinds where order matters."""

    log = ""

    def setUp(self) -> None:
        self.directory = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.streams: dict[str, Stream] = {}
        # Every entry of every response, by the stream's kind and the field: `heard["Node.accepted"]`.
        self.heard: defaultdict[str, list[Any]] = defaultdict(list)

    def run(self, result: Any = None) -> Any:
        result = result or self.defaultTestResult()
        before = len(result.failures) + len(result.errors)
        super().run(result)
        if len(result.failures) + len(result.errors) > before:
            print(f"\n--- {self.id()}: end of posse's stderr\n{self.log[-4000:]}", file=sys.stderr)
        return result

    # posse

    def file(self, name: str, text: str) -> str:
        (self.directory / name).write_text(text)
        return str(self.directory / name)

    def launch(self, *flags: str) -> None:
        """Start posse and connect to it, without registering."""
        out = self.directory / "stdout"
        with out.open("w") as stdout, (self.directory / "stderr").open("w") as stderr:
            self.process = subprocess.Popen([str(POSSE), "yunikorn", "--listen", "127.0.0.1:0", *flags],
                                            stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr)
        self.addCleanup(self._stop)
        self.until("posse to listen", lambda: "\n" in out.read_text())
        line = out.read_text().splitlines()[0]
        self.assertRegex(line, r"^listening on 127\.0\.0\.1:\d+$")
        self.address = line.removeprefix("listening on ")
        self.connect()

    def _stop(self) -> None:
        status = self.process.poll()
        self.process.kill()
        self.process.wait()
        self.log = (self.directory / "stderr").read_text(errors="replace")
        self.assertIn(status, (None, 0), "posse died")
        self.assertNotIn("panicked", self.log)

    def connect(self, credentials: Any = None) -> None:
        options = [("grpc.enable_http_proxy", 0)]
        self.channel = self.enterContext(grpc.secure_channel(self.address, credentials, options) if credentials
                                         else grpc.insecure_channel(self.address, options))
        self.scheduler = si_grpc.SchedulerStub(self.channel)
        self.extension = extension_grpc.ExtensionStub(self.channel)

    def register(self, queues: str = config(leaf("a"), leaf("b")), rm: str = RM, **fields: Any) -> None:
        request = si.RegisterResourceManagerRequest(rmID=rm, config=queues, **fields)
        self.scheduler.RegisterResourceManager(request, timeout=TIMEOUT)

    def start(self, queues: str = config(leaf("a"), leaf("b")), *flags: str, **fields: Any) -> None:
        self.launch(*flags)
        self.register(queues, **fields)
        self.open("Node", "Application", "Allocation")

    def stream(self, method: Any, hear: Callable[[Any], None]) -> Stream:
        stream = Stream(method, hear)
        self.addCleanup(stream.cancel)
        return stream

    def open(self, *kinds: str) -> None:
        for kind in kinds:
            self.streams[kind] = self.stream(getattr(self.scheduler, f"Update{kind}"), self._record)

    def _record(self, response: Any) -> None:
        for field, entries in response.ListFields():
            self.heard[f"{response.DESCRIPTOR.name.removesuffix('Response')}.{field.name}"].extend(entries)

    # Requests

    def send(self, kind: str, rm: str = RM, **fields: Any) -> None:
        self.streams[kind].send(getattr(si, f"{kind}Request")(rmID=rm, **fields))

    def node(self, name: str, action: str | int, size: Size | None = None, **attributes: str) -> None:
        capacity = None if size is None else resource(size)
        self.send("Node", nodes=[si.NodeInfo(nodeID=name, action=action, schedulableResource=capacity,
                                             attributes=attributes)])

    def add_node(self, name: str, size: Size, action: str = "CREATE", **attributes: str) -> None:
        self.assertIsNone(self.verdict("Node", name, lambda: self.node(name, action, size, **attributes)))

    def offer(self, name: str, into: str = "root.a", user: str = "ann", groups: tuple[str, ...] = ("staff",),
              **fields: Any) -> str | None:
        """Add an application, and return why it was rejected, if it was."""
        new = si.AddApplicationRequest(applicationID=name, queueName=into, ugi={"user": user, "groups": groups},
                                       **fields)
        return self.verdict("Application", name, lambda: self.send("Application", new=[new]))

    def submit(self, name: str, count: int = 0, into: str = "root.a", **fields: Any) -> None:
        """Add an application with `count` asks of one core."""
        self.assertIsNone(self.offer(name, into, **fields))
        if count:
            self.ask(*(f"{name}-{index}" for index in range(count)))

    def ask(self, *keys: str, size: Size = 1, **fields: Any) -> None:
        self.send("Allocation", allocations=[
            si.Allocation(**{"allocationKey": key, "applicationID": application_of(key),
                             "resourcePerAlloc": resource(size), **fields}) for key in keys])

    def hold(self, *keys: str) -> None:
        """Ask for placeholders of one core."""
        self.ask(*keys, placeholder=True, taskGroupName="workers")

    def release(self, *keys: str, why: str | int = "STOPPED_BY_RM", **fields: Any) -> None:
        self.send("Allocation", releases={"allocationsToRelease": [
            {"allocationKey": key, "applicationID": application_of(key), "terminationType": why, **fields}
            for key in keys]})

    def confirm(self, *keys: str) -> None:
        """Send posse's releases back as they came."""
        releases = [each for each in self.heard["Allocation.released"] if each.allocationKey in keys]
        self.send("Allocation", releases={"allocationsToRelease": releases})

    # What was heard

    def placed(self, prefix: str) -> dict[str, str]:
        """The node of each allocation that was ever announced, and whose key starts with `prefix`."""
        return {each.allocationKey: each.nodeID for each in self.heard["Allocation.new"]
                if each.allocationKey.startswith(prefix)}

    def released(self) -> dict[str, str]:
        return {each.allocationKey: si.TerminationType.Name(each.terminationType)
                for each in self.heard["Allocation.released"]}

    def states(self, name: str) -> list[str]:
        return [each.state for each in self.heard["Application.updated"] if each.applicationID == name]

    # Waiting

    def until(self, what: str, probe: Callable[[], T]) -> T:
        """Poll until `probe` returns something true, and return that."""
        deadline = time.monotonic() + TIMEOUT
        while not (found := probe()):
            self.assertIsNone(self.process.poll(), "posse exited")
            if time.monotonic() > deadline:
                ended = {kind: each.call.details() for kind, each in self.streams.items() if each.call.done()}
                self.fail(f"waited {TIMEOUT} s for {what}\n  placed: {self.placed('')}\n"
                          f"  released: {self.released()}\n  streams that ended: {ended}\n"
                          f"  rejected: {self.heard['Allocation.rejectedAllocations']}")
            time.sleep(0.01)
        return found

    def verdict(self, kind: str, name: str, request: Callable[[], None]) -> str | None:
        """Make a request about a node or an application, and return why it was rejected, if it was."""
        accepted, rejected = self.heard[f"{kind}.accepted"], self.heard[f"{kind}.rejected"]
        old_accepted, old_rejected = len(accepted), len(rejected)
        request()
        answer, = self.until(f"an answer about {name}", lambda: [
            each for each in accepted[old_accepted:] + rejected[old_rejected:]
            if getattr(each, f"{kind.lower()}ID") == name])
        reason: str | None = getattr(answer, "reason", None)
        self.assertNotEqual(reason, "", "a rejection gives its reason")
        return reason

    def until_placed(self, prefix: str, count: int = 1) -> dict[str, str]:
        self.until(f"{count} of {prefix}* to be placed", lambda: len(self.placed(prefix)) >= count)
        self.assertEqual(len(self.placed(prefix)), count, self.placed(prefix))
        return self.placed(prefix)

    def until_released(self, why: str, *keys: str) -> None:
        self.until(f"the release of {keys}", lambda: self.released().keys() >= set(keys))
        self.assertEqual({self.released()[key] for key in keys}, {why})

    def until_rejected(self, key: str) -> None:
        self.until(f"{key} to be rejected with a reason", lambda: any(
            each.allocationKey == key and each.reason for each in self.heard["Allocation.rejectedAllocations"]))

    def until_states(self, name: str, *states: str) -> None:
        self.until(f"{name} to go through {states}", lambda: len(self.states(name)) >= len(states))
        self.assertEqual(tuple(self.states(name)[:len(states)]), states)

    def until_ended(self, stream: Stream, code: str) -> None:
        self.until("the stream to end", stream.call.done)
        self.assertEqual(stream.call.code().name, code, stream.call.details())

    def settle(self) -> None:
        """Place a new ask, on a node that nothing else can use. That takes a round trip on every stream."""
        name = f"sentinel{next(SERIALS)}"
        self.add_node(name, {"sentinel": 1})
        self.submit(name, into="root.sentinel")
        self.ask(f"{name}-0", size={"sentinel": 1})
        self.until_placed(f"{name}-0")
        self.until_states(name, "Accepted", "Running")

    def assert_placed(self, prefix: str, count: int) -> dict[str, str]:
        """So many are placed, and no more follow."""
        self.until_placed(prefix, count)
        self.settle()
        return self.until_placed(prefix, count)

    def refused(self, code: str, call: Callable[[], object]) -> str:
        """Check the status that a call fails with, and return its message."""
        with self.assertRaises(grpc.RpcError) as caught:
            call()
        self.assertEqual(caught.exception.code().name, code, caught.exception.details())
        return str(caught.exception.details())
