"""Dynamic Resource Allocation, beside Kubernetes' own claim controller."""

import signal

from harness import ROOT
from harness.devices import (
    DRIVER,
    add_nodes,
    allocated,
    allocated_twice,
    claim_template,
    claiming,
    classes,
    device_class,
    devices_of,
    gpu,
    held_by,
    partitionable,
    slice_of,
)
from harness.kubelet import now
from harness.manifests import HIGH, ONE_DOMAIN, gang, job, node, pod, pods, template
from harness.proxy import BindGate
from harness.scene import Suite, expect

suite = Suite()
load_tests = suite.load

EXAMPLES = ROOT / "examples/kubernetes/nvidia"
SHORT_LEASE = "--lease-duration=4s"


def start(scene):
    scene.create(*classes(), claim_template("one"), claim_template("eight", 8))
    scene.never("a device is allocated twice", lambda: allocated_twice(scene))


def expect_own_devices(scene, app, each):
    held = held_by(scene, app)
    for seen in scene.running(app):
        pools = [device.partition("/")[0] for device in held[seen.name]]
        expect(pools == [seen.node] * each, f"{seen.name} on {seen.node} has {each} devices there: {held}")


@suite.story
def a_gang_with_claim_templates_starts_whole_is_preempted_and_returns(scene):
    start(scene)
    scene.posse()
    add_nodes(scene, "a0", "b0")
    with scene.without("train has a part of its devices", lambda: scene.bound("train") or allocated(scene)):
        scene.create(job(2, claiming("train", "eight", ONE_DOMAIN), gang(2)))
        scene.until_waiting("train", 2, saying="1 of 2")
    add_nodes(scene, "a1")
    scene.until_running("train", 2)
    expect_own_devices(scene, "train", 8)

    scene.create(job(2, claiming("urgent", "eight", **HIGH), gang(2)))
    urgent = scene.until_running("urgent", 2)
    expect(not scene.running("train"), "train is evicted whole")
    expect_own_devices(scene, "urgent", 8)
    scene.end(urgent)
    scene.until_running("train", 2)
    expect_own_devices(scene, "train", 8)
    expect(scene.retries("train") == 0, "the eviction costs train no retry")


def kill_between_allocation_and_bind(scene):
    start(scene)
    add_nodes(scene, "a0", "a1")
    gate = BindGate(allowed=0)
    leader = scene.posse(flags=[SHORT_LEASE], via=gate)
    scene.create(job(2, claiming("train", "eight"), gang(2)))
    scene.until("both claims are allocated", lambda: len(allocated(scene)) == 2)
    scene.stop(leader, signal.SIGKILL)
    gate.open()
    expect(not scene.bound("train"), "no pod was bound")


@suite.story
def a_new_leader_finishes_what_a_killed_one_had_allocated(scene):
    kill_between_allocation_and_bind(scene)
    scene.posse(flags=[SHORT_LEASE])
    scene.until_running("train", 2)
    expect_own_devices(scene, "train", 8)


@suite.story
def a_new_leader_takes_back_the_devices_of_a_gang_that_no_longer_fits(scene):
    kill_between_allocation_and_bind(scene)
    scene.cordon("a1")
    scene.posse(flags=[SHORT_LEASE])
    scene.until("no claim is allocated", lambda: not allocated(scene))
    scene.create(*pods(8, claiming("small", "one")))
    scene.until_running("small", 8)
    expect(not scene.bound("train"), "train waits whole")


@suite.story
def beside_kube_scheduler_no_device_is_allocated_twice(scene):
    """Both have more pods than there are devices: at the start, and again as devices come free."""
    start(scene)
    add_nodes(scene, "a0", "a1", gpus=6)
    scene.posse()
    scene.kube_scheduler()
    ours, theirs = claiming("ours", "one"), claiming("theirs", "one", schedulerName="default-scheduler")
    scene.create(*pods(4, claiming("first", "one")))
    scene.until_running("first", 4)
    scene.create(*(each for pair in zip(pods(14, ours), pods(14, theirs), strict=True) for each in pair))
    for _ in range(2):
        scene.until_running("", 12)
        for app in ("ours", "theirs"):
            expect_own_devices(scene, app, 1)
        scene.end(scene.running()[::2])
    scene.until_running("", 12)
    expect(scene.bound("ours") and scene.bound("theirs"), "both schedulers have placed pods")


@suite.story
def an_extended_resource_is_met_by_a_claim_that_goes_with_its_pod(scene):
    start(scene)
    add_nodes(scene, "a0")
    scene.posse()
    scene.create(pod(template("plain", gpus=3)), pod(claiming("rest", "eight")))
    [seen] = scene.until_running("plain", 1)
    expect_own_devices(scene, "plain", 3)
    status = scene.status("Pod", seen.name)["extendedResourceClaimStatus"]
    expect([of["containerName"] for of in status["requestMappings"]] == ["main"], f"the status is whole: {status}")
    scene.delete("Pod", seen.name)
    scene.until_running("rest", 1)
    scene.until("its claim has gone", lambda: len(scene.all("ResourceClaim")) == 1)


@suite.story
def consumable_capacity_is_shared_and_a_tainted_device_is_left(scene):
    shared = gpu(0, allowMultipleAllocations=True)
    broken = gpu(1, taints=[{"key": "gpu.nvidia.com/xid", "effect": "NoSchedule"}])
    third = claim_template("part", capacity={"requests": {"memory": "30Gi"}})
    scene.create(*classes(), third, node("a0", gpus=0), slice_of("a0", [shared, broken]))
    scene.posse()
    scene.create(*pods(3, claiming("part", "part")))
    scene.until_running("part", 2)
    scene.until_waiting("part", 1)
    results = [claim["status"]["allocation"]["devices"]["results"][0] for claim in allocated(scene)]
    expect([(of["device"], of["consumedCapacity"]) for of in results] == [("gpu-0", {"memory": "30Gi"})] * 2, results)
    expect(len({of["shareID"] for of in results}) == 2, "each share has its own ID")


@suite.story
def a_gang_is_bound_once_its_devices_are_attached_and_leaves_one_that_fails(scene):
    def report(claim, condition):
        entry = {"type": condition, "status": "True", "reason": "Said", "message": "", "lastTransitionTime": now()}
        pool, _, device = devices_of(claim)[0].partition("/")
        status = {"devices": [{"driver": DRIVER, "pool": pool, "device": device, "conditions": [entry]}]}
        scene.patch("ResourceClaim", f"{claim['metadata']['name']}/status", {"status": status})

    start(scene)
    late = gpu(0, bindsToNode=True, bindingConditions=["Attached"], bindingFailureConditions=["Broken"])
    for name in ("a0", "a1", "a2"):
        scene.create(node(name, gpus=0), slice_of(name, [late]))
    scene.posse()
    with scene.without("train is bound early", lambda: scene.bound("train")):
        scene.create(job(2, claiming("train", "one"), gang(2)))
        scene.until("both claims are allocated", lambda: len(allocated(scene)) == 2)
        good, bad = allocated(scene)
        report(good, "Attached")
    report(bad, "Broken")

    def others():
        return [claim for claim in allocated(scene) if devices_of(claim) != devices_of(bad)]

    scene.until("two other devices are allocated", lambda: len(others()) == 2)
    for claim in others():
        report(claim, "Attached")
    scene.until_running("train", 2)
    expect_own_devices(scene, "train", 1)


@suite.story
def a_claim_that_several_pods_share_goes_to_one_that_fits(scene):
    start(scene)
    add_nodes(scene, "a0", "a1")
    shared = claim_template("shared") | {"kind": "ResourceClaim"}
    uses = {"gpus": 0, "resourceClaims": [{"name": "gpus", "resourceClaimName": "shared"}]}
    scene.create(shared | {"spec": shared["spec"]["spec"]}, pod(template("astray", nodeSelector={"ib": "x"}, **uses)))
    scene.posse()
    scene.until_waiting("astray", 1)
    scene.create(job(3, template("train", **uses), gang(3)))
    train = scene.until_running("train", 3, extra_seconds=30)
    expect_own_devices(scene, "train", 1)
    scene.end(train[:1])
    scene.settle()
    expect(len(scene.running("train")) == 2, "the others run on")


def run_example(scene, file):
    expect(f"examples/kubernetes/nvidia/{file}" in (ROOT / "docs/nvidia.md").read_text(), f"the page links to {file}")
    scene.posse(base=(EXAMPLES / "posse.toml").read_text())
    scene.create(*classes())
    scene.cluster.kubectl(f"--namespace={scene.namespace}", "create", "-f", EXAMPLES / file)


@suite.story
def the_example_of_whole_gpus(scene):
    add_nodes(scene, "a0")
    run_example(scene, "whole-gpus.yaml")
    scene.until_running("", 4)
    pairs = sorted(sorted(devices) for devices in held_by(scene, "").values())
    expect(pairs == [[f"a0/gpu-{first}", f"a0/gpu-{first + 1}"] for first in (0, 2, 4, 6)], f"by PCIe root: {pairs}")


@suite.story
def the_example_of_mig(scene):
    for name in ("a0", "a1"):
        scene.create(node(name, gpus=0), partitionable(name, 4))
    run_example(scene, "mig.yaml")
    scene.until_running("infer", 4)
    held = [device for devices in held_by(scene, "infer").values() for device in devices]
    expect(len({device.partition("-mig-")[0] for device in held}) == 2, f"four halves take two GPUs: {held}")


@suite.story
def the_example_of_an_nvlink_clique(scene):
    imex, channel = "compute-domain.nvidia.com", {"name": "channel-0", "attributes": {"type": {"string": "channel"}}}
    names = ("a0", "a1", "b0", "b1", "b2")
    add_nodes(scene, *names, gpus=4)
    for name in names:
        scene.patch("Node", name, {"metadata": {"labels": {"nvidia.com/gpu.clique": f"uuid.{name[0]}"}}})
        scene.create(slice_of(name, [channel], imex))
    run_example(scene, "nvlink.yaml")
    scene.until_waiting("", 3, saying="rack-channel")
    scene.create(device_class("channel", imex, "channel"), claim_template("rack-channel", class_name="channel"))
    used = {seen.node for seen in scene.until_running("", 3)}
    expect(used == {"b0", "b1", "b2"}, f"it runs in one clique, not on {used}")
    expect_own_devices(scene, "", 5)
