"""The objects that stories create, each with only what a scheduler and a controller need."""

from collections.abc import Mapping
from typing import Any

from control_plane import Json

Keys = Mapping[str, str]

GPU = "nvidia.com/gpu"
UNREACHABLE = "node.kubernetes.io/unreachable"
VOLCANO = "scheduling.volcano.sh"
VOLCANO_MINIMUM, VOLCANO_QUEUE = f"{VOLCANO}/group-min-member", f"{VOLCANO}/queue-name"
GROUP_NAME = "scheduling.k8s.io/group-name"
ONE_DOMAIN = {"posse.dev/required-topology": "ib"}
# For `template`. The cluster has this class; a pod without it has priority 0.
HIGH: Json = {"priorityClassName": "high"}
# Rules for a Job's podFailurePolicy.
IGNORE_DISRUPTION: Json = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}
FAIL_ON_ERROR: Json = {"action": "FailJob", "onExitCodes": {"operator": "NotIn", "values": [0]}}

# Each kind's collection, with @ for the namespace. Owners come before what they own.
COLLECTIONS = {
    "JobSet": "/apis/jobset.x-k8s.io/v1alpha2/@/jobsets",
    "LeaderWorkerSet": "/apis/leaderworkerset.x-k8s.io/v1/@/leaderworkersets",
    "PyTorchJob": "/apis/kubeflow.org/v1/@/pytorchjobs",
    "RayCluster": "/apis/ray.io/v1/@/rayclusters",
    "CronJob": "/apis/batch/v1/@/cronjobs",
    "Job": "/apis/batch/v1/@/jobs",
    "Deployment": "/apis/apps/v1/@/deployments",
    "ReplicaSet": "/apis/apps/v1/@/replicasets",
    "StatefulSet": "/apis/apps/v1/@/statefulsets",
    "Pod": "/api/v1/@/pods",
    "ResourceClaim": "/apis/resource.k8s.io/v1/@/resourceclaims",
    "ResourceClaimTemplate": "/apis/resource.k8s.io/v1/@/resourceclaimtemplates",
    "ResourceSlice": "/apis/resource.k8s.io/v1/resourceslices",
    "DeviceClass": "/apis/resource.k8s.io/v1/deviceclasses",
    "ComputeDomain": "/apis/resource.nvidia.com/v1beta1/@/computedomains",
    "ProvisioningRequest": "/apis/autoscaling.x-k8s.io/v1/@/provisioningrequests",
    "PodTemplate": "/api/v1/@/podtemplates",
    "PodDisruptionBudget": "/apis/policy/v1/@/poddisruptionbudgets",
    "PodGroup": f"/apis/{VOLCANO}/v1beta1/@/podgroups",
    "Queue": f"/apis/{VOLCANO}/v1beta1/queues",
    "Lease": "/apis/coordination.k8s.io/v1/@/leases",
    "Event": "/api/v1/@/events",
    "Node": "/api/v1/nodes",
}


def collection(kind: str, namespace: str) -> str:
    return COLLECTIONS[kind].replace("@", f"namespaces/{namespace}")


def manifest(api: str, kind: str, name: str, keys: Keys | None = None, **fields: Any) -> Json:
    return {"apiVersion": api, "kind": kind, "metadata": {"name": name, "annotations": dict(keys or {})}, **fields}


def node(name: str, ib: str = "", gpus: int = 8) -> Json:
    room = {"cpu": "64", "memory": "512Gi", "pods": "110"} | ({GPU: str(gpus)} if gpus else {})
    status = {"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]}
    made = manifest("v1", "Node", name, spec={}, status=status)
    made["metadata"]["labels"] = {"kubernetes.io/hostname": name} | ({"ib": ib} if ib else {})
    return made


def nodes(**domains: int) -> list[Json]:
    """`nodes(a=2, b=1)` is a0 and a1 in the `ib` domain a, and b0 in b, with 8 GPUs each."""
    return [node(f"{ib}{index}", ib) for ib, count in domains.items() for index in range(count)]


def template(
    app: str, keys: Keys | None = None, *, gpus: int = 8, labels: Keys | None = None, tolerate: int = 300, **spec: Any
) -> Json:
    """A pod that tolerates a dead node for `tolerate` seconds. Stories find pods by `app`, which also names owners."""
    size = {"cpu": "1"} | ({GPU: str(gpus)} if gpus else {})
    containers = [{"name": "main", "image": "none", "resources": {"requests": size, "limits": size}}]
    tolerations = [{"key": UNREACHABLE, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": tolerate}]
    return {
        "metadata": {"labels": {"app": app, **(labels or {})}, "annotations": dict(keys or {})},
        "spec": {"schedulerName": "posse", "containers": containers, "tolerations": tolerations, **spec},
    }


def app_of(shape: Json) -> str:
    return str(shape["metadata"]["labels"]["app"])


def pod(shape: Json, name: str = "") -> Json:
    return {"apiVersion": "v1", "kind": "Pod", **shape, "metadata": shape["metadata"] | {"name": name or app_of(shape)}}


def pods(count: int, shape: Json) -> list[Json]:
    """Pods that have no owner."""
    return [pod(shape, f"{app_of(shape)}-{index}") for index in range(count)]


def job(size: int, shape: Json, keys: Keys | None = None, **spec: Any) -> Json:
    shape = shape | {"spec": shape["spec"] | {"restartPolicy": "Never"}}
    spec = {"completionMode": "Indexed", "completions": size, "parallelism": size, "template": shape} | spec
    return manifest("batch/v1", "Job", app_of(shape), keys, spec=spec)


def replicated(kind: str, size: int, shape: Json, keys: Keys | None = None, **spec: Any) -> Json:
    """A Deployment, a ReplicaSet or a StatefulSet."""
    app = app_of(shape)
    spec = {"replicas": size, "selector": {"matchLabels": {"app": app}}, "template": shape} | spec
    return manifest("apps/v1", kind, app, keys, spec=spec)


def gang(minimum: int | str) -> dict[str, str]:
    """An owner's minimum, by Volcano's key."""
    return {VOLCANO_MINIMUM: str(minimum)}


def pod_group(name: str, minimum: int, keys: Keys | None = None, **spec: Any) -> Json:
    spec = {"minMember": minimum, "queue": "default"} | spec
    return manifest(f"{VOLCANO}/v1beta1", "PodGroup", name, keys, spec=spec)


def queue(name: str, gpus: int | None = None, **spec: Any) -> Json:
    capability = {} if gpus is None else {"capability": {GPU: str(gpus)}}
    return manifest(f"{VOLCANO}/v1beta1", "Queue", name, spec={"weight": 1, **capability, **spec})


def budget(app: str, available: int) -> Json:
    spec = {"minAvailable": available, "selector": {"matchLabels": {"app": app}}}
    return manifest("policy/v1", "PodDisruptionBudget", app, spec=spec)
