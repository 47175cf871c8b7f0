"""What queues.yaml says about who goes where, and how much they get."""

import json
import time

from harness import YunikornTest, config, leaf, partition


class Queues(YunikornTest):
    def start_with(self, *queues, **fields):
        self.start(config(*queues, **fields))
        self.add_node("n", 16)

    def test_max_caps_a_subtree_and_a_guarantee_is_lent(self):
        self.start_with(leaf("team", resources={"max": {"vcore": "3000m"}}, queues=[leaf("a"), leaf("b")]),
                        leaf("idle", resources={"guaranteed": {"vcore": 16}}))
        self.submit("job1", 2, "root.team.a")
        self.submit("job2", 2, "root.team.b")
        self.assert_placed("job", 3)

    def test_maxapplications(self):
        self.start_with(leaf("a", maxapplications=1))
        self.submit("first", 1)
        self.until_placed("first")
        self.submit("second", 1)
        self.assert_placed("second", 0)
        self.assertEqual(self.states("second"), ["Accepted"])
        self.send("Application", remove=[{"applicationID": "first"}])
        self.until_placed("second")

    def test_limits(self):
        self.start_with(leaf("a", limits=[{"limit": "ann", "users": ["ann"], "maxresources": {"vcore": 2}},
                                          {"limit": "bob", "users": ["bob"], "maxapplications": 1},
                                          {"limit": "lab", "groups": ["lab"], "maxresources": {"vcore": 3}}]))
        self.submit("ann", 4)
        for name in ("bob1", "bob2"):
            self.submit(name, 1, user="bob")
        for name in ("lab1", "lab2"):
            self.submit(name, 2, user=name, groups=("lab",))
        for prefix, count in (("ann", 2), ("bob", 1), ("lab", 3)):
            self.assert_placed(prefix, count)

    def test_acls(self):
        self.start_with({"name": "team", "adminacl": "boss", "queues": [leaf("a", submitacl="ann lab")]})
        self.submit("user", into="root.team.a")
        self.submit("group", into="root.team.a", user="bob", groups=("lab",))
        self.submit("admin", into="root.team.a", user="boss")
        self.assertTrue(self.offer("outsider", "root.team.a", user="bob"))

    def test_placement_rules_and_child_templates(self):
        def capped(cores):
            return {"resources": {"max": {"vcore": cores}}}

        self.start_with(
            leaf("users", parent=True, childtemplate=capped(1)), leaf("web", **capped(2)), leaf("rest", **capped(3)),
            placementrules=[{"name": "provided"}, {"name": "tag", "value": "namespace"},
                            {"name": "user", "create": True, "filter": {"type": "allow", "groups": ["lab"]},
                             "parent": {"name": "fixed", "value": "users"}},
                            {"name": "fixed", "value": "root.rest"}])
        self.submit("ann", 4, "", groups=("lab",))
        self.submit("bob", 4, "", user="bob", groups=("lab",))
        self.submit("tagged", 4, "", tags={"namespace": "web"})
        self.submit("other", 4, "")
        for prefix, count in (("ann", 1), ("bob", 1), ("tagged", 2), ("other", 3)):  # The cap tells the queue.
            self.assert_placed(prefix, count)

    def test_stateaware_starts_one_application_at_a_time(self):
        self.start_with(leaf("a", properties={"application.sort.policy": "stateaware"}))
        self.submit("first", 1)
        self.until_placed("first")
        self.submit("second", 1)
        self.assert_placed("second", 0)
        self.ask("first-1")
        self.until_placed("second")

    def test_partitions_are_separate(self):
        self.start(json.dumps({"partitions": [partition(leaf("a")), partition(leaf("b"), name="gpu")]}))
        self.add_node("n", 1)
        self.add_node("g", 1, **{"si/node-partition": "gpu"})
        self.assertTrue(self.offer("lost", "root.a", partitionName="gpu"))
        self.submit("near", 2)
        self.assertEqual(list(self.assert_placed("near", 1).values()), ["n"])
        self.submit("far", into="root.b", partitionName="gpu")
        self.ask("far-0", partitionName="gpu")
        self.assertEqual(self.until_placed("far"), {"far-0": "g"})
        self.release("far-0", partitionName="gpu")
        self.until_released("STOPPED_BY_RM", "far-0")
        self.assertEqual(self.heard["Allocation.released"][0].partitionName, "[rm]gpu")


class Priorities(YunikornTest):
    def order(self, *queues, into=("root.a", "root.b")):
        """The order in which asks get room that comes all at once."""
        self.start(config(*queues))
        self.submit("x", into=into[0])
        self.submit("y", into=into[1])
        for key, priority in (("x-5", 5), ("x-4", 4), ("y-9", 9), ("y-8", 8), ("y-1", 1)):
            self.ask(key, priority=priority)
        self.until_states("y", "Accepted")
        self.settle()
        for count in (3, 2):
            before = set(self.placed(""))
            self.add_node(f"n{count}", count)
            self.until_placed("", len(before) + count)
            yield set(self.placed("")) - before

    def test_a_queue_has_the_priority_of_its_highest_waiting_ask(self):
        self.assertEqual(list(self.order(leaf("a"), leaf("b"))), [{"y-9", "y-8", "x-5"}, {"x-4", "y-1"}])

    def test_offsets_add_to_it_on_the_way_up(self):
        team = leaf("team", properties={"priority.offset": "-3"},
                    queues=[leaf("b", properties={"priority.offset": "-3"})])
        self.assertEqual(next(self.order(leaf("a"), team, into=("root.a", "root.team.b"))), {"x-5", "x-4", "y-9"})

    def test_a_fence_shows_only_its_offset(self):
        fenced = leaf("b", properties={"priority.policy": "fence", "priority.offset": "3"})
        self.assertEqual(next(self.order(leaf("a"), fenced)), {"x-5", "x-4", "y-9"})


class Overbooking(YunikornTest):
    def test_a_node_that_has_lost_a_busy_gpu_takes_what_needs_none_and_no_gpu_too_many(self):
        self.start()
        self.add_node("n", {"vcore": 4000, "gpu": 3})
        self.submit("job")
        for index in range(3):
            self.ask(f"job-gpu{index}", size={"gpu": 1})
            self.until_placed("job-gpu", index + 1)
        self.node("n", "UPDATE", {"vcore": 4000, "gpu": 2})
        self.settle()
        self.ask("job-gpu3", size={"gpu": 1})
        self.ask("job-cpu0")
        self.until_placed("job-cpu")
        self.release("job-gpu0")
        self.ask("job-cpu1")
        self.until_placed("job-cpu", 2)
        self.assert_placed("job-gpu", 3)
        self.release("job-gpu1")
        self.until_placed("job-gpu", 4)


class Reservations(YunikornTest):
    def test_small_asks_do_not_starve_a_large_one(self):
        self.start()
        self.add_node("n", 2)
        self.submit("old", 2)
        self.until_placed("old", 2)
        self.submit("large")
        self.ask("large-0", size=2)
        time.sleep(2.5)
        self.submit("small", 2)
        self.release("old-0")
        self.until_released("STOPPED_BY_RM", "old-0")
        self.assert_placed("small", 0)
        self.release("old-1")
        self.until_placed("large")
