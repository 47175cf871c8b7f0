"""Nodes, applications and ordinary allocations, from creation to release."""

import time

from harness import YunikornTest, resource


class Nodes(YunikornTest):
    def setUp(self):
        super().setUp()
        self.start()

    def test_rejections(self):
        self.add_node("n", 1)
        self.assertTrue(self.verdict("Node", "n", lambda: self.node("n", "CREATE", 1)))
        self.assertTrue(self.verdict("Node", "n", lambda: self.node("n", 99)))
        self.assertTrue(self.verdict("Node", "m", lambda: self.node("m", "CREATE", 1, **{"si/node-partition": "no"})))
        self.submit("job", 2)
        self.assert_placed("job", 1)

    def test_update_grows_a_node_and_shrinking_evicts_nothing(self):
        self.add_node("n", 1)
        self.submit("job", 3)
        self.assert_placed("job", 1)
        self.node("n", "UPDATE", 3)
        self.until_placed("job", 3)
        self.node("n", "UPDATE", 1)
        self.settle()
        self.assertEqual(self.released(), {})
        self.release("job-0")
        self.ask("job-3")
        self.assert_placed("job-3", 0)

    def test_a_drained_node_takes_only_asks_that_require_it(self):
        self.add_node("n", 4, "CREATE_DRAIN")
        self.submit("job", 1)
        self.assert_placed("job", 0)
        self.node("n", "DRAIN_TO_SCHEDULABLE")
        self.until_placed("job-0")
        self.node("n", "DRAIN_NODE")
        self.settle()
        self.ask("job-1")
        self.ask("job-2", allocationTags={"yunikorn.apache.org/requiredNode": "n"})
        self.assertEqual(self.assert_placed("job", 2), {"job-0": "n", "job-2": "n"})
        self.assertEqual(self.released(), {})

    def test_decommission_releases_and_does_not_queue_again(self):
        self.add_node("n", 1)
        self.submit("job", 1)
        self.until_placed("job")
        self.node("n", "DECOMISSION")
        self.until_released("STOPPED_BY_RM", "job-0")
        self.assertEqual(self.heard["Allocation.released"][0].partitionName, "[rm]default")
        self.add_node("m", 1)
        self.assertEqual(self.assert_placed("job", 1), {"job-0": "n"})


class Applications(YunikornTest):
    def setUp(self):
        super().setUp()
        self.start()
        self.add_node("n", 3)

    def test_states(self):
        before = time.time_ns()
        self.submit("job")
        self.settle()
        self.assertEqual(self.states("job"), [])
        self.ask("job-0")
        self.until_placed("job-0")
        self.release("job-0")
        self.until_released("STOPPED_BY_RM", "job-0")
        self.ask("job-1")
        self.until_states("job", "Accepted", "Running", "Completing", "Running")
        self.assertGreaterEqual(self.heard["Application.updated"][-1].stateTransitionTimestamp, before)

    def test_rejected_applications(self):
        self.submit("job")
        self.assertTrue(self.offer("job"))
        for fields in ({"into": "root.no"}, {"into": "root"}, {"partitionName": "no"}, {"user": ""}, {"user": "a b"}):
            self.assertTrue(self.offer("bad", **fields), fields)

    def test_rejected_allocations(self):
        self.submit("job")
        self.ask("job-huge", size=100)  # It waits.
        for key, fields in {"unknown-0": {}, "job-zero": {"size": 0}, "job-negative": {"size": -1},
                            "job-node": {"nodeID": "no"}, "job-partition": {"partitionName": "no"},
                            "job-foreign": {"allocationTags": {"foreign": "default"}}}.items():
            self.ask(key, **fields)
            self.until_rejected(key)
        self.assert_placed("job", 0)
        self.assertEqual(len(self.heard["Allocation.rejectedAllocations"]), 6)

    def test_removal_frees_allocations_and_drops_asks(self):
        self.submit("job", 4)
        keys = self.assert_placed("job", 3)
        self.send("Application", remove=[{"applicationID": "job"}])
        self.until_released("STOPPED_BY_RM", *keys)
        self.submit("next", 3)
        self.until_placed("next", 3)
        self.assert_placed("job", 3)

    def test_a_cancelled_ask_gets_no_echo_and_an_empty_key_releases_all(self):
        self.submit("job", 2)
        self.until_placed("job", 2)
        self.ask("job-big", size=2)
        self.release("job-big", "job-unknown")
        self.release("", applicationID="job")
        self.assert_placed("job", 2)
        self.assertEqual(self.released(), {"job-0": "STOPPED_BY_RM", "job-1": "STOPPED_BY_RM"})

    def test_an_unknown_termination_type_releases_nothing(self):
        self.submit("job", 3)
        self.until_placed("job", 3)
        self.release("job-0", why=99)
        self.until_rejected("job-0")
        self.ask("job-3")
        self.assert_placed("job", 3)
        self.assertEqual(self.released(), {})

    def test_resizing_a_pending_and_a_placed_ask(self):
        self.submit("job")
        self.ask("job-0", size=4)
        self.assert_placed("job", 0)
        self.ask("job-0", size=3)
        self.until_placed("job-0")
        new = self.heard["Allocation.new"][-1]
        self.assertEqual((new.applicationID, new.nodeID, new.resourcePerAlloc), ("job", "n", resource(3)))
        self.ask("job-1")
        self.assert_placed("job-1", 0)
        self.ask("job-0", size=2)
        self.until_placed("job-1")

    def test_naming_a_node_binds_a_pending_ask(self):
        self.submit("job")
        self.ask("job-0", size=4)
        self.ask("job-0", size=4, nodeID="n")
        self.assertEqual(self.until_placed("job"), {"job-0": "n"})

    def test_a_foreign_allocation_takes_room(self):
        foreign = {"applicationID": "", "nodeID": "n", "allocationTags": {"foreign": "default"}}
        self.ask("daemon", size=2, **foreign)
        self.submit("job", 3)
        self.assert_placed("job", 1)
        self.ask("daemon", size=1, **foreign)
        self.assert_placed("job", 2)
        self.release("daemon", applicationID="")
        self.until_placed("job", 3)
        self.assertEqual((self.placed("daemon"), self.released()), ({}, {}))
