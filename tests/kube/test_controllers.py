"""More stories: suspensions, losses, other schedulers, and changes while gangs run."""

import signal

from harness import operators
from harness.cluster import HOME
from harness.kubelet import LONG_GRACE, STOP_CODE, STOPS_SLOWLY, now
from harness.manifests import (
    FAIL_ON_ERROR,
    GPU,
    GROUP_NAME,
    HIGH,
    IGNORE_DISRUPTION,
    ONE_DOMAIN,
    collection,
    gang,
    job,
    manifest,
    nodes,
    pod,
    pod_group,
    pods,
    queue,
    replicated,
    template,
)
from harness.scene import CONFIG, Suite, expect

suite = Suite()
load_tests = suite.load

CLEARING = "posse.dev/clearing"


def is_tainted(scene, name):
    return any(taint["key"] == CLEARING for taint in scene.get("Node", name)["spec"].get("taints", []))


def job_set(name, *stages):
    return manifest("jobset.x-k8s.io/v1alpha2", "JobSet", name, spec={"replicatedJobs": list(stages)})


def stage(name, size, **fields):
    spec = job(size, template("train"), backoffLimit=0)["spec"]
    return {"name": name, "replicas": 1, "template": {"spec": spec}, **fields}


# Gangs


@suite.story
def the_stages_of_a_job_set_do_not_wait_for_each_other(scene):
    scene.posse()
    later = stage("workers", 3, dependsOn=[{"name": "setup", "status": "Complete"}])
    scene.create(*nodes(a=2), job_set("train", stage("setup", 1), later))
    operators.job_set(scene, "train", "setup")
    scene.end(scene.until_running("train", 1))
    with scene.without("the workers start in part", lambda: len(scene.bound("train")) > 1):
        operators.job_set(scene, "train", "workers")
        scene.until_waiting("train", 3, saying="2 of 3")


@suite.story
def workers_that_wait_for_their_leader_start_together(scene):
    scene.posse()
    spec = {"startupPolicy": "LeaderReady", "leaderWorkerTemplate": {"size": 3, "workerTemplate": template("serve")}}
    scene.create(*nodes(a=2), manifest("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "serve", spec=spec))
    with scene.without("a worker starts alone", lambda: len(scene.bound("serve")) > 1):
        operators.leader_worker_set(scene, "serve")
        scene.until_waiting("serve", 2)
    scene.create(*nodes(b=1))
    scene.until_running("serve", 3)


@suite.story
def the_nearest_queue_wins_and_the_namespace_is_last(scene):
    scene.posse()
    scene.api.text(
        "PATCH", f"/api/v1/namespaces/{scene.namespace}", {"metadata": {"annotations": {"posse.dev/queue": "far"}}}
    )
    owners = {"posse.dev/queue": "middle"}
    scene.create(*nodes(a=3), *(queue(name, gpus=1) for name in ("near", "middle", "far")))
    scene.create(
        job(1, template("a", {"posse.dev/queue": "near"}), owners), job(1, template("b"), owners), job(1, template("c"))
    )
    for app, name in (("a", "near"), ("b", "middle"), ("c", "far")):
        scene.until_waiting(app, 1, saying=f"queue {name}")


@suite.story
def a_typo_on_a_running_job_stops_nothing(scene):
    scene.posse('repair_timeout = "1s"')
    scene.create(*nodes(a=2), job(2, template("train"), gang(2)))
    scene.until_running("train", 2)
    scene.never("train is evicted", lambda: scene.stopped("train"))
    scene.patch("Job", "train", {"metadata": {"annotations": {"posse.dev/estimate": "soon"}}})
    scene.until_event("train", "Refused: .*soon")
    scene.settle()


# Losses


@suite.story
def a_job_whose_pods_all_crash_keeps_its_nodes(scene):
    """One worker's crash soon ends the others."""
    scene.posse()
    scene.create(*nodes(a=2), pod_group("sweep", 1), job(2, template("train"), gang(2)))
    first, second = scene.until_running("train", 2)
    scene.create(pod(template("notebook", {GROUP_NAME: "sweep"}, gpus=1)))
    scene.until_waiting("notebook", 1)
    scene.never("the notebook takes a node", lambda: scene.bound("notebook"))
    scene.end([first], code=1)
    scene.end([second], code=1)
    scene.until_running("train", 2, extra_seconds=20)


@suite.story
def a_job_that_has_failed_keeps_no_room(scene):
    scene.posse()
    scene.create(*nodes(a=2), job(2, template("train"), gang(2), backoffLimit=0))
    train = scene.until_running("train", 2)
    scene.create(*pods(2, template("next")))
    scene.end(train[:1], code=1)
    scene.until_running("next", 2)


@suite.story
def a_deleted_pod_that_exits_well_is_lost_and_keeps_its_room(scene):
    scene.posse()
    shape = template("db", STOPS_SLOWLY | {STOP_CODE: "0"}, **LONG_GRACE)
    scene.create(*nodes(a=2), replicated("StatefulSet", 2, shape, gang(2), podManagementPolicy="Parallel"))
    old = scene.until_running("db", 2)[0]
    scene.create(pod(template("notebook", gpus=1)))
    scene.never("the notebook takes the node", lambda: scene.bound("notebook"))
    scene.delete("Pod", old.name)
    scene.settle()
    scene.end([old])
    scene.until_running("db", 2)


@suite.story
def a_gang_whose_owner_may_not_survive_runs_on(scene):
    replica = scene.posse('repair_timeout = "1s"')
    scene.create(*nodes(a=2), pod_group("mpi", 2), *pods(2, template("worker", {GROUP_NAME: "mpi"})))
    lost, _ = scene.until_running("worker", 2)
    with scene.without("the other is evicted", lambda: scene.stopped("worker")):
        scene.end([lost], code=1)
        scene.until_event("mpi", "Warning BelowMinimum")
        scene.until("its phase is Unknown", lambda: scene.status("PodGroup", "mpi").get("phase") == "Unknown")
    replica.set_config(CONFIG + 'repair_timeout = "1s"\nkubernetes.requeue_all = true')
    scene.until_running("worker", 0)


@suite.story
def a_pod_that_cannot_terminate_is_named(scene):
    scene.posse('repair_timeout = "1s"')
    shape = template("db", tolerate=1)
    scene.create(*nodes(a=3), replicated("StatefulSet", 2, shape, gang(2), podManagementPolicy="Parallel"))
    stuck = scene.until_running("db", 2)[0]
    scene.kill_node(stuck.node)
    scene.until_waiting("db", 1, saying=f"{stuck.name} cannot finish terminating")


@suite.story
def a_lost_head_gets_its_own_room_back(scene):
    scene.posse()
    member = {GROUP_NAME: "ray"}
    head = template("head", member, labels={"ray.io/node-type": "head"})
    scene.create(*nodes(a=2), pod_group("ray", 2), pod(head, "head-0"), pod(template("worker", member)))
    scene.until_running("worker", 1)
    scene.create(pod(template("notebook")))
    scene.never("the notebook takes the node", lambda: scene.bound("notebook"))
    scene.end(scene.until_running("head", 1), code=1)
    scene.settle()
    scene.create(pod(head, "head-1"))
    scene.until_running("head", 1)


@suite.story
def a_replica_that_starts_over_does_not_wait_for_workers_that_wait_for_it(scene):
    scene.posse()
    spec = {"startupPolicy": "LeaderReady", "leaderWorkerTemplate": {"size": 2, "workerTemplate": template("serve")}}
    scene.create(*nodes(a=2), manifest("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "serve", spec=spec))
    operators.leader_worker_set(scene, "serve")
    old = {seen.uid for seen in scene.until_running("serve", 2)}
    scene.delete("StatefulSet", "serve-0")
    scene.delete("Pod", "serve-0")
    scene.until("a new leader runs", lambda: {seen.uid for seen in scene.running("serve")} - old)


@suite.story
def a_deployment_that_is_scaled_to_nothing_keeps_no_room(scene):
    scene.posse()
    scene.create(*nodes(a=2), replicated("Deployment", 2, template("serve"), gang("all")))
    scene.until_running("serve", 2)
    scene.create(*pods(2, template("next")))
    scene.patch("Deployment", "serve", {"spec": {"replicas": 0}})
    scene.until_running("next", 2)


@suite.story
def a_job_whose_node_is_deleted_is_requeued(scene):
    scene.posse('repair_timeout = "1s"')
    scene.create(*nodes(a=2), job(2, template("train"), gang(2)))
    lost, _ = scene.until_running("train", 2)
    scene.create(pod(template("notebook")))
    scene.delete("Node", lost.node)
    scene.until_running("notebook", 1)


@suite.story
def a_minimum_that_is_added_to_a_running_job_evicts_nobody(scene):
    scene.posse('repair_timeout = "1s"')
    scene.create(*nodes(a=2), job(4, template("sweep")))
    scene.until_running("sweep", 2)
    scene.never("sweep is evicted", lambda: scene.stopped("sweep"))
    scene.patch("Job", "sweep", {"metadata": {"annotations": gang("all")}})
    scene.settle()
    scene.hold(2)


@suite.story
def a_new_leader_keeps_the_node_of_a_crashed_pod(scene):
    leader = scene.posse()
    scene.create(*nodes(a=3), job(3, template("train"), gang(3)))
    train = scene.until_running("train", 3)
    scene.create(pod(template("notebook")))
    scene.never("the notebook takes the node", lambda: scene.bound("notebook"))
    with scene.slow_controllers():
        scene.end(train[:1], code=1)
        scene.stop(leader, signal.SIGTERM)
        scene.posse()
        scene.settle()
    scene.until_running("train", 3, extra_seconds=10)


@suite.story
def a_gang_with_a_bad_key_keeps_its_room_and_can_still_be_evicted(scene):
    leader = scene.posse()
    scene.create(*nodes(a=2), job(2, template("train"), gang(2)))
    train = scene.until_running("train", 2)
    scene.patch("Job", "train", {"metadata": {"annotations": {"posse.dev/queue": "none", "posse.dev/checkpoint": "x"}}})
    scene.stop(leader, signal.SIGTERM)
    scene.posse()
    with scene.without("the notebook takes the node", lambda: scene.bound("notebook")):
        scene.create(pod(template("notebook")))
        scene.until_waiting("notebook", 1)
        scene.end(train[:1], code=1)
    scene.create(job(2, template("urgent", **HIGH), gang(2)))
    scene.until_running("urgent", 2)


@suite.story
def a_gang_that_shrinks_loses_only_the_pod_that_its_controller_chooses(scene):
    scene.posse()
    scene.create(*nodes(a=3), replicated("StatefulSet", 3, template("db"), gang("all"), podManagementPolicy="Parallel"))
    scene.until_running("db", 3)
    scene.create(pod(template("notebook")))
    with scene.slow_controllers(), scene.without("posse evicts a pod", lambda: scene.stopped("db")):
        scene.patch("StatefulSet", "db", {"spec": {"replicas": 2}})
    scene.until_running("notebook", 1)
    expect([seen.name for seen in scene.stopped("db")] == ["db-2"], "only the last replica goes")


# Evictions


@suite.story
def a_job_with_no_retry_left_is_suspended_whole_for_one_pod(scene):
    scene.posse()
    scene.create(*nodes(a=2), job(2, template("sweep"), backoffLimit=0))
    scene.until_running("sweep", 2)
    scene.never("sweep fails", lambda: scene.job_is("sweep", "Failed"))
    scene.create(pod(template("urgent", **HIGH)))
    scene.end(scene.until_running("urgent", 1))
    scene.until_running("sweep", 2)


@suite.story
def a_job_with_no_retry_left_has_no_extra_pods_for_an_equal(scene):
    scene.posse()
    scene.create(*nodes(a=3), job(3, template("train"), gang(2), backoffLimit=0))
    scene.until_running("train", 3)
    with scene.without("train loses a pod", lambda: scene.stopped("train")):
        scene.create(pod(template("equal")))
        scene.until_waiting("equal", 1)


@suite.story
def a_drained_node_is_no_reason_to_say_never(scene):
    scene.posse()
    scene.create(*nodes(a=2))
    scene.cordon("a1")
    scene.until("a1 is tainted", lambda: scene.get("Node", "a1")["spec"].get("taints"))
    scene.create(job(2, template("train"), gang(2)))
    expect("never" not in scene.until_waiting("train", 2)[0].reason, "a drain will end")


@suite.story
def a_job_set_is_suspended_and_resumed(scene):
    scene.posse()
    scene.create(*nodes(a=2), job_set("train", stage("left", 1), stage("right", 1)))
    jobs = operators.job_set(scene, "train")
    scene.until_running("train", 2)
    scene.create(pod(template("urgent", **HIGH)))
    operators.follow_suspension(scene, "train", jobs)
    scene.end(scene.until_running("urgent", 1))
    scene.until_running("train", 2)
    expect([scene.retries(name) for name in jobs] == [0, 0], "no Job has used a retry")


@suite.story
def a_new_leader_resumes_the_job_that_the_last_suspended(scene):
    leader = scene.posse()
    scene.create(*nodes(a=1), job(1, template("train"), backoffLimit=0, activeDeadlineSeconds=3600))
    scene.create(job(1, template("paused"), suspend=True))
    scene.until_running("train", 1)
    with scene.slow_controllers():
        scene.create(pod(template("urgent", **HIGH)))
        scene.until("train is suspended", lambda: scene.get("Job", "train")["spec"]["suspend"])
        scene.stop(leader, signal.SIGTERM)
    scene.posse()
    scene.end(scene.until_running("urgent", 1))
    scene.until_running("train", 1)
    expect(scene.retries("train") == 0, "train has used no retry")
    expect(scene.get("Job", "paused")["spec"]["suspend"], "the Job that its user suspended stays so")


@suite.story
def a_job_of_kueue_is_evicted_and_not_suspended(scene):
    scene.posse()
    train = job(1, template("train"))
    train["metadata"]["labels"] = {"kueue.x-k8s.io/queue-name": "research"}
    scene.create(*nodes(a=1), train)
    scene.until_running("train", 1)
    scene.never("train is suspended", lambda: scene.get("Job", "train")["spec"]["suspend"])
    scene.create(pod(template("urgent", **HIGH)))
    scene.until_running("urgent", 1)
    scene.until_event("train", "Preempted: .*up to Kueue")


@suite.story
def a_job_that_an_eviction_would_fail_is_the_last_victim(scene):
    scene.posse()
    scene.create(
        *nodes(a=2), job(1, template("sturdy"), podFailurePolicy={"rules": [IGNORE_DISRUPTION, FAIL_ON_ERROR]})
    )
    scene.until_running("sturdy", 1)
    scene.hold(2)
    scene.create(job(1, template("fragile"), podFailurePolicy={"rules": [FAIL_ON_ERROR]}))
    scene.until_running("fragile", 1)
    scene.create(pod(template("urgent", **HIGH)))
    scene.until_running("urgent", 1)
    expect(not scene.stopped("fragile"), "the older Job goes, since it survives that")


@suite.story
def the_youngest_extra_pod_goes_and_never_the_head(scene):
    scene.posse()
    member = {GROUP_NAME: "ray"}
    scene.create(*nodes(a=4), pod_group("ray", 2), *pods(2, template("old", member)))
    scene.until_running("old", 2)
    for shape in (template("young", member), template("head", member, labels={"ray.io/node-type": "head"})):
        scene.hold(2)
        scene.create(pod(shape))
        scene.until_running(shape["metadata"]["labels"]["app"], 1)
    scene.create(pod(template("urgent", **HIGH)))
    scene.until_running("urgent", 1)
    expect([seen.app for seen in scene.ever() if seen.is_deleted] == ["young"], "only young is evicted")


@suite.story
def a_checkpoint_makes_a_run_the_cheapest_victim(scene):
    scene.posse()
    scene.create(*nodes(a=2), pod(template("old")))
    scene.until_running("old", 1)
    scene.hold(2)
    scene.create(pod(template("young")))
    scene.until_running("young", 1)
    scene.hold(3)
    scene.patch("Pod", "old", {"metadata": {"annotations": {"posse.dev/checkpoint": now()}}})
    scene.create(pod(template("urgent", **HIGH)))
    scene.until_running("urgent", 1)
    expect(scene.stopped("old") and not scene.stopped("young"), "old has less to lose")


# Other schedulers


@suite.story
def kube_scheduler_does_not_take_the_room_that_is_cleared(scene):
    scene.posse()
    scene.kube_scheduler()
    scene.create(*nodes(a=1), *pods(2, template("sweep", STOPS_SLOWLY, gpus=4, **LONG_GRACE)))
    first, second = scene.until_running("sweep", 2)
    scene.create(pod(template("theirs", gpus=4, schedulerName="default-scheduler")))
    scene.never("their pod takes the room", lambda: scene.bound("theirs"))
    scene.create(pod(template("urgent", **HIGH)))
    scene.until("sweep is evicted", lambda: len(scene.stopped("sweep")) == 2)
    scene.end([first])
    scene.settle(extra_seconds=10)
    scene.end([second])
    scene.until_running("urgent", 1)
    scene.until("the taint is gone", lambda: not is_tainted(scene, "a0"))


@suite.story
def a_shutdown_and_a_new_leader_remove_the_taint(scene):
    leader = scene.posse()
    scene.create(*nodes(a=1), pod(template("sweep", STOPS_SLOWLY, **LONG_GRACE)))
    scene.until_running("sweep", 1)
    scene.create(pod(template("urgent", **HIGH)))
    scene.until("a0 is tainted", lambda: is_tainted(scene, "a0"))
    scene.stop(leader, signal.SIGTERM)
    expect(not is_tainted(scene, "a0"), "a shutdown removes it")
    scene.delete("Pod", "urgent")
    scene.patch("Node", "a0", {"spec": {"taints": [{"key": CLEARING, "value": "posse", "effect": "NoSchedule"}]}})
    scene.posse()
    scene.until("a new leader removes it", lambda: not is_tainted(scene, "a0"))


@suite.story
def a_nominated_pod_holds_its_room_only_against_lower_priorities(scene):
    scene.posse()
    scene.create(*nodes(a=1), pod(template("theirs", schedulerName="another")))
    scene.patch("Pod", "theirs/status", {"status": {"nominatedNodeName": "a0"}})
    scene.never("an equal takes the room", lambda: scene.bound("equal"))
    scene.create(pod(template("equal", gpus=4)))
    scene.until_waiting("equal", 1)
    scene.create(pod(template("urgent", gpus=4, **HIGH)))
    scene.until_running("urgent", 1)
    scene.settle()


@suite.story
def beside_volcano_only_objects_with_our_pods_are_written(scene):
    lease = manifest(
        "coordination.k8s.io/v1", "Lease", "volcano", spec={"holderIdentity": "theirs", "leaseDurationSeconds": 15}
    )
    scene.create(*nodes(a=2), lease, queue("theirs"), pod_group("theirs", 1, queue="theirs", minResources={GPU: "8"}))
    scene.create(queue("ours"), pod_group("ours", 1, queue="ours"), pod(template("worker", {GROUP_NAME: "ours"})))
    scene.posse()
    scene.until("ours is written", lambda: scene.status("PodGroup", "ours").get("phase") == "Running")
    scene.until("its queue is written", lambda: scene.status("Queue", "ours").get("usage") == f"{GPU}=8,cpu=1")
    scene.settle()
    expect(not scene.status("PodGroup", "theirs") and not scene.status("Queue", "theirs"), "theirs are left alone")
    scene.delete("Lease", "volcano")
    scene.until("it is admitted", lambda: scene.status("PodGroup", "theirs").get("phase") == "Inqueue")


# Changes


@suite.story
def an_edit_and_a_reload_keep_a_promise(scene):
    replica = scene.posse()
    scene.create(*nodes(a=2, b=2), queue("other"), *pods(4, template("sweep", STOPS_SLOWLY, **LONG_GRACE)))
    scene.until_running("sweep", 4)
    scene.never("a small pod takes the promised room", lambda: scene.bound("small"))
    scene.never("a second domain is cleared", lambda: len(scene.stopped("sweep")) > 2)
    scene.create(*pods(2, template("small")), job(2, template("urgent", ONE_DOMAIN, **HIGH), gang(2)))
    scene.until("2 of sweep are evicted", lambda: len(scene.stopped("sweep")) == 2)
    first, second = scene.stopped("sweep")
    scene.end([first])
    scene.patch(
        "Job", "urgent", {"metadata": {"annotations": {"posse.dev/queue": "other", "posse.dev/estimate": "1h"}}}
    )
    replica.set_config(CONFIG + 'reserve_after = "1h"')
    scene.until("it reloads", lambda: "was reloaded" in replica.log())
    scene.until("other is charged", lambda: f"{GPU}=16" in scene.status("Queue", "other").get("usage", ""))
    scene.end([second])
    scene.until_running("urgent", 2)


@suite.story
def a_queue_that_gains_a_child_still_counts_its_pods(scene):
    scene.posse()
    scene.create(*nodes(a=2), queue("team", gpus=8), pod(template("old", {"posse.dev/queue": "team"})))
    old = scene.until_running("old", 1)
    with scene.without("the capability is passed", lambda: scene.bound("new")):
        scene.create(queue("child", parent="team"), pod(template("new", {"posse.dev/queue": "child"})))
        scene.until_waiting("new", 1, saying="capability of queue team")
    scene.end(old)
    scene.until_running("new", 1)


@suite.story
def a_replica_that_starts_on_a_bad_configuration_uses_the_last_good_one(scene):
    def is_refused():
        events = scene.api.call("GET", collection("Event", HOME))["items"]
        return any(event["reason"] == "Refused" and "preemtp" in event["message"] for event in events)

    good = scene.posse("queues.default.capability.cpu = 0")
    scene.settle()
    scene.stop(good, signal.SIGTERM)
    scene.posse(base='actions = ["preemtp"]')
    scene.until("an event says so", is_refused)
    scene.create(*nodes(a=1), pod(template("worker")))
    scene.until_waiting("worker", 1, saying="capability")


@suite.story
def a_waiting_gang_says_its_place_its_start_and_why_it_evicts_nobody(scene):
    scene.posse()
    scene.create(*nodes(a=1), pod(template("long", {"posse.dev/estimate": "2h"})))
    scene.until_running("long", 1)
    scene.create(pod(template("first", {"posse.dev/estimate": "1h"})), pod(template("second")))
    for saying in ("Place in line: 2", "Expected start: 20", "It evicts nobody: nothing preemptible"):
        scene.until_waiting("second", 1, saying=saying)
