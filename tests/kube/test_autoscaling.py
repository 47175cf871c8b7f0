"""What an autoscaler is told. The stories play the autoscaler."""

from harness.kubelet import now
from harness.manifests import GPU, ONE_DOMAIN, VOLCANO_QUEUE, gang, job, node, nodes, pod_group, queue, template
from harness.scene import Suite, expect

suite = Suite()
load_tests = suite.load

CLASS = "best-effort-atomic-scale-up.autoscaling.x-k8s.io"
TEMPLATE = f'node_templates.h100 = {{ resources = {{ cpu = 64, "{GPU}" = 8 }}, domain_nodes.ib = 4 }}\n'
PROVISIONING = f'{TEMPLATE}kubernetes.provisioning_class = "{CLASS}"\n'


def reasons(scene, app):
    conditions = (condition for seen in scene.waiting(app) for condition in seen.raw["status"].get("conditions", []))
    return {condition["reason"] for condition in conditions if condition["type"] == "PodScheduled"}


def until_request(scene):
    scene.until("a ProvisioningRequest", lambda: scene.all("ProvisioningRequest"))
    [request] = scene.all("ProvisioningRequest")
    return request


def answer(scene, request, condition):
    status = {"conditions": [{"type": condition, "status": "True", "lastTransitionTime": now(), "message": "so"}]}
    scene.patch("ProvisioningRequest", f"{request['metadata']['name']}/status", {"status": status})


def until_cleaned_up(scene):
    scene.until("all is cleaned up", lambda: not scene.all("ProvisioningRequest") + scene.all("PodTemplate"))


@suite.story
def pods_are_unschedulable_only_if_new_nodes_would_start_their_gang(scene):
    scene.posse(TEMPLATE)
    scene.create(*nodes(a=1), queue("small", gpus=8))
    scene.create(
        job(3, template("helped", ONE_DOMAIN), gang(3)),
        job(5, template("huge", ONE_DOMAIN), gang(5)),
        job(2, template("capped"), gang(2) | {VOLCANO_QUEUE: "small"}),
    )
    scene.until_waiting("helped", 3, saying="2 more h100 nodes in a")
    scene.until_waiting("huge", 5, saying="No node template would start it")
    scene.until_waiting("capped", 2)
    found = [reasons(scene, app) for app in ("helped", "huge", "capped")]
    expect(found == [{"Unschedulable"}, {"Waiting"}, {"Waiting"}], f"only helped is Unschedulable: {found}")
    expect(not scene.all("ProvisioningRequest"), "no request is made unless that is configured")


@suite.story
def a_gang_gets_one_request_which_goes_once_it_runs(scene):
    scene.posse(PROVISIONING)
    scene.create(*nodes(a=1), job(3, template("train", ONE_DOMAIN), gang(3)))
    request = until_request(scene)
    [pod_set] = request["spec"]["podSets"]
    shape = scene.get("PodTemplate", pod_set["podTemplateRef"]["name"])["template"]["spec"]
    expect((request["spec"]["provisioningClassName"], pod_set["count"]) == (CLASS, 2), f"two nodes: {request}")
    expect(shape["nodeSelector"] == {"ib": "a"}, f"they have to join a: {shape}")
    expect(shape["containers"][0]["resources"]["requests"][GPU] == "8", f"each has 8 GPUs: {shape}")
    scene.until("the pods name it, so that no other nodes are bought for them", lambda: [
        seen.annotation("autoscaling.x-k8s.io/consume-provisioning-request") for seen in scene.waiting("train")
    ] == [request["metadata"]["name"]] * 3)

    scene.create(node("a1", "a"))
    answer(scene, request, "Provisioned")
    scene.until_event("train", "Normal Provisioned")
    expect(until_request(scene)["metadata"]["uid"] == request["metadata"]["uid"], "the request stands")
    scene.create(node("a2", "a"))
    scene.until_running("train", 3)
    until_cleaned_up(scene)


@suite.story
def a_group_without_pods_gets_one_whose_failure_is_told_and_which_goes_with_it(scene):
    scene.posse(PROVISIONING)
    scene.create(*nodes(a=1), pod_group("later", 4, minResources={GPU: "32"}))
    request = until_request(scene)
    expect([of["count"] for of in request["spec"]["podSets"]] == [3], f"three nodes: {request}")
    answer(scene, request, "Failed")
    scene.until_event("later", "Warning ProvisioningFailed")
    scene.delete("PodGroup", "later")
    until_cleaned_up(scene)


@suite.story
def a_request_whose_booking_has_expired_is_made_again(scene):
    scene.posse(PROVISIONING)
    scene.create(*nodes(a=1), job(2, template("train"), gang(2)))
    first = until_request(scene)
    answer(scene, first, "BookingExpired")
    scene.until("another request", lambda: any(
        request["metadata"]["uid"] != first["metadata"]["uid"] for request in scene.all("ProvisioningRequest")))
