"""What makes a gang, and that it starts whole."""

from harness.case import KubeTest
from harness.objects import (
    COSCHEDULING_GROUP,
    GPU,
    GROUP,
    IB_LEVEL,
    NODE,
    ONE_IB,
    POD,
    REPLICA_SET,
    gang,
    ib_nodes,
    node,
    nodes,
    pod,
    pod_group,
    pods,
)


class Gangs(KubeTest):
    def test_a_gang_waits_until_all_of_it_fits(self):
        self.create(nodes("n", 2), gang("train", 3, gpu=8))
        self.start()
        self.until_waiting("train-0")
        self.settle()
        self.assertEqual(self.bound("train"), {})
        self.create(node("n-2"))
        self.until_bound("train", 3)

    def test_a_gang_waits_for_its_group_and_its_last_pod(self):
        self.create(node("n"), pods("train", 2, gpu=1, group="train"))
        self.start()
        self.settle()
        self.assertEqual(self.bound("train"), {})
        self.create(pod_group("train", 3))
        self.until("the group to get a phase", lambda: self.phase("train"))
        self.settle()
        self.assertEqual(self.bound("train"), {})
        self.create(pod("train-2", gpu=1, group="train"))
        self.until_bound("train", 3)

    def test_pods_above_the_minimum_start_as_room_allows(self):
        self.create(nodes("n", 3), pod_group("train", 2), pods("train", 4, gpu=8, group="train"))
        self.start()
        self.until_bound("train", 3)
        self.create(node("n-3"))
        self.until_bound("train", 4)

    def test_each_role_gets_its_minimum(self):
        def role(name):
            return {"gpu": 8, "group": "train", "annotations": {"volcano.sh/task-spec": name}}

        self.create(nodes("n", 3), pod_group("train", 3, minTaskMember={"server": 1, "worker": 2}),
                    pods("train-worker", 3, **role("worker")))
        self.start()
        self.settle()
        self.assertEqual(self.bound("train"), {})
        self.create(pod("train-server", **role("server")))
        self.assertIn("train-server", self.until_bound("train", 3))

    def test_a_gated_pod_holds_its_gang_back(self):
        self.create(node("n"), pod_group("train", 2), pod("train-0", gpu=1, group="train"),
                    pod("train-1", gpu=1, group="train", schedulingGates=[{"name": "example.com/wait"}]))
        self.start()
        self.settle()
        self.assertEqual(self.bound("train"), {})
        self.assertEqual(self.until_waiting("train-1")["reason"], "SchedulingGated")
        self.patch(POD, "train-1", spec={"schedulingGates": None})
        self.until_bound("train", 2)

    def test_an_owner_states_the_size_of_its_pods_gang(self):
        template = {"metadata": {"labels": {"app": "web"}}, "spec": pod("template")["spec"]}
        self.create(nodes("n", 2), REPLICA_SET.new(
            "web", annotations={"scheduling.volcano.sh/group-min-member": "3"},
            spec={"replicas": 3, "selector": {"matchLabels": {"app": "web"}}, "template": template}))
        owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "controller": True,
                 "uid": self.get(REPLICA_SET, "web")["metadata"]["uid"]}
        for each in pods("web", 3, gpu=8, labels={"app": "web"}):
            each["metadata"]["ownerReferences"] = [owner]
            self.create(each)
        self.start()
        self.until_waiting("web-0")
        self.settle()
        self.assertEqual(self.bound("web"), {})
        self.create(node("n-2"))
        self.until_bound("web", 3)

    def test_a_volcano_group_goes_from_inqueue_to_completed(self):
        # Volcano's controllers add the keys of a ResourceQuota, which no node has.
        needs = {GPU: "16", f"requests.{GPU}": "16", "count/pods": "2"}
        self.create(nodes("n", 2), pod_group("train", 2, minResources=needs))
        self.start()
        self.until_phase("train", "Inqueue")
        self.create(pods("train", 2, gpu=8, group="train"))
        placement = self.until_bound("train", 2)
        self.until_phase("train", "Running")
        self.set_phase(placement, "Running")
        self.until("two pods to count as running", lambda: self.get(GROUP, "train")["status"].get("running") == 2)
        self.set_phase(placement, "Succeeded")
        self.until_phase("train", "Completed")
        self.create(gang("next", 2, gpu=8))
        self.until_bound("next", 2)

    def test_a_coscheduling_group_goes_from_pending_to_finished(self):
        self.create(node("n-0"), COSCHEDULING_GROUP.new("train", spec={"minMember": 2}),
                    pods("train", 2, gpu=8, labels={"scheduling.x-k8s.io/pod-group": "train"}))
        self.start()
        self.until_phase("train", "Pending", COSCHEDULING_GROUP)
        self.until_waiting("train-0")
        self.assertEqual(self.bound("train"), {})
        self.create(node("n-1"))
        placement = self.until_bound("train", 2)
        self.set_phase(placement, "Running")
        self.until_phase("train", "Running", COSCHEDULING_GROUP)
        self.set_phase(placement, "Succeeded")
        self.until_phase("train", "Finished", COSCHEDULING_GROUP)


class Growth(KubeTest):
    def test_a_running_group_grows_inside_its_domain(self):
        # The new pods would fit b exactly, which binpack would like best.
        self.create(ib_nodes(a=5), gang("train", 2, ONE_IB, gpu=8))
        self.start(IB_LEVEL)
        before = self.until_bound("train", 2)
        self.set_phase(before, "Running")
        self.create(ib_nodes(b=2))
        self.patch(GROUP, "train", spec={"minMember": 4})
        self.create(pods("train-new", 2, gpu=8, group="train"))
        after = self.until_bound("train", 4)
        self.assertLessEqual(before.items(), after.items())
        self.assertEqual(self.domains(after), {"a"})
        self.until_phase("train", "Running")
        self.assertEqual(self.evicted(), set())

    def test_a_raised_minimum_that_does_not_fit_evicts_nothing(self):
        self.create(nodes("n", 2), gang("train", 2, gpu=8))
        self.refuse_binds("clock-1")
        self.start('repair_timeout = "3s"')
        self.set_phase(self.until_bound("train", 2), "Running")
        self.patch(GROUP, "train", spec={"minMember": 4})
        self.create(pods("train-new", 2, gpu=8, group="train"))
        self.until_waiting("train-new-0")
        # This gang falls short later, so its eviction shows that the timeout has passed for both.
        self.create(gang("clock", 2, cpu="1"))
        self.until_evicted(1)
        self.settle()
        self.assertEqual(self.evicted(), {"clock-0"})
        self.create(nodes("more", 2))
        self.until_bound("train", 4)

    def test_requeue_all_evicts_a_gang_that_is_not_repaired(self):
        self.create(nodes("n", 4), gang("alone", 2, gpu=8), gang("mended", 2, gpu=8))
        self.start('repair_timeout = "3s"\nkubernetes.requeue_all = true')
        self.set_phase(self.until_bound("", 4), "Running")
        for name in ("alone", "mended"):
            self.until_phase(name, "Running")
        self.delete(POD, "alone-1", "mended-1")
        self.create(pod("replacement", gpu=8, group="mended"))
        self.until_evicted(1)
        self.settle()
        self.assertEqual(self.evicted(), {"alone-0"})


class Neighbours(KubeTest):
    def test_other_schedulers_pods_are_counted_and_left_alone(self):
        self.create(node("n"), pod("theirs", gpu=6, schedulerName="other", nodeName="n"),
                    pod("unbound", schedulerName="other"), pod("ours", gpu=4))
        untouched = self.get(POD, "unbound")
        self.start()
        self.until_waiting("ours")
        self.set_phase(["theirs"], "Succeeded")
        self.until_bound("ours")
        self.assertEqual(self.get(POD, "unbound"), untouched)

    def test_it_serves_each_of_its_names(self):
        self.create(node("n"), pod("ours-0"), pod("ours-1", schedulerName="volcano"))
        self.start("", "--scheduler-name=posse", "--scheduler-name=volcano")
        self.until_bound("ours", 2)

    def test_a_node_is_used_once_it_is_uncordoned(self):
        self.create(node("n", unschedulable=True), pod("train", gpu=1))
        self.start()
        self.until_waiting("train")
        self.patch(NODE, "n", spec={"unschedulable": False})
        self.until_bound("train")
