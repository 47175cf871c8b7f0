"""A scripted kubelet for all nodes. Pods run until a story ends them, and take a moment to stop when deleted."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from http.client import HTTPException

from control_plane import ApiError, Client, Json

from .manifests import GPU, collection

# Annotations that script a deleted pod: how long it takes to stop, within its grace, and with which exit code.
STOP_SECONDS, STOP_CODE = "kubelet.test/stop-seconds", "kubelet.test/stop-code"
# For `template`: once deleted, the pod stops only when the story ends it.
STOPS_SLOWLY = {STOP_SECONDS: "300"}
LONG_GRACE: Json = {"terminationGracePeriodSeconds": 300}


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


@dataclass(frozen=True)
class Pod:
    """A pod as it was last seen."""

    raw: Json
    is_gone: bool = False

    @property
    def name(self) -> str:
        return str(self.raw["metadata"]["name"])

    @property
    def uid(self) -> str:
        return str(self.raw["metadata"]["uid"])

    @property
    def namespace(self) -> str:
        return str(self.raw["metadata"]["namespace"])

    @property
    def app(self) -> str:
        return str(self.raw["metadata"].get("labels", {}).get("app", ""))

    @property
    def node(self) -> str:
        return str(self.raw["spec"].get("nodeName", ""))

    @property
    def nominated(self) -> str:
        return str(self.raw["status"].get("nominatedNodeName", ""))

    @property
    def phase(self) -> str:
        return str(self.raw["status"]["phase"])

    @property
    def gpus(self) -> int:
        return int(self.raw["spec"]["containers"][0]["resources"].get("requests", {}).get(GPU, 0))

    @property
    def is_deleted(self) -> bool:
        return self.is_gone or "deletionTimestamp" in self.raw["metadata"]

    @property
    def has_ended(self) -> bool:
        return self.is_gone or self.phase in ("Succeeded", "Failed")

    @property
    def reason(self) -> str:
        """Why it waits."""
        conditions = self.raw["status"].get("conditions", [])
        unscheduled = (c for c in conditions if (c["type"], c["status"]) == ("PodScheduled", "False"))
        return "".join(condition.get("message", "") for condition in unscheduled)

    @property
    def path(self) -> str:
        return f"{collection('Pod', self.namespace)}/{self.name}"

    def annotation(self, key: str, default: str = "") -> str:
        return str(self.raw["metadata"].get("annotations", {}).get(key, default))

    def conditions_with(self, ready: bool) -> list[Json]:
        others = [condition for condition in self.raw["status"].get("conditions", []) if condition["type"] != "Ready"]
        return [*others, {"type": "Ready", "status": str(ready), "lastTransitionTime": now()}]


class Kubelet:
    """It remembers every pod that it has seen, and every bind that did not fit."""

    def __init__(self, api: Client) -> None:
        self.api = api
        self.pods: dict[str, Pod] = {}  # By uid.
        self.gpus: dict[str, int] = {}  # By node.
        self.dead: set[str] = set()  # The nodes on which nothing starts or stops.
        self.exits: dict[str, int] = {}  # By uid: the pods that are to exit now, with their codes.
        self.misfits: list[str] = []
        self._since: dict[tuple[str, str], float] = {}
        self._version = api.call("GET", "/api/v1/pods")["metadata"]["resourceVersion"]
        self._done = threading.Event()
        for step in (self._watch, self._sync):
            threading.Thread(target=self._repeat, args=(step,), daemon=True).start()

    def close(self) -> None:
        self._done.set()

    def _repeat(self, step: Callable[[], None]) -> None:
        while not self._done.wait(0.1):
            with suppress(OSError, HTTPException, ApiError):
                step()

    def _watch(self) -> None:
        for event in self.api.watch(f"/api/v1/pods?resourceVersion={self._version}", 3600):
            seen = Pod(event["object"], event["type"] == "DELETED")
            before = self.pods.get(seen.uid)
            if seen.node and before and not before.node:
                used = sum(p.gpus for p in self.pods.values() if p.node == seen.node and not p.has_ended)
                if used + seen.gpus > self.gpus.get(seen.node, 0):
                    self.misfits.append(f"{seen.name} is bound to {seen.node}, which has no room")
            self.pods[seen.uid] = seen
            self._version = seen.raw["metadata"]["resourceVersion"]

    def _sync(self) -> None:
        for seen in list(self.pods.values()):
            if seen.node and seen.node not in self.dead and not seen.is_gone:
                with suppress(ApiError):  # After a conflict, the next round has the newer pod.
                    self._advance(seen)

    def _advance(self, seen: Pod) -> None:
        def age(stage: str) -> float:
            return time.monotonic() - self._since.setdefault((seen.uid, stage), time.monotonic())

        grace = seen.raw["metadata"].get("deletionGracePeriodSeconds", 0)
        if seen.has_ended:
            if grace and age("ended") >= 1:  # A real kubelet, too, shows the last phase before it removes the pod.
                self.api.text("DELETE", seen.path, {"gracePeriodSeconds": 0, "preconditions": {"uid": seen.uid}})
        elif seen.uid in self.exits:
            self._report(seen, self.exits[seen.uid])
        elif seen.is_deleted:
            if age("deleted") >= min(float(seen.annotation(STOP_SECONDS, "1")), grace):
                self._report(seen, int(seen.annotation(STOP_CODE, "143")))
        elif seen.phase == "Pending":
            self._report(seen, None)

    def _report(self, seen: Pod, code: int | None) -> None:
        runs = code is None
        state = {"running": {"startedAt": now()}} if runs else {"terminated": {"exitCode": code, "finishedAt": now()}}
        container = {"name": "main", "image": "none", "imageID": "", "ready": runs, "restartCount": 0, "state": state}
        self.api.text("PATCH", f"{seen.path}/status", {
            "metadata": {"resourceVersion": seen.raw["metadata"]["resourceVersion"]},
            "status": {
                "phase": "Running" if runs else "Failed" if code else "Succeeded",
                "startTime": seen.raw["status"].get("startTime", now()),
                "conditions": seen.conditions_with(ready=runs),
                "containerStatuses": [container],
            },
        })
