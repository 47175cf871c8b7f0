"""The base of the tests: a namespace for each, ways to wait, and the checks that end them all."""

import itertools
import re
import sys
import time
import unittest
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from control_plane import ApiError, Json

from .cluster import HOME, Call, Cluster, shared_cluster
from .objects import CLAIM, EVENT, GROUP, LEASE, NODE, POD, POLICY, POLICY_BINDING, VOLUME, Kind, amount, kind_of, pod
from .proxy import Proxy, Rule
from .replica import Replica

T = TypeVar("T")
# Only a failing test waits this long.
TIMEOUT = 30
SERIALS = itertools.count()


def condition(item: Json, name: str) -> Json:
    return next((each for each in item.get("status", {}).get("conditions") or [] if each["type"] == name), {})


class KubeTest(unittest.TestCase):
    """posse watches each kind separately, so create objects before `start` where their order matters."""

    replicas: tuple[Replica, ...] = ()

    def open_cluster(self) -> Cluster:
        return shared_cluster()

    def setUp(self) -> None:
        self.cluster = self.open_cluster()
        self.api = self.cluster.api
        self.namespace = f"test-{next(SERIALS)}"
        self.api.call("POST", "/api/v1/namespaces", {"metadata": {"name": self.namespace}})
        self._created: list[tuple[Kind, str]] = []
        self.forget_calls()
        self.addCleanup(self._clean_up)

    def tearDown(self) -> None:
        self._assert_replicas_run()
        self.assertEqual({(call.verb, call.resource) for call in self.calls() if call.forbidden}, set(),
                         "the chart's RBAC refused these")
        self.assert_no_node_overfull()

    def run(self, result: Any = None) -> Any:
        result = result or self.defaultTestResult()
        before = len(result.failures) + len(result.errors)
        super().run(result)
        if len(result.failures) + len(result.errors) > before:
            for index, replica in enumerate(self.replicas):
                print(f"\n--- {self.id()}: end of the log of posse {index}\n{replica.log()[-4000:]}", file=sys.stderr)
        return result

    def _clean_up(self) -> None:
        for replica in self.replicas:
            replica.kill()
        for kind, name in self._created:
            if kind in (CLAIM, VOLUME):  # No controller lifts their protection.
                self.patch(kind, name, metadata={"finalizers": None})
            self.delete(kind, name)
        self.api.text("DELETE", LEASE.path(HOME))
        self.api.text("DELETE", EVENT.path("default"))

    # posse

    def start(self, config: str = "", *flags: str, via: Proxy | None = None, file: str = "posse.toml") -> Replica:
        replica = Replica(self.cluster, via.server_port if via else self.api.port, config, file, list(flags))
        self.replicas += (replica,)
        return replica

    def proxy(self, rule: Rule = lambda _: None) -> Proxy:
        proxy = Proxy(self.cluster, rule)
        self.addCleanup(proxy.close)
        return proxy

    def calls(self) -> list[Call]:
        """What posse has asked of the API server in this test."""
        return self.cluster.calls(self._audit_offset)

    def forget_calls(self) -> None:
        self._audit_offset = self.cluster.audit_log.read_bytes().rfind(b"\n") + 1

    # Objects

    def create(self, *items: Json | list[Json]) -> None:
        for item in items:
            if isinstance(item, list):
                self.create(*item)
            else:
                self.api.text("POST", f"{kind_of(item).path(self.namespace)}?fieldValidation=Strict", item)
                self._created.append((kind_of(item), item["metadata"]["name"]))

    def get(self, kind: Kind, name: str) -> Json:
        return self.api.call("GET", kind.path(self.namespace, name))

    def all(self, kind: Kind) -> dict[str, Json]:
        return {item["metadata"]["name"]: item for item in self.get(kind, "")["items"]}

    def patch(self, kind: Kind, name: str, **fields: Any) -> None:
        self.api.text("PATCH", f"{kind.path(self.namespace, name)}?fieldValidation=Strict", fields)

    def set_status(self, kind: Kind, name: str, **status: Any) -> None:
        self.patch(kind, f"{name}/status", status=status)

    def delete(self, kind: Kind, *names: str) -> None:
        for name in names:
            self.api.text("DELETE", kind.path(self.namespace, name), {"gracePeriodSeconds": 0})
            self._created = [each for each in self._created if each != (kind, name)]

    def dry_run(self, path: str, item: Json) -> int:
        """The status that a POST would get. Admission reads caches, so it lags behind what a test creates."""
        try:
            self.api.text("POST", f"{path}?dryRun=All", item)
        except ApiError as error:
            return error.status
        return 201

    def set_phase(self, names: Iterable[str], phase: str) -> None:
        """Play the kubelet."""
        for name in names:
            ready = {"type": "Ready", "status": str(phase == "Running")}
            self.set_status(POD, name, phase=phase, conditions=[{"type": "PodScheduled", "status": "True"}, ready])

    def refuse_binds(self, name: str) -> None:
        """Have the API server refuse to bind this pod, until `allow_binds`."""
        rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/binding"]}
        check = {"expression": f"request.namespace != '{self.namespace}' || request.name != '{name}'"}
        self.create(
            POLICY.new(self.namespace, spec={"matchConstraints": {"resourceRules": [rule]}, "validations": [check]}),
            POLICY_BINDING.new(self.namespace, spec={"policyName": self.namespace, "validationActions": ["Deny"]}))
        path = f"{POD.path(self.namespace, name)}/binding"
        binding = {"metadata": {"name": name}, "target": {"kind": "Node", "name": "any"}}
        self.until("the admission policy to apply", lambda: self.dry_run(path, binding) == 422)

    def allow_binds(self) -> None:
        self.delete(POLICY_BINDING, self.namespace)

    # What is so now

    def bound(self, prefix: str = "") -> dict[str, str]:
        """The node of each bound pod whose name starts with `prefix`."""
        return {name: each["spec"]["nodeName"] for name, each in self.all(POD).items()
                if name.startswith(prefix) and "nodeName" in each["spec"]}

    def evicted(self) -> set[str]:
        return {name for name, each in self.all(POD).items() if "deletionTimestamp" in each["metadata"]}

    def domains(self, placement: dict[str, str]) -> set[str]:
        return {self.get(NODE, name)["metadata"]["labels"]["ib"] for name in set(placement.values())}

    def phase(self, name: str, kind: Kind = GROUP) -> str | None:
        phase: str | None = self.get(kind, name).get("status", {}).get("phase")
        return phase

    def events(self, kind: Kind, name: str, reason: str) -> list[Json]:
        items = self.api.call("GET", EVENT.path(self.namespace if kind.namespaced else "default"))["items"]
        return [event for event in items if event.get("reason") == reason
                and (event["involvedObject"].get("kind"), event["involvedObject"].get("name")) == (kind.name, name)]

    def lease(self) -> Json:
        """The Lease's spec, which is empty before there is one."""
        items = self.api.call("GET", LEASE.path(HOME))["items"]
        return items[0]["spec"] if items else {}

    def assert_no_node_overfull(self) -> None:
        used: Counter[tuple[str, str]] = Counter()  # In thousandths. A terminating pod still holds its room.
        for each in self.all(POD).values():
            if "nodeName" in each["spec"] and each["status"]["phase"] not in ("Succeeded", "Failed"):
                for resource, quantity in each["spec"]["containers"][0]["resources"].get("requests", {}).items():
                    used[each["spec"]["nodeName"], resource] += int(amount(quantity) * 1000)
        nodes = self.all(NODE)
        for (name, resource), total in used.items():
            if name in nodes:
                room = amount(nodes[name]["status"]["allocatable"][resource]) * 1000
                self.assertLessEqual(total, room, f"{name} is overfull in {resource}")

    # Waiting

    def until(self, what: str, probe: Callable[[], T], timeout: float = TIMEOUT) -> T:
        """Poll until `probe` returns something true, and return that."""
        deadline = time.monotonic() + timeout
        while not (found := probe()):
            self._assert_replicas_run()
            if time.monotonic() > deadline:
                self.fail(f"waited {timeout} s for {what}\n{self._describe()}")
            time.sleep(0.1)
        return found

    def until_bound(self, prefix: str, count: int = 1, timeout: float = TIMEOUT) -> dict[str, str]:
        self.until(f"{count} of {prefix}* to be bound", lambda: len(self.bound(prefix)) >= count, timeout)
        placement = self.bound(prefix)
        self.assertEqual(len(placement), count, placement)
        return placement

    def until_waiting(self, name: str, pattern: str = ".") -> Json:
        """Wait for posse to give a reason that matches `pattern`, and return the pod's condition."""

        def explained() -> Json:
            current = self.get(POD, name)
            self.assertNotIn("nodeName", current["spec"], f"{name} should wait")
            found = condition(current, "PodScheduled")
            return found if re.search(pattern, found.get("message", "")) else {}

        found = self.until(f"{name} to wait with a reason that matches {pattern!r}", explained)
        self.assertEqual(found["status"], "False")
        return found

    def until_phase(self, name: str, phase: str, kind: Kind = GROUP) -> None:
        self.until(f"{name} to be {phase}", lambda: self.phase(name, kind) == phase)

    def until_event(self, kind: Kind, name: str, reason: str) -> Json:
        return self.until(f"a {reason} event on {name}", lambda: self.events(kind, name, reason))[-1]

    def until_evicted(self, count: int) -> set[str]:
        self.until(f"{count} pods to be evicted", lambda: len(self.evicted()) >= count)
        return self.evicted()

    def until_leader(self) -> str:
        return str(self.until("a leader", lambda: self.lease().get("holderIdentity")))

    def until_renewed(self, times: int) -> None:
        seen = set()

        def renewed() -> bool:
            seen.add(self.lease()["renewTime"])
            return len(seen) > times

        self.until(f"{times} renewals of the Lease", renewed)

    def settle(self) -> None:
        """Wait for a new pod to be bound, which shows that posse has considered the pods before it."""
        name = f"sentinel-{next(SERIALS)}"
        self.create(pod(name))
        self.until(f"{name} to be bound", lambda: name in self.bound())

    def _assert_replicas_run(self) -> None:
        for replica in self.replicas:
            if not replica.stopped and replica.process.poll() is not None:
                self.fail(f"posse exited with {replica.process.returncode}")

    def _describe(self) -> str:
        lines = []
        for name, each in self.all(POD).items():
            state = each["spec"].get("nodeName") or condition(each, "PodScheduled").get("message", "no reason")
            lines.append(f"  {name}: {state}{' (terminating)' * ('deletionTimestamp' in each['metadata'])}")
        for kind, name in self._created:
            if kind.name in ("PodGroup", "Queue"):
                lines.append(f"  {kind.name} {name}: {self.get(kind, name).get('status')}")
        return "\n".join(lines)
