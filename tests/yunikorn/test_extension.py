"""posse's own service: predicates, events, container states and new queues for a remote resource manager."""

import time

from harness import RM, TIMEOUT, YunikornTest, config, extension, leaf, resource, si

QUEUES = config(leaf("a", resources={"guaranteed": {"vcore": 3}}, properties={"preemption.delay": "100ms"}), leaf("b"))


class ExtensionTest(YunikornTest):
    def listen(self, **answers):
        """Open Callbacks. A function here, named for a kind of call, answers those about `job`; None holds one back."""
        self.calls = []

        def hear(call):
            kind = call.WhichOneof("subject")
            subject = getattr(call, kind)
            self.calls.append((kind, subject, call.id))
            if not call.id:
                return
            deadline = time.monotonic() + TIMEOUT
            while len(self.heard["Allocation.new"]) < call.after_allocations:
                self.assertLess(time.monotonic(), deadline)
                time.sleep(0.001)
            if kind in answers and subject.allocationKey.startswith("job"):
                result = answers[kind](subject)
            elif kind == "preemption":
                result = {kind: {"success": True, "index": subject.startIndex}}
            else:
                result = {kind: {"success" if kind == "pre_filter" else "allowed": True}}
            if result:
                self.callbacks.send(extension.Answer(id=call.id, **result))

        self.callbacks = self.stream(self.extension.Callbacks, hear)

    def called(self, kind, key=""):
        return [subject for each, subject, _ in self.calls
                if each == kind and (not key or subject.allocationKey == key)]


class Predicates(ExtensionTest):
    def setUp(self):
        super().setUp()
        self.start(QUEUES, extraConfig={"posse.predicates": "true"})
        for name in ("n0", "n1", "n2"):
            self.add_node(name, 1)

    def test_the_pre_filter_narrows_the_nodes(self):
        feasible = {"job-failed": None, "job-unknown": ["no"], "job-some": ["n2", "no"], "job-empty": []}

        def pre_filter(call):
            nodes = feasible[call.allocationKey]
            return {"pre_filter": {"success": nodes is not None, "FeasibleNodes": {name: {} for name in nodes or []}}}

        self.listen(pre_filter=pre_filter)
        self.submit("job")
        self.ask("job-failed", "job-unknown", "job-some")
        self.assertEqual(self.assert_placed("job", 1), {"job-some": "n2"})
        self.ask("job-empty")
        node = self.assert_placed("job", 2)["job-empty"]
        self.assertEqual([each.allocate for each in self.called("pre_filter", "job-empty")], [True])
        self.assertEqual([(each.nodeID, each.allocate) for each in self.called("predicates", "job-empty")],
                         [(node, True)])

    def test_a_refused_node_is_passed_over(self):
        self.listen(predicates=lambda call: {"predicates": {"allowed": call.nodeID == "n1", "reason": "tainted"}})
        self.submit("job", 1)
        self.assertEqual(self.until_placed("job"), {"job-0": "n1"})

    def test_an_error_is_tried_again(self):
        results = iter([{"error": "crashed"}])
        self.listen(pre_filter=lambda _: next(results, {"pre_filter": {"success": True}}))
        self.submit("job", 1)
        self.until_placed("job")
        self.assertGreaterEqual(len(self.called("pre_filter", "job-0")), 2)

    def test_a_slow_answer_holds_up_only_its_ask(self):
        # The sentinel brings a node, so the question may be put once more.
        results = iter([None])
        self.listen(pre_filter=lambda _: next(results, {"pre_filter": {"success": True}}))
        self.submit("job", 1)
        self.until("a pre-filter call", lambda: self.called("pre_filter", "job-0"))
        self.assert_placed("job", 0)
        for kind, subject, number in self.calls:
            if kind == "pre_filter" and subject.allocationKey == "job-0":
                self.callbacks.send(extension.Answer(id=number, pre_filter={"success": True}))
        self.until_placed("job")

    def test_nothing_is_placed_while_the_stream_is_closed(self):
        self.submit("job", 1)
        self.until_states("job", "Accepted")
        self.submit("old")
        self.ask("old-0", nodeID="n0")  # Recovery asks no predicates, so it stands in for a sentinel.
        self.until_placed("old")
        self.assertEqual(self.placed("job"), {})
        self.listen()
        self.until_placed("job")

    def test_a_replacement_is_checked_without_allocate(self):
        self.listen()
        self.submit("job", placeholderAsk=resource(1))
        self.hold("job-hold")
        node = self.until_placed("job")["job-hold"]
        self.ask("job-real", taskGroupName="workers")
        self.until_released("PLACEHOLDER_REPLACED", "job-hold")
        self.assertEqual([(each.nodeID, each.allocate) for each in self.called("predicates", "job-real")],
                         [(node, False)])

    def test_a_preemption_is_checked_with_its_victims(self):
        self.listen(preemption=lambda call: {"preemption": {"success": call.nodeID == "n1", "index": call.startIndex}})
        self.submit("victim", 3, "root.b")
        victim, = (key for key, node in self.until_placed("victim", 3).items() if node == "n1")
        self.submit("job")
        self.ask("job-0", preemptionPolicy={"allowPreemptOther": True})
        self.until_released("PREEMPTED_BY_SCHEDULER", victim)
        self.assertIn(("n1", [victim]),
                      [(each.nodeID, list(each.preemptAllocationKeys)) for each in self.called("preemption", "job-0")])
        self.confirm(victim)
        self.assertEqual(self.until_placed("job"), {"job-0": "n1"})
        self.assertEqual(list(self.released()), [victim])


class HostPorts(ExtensionTest):
    """Each `job-port` ask needs a port that a node has once. Packing would put them all on one node."""

    def setUp(self):
        super().setUp()
        self.start(config(leaf("a"), leaf("b"), nodesortpolicy={"type": "binpacking"}),
                   extraConfig={"posse.predicates": "true"})
        for name in ("n0", "n1", "n2"):
            self.add_node(name, 8)

        def is_port_free(call):
            is_taken = call.allocationKey.startswith("job-port") and call.nodeID in self.placed("job-port").values()
            return {"predicates": {"allowed": not is_taken, "reason": "port in use"}}

        self.listen(predicates=is_port_free)
        self.keys = [f"job-port{index}" for index in range(3)]

    def assert_apart(self):
        self.assertCountEqual(self.assert_placed("job-port", 3).values(), ["n0", "n1", "n2"])

    def test_asks_that_come_together_are_judged_with_each_other(self):
        self.submit("job")
        self.ask(*self.keys, "job-port3", "job-port4")
        self.assert_apart()

    def test_also_where_only_the_pre_filter_knows(self):
        def free_nodes(_):
            free = {"n0", "n1", "n2"} - set(self.placed("job-port").values())
            return {"pre_filter": {"success": bool(free), "FeasibleNodes": {name: {} for name in free}}}

        self.callbacks.cancel()
        self.listen(pre_filter=free_nodes)
        self.submit("job")
        self.ask(*self.keys, "job-port3")
        self.assert_apart()

    def test_so_are_the_placeholders_of_a_gang(self):
        self.submit("job", placeholderAsk=resource(3))
        self.hold(*self.keys)
        self.assert_apart()
        self.assertEqual(self.states("job"), ["Accepted", "Running"])

    def test_and_the_asks_that_replace_placeholders(self):
        self.submit("job", placeholderAsk=resource(3))
        self.hold("job-hold0", "job-hold1", "job-hold2")
        held = self.until_placed("job", 3)
        self.ask(*self.keys, taskGroupName="workers")
        self.until_released("PLACEHOLDER_REPLACED", *held)
        self.confirm(*held)
        self.assert_apart()


class WithoutPredicates(ExtensionTest):
    def test_events_and_container_states(self):
        def events():
            return {(each.type, each.objectID) for batch in self.called("events") for each in batch.records}

        self.start()
        self.listen()
        self.add_node("n", 1)
        self.submit("job", 1)
        self.ask("job-big", size=2)
        self.until("a container state", lambda: self.called("container_state"))
        self.ask("job-later", size=2)  # Its state shows that posse has looked at the first again.
        self.until("a second container state", lambda: self.called("container_state", "job-later"))
        self.assertEqual([(each.applicationID, each.allocationKey, each.state == each.FAILED)
                          for each in self.called("container_state")],
                         [("job", "job-big", True), ("job", "job-later", True)])
        self.until("events", lambda: events() >= {(si.EventRecord.NODE, "n"), (si.EventRecord.APP, "job")})
        self.assertEqual({(kind, number) for kind, _, number in self.calls}, {("events", 0), ("container_state", 0)})

    def test_update_configuration(self):
        def update(queues, rm=RM):
            self.extension.UpdateConfiguration(si.UpdateConfigurationRequest(rmID=rm, config=queues), timeout=TIMEOUT)

        self.start(config(leaf("a", resources={"max": {"vcore": 1}}), leaf("b")))
        self.add_node("n", 4)
        self.submit("job", 3)
        self.refused("INVALID_ARGUMENT", lambda: update(config(leaf("a", maxapps=1))))
        self.refused("FAILED_PRECONDITION", lambda: update(config(leaf("a")), rm="other"))
        self.assert_placed("job", 1)
        update(config(leaf("a", resources={"max": {"vcore": 2}}), leaf("c")))
        self.assert_placed("job", 2)
        self.assertIsNone(self.offer("added", "root.c"))
        self.assertTrue(self.offer("dropped", "root.b"))
