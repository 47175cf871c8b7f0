"""Plays the operators that no package has. Each function makes once what that operator makes for an object."""

from copy import deepcopy

from control_plane import Json

from .kubelet import now
from .manifests import Keys, manifest, pod
from .scene import Scene

JOB_SET, LWS = "jobset.sigs.k8s.io", "leaderworkerset.sigs.k8s.io"


def owned(made: Json, owner: Json) -> Json:
    reference = {key: owner[key] for key in ("apiVersion", "kind")} | {
        "name": owner["metadata"]["name"],
        "uid": owner["metadata"]["uid"],
        "controller": True,
    }
    return made | {"metadata": made["metadata"] | {"ownerReferences": [reference]}}


def marked(shape: Json, labels: Keys, annotations: Keys | None = None) -> Json:
    shape = deepcopy(shape)
    metadata = shape.setdefault("metadata", {})
    metadata["labels"] = {**labels, **metadata.get("labels", {})}
    metadata["annotations"] = {**(annotations or {}), **metadata.get("annotations", {})}
    return shape


def job_set(scene: Scene, name: str, *stages: str) -> list[str]:
    """The Jobs of these replicated jobs, or of all. Returns their names."""
    owner, names = scene.get("JobSet", name), []
    for stage in owner["spec"]["replicatedJobs"]:
        for index in range(stage["replicas"] if stage["name"] in stages or not stages else 0):
            labels = {"app": name, f"{JOB_SET}/jobset-name": name, f"{JOB_SET}/replicatedjob-name": stage["name"]}
            spec = stage["template"]["spec"] | {"template": marked(stage["template"]["spec"]["template"], labels)}
            names.append(f"{name}-{stage['name']}-{index}")
            scene.create(owned(manifest("batch/v1", "Job", names[-1], spec=spec), owner))
    return names


def follow_suspension(scene: Scene, name: str, jobs: list[str]) -> None:
    """Wait for a JobSet to be suspended and then resumed, and pass both on to its Jobs."""
    for wanted in (True, False):

        def has_changed(wanted: bool = wanted) -> bool:
            return bool(scene.get("JobSet", name)["spec"].get("suspend", False) == wanted)

        scene.until(f"the suspend of {name} is {wanted}", has_changed)
        for each in jobs:
            scene.patch("Job", each, {"spec": {"suspend": wanted}})
        condition = {"type": "Suspended", "status": str(wanted), "lastTransitionTime": now()}
        scene.patch("JobSet", f"{name}/status", {"status": {"conditions": [condition]}})


def leader_worker_set(scene: Scene, name: str) -> None:
    """The first replica. A StatefulSet makes its leader, which owns the StatefulSet of its workers."""
    owner = scene.get("LeaderWorkerSet", name)
    group = owner["spec"]["leaderWorkerTemplate"]
    labels = {"app": name, f"{LWS}/name": name, f"{LWS}/group-index": "0", f"{LWS}/template-revision-hash": "abc"}

    def stateful_set(own_name: str, replicas: int, index: str) -> Json:
        own = labels | {f"{LWS}/worker-index": index}
        shape = marked(group["workerTemplate"], own, {f"{LWS}/size": str(group["size"])})
        return manifest(
            "apps/v1",
            "StatefulSet",
            own_name,
            spec={
                "replicas": replicas,
                "podManagementPolicy": "Parallel",
                "selector": {"matchLabels": own},
                "template": shape,
            },
        )

    scene.create(owned(stateful_set(name, 1, "0"), owner))
    if owner["spec"].get("startupPolicy") == "LeaderReady":
        scene.until_running(name, 1)
    scene.until("the leader is there", lambda: scene.ever(name))
    scene.create(owned(stateful_set(f"{name}-0", group["size"] - 1, "1"), scene.get("Pod", f"{name}-0")))


def pytorch_job(scene: Scene, name: str) -> None:
    owner = scene.get("PyTorchJob", name)
    for role, spec in owner["spec"]["pytorchReplicaSpecs"].items():
        labels = {"app": name, "training.kubeflow.org/replica-type": role.lower()}
        shape = marked(spec["template"], labels)
        for index in range(spec["replicas"]):
            scene.create(owned(pod(shape, f"{name}-{role.lower()}-{index}"), owner))


def ray_cluster(scene: Scene, name: str) -> None:
    """The head comes last, so that it is the youngest pod."""
    owner = scene.get("RayCluster", name)
    for group in owner["spec"]["workerGroupSpecs"]:
        shape = marked(
            group["template"], {"app": name, "ray.io/node-type": "worker", "ray.io/group": group["groupName"]}
        )
        for index in range(group["replicas"]):
            scene.create(owned(pod(shape, f"{name}-worker-{index}"), owner))
    head = marked(owner["spec"]["headGroupSpec"]["template"], {"app": name, "ray.io/node-type": "head"})
    scene.create(owned(pod(head, f"{name}-head"), owner))
