"""A task that may still run keeps its devices."""

import time

from harness import ServeTest, Stream, gang, node

ENDINGS = {
    "cancel": lambda server: server.act("old", "cancel"),
    "delete": lambda server: server.ok("DELETE", "/v1/gangs/old"),
    "shrink": lambda server: server.act("old", "resize", role="worker", replicas=1),
    "batch": lambda server: server.batch(changes=[{"action": "remove-gang", "gang": "old"}]),
    "evict": lambda server: server.put("gangs", "next", gang(1, 4, priority=1)),
}


class Draining(ServeTest):
    def full(self, **keys):
        """A fresh server on which `old` has all eight GPUs."""
        self.data += "-"
        server = self.start()
        server.put("nodes", "n", node())
        self.placement = server.put("gangs", "old", gang(2, 4, **keys))["tasks"][0]["placement"]
        time.sleep(0.01)
        return server

    def end(self, server, how):
        ENDINGS[how](server)
        if how != "evict":
            server.put("gangs", "next", gang(1, 4))

    def test_devices_are_kept_until_the_release_and_across_a_restart(self):
        for how in ENDINGS:
            for keys in ({"grace": "60s"}, {}):
                with self.subTest(how, **keys):
                    server = self.full(**keys)
                    self.end(server, how)
                    for _ in range(2):
                        self.assertEqual((server.gang("next")["tasks"], server.get("/v1/nodes/n")["gangs"]["old"]), ([], 2))
                        if how in ("cancel", "shrink", "evict"):
                            self.assertEqual(len(server.gang("old")["draining"]), 1 if how == "shrink" else 2)
                        server.kill()
                        server = self.start()
                    server.act("old", "release")
                    self.assertEqual(server.gang("next")["running"], 1)
                    server.kill()
                    self.assertEqual(self.start().get("/v1/nodes/n")["allocated"], {"gpu": "8" if how == "shrink" else "4"})

    def test_the_end_of_the_grace_frees_all_but_what_was_evicted_with_a_stated_one(self):
        for how in ENDINGS:
            with self.subTest(how):
                server = self.full(grace=0.3)
                self.end(server, how)
                if how == "evict":
                    time.sleep(0.6)
                    self.assertEqual(server.gang("next")["running"], 0)
                    server.act("old", "cancel")
                self.until("the grace to end", lambda: server.gang("next")["running"])  # noqa: B023

    def test_a_restart_after_the_grace_costs_no_more_victims(self):
        server = self.start()
        server.batch(nodes=[node() | {"name": "n", "count": 2}], gangs=[gang(name="low", count=2, grace=0.1)])
        time.sleep(0.01)
        server.put("gangs", "high", gang(priority=1))
        time.sleep(0.2)
        server.kill()
        server = self.start()
        self.assertIn("draining", server.get("/v1/gangs/high/explanation")["no_eviction"])
        self.assertEqual(sum(row["running"] for row in server.all("gangs")), 1)

    def test_a_client_that_never_releases_waits_thirty_seconds(self):
        server = self.full()
        self.end(server, "evict")
        time.sleep(25)
        self.assertEqual(server.gang("next")["running"], 0)
        self.until("the grace to end", lambda: server.gang("next")["running"])

    def test_a_grace_of_zero_or_a_release_in_the_batch_frees_at_once(self):
        for how in ENDINGS:
            with self.subTest(how):
                self.end(server := self.full(grace=0), how)
                self.assertEqual(server.gang("next")["running"], 1)
        server = self.full()
        server.batch(changes=[{"action": action, "gang": "old"} for action in ("remove-gang", "release")])
        self.assertEqual(server.put("gangs", "next", gang())["running"], 1)

    def test_a_deleted_gangs_name_is_free_while_its_tasks_drain(self):
        server = self.full(grace="1h")
        server.ok("DELETE", "/v1/gangs/old")
        self.assert_problem(server.call("GET", "/v1/gangs/old"), 404)
        self.assertEqual(server.call("PUT", "/v1/gangs/old", gang(1, 3)).status, 201)
        for _ in range(2):
            server.put("nodes", "other", {"resources": {"cpu": 1}})
            server.kill()
            server = self.start()
            self.assertEqual(server.gang("old")["running"], 0)
        self.assertEqual(server.act("old", "release", task="worker-1", placement=self.placement + 1)["running"], 0)
        [task] = server.act("old", "release", task="worker-1", placement=self.placement)["tasks"]
        self.assertEqual(task["devices"], {"gpu": [4, 5, 6]})
        server.ok("DELETE", "/v1/gangs/old")
        self.assertEqual([server.call("POST", "/v1/gangs/old/release").status for _ in range(2)], [204, 404])
        self.assertEqual(server.get("/v1/nodes/n")["gangs"], {})

    def test_the_stream_says_when_to_stop_and_when_the_room_is_free(self):
        server = self.full()
        stream = Stream(server)
        self.addCleanup(stream.close)
        server.act("old", "cancel")
        server.act("old", "release")
        self.assertEqual([(of["type"], of.get("cause"), of.get("draining")) for of in stream.take(4)[1:]],
                         [("released", "cancelled", True), ("ended", "cancelled", None), ("drained", None, None)])
