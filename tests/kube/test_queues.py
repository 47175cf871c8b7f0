"""Queues limit gangs and admit groups that have no pods yet."""

from harness.case import KubeTest
from harness.objects import GPU, GROUP, POD, QUEUE, amount, gang, node, nodes, pod, pod_group, queue


class RealCapacity(KubeTest):
    """60 cpu, less 15 guaranteed elsewhere and 0.7 in use, leaves 44.3: 20 + 5 + 20 is too much."""

    def setUp(self):
        super().setUp()
        self.create(node("n", cpu=60), nodes("off", 2, cpu=60, unschedulable=True),
                    queue("low-priority", guarantee={"resource": {"cpu": "15"}}), queue("deployment", weight=88),
                    pod("system", cpu="700m"))
        self.start()
        self.until_bound("system")

    def phases(self):
        return [self.phase(name) for name in ("first", "second", "third")]

    def test_without_pods(self):
        # The fourth shows that posse has seen the third and passed it over.
        for name, cpu, phase in [("first", 20, "Inqueue"), ("second", 5, "Inqueue"), ("third", 20, "Pending"),
                                 ("fourth", 1, "Inqueue")]:
            self.create(pod_group(name, 1, queue="deployment", minResources={"cpu": str(cpu)}))
            self.until_phase(name, phase)
        self.assertEqual(self.phases(), ["Inqueue", "Inqueue", "Pending"])
        self.delete(GROUP, "second")
        self.until_phase("third", "Inqueue")

    def test_with_pods(self):
        for name, cpu in [("first", "20"), ("second", "5")]:
            self.create(gang(name, 1, {"queue": "deployment"}, cpu=cpu))
            self.until_phase(name, "Running")
        self.create(gang("third", 2, {"queue": "deployment"}, cpu="10"))
        self.assertIn("cpu", self.until_waiting("third-0", "guarantee")["message"])
        self.until("the groups' phases", lambda: self.phases() == ["Running", "Running", "Pending"])
        self.assertEqual(self.bound("third"), {})
        self.assertEqual(self.evicted(), set())


class Queues(KubeTest):
    def allocated(self, name, resource):
        return amount((self.get(QUEUE, name).get("status", {}).get("allocated") or {}).get(resource, 0))

    def test_a_raised_capability_lets_a_gang_start(self):
        self.create(nodes("n", 2), queue("team", capability={GPU: "8"}), gang("train", 2, {"queue": "team"}, gpu=8))
        self.start()
        self.assertEqual(self.until_waiting("train-0", "team")["reason"], "Waiting")
        self.patch(QUEUE, "team", spec={"capability": {GPU: "16"}})
        self.until_bound("train", 2)

    def test_a_closed_queue_starts_nothing_until_it_opens(self):
        self.create(node("n"), queue("team"),
                    pod("plain", gpu=1, annotations={"scheduling.volcano.sh/queue-name": "team"}))
        self.set_status(QUEUE, "team", state="Closed")
        self.start()
        self.assertEqual(self.until_waiting("plain", "(?i)closed")["reason"], "Waiting")
        self.set_status(QUEUE, "team", state="Open")
        self.until_bound("plain")

    def test_allocated_is_written_for_a_queue_and_its_parent(self):
        self.create(node("n"), queue("org"), queue("team", parent="org"),
                    gang("train", 2, {"queue": "team"}, gpu=2, cpu="1500m"))
        self.start()
        for name in ("team", "org"):
            self.until(f"{name} to have 4 GPUs allocated", lambda name=name: self.allocated(name, GPU) == 4)
            self.assertEqual(self.allocated(name, "cpu"), 3)
        self.delete(POD, "train-0", "train-1")
        self.until("team to have nothing allocated", lambda: self.allocated("team", GPU) == 0)
