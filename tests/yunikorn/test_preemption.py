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


class Victims(YunikornTest):
    def fill(self, *asks, into="root.b"):
        """A node with an allocation for each of these sets of fields. The later have less work to lose."""
        self.add_node("n", len(asks))
        self.submit("victim", into=into)
        for index, fields in enumerate(asks):
            self.ask(f"victim-{index}", **fields)
            self.until_placed(f"victim-{index}")

    def assert_preempted(self, *keys):
        self.until_released("PREEMPTED_BY_SCHEDULER", *keys)
        self.confirm(*keys)
        time.sleep(0.3)  # Past every `preemption.delay`.
        self.settle()
        self.assertCountEqual(self.released(), keys)


class Guarantees(Victims):
    def take(self, into):
        self.fill(*[{}] * 8)
        self.submit("taker", into=into)
        self.ask(*(f"taker-{index}" for index in range(4)), preemptionPolicy=MAY_PREEMPT)
        self.until("a victim", self.released)
        self.assert_preempted(next(iter(self.released())))
        self.assert_placed("taker", 1)

    def test_a_queue_takes_no_more_than_its_guarantee(self):
        self.start(config(owed("a", vcore=1), leaf("b")))
        self.take("root.a")

    def test_nor_does_it_where_its_parent_has_more(self):
        self.start(config(leaf("team", resources={"guaranteed": {"vcore": 4}}, queues=[owed("a", vcore=1)]), leaf("b")))
        self.take("root.team.a")

    def test_a_queue_above_its_guarantee_gives_way_though_it_is_within_its_share(self):
        self.start(config(owed("a", vcore=2), leaf("b")))
        self.fill({}, {})
        for name in ("small0", "small1"):
            self.add_node(name, 1)
        self.submit("taker")
        self.ask("taker-0", size=2, preemptionPolicy=MAY_PREEMPT)
        self.assert_preempted("victim-0", "victim-1")
        self.until_placed("taker")

    def test_originators_and_asks_that_opt_out_go_last(self):
        self.start(config(owed("a", vcore=4), leaf("b")))
        willing = {"preemptionPolicy": {"allowPreemptSelf": True}}
        self.fill(willing, {**willing, "originator": True}, {}, {"originator": True})
        self.submit("taker")
        for index in range(4):
            self.ask(f"taker-{index}", preemptionPolicy=MAY_PREEMPT)
            self.until("the next victim", lambda count=index + 1: len(self.released()) == count)
            self.assertEqual(list(self.released())[index], f"victim-{index}")
            self.confirm(f"victim-{index}")
            self.until_placed("taker", index + 1)


class RequiredNode(Victims):
    def require(self, into="root.a", **fields):
        self.submit("daemon", into=into)
        self.ask("daemon-0", allocationTags={"yunikorn.apache.org/requiredNode": "n"}, **fields)

    def test_it_needs_no_flag_delay_or_guarantee_and_no_queue_is_spared(self):
        safe = leaf("b", resources={"guaranteed": {"vcore": 2}}, properties={"preemption.policy": "disabled"})
        self.start(config(leaf("a"), safe, preemption={"enabled": False}))
        self.fill({}, {"originator": True})
        self.add_node("idle", 4)
        self.require()
        self.assert_preempted("victim-0")
        self.assertEqual(self.placed("daemon"), {"daemon-0": "n"})

    def test_it_spares_higher_priorities_and_other_required_asks(self):
        self.start()
        self.fill({"priority": 1}, {"priority": 2}, {"allocationTags": {"yunikorn.apache.org/requiredNode": "n"}})
        self.require("root.b", priority=1)
        self.assert_preempted("victim-0")
        self.ask("daemon-1", allocationTags={"yunikorn.apache.org/requiredNode": "n"}, priority=1)
        self.assert_preempted("victim-0")
        self.assert_placed("daemon", 1)

    def test_it_does_not_preempt_for_quota(self):
        self.start(config(leaf("a", resources={"max": {"vcore": 2}})))
        self.fill({}, {}, into="root.a")
        self.require()
        self.assert_placed("daemon", 0)
        self.assertEqual(self.released(), {})
