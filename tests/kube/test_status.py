"""What posse writes back: conditions, events, and nothing while nothing changes."""

from harness.case import KubeTest, condition
from harness.objects import (
    EVENT,
    GROUP,
    HYPERNODE,
    IB_LEVEL,
    POD,
    QUEUE,
    REQUIRED_TOPOLOGY,
    gang,
    hypernode,
    ib_nodes,
    matching,
    node,
    pod,
    pod_group,
    queue,
)


class Reasons(KubeTest):
    def test_a_gang_that_needs_nodes_says_so_on_its_pods_its_group_and_in_events(self):
        self.create(node("n-0"), gang("train", 2, gpu=8))
        self.start()
        for name in ("train-0", "train-1"):
            self.assertEqual(self.until_waiting(name)["reason"], "Unschedulable")

        def same_text():
            message = condition(self.get(POD, "train-0"), "PodScheduled")["message"]
            return (message in condition(self.get(GROUP, "train"), "Unschedulable").get("message", "")
                    and any(message in each["message"] for each in self.events(POD, "train-0", "FailedScheduling")))

        self.until("the pod's reason to be on its group and in an event", same_text)
        self.create(node("n-1"))
        for name, where in self.until_bound("train", 2).items():
            event = self.until_event(POD, name, "Scheduled")
            self.assertEqual(event["type"], "Normal")
            self.assertIn(where, event["message"])
            # `kubectl describe` finds events by this.
            self.assertEqual(event["involvedObject"]["uid"], self.get(POD, name)["metadata"]["uid"])
            self.assertEqual(condition(self.get(POD, name), "PodScheduled")["status"], "True")

    def test_a_pod_whose_resource_claim_is_missing_waits(self):
        self.create(node("n"), pod("dra", resourceClaims=[{"name": "gpu", "resourceClaimName": "device"}]))
        self.start()
        self.assertEqual(self.until_waiting("dra", "ResourceClaim .* does not exist")["reason"], "Waiting")
        self.settle()
        self.assertEqual(self.bound("dra"), {})

    def test_nothing_is_written_while_nothing_changes(self):
        self.create(node("n"), queue("team"), queue("orphan", parent="absent"), pod_group("podless", 1),
                    gang("runs", 2, {"queue": "team"}, gpu=4), gang("waits", 2, {"queue": "team"}, gpu=8))
        self.start("", "--lease-duration=4s")
        self.until_phase("runs", "Running")
        self.until_waiting("waits-1")
        self.until_event(QUEUE, "orphan", "Refused")

        def state():
            versions = {(kind.name, name): item["metadata"]["resourceVersion"]
                        for kind in (POD, GROUP, QUEUE, EVENT) for name, item in self.all(kind).items()}
            # A write that changes nothing leaves the version as it was.
            writes = [call for call in self.calls()
                      if call.verb not in ("get", "list", "watch") and call.resource != "leases"]
            return versions, writes

        def still_for(renewals):
            before = state()
            self.until_renewed(renewals)
            return state() == before

        self.until("the first writes to end", lambda: still_for(2))
        before = state()
        self.until_renewed(4)
        self.assertEqual(state(), before)


class BadObjects(KubeTest):
    def assert_refused(self, kind, name, cause):
        event = self.until_event(kind, name, "Refused")
        self.assertEqual(event["type"], "Warning")
        self.assertRegex(event["message"], cause)

    def test_a_bad_queue_affects_only_itself(self):
        self.create(node("n"), queue("orphan", parent="absent"), queue("hen", parent="egg"), queue("egg", parent="hen"),
                    gang("bad", 1, {"queue": "orphan"}, gpu=1),
                    queue("team"), gang("good", 1, {"queue": "team"}, gpu=1))
        self.start()
        self.assert_refused(QUEUE, "orphan", "absent")
        self.assert_refused(QUEUE, "hen", ".")
        self.assert_refused(QUEUE, "egg", ".")
        self.until_bound("good")
        self.assertEqual(self.bound("bad"), {})
        self.create(queue("absent"))
        self.until_bound("bad")

    def test_a_bad_group_affects_only_itself(self):
        self.create(ib_nodes(a=1), gang("bad-level", 1, {"annotations": {REQUIRED_TOPOLOGY: "galaxy"}}, gpu=1),
                    gang("bad-queue", 1, {"queue": "absent"}, gpu=1), gang("good", 1, gpu=1))
        self.start(IB_LEVEL)
        self.assert_refused(GROUP, "bad-level", "galaxy")
        self.assert_refused(GROUP, "bad-queue", "absent")
        self.until_bound("good")
        self.assertEqual(self.bound("bad"), {})
        self.patch(GROUP, "bad-level", metadata={"annotations": {REQUIRED_TOPOLOGY: "ib"}})
        self.create(queue("absent"))
        self.until_bound("bad", 2)

    def test_a_bad_hypernode_affects_only_itself(self):
        self.create(ib_nodes(a=1, b=2), hypernode("a", 1, matching("^a-(")), hypernode("b", 1, matching("^b-")),
                    gang("train", 2, {"networkTopology": {"highestTierAllowed": 1}}, gpu=8))
        self.start()
        self.assert_refused(HYPERNODE, "a", ".")
        self.assertEqual(self.domains(self.until_bound("train", 2)), {"b"})
