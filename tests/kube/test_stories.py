"""Things that users do, beside Kubernetes' own controllers."""

import signal

from harness.kubelet import LONG_GRACE, STOPS_SLOWLY
from harness.manifests import (
    FAIL_ON_ERROR,
    GPU,
    GROUP_NAME,
    HIGH,
    IGNORE_DISRUPTION,
    ONE_DOMAIN,
    VOLCANO_QUEUE,
    budget,
    gang,
    job,
    node,
    nodes,
    pod,
    pod_group,
    pods,
    queue,
    replicated,
    template,
)
from harness.scene import Scene, Suite, expect

suite = Suite()
load_tests = suite.load

# Guards, which keep the other rules from going too far.


@suite.story
def a_gang_waits_and_starts_whole_in_one_domain(scene: Scene) -> None:
    scene.posse()
    with scene.without("train starts in part", lambda: scene.bound("train")):
        scene.create(*nodes(a=2, b=2), job(3, template("train", ONE_DOMAIN), gang(3)))
        scene.until_waiting("train", 3, saying="2 of 3")
    scene.create(node("b2", "b"))
    train = scene.until_running("train", 3)
    expect({seen.node for seen in train} == {"b0", "b1", "b2"}, "train runs in b")
    scene.end(train)
    scene.until("train completes", lambda: scene.job_is("train", "Complete"))


@suite.story
def a_plain_job_is_no_gang(scene: Scene) -> None:
    scene.posse()
    scene.create(*nodes(a=2), job(3, template("sweep")))
    scene.end(scene.until_running("sweep", 2))
    scene.end(scene.until_running("sweep", 1))
    scene.until("sweep completes", lambda: scene.job_is("sweep", "Complete"))


@suite.story
def a_disruption_budget_protects_a_job(scene: Scene) -> None:
    """The API server does not check the budget when a Job is suspended."""
    scene.posse()
    scene.create(*nodes(a=2), job(2, template("train"), gang(2)), budget("train", 2))
    scene.until_running("train", 2)
    with scene.without("train is evicted", lambda: scene.stopped("train")):
        scene.create(job(2, template("urgent", **HIGH), gang(2)))
        scene.until_waiting("urgent", 2)
    scene.delete("PodDisruptionBudget", "train")
    scene.until_running("urgent", 2)


# Gangs and their keys


@suite.story
def deleting_a_waiting_job_evicts_nobody(scene: Scene) -> None:
    """Its pods outlive it until the garbage collector comes."""
    scene.posse()
    scene.create(*nodes(a=2, b=2), job(4, template("train"), gang(4)))
    scene.until_running("train", 4)
    scene.never("train is evicted", lambda: scene.stopped("train"))
    scene.create(job(3, template("oops", ONE_DOMAIN, **HIGH), gang(3)))
    scene.until_waiting("oops", 3)
    with scene.slow_controllers():
        scene.delete("Job", "oops")
        scene.settle()
    scene.until("the pods of oops are collected", lambda: not scene.waiting("oops"))
    scene.settle()


@suite.story
def keys_work_on_the_job_and_on_its_template(scene: Scene) -> None:
    scene.posse()
    scene.create(*nodes(a=2, b=2), queue("research", gpus=4))
    with (
        scene.without("the Job's topology is ignored", lambda: scene.bound("close")),
        scene.without("the Job's queue is ignored", lambda: scene.bound("capped")),
        scene.without("the template's minimum is ignored", lambda: scene.bound("large")),
    ):
        scene.create(
            job(3, template("close"), gang(3) | ONE_DOMAIN),
            job(1, template("capped"), {VOLCANO_QUEUE: "research"}),
            job(5, template("large", {"posse.dev/min-member": "all"})),
        )
        scene.until_waiting("close", 3, saying="2 of 3")
        scene.until_waiting("capped", 1, saying="research")
        scene.until_waiting("large", 5)
    scene.create(*nodes(c=9))
    scene.patch("Queue", "research", {"spec": {"capability": {GPU: "8"}}})
    scene.until_running("large", 5)
    scene.until_running("capped", 1)
    expect({seen.node[0] for seen in scene.until_running("close", 3)} == {"c"}, "close runs in c")


@suite.story
def bad_keys_are_refused_until_they_are_mended(scene: Scene) -> None:
    scene.posse()
    with (
        scene.without("a Job starts despite a bad value", lambda: scene.bound("value")),
        scene.without("a Job starts despite a mistyped key", lambda: scene.bound("typo")),
    ):
        scene.create(
            *nodes(a=4),
            job(2, template("value"), gang("two")),
            job(2, template("typo"), {"posse.dev/min-membr": "2"}),
        )
        scene.until_event("value", "Refused: .*two")
        scene.until_event("typo", "Refused: .*min-member")
    scene.patch("Job", "value", {"metadata": {"annotations": gang(2)}})
    scene.until_running("value", 2)


@suite.story
def a_launcher_runs_outside_the_fabric(scene: Scene) -> None:
    scene.posse()
    member, on_cpu = {GROUP_NAME: "mpi"}, {"kubernetes.io/hostname": "cpu"}
    scene.create(
        *nodes(a=1, b=2), node("cpu", gpus=0), pod_group("mpi", 3, ONE_DOMAIN), *pods(2, template("worker", member)),
        pod(template("launcher", member | {"posse.dev/anywhere": "true"}, gpus=0, nodeSelector=on_cpu)),
    )
    scene.until_running("launcher", 1)
    expect({seen.node for seen in scene.until_running("worker", 2)} == {"b0", "b1"}, "the workers run in b")


@suite.story
def a_short_job_backfills_by_its_estimate(scene: Scene) -> None:
    scene.posse('reserve_after = "1s"')
    scene.create(*nodes(a=2), job(1, template("long"), activeDeadlineSeconds=7200))
    long = scene.until_running("long", 1)
    scene.create(job(2, template("large"), gang(2)))
    scene.until_waiting("large", 2)
    scene.settle()
    with scene.without("slow takes the reserved node", lambda: scene.bound("slow")):
        scene.create(job(1, template("slow"), {"posse.dev/estimate": "3h"}))
        scene.until_waiting("slow", 1)
        scene.create(job(1, template("short"), {"posse.dev/estimate": "10m"}))
        scene.end(scene.until_running("short", 1) + long)
        scene.until_running("large", 2)


# Owners


@suite.story
def a_gang_deployment_rolls(scene: Scene) -> None:
    scene.posse()
    scene.create(*nodes(a=6), replicated("Deployment", 4, template("serve"), gang(4)))
    old = {seen.uid for seen in scene.until_running("serve", 4)}
    scene.never("more than maxUnavailable are down", lambda: len(scene.running("serve")) < 3)
    scene.roll("Deployment", "serve")
    scene.until("4 new pods run", lambda: len({seen.uid for seen in scene.running("serve")} - old) == 4)


@suite.story
def an_ordered_stateful_set_is_told_what_to_change(scene: Scene) -> None:
    """By default it makes its second pod only once the first is ready."""
    scene.posse()
    scene.never("db starts in part", lambda: scene.bound("db"))
    scene.create(*nodes(a=3), replicated("StatefulSet", 3, template("db"), gang(3)))
    scene.until_waiting("db", 1, saying="podManagementPolicy")


@suite.story
def each_wave_of_a_job_starts_together(scene: Scene) -> None:
    """Eight completions come in waves of 3, 3 and 2, and someone tidies away the pods that have succeeded."""
    scene.posse()
    scene.create(*nodes(a=3), job(3, template("sweep"), gang(3), completions=8))
    for wave, closed in ((3, ["a0"]), (2, ["a0", "a1"])):
        last = scene.until_running("sweep", 3)
        with scene.without("a wave starts in part", lambda: len(scene.bound("sweep")) not in (3, 6)):
            scene.cordon(*closed)
            scene.settle()
            with scene.slow_controllers():
                scene.end(last)
            scene.until_waiting("sweep", wave)
            scene.delete("Pod", *(seen.name for seen in last))
        scene.uncordon(*closed)
    scene.end(scene.until_running("sweep", 2))
    scene.until("sweep completes", lambda: scene.job_is("sweep", "Complete"))


# Losses


@suite.story
def a_crashed_pod_keeps_its_node(scene: Scene) -> None:
    """The Job controller makes the replacement after 10 s."""
    scene.posse()
    scene.create(*nodes(a=3), job(3, template("train"), gang(3)))
    train = scene.until_running("train", 3)
    scene.create(pod(template("notebook", gpus=1)))
    scene.until_waiting("notebook", 1)
    scene.never("the notebook takes the node", lambda: scene.bound("notebook"))
    scene.never("train is evicted", lambda: scene.stopped("train"))
    scene.end(train[:1], code=1)
    scene.until_running("train", 3, extra_seconds=10)


@suite.story
def a_victims_pod_on_a_dead_node_blocks_nobody(scene: Scene) -> None:
    """That pod cannot finish terminating."""
    scene.posse()
    scene.create(*nodes(a=4), replicated("Deployment", 2, template("serve"), gang(2)))
    scene.kill_node(scene.until_running("serve", 2)[0].node)
    scene.create(job(3, template("urgent", **HIGH), gang(3)))
    scene.end(scene.until_running("urgent", 3))
    scene.until_running("serve", 2)


@suite.story
def a_job_with_a_dead_node_gives_back_its_gpus(scene: Scene) -> None:
    """With a podFailurePolicy, a Job replaces no pod that is still terminating."""
    scene.posse('repair_timeout = "3s"')
    shape = template("train", {GROUP_NAME: "train"}, tolerate=1)
    scene.create(*nodes(a=3), pod_group("train", 3), job(3, shape, podFailurePolicy={"rules": [IGNORE_DISRUPTION]}))
    dead = scene.until_running("train", 3)[0].node
    scene.create(pod(template("notebook")))
    scene.kill_node(dead)
    scene.end(scene.until_running("notebook", 1))
    scene.until_running("train", 0)
    scene.revive_node(dead)
    scene.until_running("train", 3, extra_seconds=10)
    expect(scene.retries("train") == 0, "train has used no retry")


# Evictions


@suite.story
def a_preempted_job_comes_back_with_all_its_retries(scene: Scene) -> None:
    """Four failed pods would end train, and hold strict back for 80 s. Without DisruptionTarget one ends it."""
    scene.posse()
    scene.create(
        *nodes(a=4),
        job(4, template("train", gpus=4), gang(4), backoffLimit=0),
        job(4, template("strict", gpus=4), gang(4), podFailurePolicy={"rules": [IGNORE_DISRUPTION, FAIL_ON_ERROR]}),
    )
    scene.until("both run", lambda: len(scene.running()) == 8)
    scene.never("train fails", lambda: scene.job_is("train", "Failed"))
    scene.never("strict fails", lambda: scene.job_is("strict", "Failed"))
    scene.create(job(4, template("urgent", **HIGH), gang(4)))
    scene.end(scene.until_running("urgent", 4))
    scene.end(scene.until_running("train", 4) + scene.until_running("strict", 4))
    scene.until("train completes", lambda: scene.job_is("train", "Complete"))


@suite.story
def a_failover_during_an_eviction_evicts_no_more(scene: Scene) -> None:
    """The leader dies when half of a domain is clear, and small pods wait for any room."""
    leader = scene.posse()
    scene.create(*nodes(a=2, b=2), *pods(4, template("sweep", STOPS_SLOWLY, **LONG_GRACE)))
    scene.until_running("sweep", 4)
    scene.posse()
    scene.never("a small pod takes the promised room", lambda: scene.bound("small"))
    scene.never("a second domain is cleared", lambda: len(scene.stopped("sweep")) > 2)
    scene.create(*pods(2, template("small")), job(2, template("urgent", ONE_DOMAIN, **HIGH), gang(2)))
    scene.until("2 of sweep are evicted", lambda: len(scene.stopped("sweep")) == 2)
    first, second = scene.stopped("sweep")
    scene.stop(leader, signal.SIGKILL)
    nominated = {seen.nominated for seen in scene.waiting("urgent")}
    scene.end([first])
    scene.settle(extra_seconds=15)
    scene.end([second])
    scene.until_running("urgent", 2)
    expect(nominated == {first.node, second.node}, "urgent was nominated before its victims were evicted")


@suite.story
def a_restart_of_posse_evicts_nobody(scene: Scene) -> None:
    """The gang is below its minimum because it was grown, and there is no room for the rest."""
    config = 'repair_timeout = "3s"'
    replica = scene.posse(config)
    scene.create(*nodes(a=2), replicated("Deployment", 2, template("serve"), gang(2)))
    scene.until_running("serve", 2)
    scene.never("serve is evicted", lambda: scene.stopped("serve"))
    scene.hold(3)
    scene.patch("Deployment", "serve", {"metadata": {"annotations": gang(4)}, "spec": {"replicas": 4}})
    scene.until_waiting("serve", 2)
    scene.stop(replica, signal.SIGTERM)
    scene.posse(config)
    scene.settle()
    scene.hold(6)


@suite.story
def room_that_another_scheduler_clears_is_left_alone(scene: Scene) -> None:
    """kube-scheduler preempts two pods, and one stops before the other."""
    scene.posse()
    scene.kube_scheduler()
    scene.create(*nodes(a=1), *pods(2, template("sweep", STOPS_SLOWLY, gpus=4, **LONG_GRACE)))
    first, second = scene.until_running("sweep", 2)
    scene.never("a small pod takes the nominated room", lambda: scene.bound("small"))
    scene.create(pod(template("small", gpus=4)), pod(template("urgent", schedulerName="default-scheduler", **HIGH)))
    scene.until("urgent is nominated", lambda: any(seen.nominated for seen in scene.ever("urgent")))
    scene.until("sweep is evicted", lambda: len(scene.stopped("sweep")) == 2)
    scene.end([first])
    scene.settle()
    scene.end([second])
    scene.until_running("urgent", 1)


# What kubectl shows


@suite.story
def a_pod_group_without_pods_says_why_it_waits(scene: Scene) -> None:
    """Rule 11. Kubeflow and Volcano make the pods only once it is Inqueue."""

    def says_why() -> bool:
        messages = [shown.get("message", "") for shown in scene.status("PodGroup", "train").get("conditions", [])]
        return any("research" in message and "capability" in message for message in messages)

    scene.posse()
    scene.create(*nodes(a=4), queue("research", gpus=16))
    scene.create(pod_group("train", 4, queue="research", minResources={GPU: "32"}))
    scene.until("a condition of the PodGroup names the capability of research", says_why)
    scene.patch("Queue", "research", {"spec": {"capability": {GPU: "32"}}})
    scene.until("it is Inqueue", lambda: scene.status("PodGroup", "train").get("phase") == "Inqueue")


@suite.story
def a_victims_event_names_the_job_and_the_cause(scene: Scene) -> None:
    """Rule 11. It names the Job itself, and not one of its pods."""
    scene.posse()
    scene.create(*nodes(a=2), pod(template("notebook")))
    scene.until_running("notebook", 1)
    scene.create(job(2, template("urgent", **HIGH), gang(2)))
    scene.until_running("urgent", 2)
    scene.until_event("notebook", r"^(?=.*preempt).*\burgent(?![-\w])")
