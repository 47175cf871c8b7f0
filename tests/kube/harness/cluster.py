"""A control plane with the chart installed, and a record of what the chart's ServiceAccount asked of it."""

import atexit
import json
import signal
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from pathlib import Path

from control_plane import Client, ControlPlane, Json, control_plane

from . import ROOT, kube_bin, output_of

CHART = ROOT / "deploy/helm/posse"
CRDS = ROOT / "deploy/crds"
HOME = "posse-system"
# These are alpha in Kubernetes 1.34.
DRA_FEATURES = ["PartitionableDevices", "DeviceTaints", "ConsumableCapacity", "ExtendedResource", "DeviceBindingConditions"]
DRA_GATES = "--feature-gates=" + ",".join(f"DRA{feature}=true" for feature in DRA_FEATURES)
AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived", "ResponseStarted"],
    "rules": [{"level": "Metadata", "users": [f"system:serviceaccount:{HOME}:posse"]}],
}


@dataclass(frozen=True)
class Call:
    """A finished request. `resource` includes the subresource, as in `pods/binding`."""

    verb: str
    resource: str
    name: str
    received: float
    forbidden: bool

    @staticmethod
    def parse(line: bytes) -> "Call":
        entry = json.loads(line)
        target = entry.get("objectRef", {})
        return Call(
            verb=entry["verb"],
            resource="/".join(target[key] for key in ("resource", "subresource") if key in target),
            name=target.get("name", ""),
            received=datetime.fromisoformat(entry["requestReceivedTimestamp"]).timestamp(),
            forbidden=entry.get("annotations", {}).get("authorization.k8s.io/decision") == "forbid",
        )


def render_chart(*options: str) -> str:
    return output_of(kube_bin() / "helm", "template", "posse", CHART, "--namespace", HOME, *options)


class Cluster:
    def __init__(self, plane: ControlPlane, audit_log: Path) -> None:
        self.plane, self.api, self.audit_log = plane, plane.api, audit_log
        self.cert, self.key = plane.dir / "apiserver.crt", plane.dir / "apiserver.key"
        # With this label, the API server warns of a Deployment that asks for any privilege.
        labels = {"pod-security.kubernetes.io/warn": "restricted"}
        self.api.call("POST", "/api/v1/namespaces", {"metadata": {"name": HOME, "labels": labels}})
        self.kubectl("create", "-f", "-", stdin=render_chart("--set=provisioningRequests=true"))
        deployment = self.api.call("GET", f"/apis/apps/v1/namespaces/{HOME}/deployments/posse")
        pod = deployment["spec"]["template"]["spec"]
        self.container: Json = pod["containers"][0]
        self.token = self.token_of(pod["serviceAccountName"])

    def kubectl(self, *args: str | Path, stdin: str = "", kubeconfig: Path | None = None) -> str:
        return output_of(self.plane.bin / "kubectl", f"--kubeconfig={kubeconfig or self.plane.kubeconfig}",
                         f"--cache-dir={self.plane.dir / 'kubectl'}", *args, stdin=stdin)

    def client(self, token: str) -> Client:
        return Client(self.api.port, self.cert, token)

    def token_of(self, account: str) -> str:
        path = f"/api/v1/namespaces/{HOME}/serviceaccounts/{account}/token"
        return str(self.api.call("POST", path, {"spec": {"expirationSeconds": 86400}})["status"]["token"])

    def install_crds(self) -> None:
        self.kubectl("create", "-f", CRDS)
        self.kubectl("wait", "--for=condition=Established", "-f", CRDS)

    def calls(self, offset: int) -> list[Call]:
        with self.audit_log.open("rb") as log:
            log.seek(offset)
            return [Call.parse(line) for line in log if line.endswith(b"\n")]


@contextmanager
def cluster_without_crds(*apiserver_flags: str) -> Iterator[Cluster]:
    # SIGTERM would otherwise leave the servers running.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="audit-") as directory:
        policy, log = Path(directory, "policy.json"), Path(directory, "audit.log")
        policy.write_text(json.dumps(AUDIT_POLICY))
        log.touch()
        flags = [f"--audit-policy-file={policy}", f"--audit-log-path={log}", *apiserver_flags]
        with control_plane(kube_bin(), flags) as plane:
            yield Cluster(plane, log)


@cache
def shared_cluster() -> Cluster:
    stack = ExitStack()
    atexit.register(stack.close)
    cluster = stack.enter_context(cluster_without_crds(DRA_GATES))
    cluster.install_crds()
    return cluster
