"""Builders of Kubernetes objects. Keyword arguments in camel case go into the spec as they are."""

import re
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from control_plane import Json

GPU = "nvidia.com/gpu"
HOSTNAME = "kubernetes.io/hostname"
REQUIRED_TOPOLOGY = "posse.dev/required-topology"
PREFERRED_TOPOLOGY = "posse.dev/preferred-topology"


@dataclass(frozen=True)
class Kind:
    version: str
    name: str
    plural: str
    namespaced: bool = False

    def path(self, namespace: str, name: str = "") -> str:
        root = "/api/v1" if self.version == "v1" else f"/apis/{self.version}"
        scope = f"/namespaces/{namespace}" if self.namespaced else ""
        return f"{root}{scope}/{self.plural}/{name}".rstrip("/")

    def new(self, name: str, labels: Json | None = None, annotations: Json | None = None, **fields: Any) -> Json:
        metadata = {"name": name, "labels": labels or {}, "annotations": annotations or {}}
        return {"apiVersion": self.version, "kind": self.name, "metadata": metadata, **fields}


NODE = Kind("v1", "Node", "nodes")
POD = Kind("v1", "Pod", "pods", namespaced=True)
EVENT = Kind("v1", "Event", "events", namespaced=True)
VOLUME = Kind("v1", "PersistentVolume", "persistentvolumes")
CLAIM = Kind("v1", "PersistentVolumeClaim", "persistentvolumeclaims", namespaced=True)
STORAGE_CLASS = Kind("storage.k8s.io/v1", "StorageClass", "storageclasses")
PRIORITY_CLASS = Kind("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses")
BUDGET = Kind("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets", namespaced=True)
REPLICA_SET = Kind("apps/v1", "ReplicaSet", "replicasets", namespaced=True)
LEASE = Kind("coordination.k8s.io/v1", "Lease", "leases", namespaced=True)
POLICY = Kind("admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicy", "validatingadmissionpolicies")
POLICY_BINDING = Kind(POLICY.version, "ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings")
GROUP = Kind("scheduling.volcano.sh/v1beta1", "PodGroup", "podgroups", namespaced=True)
QUEUE = Kind("scheduling.volcano.sh/v1beta1", "Queue", "queues")
HYPERNODE = Kind("topology.volcano.sh/v1alpha1", "HyperNode", "hypernodes")
COSCHEDULING_GROUP = Kind("scheduling.x-k8s.io/v1alpha1", "PodGroup", "podgroups", namespaced=True)
KINDS = {(kind.version, kind.name): kind for kind in list(globals().values()) if isinstance(kind, Kind)}


def kind_of(item: Json) -> Kind:
    return KINDS[item["apiVersion"], item["kind"]]


def amount(quantity: str | int) -> Fraction:
    number, suffix = re.findall(r"^([\d.]+)(.*)$", str(quantity))[0]
    thousandths = {"m": 1, "": 1000, "k": 1000**2, "Mi": 1000 << 20, "Gi": 1000 << 30}[suffix]
    return Fraction(number) * Fraction(thousandths, 1000)


def node(name: str, gpu: int = 8, cpu: int = 64, labels: Json | None = None, **spec: Any) -> Json:
    size = {"cpu": str(cpu), "memory": "256Gi", "pods": "110", GPU: str(gpu)}
    status = {"capacity": size, "allocatable": size, "conditions": [{"type": "Ready", "status": "True"}]}
    return NODE.new(name, {HOSTNAME: name, **(labels or {})}, spec=spec, status=status)


def nodes(prefix: str, count: int, **options: Any) -> list[Json]:
    return [node(f"{prefix}-{index}", **options) for index in range(count)]


def ib_nodes(**counts: int) -> list[Json]:
    """`ib_nodes(a=2)` is a-0 and a-1, with the label ib=a."""
    return [each for ib, count in counts.items() for each in nodes(ib, count, labels={"ib": ib})]


def pod(name: str, gpu: int = 0, cpu: str = "", group: str = "", labels: Json | None = None,
        annotations: Json | None = None, **spec: Any) -> Json:
    size = ({GPU: str(gpu)} if gpu else {}) | ({"cpu": cpu} if cpu else {})
    container = {"name": "main", "image": "none", "resources": {"requests": size, "limits": size}}
    annotations = (annotations or {}) | ({"scheduling.k8s.io/group-name": group} if group else {})
    return POD.new(name, labels, annotations, spec={"schedulerName": "posse", "containers": [container], **spec})


def pods(prefix: str, count: int, **options: Any) -> list[Json]:
    return [pod(f"{prefix}-{index}", **options) for index in range(count)]


def pod_group(name: str, minimum: int, annotations: Json | None = None, **spec: Any) -> Json:
    return GROUP.new(name, annotations=annotations, spec={"minMember": minimum, **spec})


def gang(name: str, size: int, group: Json | None = None, **options: Any) -> list[Json]:
    """A PodGroup with the options in `group`, and its pods NAME-0, NAME-1 and so on."""
    return [pod_group(name, size, **(group or {})), *pods(name, size, group=name, **options)]


def queue(name: str, **spec: Any) -> Json:
    return QUEUE.new(name, spec=spec)


def hypernode(name: str, tier: int, *selectors: Json, **spec: Any) -> Json:
    """Tier 1 holds nodes, and the tiers above hold HyperNodes."""
    members = [{"type": "Node" if tier == 1 else "HyperNode", "selector": selector} for selector in selectors]
    return HYPERNODE.new(name, spec={"tier": tier, "members": members, **spec})


def exactly(*names: str) -> list[Json]:
    return [{"exactMatch": {"name": name}} for name in names]


def matching(pattern: str) -> Json:
    return {"regexMatch": {"pattern": pattern}}


# A configuration with one level, and the options of a PodGroup that must stay inside it.
IB_LEVEL = 'topology.levels = ["ib"]\n'
ONE_IB = {"annotations": {REQUIRED_TOPOLOGY: "ib"}}
