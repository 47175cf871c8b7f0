"""Devices as NVIDIA's DRA driver lists them, claims for them, and what those claims have."""

from collections import Counter
from typing import Any

from control_plane import Json

from .manifests import GPU, manifest, node, template
from .scene import Scene

API, DRIVER, MIG = "resource.k8s.io/v1", "gpu.nvidia.com", "mig.nvidia.com"


def device_class(name: str, driver: str, kind: str, **spec: Any) -> Json:
    expression = f"device.driver == '{driver}' && device.attributes['{driver}'].type == '{kind}'"
    return manifest(API, "DeviceClass", name, spec={"selectors": [{"cel": {"expression": expression}}], **spec})


def classes() -> list[Json]:
    return [device_class(DRIVER, DRIVER, "gpu", extendedResourceName=GPU), device_class(MIG, DRIVER, "mig")]


def gpu(index: int, **more: Any) -> Json:
    """Two GPUs share a PCIe root."""
    attributes = {"type": {"string": "gpu"}, "resource.kubernetes.io/pcieRoot": {"string": f"pci{index // 2}"}}
    return {"name": f"gpu-{index}", "attributes": attributes, "capacity": {"memory": {"value": "80Gi"}}, **more}


def slice_of(host: str, devices: list[Json], driver: str = DRIVER, **spec: Any) -> Json:
    pool = {"name": host, "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": driver, "nodeName": host, "pool": pool, "devices": devices, **spec}
    return manifest(API, "ResourceSlice", f"{host}-{driver}", spec=spec)


def partitionable(host: str, gpus: int) -> Json:
    """A slice in which each GPU can be had whole, or as two halves."""

    def drawing(index: int, halves: list[int]) -> list[Json]:
        counters = {f"memory-slice-{half}": {"value": "1"} for half in halves}
        return [{"counterSet": f"gpu-{index}-counter-set", "counters": counters}]

    attributes = {"type": {"string": "mig"}, "profile": {"string": "3g.40gb"}}
    devices = [gpu(index, consumesCounters=drawing(index, [0, 1])) for index in range(gpus)]
    devices += [{"name": f"gpu-{index}-mig-{half}", "attributes": attributes, "consumesCounters": drawing(index, [half])}
                for half in (0, 1) for index in range(gpus)]
    sets = [{"name": of["counterSet"], "counters": of["counters"]} for at in range(gpus) for of in drawing(at, [0, 1])]
    return slice_of(host, devices, sharedCounters=sets)


def add_nodes(scene: Scene, *names: str, gpus: int = 8) -> None:
    """Nodes whose GPUs are only in their slices. Each is in the `ib` domain of its first letter."""
    for name in names:
        scene.create(node(name, name[0], gpus=0), slice_of(name, [gpu(index) for index in range(gpus)]))
        scene.kubelet.gpus[name] = gpus


def claim_template(name: str, count: int = 1, class_name: str = DRIVER, **exactly: Any) -> Json:
    request = {"name": "gpus", "exactly": {"deviceClassName": class_name, "count": count, **exactly}}
    return manifest(API, "ResourceClaimTemplate", name, spec={"spec": {"devices": {"requests": [request]}}})


def claiming(app: str, claim: str, keys: dict[str, str] | None = None, **spec: Any) -> Json:
    """A pod template whose pods each get a claim from a claim template."""
    return template(app, keys, gpus=0, resourceClaims=[{"name": "gpus", "resourceClaimTemplateName": claim}], **spec)


def allocated(scene: Scene) -> list[Json]:
    return [claim for claim in scene.all("ResourceClaim") if claim.get("status", {}).get("allocation")]


def devices_of(claim: Json) -> list[str]:
    """Each as `POOL/DEVICE`."""
    return [f"{result['pool']}/{result['device']}" for result in claim["status"]["allocation"]["devices"]["results"]]


def held_by(scene: Scene, app: str) -> dict[str, list[str]]:
    """The devices of the claims that are reserved for each running pod of `app`, by its name."""
    claims = allocated(scene)
    return {
        seen.name: [device for claim in claims for device in devices_of(claim)
                    if any(entry["uid"] == seen.uid for entry in claim["status"].get("reservedFor", []))]
        for seen in scene.running(app)
    }


def allocated_twice(scene: Scene) -> list[str]:
    counts = Counter(device for claim in allocated(scene) for device in devices_of(claim))
    return [device for device, count in counts.items() if count > 1]
