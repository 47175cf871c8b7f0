"""A queue below its guarantee takes from others, where the policies let it."""

import time

from harness import YunikornTest, config, leaf, resource

MAY_PREEMPT = {"allowPreemptOther": True}


def owed(name, **guaranteed):
    return leaf(name, resources={"guaranteed": guaranteed}, properties={"preemption.delay": "100ms"})


class Preemption(YunikornTest):
    def setUp(self):
        super().setUp()
        self.start(config(
            owed("a", vcore=2), owed("control", gpu=1), owed("entitled", vcore=2), leaf("b"),
            leaf("safe", properties={"preemption.policy": "disabled"}),
            leaf("fenced", properties={"preemption.policy": "fence"}, queues=[owed("a", vcore=2), leaf("b")])))
        self.add_node("n", 2)

    def contend(self, victim, taker, policy=MAY_PREEMPT):
        self.submit("victim", 2, victim)
        self.until_placed("victim", 2)
        self.submit("taker", into=taker)
        self.began = time.monotonic()
        self.ask("taker-0", size=2, preemptionPolicy=policy)

    def assert_spared(self):
        """A later ask, for another resource, does preempt. So the taker's delay has passed too."""
        self.add_node("g", {"gpu": 1})
        self.submit("borrower", into="root.b")
        self.ask("borrower-0", size={"gpu": 1})
        self.until_placed("borrower")
        self.submit("owner", into="root.control")
        self.ask("owner-0", size={"gpu": 1}, preemptionPolicy=MAY_PREEMPT)
        self.until_released("PREEMPTED_BY_SCHEDULER", "borrower-0")
        self.assert_placed("taker", 0)
        self.assertEqual(list(self.released()), ["borrower-0"])

    def test_the_taker_waits_for_every_confirmation(self):
        self.contend("root.b", "root.a")
        self.until_released("PREEMPTED_BY_SCHEDULER", "victim-0", "victim-1")
        self.assertGreaterEqual(time.monotonic() - self.began, 0.1)
        self.confirm("victim-0")
        self.assert_placed("taker", 0)
        self.confirm("victim-1")
        self.until_placed("taker")
        self.assertEqual([each.partitionName for each in self.heard["Allocation.released"]], ["[rm]default"] * 2)

    def test_a_gang_is_preempted_whole(self):
        self.submit("gang", into="root.b", placeholderAsk=resource(2))
        self.hold("gang-hold0", "gang-hold1")
        held = self.until_placed("gang", 2)
        self.ask("gang-real0", "gang-real1", taskGroupName="workers")
        self.until_released("PLACEHOLDER_REPLACED", *held)
        self.confirm(*held)
        members = self.until_placed("gang-real", 2)
        self.submit("taker")
        self.ask("taker-0", preemptionPolicy=MAY_PREEMPT)
        self.until_released("PREEMPTED_BY_SCHEDULER", *members)
        self.confirm(*members)
        self.until_placed("taker")

    def test_an_ask_without_the_flag_waits(self):
        self.contend("root.b", "root.a", policy={})
        self.assert_spared()

    def test_a_queue_within_its_guarantee_is_spared(self):
        self.contend("root.entitled", "root.a")
        self.assert_spared()

    def test_a_queue_with_preemption_disabled_is_spared(self):
        self.contend("root.safe", "root.a")
        self.assert_spared()

    def test_a_fence_spares_what_is_outside(self):
        self.contend("root.b", "root.fenced.a")
        self.assert_spared()

    def test_a_fence_does_not_spare_what_is_inside(self):
        self.contend("root.fenced.b", "root.fenced.a")
        self.until_released("PREEMPTED_BY_SCHEDULER", "victim-0", "victim-1")
