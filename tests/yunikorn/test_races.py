"""Requests that come twice, late or at a bad moment."""

import json
import time

from harness import YunikornTest, config, leaf, resource

MAKES_QUEUES = [{"name": "provided", "create": True}]


class Races(YunikornTest):
    def time_out(self, nodes):
        self.start()
        self.add_node("n", nodes)
        self.submit("job", placeholderAsk=resource(3), executionTimeoutMilliSeconds=100)
        self.hold("job-a")
        self.ask("job-0", taskGroupName="workers")
        self.until_released("TIMEOUT", "job-a", "job-0")

    def test_an_ask_that_comes_again_before_its_confirmation_is_placed(self):
        self.time_out(2)
        self.ask("job-0")
        self.confirm("job-a")
        self.until_placed("job-0")

    def test_a_repeated_confirmation_frees_nothing(self):
        self.time_out(1)
        self.confirm("job-a", "job-0")
        self.ask("job-0")
        self.until_placed("job-0")
        self.confirm("job-0")
        self.submit("other", 1)
        self.assert_placed("other", 0)

    def test_no_choice_is_announced_after_the_recovery_that_filled_its_node(self):
        self.start()
        self.add_node("n", 1)
        self.submit("job")
        for turn in range(60):
            chosen, recovered = f"job-c{turn}", f"job-r{turn}."
            self.ask(chosen)
            time.sleep(turn % 20 / 10_000)
            self.ask(recovered, nodeID="n")
            self.until_placed(recovered)
            self.settle()
            keys = [new.allocationKey for new in self.heard["Allocation.new"]]
            self.assertNotIn(chosen, keys[keys.index(recovered):])
            self.release(chosen, recovered)

    def test_an_application_whose_last_asks_time_out_gives_up_its_place(self):
        self.start(config(leaf("a", maxapplications=1)))
        self.add_node("n", 2)
        self.submit("job", 1, placeholderAsk=resource(3), executionTimeoutMilliSeconds=400)
        self.until_placed("job")
        self.hold("job-a", "job-b", "job-c")
        self.release("job-0")
        self.until_released("TIMEOUT", "job-a", "job-b", "job-c")
        self.confirm("job-a", "job-b", "job-c")
        self.submit("next", 1)
        self.until_placed("next")

    def test_applications_that_never_fit_keep_no_other_from_a_place(self):
        self.start(config(leaf("a", maxapplications=100)))
        self.add_node("n", 4)
        for number in range(70):
            self.submit(f"large{number}")
            self.ask(f"large{number}-0", size=9)
        self.submit("small", 1)
        self.until_placed("small")

    def test_nothing_goes_under_the_recovery_queue(self):
        root = {"name": "root", "submitacl": "*"}
        self.start(json.dumps({"partitions": [{"queues": [root], "placementrules": MAKES_QUEUES}]}))
        self.add_node("n", 4)
        self.assertIn("forced", self.offer("intruder", "root.@recovery@.x"))
        self.submit("job", 1, into="", tags={"application.create.force": "true"})
        self.until_placed("job")

    def test_a_waiting_ask_does_not_lower_the_priority_of_a_running_one(self):
        owed = leaf("a", resources={"guaranteed": {"vcore": 2}}, properties={"preemption.delay": "1ms"})
        self.start(config(owed, leaf("b")), "--config", self.file("posse.toml", 'topology.levels = ["ib"]'))
        self.add_node("n", 2, ib="x")
        self.submit("victim", into="root.b", tags={"posse.dev/preferred-topology": "ib"})
        self.ask("victim-0", size=2, priority=100)
        self.until_placed("victim")
        self.ask("victim-1", priority=0)
        self.submit("taker")
        self.ask("taker-0", size=2, priority=10, preemptionPolicy={"allowPreemptOther": True})
        time.sleep(0.3)
        self.assertEqual(self.released(), {})
        self.ask("taker-1", size=2, priority=100, preemptionPolicy={"allowPreemptOther": True})
        self.until_released("PREEMPTED_BY_SCHEDULER", "victim-0")
