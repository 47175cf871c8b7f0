"""A cluster with Kubernetes' own controllers and a scripted kubelet, on which stories are told."""

import atexit
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cache

from control_plane import Client, Process, running, wait_until

from .cluster import HOME, Cluster, shared_cluster
from .kubelet import Kubelet
from .manifests import COLLECTIONS, HIGH, collection, job, manifest, template

CONTROLLERS = [
    "job",
    "deployment",
    "replicaset",
    "statefulset",
    "disruption",
    "garbagecollector",
    "resourceclaim-controller",
    "nodelifecycle",
    "taint-eviction-controller",
]
# `operators` and the stories play the controllers of these.
OPERATORS_KINDS = ["JobSet", "LeaderWorkerSet", "PyTorchJob", "RayCluster", "ComputeDomain", "ProvisioningRequest"]


@dataclass(frozen=True)
class Stage:
    cluster: Cluster
    controllers: Process
    kubelet: Kubelet


@cache
def shared_stage() -> Stage:
    """It has the priority class `high`."""
    cluster, stack = shared_cluster(), ExitStack()
    api, plane = cluster.api, cluster.plane
    atexit.register(stack.close)
    api.text("DELETE", f"{collection('Deployment', HOME)}/posse")  # Stories start their own replicas.
    for kind in OPERATORS_KINDS:
        define(api, kind)
    high = manifest("scheduling.k8s.io/v1", "PriorityClass", HIGH["priorityClassName"], value=1000)
    api.text("POST", "/apis/scheduling.k8s.io/v1/priorityclasses", high)
    wait_until(lambda: all(api.text("GET", collection(kind, "default")) for kind in COLLECTIONS), plane.apiserver)
    controllers = stack.enter_context(
        running(
            [
                str(plane.bin / "kube-controller-manager"),
                f"--kubeconfig={plane.kubeconfig}",
                "--secure-port=0",
                "--leader-elect=false",
                f"--controllers={','.join(CONTROLLERS)}",
                "--kube-api-qps=100",
                "--kube-api-burst=100",
                "--node-monitor-period=1s",
                "--node-eviction-rate=10",
                "--node-monitor-grace-period=24h",  # Nodes send no heartbeats, so a slow machine cannot kill one.
            ],
            plane.dir / "kube-controller-manager.log",
        )
    )
    jobs = collection("Job", "default")
    api.text("POST", jobs, job(1, template("probe"), suspend=True))
    wait_until(lambda: api.call("GET", f"{jobs}/probe")["status"].get("conditions"), controllers, 180)
    api.text("DELETE", f"{jobs}/probe", {"propagationPolicy": "Foreground"})
    wait_until(lambda: not api.call("GET", jobs)["items"], controllers, 180)  # The garbage collector starts last.
    return Stage(cluster, controllers, stack.enter_context(closing(Kubelet(api))))


def define(api: Client, kind: str) -> None:
    """A CRD with no schema."""
    _, _, group, version, _, plural = COLLECTIONS[kind].split("/")
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    versions = [{"name": version, "served": True, "storage": True, "schema": schema, "subresources": {"status": {}}}]
    api.text(
        "POST",
        "/apis/apiextensions.k8s.io/v1/customresourcedefinitions",
        {
            "metadata": {"name": f"{plural}.{group}"},
            "spec": {
                "group": group,
                "scope": "Namespaced",
                "names": {"kind": kind, "plural": plural},
                "versions": versions,
            },
        },
    )
