"""What one story does to the cluster, what it sees, and what it expects."""

import itertools
import re
import signal
import time
import unittest
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager

from control_plane import Json

from .cluster import HOME
from .controllers import Stage, shared_stage
from .kubelet import Pod, now
from .manifests import COLLECTIONS, GPU, UNREACHABLE, collection, pod, template
from .proxy import Proxy, Rule
from .replica import Replica

CONFIG = 'actions = ["enqueue", "allocate", "preempt", "reclaim", "backfill"]\ntopology.levels = ["ib"]\n'
PATIENCE = 40  # Seconds, for what takes two or three on an idle machine.


class Failure(AssertionError):
    """An outcome that the rules forbid."""


class Late(Failure):
    """What the rules require did not happen in time."""


def expect(holds: object, what: str) -> None:
    if not holds:
        raise Failure(f"expected: {what}")


class Scene:
    """A fresh namespace in an empty cluster. `close` removes all that was made or started."""

    def __init__(self, stage: Stage) -> None:
        self.cluster, self.api, self.kubelet = stage.cluster, stage.cluster.api, stage.kubelet
        self._controllers = stage.controllers
        self._audit_offset = self.cluster.audit_log.read_bytes().rfind(b"\n") + 1
        made = self.api.call("POST", "/api/v1/namespaces", {"metadata": {"generateName": "ns-"}})
        self.namespace: str = made["metadata"]["name"]
        self._serial = itertools.count()
        self._processes = ExitStack()
        self._replicas: list[Replica] = []
        self._forbidden: dict[str, Callable[[], object]] = {}

    def close(self) -> None:
        self._processes.close()
        paths = [collection(kind, self.namespace) for kind in COLLECTIONS if kind != "Event"]
        deadline = time.monotonic() + 3 * PATIENCE
        while left := [path for path in paths if self.api.call("GET", path)["items"]]:
            if time.monotonic() > deadline:
                raise TimeoutError(f"could not empty {left}")
            for path in left:
                self.api.text("DELETE", path, {"gracePeriodSeconds": 0, "propagationPolicy": "Background"})
            time.sleep(0.3)
        for path in (collection("Lease", HOME), collection("Event", HOME)):
            self.api.text("DELETE", path)
        self.kubelet.dead.clear()
        self.kubelet.misfits.clear()

    # Processes

    def posse(self, config: str = "", base: str = CONFIG, flags: Sequence[str] = (), via: Rule | None = None) -> Replica:
        """Start a replica under the chart's RBAC, with `config` on top of `base`. Its requests may pass a rule."""
        port = self._processes.enter_context(closing(Proxy(self.cluster, via))).server_port if via else self.api.port
        replica = Replica(self.cluster, port, base + config, "posse.toml", list(flags))
        self._processes.callback(replica.kill)
        self._replicas.append(replica)
        return replica

    def stop(self, replica: Replica, how: signal.Signals) -> None:
        self._replicas.remove(replica)
        replica.process.send_signal(how)
        self.until("posse exits", lambda: replica.process.poll() is not None)

    def kube_scheduler(self) -> None:
        self._processes.enter_context(self.cluster.plane.kube_scheduler({}))

    @contextmanager
    def slow_controllers(self) -> Iterator[None]:
        """The controllers do nothing until the block has ended."""
        self._controllers.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._controllers.send_signal(signal.SIGCONT)

    # Acts

    def create(self, *manifests: Json) -> None:
        for made in manifests:
            if made["kind"] == "Node":
                self.kubelet.gpus[made["metadata"]["name"]] = int(made["status"]["allocatable"].get(GPU, 0))
            self.api.text("POST", collection(made["kind"], self.namespace), made)

    def patch(self, kind: str, name: str, change: Json) -> None:
        self.api.text("PATCH", f"{collection(kind, self.namespace)}/{name}", change)

    def delete(self, kind: str, *names: str) -> None:
        for name in names:
            self.api.text("DELETE", f"{collection(kind, self.namespace)}/{name}", {"propagationPolicy": "Background"})

    def roll(self, kind: str, name: str) -> None:
        """As `kubectl rollout restart`."""
        restarted = {"annotations": {"kubectl.kubernetes.io/restartedAt": now()}}
        self.patch(kind, name, {"spec": {"template": {"metadata": restarted}}})

    def cordon(self, *names: str) -> None:
        self._set_unschedulable(names, True)

    def uncordon(self, *names: str) -> None:
        self._set_unschedulable(names, False)

    def _set_unschedulable(self, names: tuple[str, ...], value: bool) -> None:
        for name in names:
            self.patch("Node", name, {"spec": {"unschedulable": value}})

    def kill_node(self, name: str) -> None:
        """It stops reporting, and is marked as after missed heartbeats. The real controllers taint it and evict."""
        self.kubelet.dead.add(name)
        self._set_ready(name, False)
        self.until(f"{name} is tainted", lambda: any(
            (taint["key"], taint["effect"]) == (UNREACHABLE, "NoExecute")
            for taint in self.get("Node", name)["spec"].get("taints", [])
        ))

    def revive_node(self, name: str) -> None:
        self._set_ready(name, True)
        self.kubelet.dead.discard(name)

    def _set_ready(self, name: str, ready: bool) -> None:
        condition = {"type": "Ready", "status": "True" if ready else "Unknown", "lastTransitionTime": now()}
        self.patch("Node", f"{name}/status", {"status": {"conditions": [condition]}})
        for seen in self.running():
            if seen.node == name:
                self.patch("Pod", f"{seen.name}/status", {"status": {"conditions": seen.conditions_with(ready)}})

    def end(self, pods: list[Pod], code: int = 0) -> None:
        """Their containers exit now."""
        self.kubelet.exits.update({seen.uid: code for seen in pods})
        self.until("the pods end", lambda: all(self.kubelet.pods[seen.uid].has_ended for seen in pods))

    # Observations

    def get(self, kind: str, name: str) -> Json:
        return self.api.call("GET", f"{collection(kind, self.namespace)}/{name}")

    def all(self, kind: str) -> list[Json]:
        return list(self.api.call("GET", collection(kind, self.namespace))["items"])

    def status(self, kind: str, name: str) -> Json:
        return dict(self.get(kind, name).get("status", {}))

    def ever(self, app: str = "") -> list[Pod]:
        """The pods of `app`, or all, oldest first and with those that are gone."""
        here = (seen for seen in list(self.kubelet.pods.values()) if seen.namespace == self.namespace)
        return [seen for seen in here if app in ("", seen.app)]

    def bound(self, app: str) -> list[Pod]:
        """Those that were ever bound."""
        return [seen for seen in self.ever(app) if seen.node]

    def stopped(self, app: str) -> list[Pod]:
        """Those that were bound and then deleted, by whatever means."""
        return [seen for seen in self.bound(app) if seen.is_deleted]

    def running(self, app: str = "") -> list[Pod]:
        return [seen for seen in self.ever(app) if seen.phase == "Running" and not seen.is_deleted]

    def waiting(self, app: str) -> list[Pod]:
        return [seen for seen in self.ever(app) if not seen.node and not seen.is_deleted]

    def job_is(self, name: str, condition: str) -> bool:
        shown = self.status("Job", name).get("conditions", [])
        return any((c["type"], c["status"]) == (condition, "True") for c in shown)

    def retries(self, name: str) -> int:
        """How many of its `backoffLimit` a Job has used."""
        return int(self.status("Job", name).get("failed", 0))

    def events(self, app: str) -> list[str]:
        """`TYPE REASON: MESSAGE` for each event of `app`'s pods, and of the objects that have its name."""
        names = {app, *(seen.name for seen in self.ever(app))}
        listed = self.api.call("GET", collection("Event", self.namespace))["items"]
        about = (event for event in listed if event["involvedObject"].get("name") in names)
        return [f"{event.get('type')} {event.get('reason')}: {event.get('message')}" for event in about]

    def summary(self) -> list[str]:
        """What became of each app's pods, as in `train: 2 running (a0 a1)`."""
        groups: dict[tuple[str, str, str], list[str]] = {}
        for seen in self.ever():
            state = "deleted" if seen.is_deleted else seen.phase.lower()
            groups.setdefault((seen.app, state, "" if seen.node else seen.reason or "no reason"), []).append(seen.node)
        return [
            f"{app}: {len(nodes)} {state} ({reason or ' '.join(sorted(nodes))})"
            for (app, state, reason), nodes in groups.items() if app != "probe"
        ]

    # Expectations

    def never(self, what: str, happens: Callable[[], object]) -> None:
        """From now on, the story fails if this happens."""
        self._forbidden[what] = happens

    @contextmanager
    def without(self, what: str, happens: Callable[[], object]) -> Iterator[None]:
        """The story fails if this happens during the block, or once posse has caught up with it."""
        self.never(what, happens)
        yield
        self.settle()
        del self._forbidden[what]

    def check(self) -> None:
        for replica in self._replicas:
            if replica.process.poll() is not None:
                raise Failure(f"posse exited: {replica.log()[-500:]}")
        if found := self.kubelet.misfits + [what for what, happens in self._forbidden.items() if happens()]:
            raise Failure(f"forbidden: {'; '.join(found)}")

    def check_rights(self) -> None:
        refused = {(call.verb, call.resource) for call in self.cluster.calls(self._audit_offset) if call.forbidden}
        expect(not refused, f"the chart's RBAC allows {refused}")

    def logs(self) -> list[str]:
        return [replica.log()[-2000:] for replica in self._replicas]

    def hold(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        self.until("time passes", lambda: time.monotonic() >= deadline, seconds)

    def settle(self, extra_seconds: float = 0) -> None:
        """Wait until a leader has seen every pod so far, however slow it is, and has had time to act."""
        name = f"probe-{next(self._serial)}"
        self.create(pod(template("probe", gpus=0, nodeSelector={"probe": "nowhere"}), name))
        self.until("a leader answers", lambda: any(p.name == name and p.reason for p in self.ever()), extra_seconds)
        self.delete("Pod", name)
        self.hold(2)

    def until(self, what: str, happens: Callable[[], object], extra_seconds: float = 0) -> None:
        """`extra_seconds` is for a timer that must run out first."""
        seconds = PATIENCE + extra_seconds
        deadline = time.monotonic() + seconds
        while not happens():
            self.check()
            if time.monotonic() > deadline:
                raise Late(f"expected within {seconds:g} s: {what}")
            time.sleep(0.25)
        self.check()

    def until_running(self, app: str, count: int, extra_seconds: float = 0) -> list[Pod]:
        self.until(f"{count} of {app} run", lambda: len(self.running(app)) == count, extra_seconds)
        return self.running(app)

    def until_waiting(self, app: str, count: int, saying: str = "") -> list[Pod]:
        """Wait until posse has said of so many pods why they wait."""
        self.until(
            f"{count} of {app} wait with a reason" + f" that has `{saying}`" * bool(saying),
            lambda: sum(bool(seen.reason) and saying in seen.reason for seen in self.waiting(app)) == count,
        )
        return self.waiting(app)

    def until_event(self, app: str, pattern: str) -> None:
        """Wait for one of `events` that the regular expression finds, in any case."""
        wanted = re.compile(pattern, re.IGNORECASE)
        try:
            self.until(f"an event of {app} like /{pattern}/", lambda: any(map(wanted.search, self.events(app))))
        except Late as late:
            raise Late(f"{late}; it has {self.events(app)}") from None


Story = Callable[[Scene], None]


class Suite:
    """The stories of one file. `load` is its `load_tests`."""

    def __init__(self) -> None:
        self.cases: list[type[unittest.TestCase]] = []

    def story(self, story: Story) -> Story:
        def tell(_: unittest.TestCase) -> None:
            with closing(Scene(shared_stage())) as scene:
                try:
                    story(scene)
                    scene.check()
                    scene.check_rights()
                except AssertionError as failure:
                    failure.add_note("\n".join(scene.summary() + scene.logs()))
                    raise

        name = f"test_{story.__name__}"
        self.cases.append(type("Stories", (unittest.TestCase,), {name: tell}))
        return story

    def load(self, loader: unittest.TestLoader, *_: object) -> unittest.TestSuite:
        return unittest.TestSuite(map(loader.loadTestsFromTestCase, self.cases))
