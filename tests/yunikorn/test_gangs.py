"""Placeholders are placed all at once, in one domain if asked, and then replaced or timed out."""

import time

from harness import YunikornTest, config, leaf, resource


class GangTest(YunikornTest):
    def gang(self, name, count, **fields):
        """Add a gang with its placeholders, and return their keys."""
        keys = [f"{name}-hold{index}" for index in range(count)]
        self.submit(name, placeholderAsk=resource(count), **fields)
        self.hold(*keys)
        return keys


class Placement(GangTest):
    def test_placeholders_wait_for_each_other_and_are_replaced(self):
        self.start()
        self.add_node("n", 1)
        self.add_node("m", 1)
        self.submit("job", placeholderAsk=resource(2))
        self.hold("job-hold0")
        self.assert_placed("job", 0)
        self.hold("job-hold1")
        held = self.until_placed("job", 2)
        new = self.heard["Allocation.new"][-1]
        self.assertEqual((new.placeholder, new.taskGroupName, new.resourcePerAlloc), (True, "workers", resource(1)))
        self.until_states("job", "Accepted", "Running")

        self.ask("job-real0", "job-real1", taskGroupName="workers")
        self.until_released("PLACEHOLDER_REPLACED", *held)
        self.assert_placed("job-real", 0)
        self.confirm("job-hold0")
        self.assertEqual(list(self.assert_placed("job-real", 1).values()), [held["job-hold0"]])
        self.confirm(*held)  # The second confirmation of one is harmless.
        self.assertCountEqual(self.until_placed("job-real", 2).values(), ["n", "m"])
        self.assertFalse(self.heard["Allocation.new"][-1].placeholder)

    def test_two_gangs_that_each_need_the_cluster_never_hold_half_each(self):
        self.start()
        for index in range(4):
            self.add_node(f"n{index}", 1)
        self.submit("job1", into="root.a", placeholderAsk=resource(4))
        self.submit("job2", into="root.b", placeholderAsk=resource(4))
        for index in range(4):
            self.assert_placed("job", 0)
            self.hold(f"job1-{index}", f"job2-{index}")
        winner, = {key[:4] for key in self.assert_placed("job", 4)}
        self.send("Application", remove=[{"applicationID": winner}])
        self.until_placed("job", 8)

    def test_rejections(self):
        self.start(config(leaf("a", resources={"max": {"vcore": 2}}),
                          leaf("b", properties={"application.sort.policy": "fair"})))
        self.assertTrue(self.offer("big", "root.a", placeholderAsk=resource(3)))
        self.assertTrue(self.offer("fair", "root.b", placeholderAsk=resource(1)))


class Timeouts(GangTest):
    def expire(self, style, state):
        self.start()
        self.add_node("n", 1)
        self.began = time.monotonic()
        keys = self.gang("job", 2, gangSchedulingStyle=style, executionTimeoutMilliSeconds=300)
        self.until_released("TIMEOUT", *keys)
        self.assertGreaterEqual(time.monotonic() - self.began, 0.3)
        self.until_states("job", "Accepted", state)
        self.assertEqual(self.placed("job"), {})
        return keys

    def test_a_hard_gang_fails_and_its_id_is_free_again(self):
        self.confirm(*self.expire("Hard", "Failing"))
        self.until_states("job", "Accepted", "Failing", "Failed")
        self.submit("job")

    def test_a_hard_gang_fails_later_without_confirmation(self):
        self.expire("Hard", "Failing")
        self.until_states("job", "Accepted", "Failing", "Failed")
        self.assertGreaterEqual(time.monotonic() - self.began, 5)

    def test_a_soft_gang_carries_on_as_an_ordinary_application(self):
        self.confirm(*self.expire("Soft", "Resuming"))
        self.until_states("job", "Accepted", "Resuming", "Accepted")
        self.ask("job-0", "job-1", taskGroupName="workers")
        self.assert_placed("job", 1)

    def outwait(self, queues, cores, running):
        """A gang of two is still there long after its timeout, and is placed once `first` has gone."""
        self.start(queues)
        self.add_node("n", cores)
        self.submit("first", running)
        self.until_placed("first", running)
        self.gang("job", 2, gangSchedulingStyle="Hard", executionTimeoutMilliSeconds=500)
        time.sleep(2)
        self.assertEqual((self.states("job"), self.released()), (["Accepted"], {}))
        self.send("Application", remove=[{"applicationID": "first"}])
        self.until_placed("job", 2)

    def test_a_gang_that_waits_for_its_queues_quota_does_not_time_out(self):
        self.outwait(config(leaf("a", resources={"max": {"vcore": 2}})), cores=8, running=1)

    def test_nor_does_one_that_waits_for_its_users(self):
        self.outwait(config(leaf("a", limits=[{"users": ["*"], "maxresources": {"vcore": 2}}])), cores=8, running=2)

    def test_nor_one_that_waits_on_a_full_cluster(self):
        self.outwait(config(leaf("a")), cores=2, running=2)

    def test_nor_one_whose_room_is_reserved_for_another(self):
        self.start(config(leaf("a")), "--config", self.file("posse.toml", "reserve_after = 0"))
        self.add_node("n", 3)
        self.submit("first", 1)
        self.until_placed("first")
        self.submit("large")
        self.ask("large-0", size=3)
        self.settle()
        self.gang("job", 2, gangSchedulingStyle="Hard", executionTimeoutMilliSeconds=300)
        time.sleep(1.5)
        self.assertEqual((self.states("job"), self.placed("job")), (["Accepted"], {}))

    def test_a_gang_keeps_its_place_among_the_applications_while_it_resumes(self):
        self.start(config(leaf("a", maxapplications=1)))
        self.add_node("n", 4)
        self.submit("job", placeholderAsk=resource(2), executionTimeoutMilliSeconds=100)
        self.ask("job-hold", placeholder=True, taskGroupName="workers", nodeID="n")
        self.until_states("job", "Accepted", "Resuming")
        self.submit("next", 1)
        self.assert_placed("next", 0)

    def test_the_timeout_starts_again_on_placement_and_ends_unused_placeholders(self):
        self.start()
        self.add_node("m", 1)
        keys = self.gang("job", 2, gangSchedulingStyle="Hard", executionTimeoutMilliSeconds=3000)
        time.sleep(0.5)  # What a timeout that did not start again would be short by.
        began = time.monotonic()
        self.add_node("n", 1)
        self.until_placed("job", 2)
        self.ask("job-real", taskGroupName="workers")
        used, = self.until("a replacement", self.released)
        self.confirm(used)
        unused, = set(keys) - {used}
        self.until_released("TIMEOUT", unused)
        self.assertGreaterEqual(time.monotonic() - began, 3)
        self.submit("next", 1)
        self.assert_placed("next", 0)
        self.confirm(unused)
        self.until_placed("next")
        self.assertEqual(self.states("job"), ["Accepted", "Running"])


class Topology(GangTest):
    def setUp(self):
        super().setUp()
        self.start(config(leaf("a")), "--config", self.file("posse.toml", '[topology]\nlevels = ["ib"]\n'))
        for name in ("x0", "y0", "z0", "x1", "y1", "z1", "y2"):
            self.add_node(name, 1, ib=name[0])

    def test_required(self):
        self.gang("job", 3, tags={"posse.dev/required-topology": "ib"})
        self.assertCountEqual(self.until_placed("job", 3).values(), ["y0", "y1", "y2"])
        self.gang("next", 3, tags={"posse.dev/required-topology": "ib"})
        self.assert_placed("next", 0)
        self.add_node("z2", 1, ib="z")
        self.assertCountEqual(self.until_placed("next", 3).values(), ["z0", "z1", "z2"])

    def test_preferred(self):
        self.gang("job", 3, tags={"posse.dev/preferred-topology": "ib"})
        self.assertCountEqual(self.until_placed("job", 3).values(), ["y0", "y1", "y2"])
        self.gang("next", 3, tags={"posse.dev/preferred-topology": "ib"})
        self.until_placed("next", 3)

    def test_an_unknown_level_rejects_the_application(self):
        for tag in ("posse.dev/required-topology", "posse.dev/preferred-topology"):
            self.assertIn("rack", self.offer("job", placeholderAsk=resource(1), tags={tag: "rack"}) or "")
