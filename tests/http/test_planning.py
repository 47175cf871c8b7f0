"""Forecasts, what-ifs and maintenance windows, through the routes and the commands."""

import json
import time

from harness import ServeTest, gang, node

HOUR = 3600


class Planning(ServeTest):
    def line(self, **options):
        """Two nodes are taken for an hour, and two gangs that each need both wait."""
        server = self.start("queues.team = {}", **options)
        gangs = [gang(2, name=name, estimate="1h") for name in ("runs", "first", "second")]
        server.batch(nodes=[node(rack="r1") | {"name": "n", "count": 2}], gangs=gangs)
        self.began = self.until("a start", lambda: server.gang("runs")["started"])
        return server

    def hours(self, moment):
        return None if moment is None else round((moment - self.began) / HOUR, 1)

    def test_each_gang_in_line_has_its_own_start(self):
        server = self.line()
        starts = [(of["gang"], self.hours(of["expected_start"])) for of in server.get("/v1/forecast")["gangs"]]
        self.assertEqual(starts, [("first", 1), ("second", 2)])
        listed = {of["name"]: of for of in server.all("gangs")}
        for second in (server.gang("second"), listed["second"], server.get("/v1/gangs/second/explanation")):
            self.assertEqual((self.hours(second["expected_start"]), second["ahead_without_estimates"]), (2, 0))
            self.assertEqual(self.hours(second["forecast_at"]), 0)
        self.assertIsNone(listed["runs"]["expected_start"])
        self.assertRegex(self.posse("forecast", "--server", server.url).stdout, r"second +default +in (2h|1h59m)")

        server.act("first", "edit", estimate=0)
        said = self.posse("explain", "second", "--server", server.url).stdout
        self.assertIn("By the estimates, it does not start. 1 gang ahead of it has no estimate", said)

    def test_a_what_if_says_whose_start_moves_and_changes_nothing(self):
        server = self.line()
        answer = server.ok("POST", "/v1/what-if", {"nodes_like": [{"node": "n-0", "count": 2}]})
        moves = sorted((of["gang"], self.hours(of["before"]), self.hours(of["after"])) for of in answer["moved"])
        self.assertEqual(moves, [("first", 1, 0), ("second", 2, 1)])
        self.assertEqual([(of["queue"], of["earlier"], of["later"]) for of in answer["queues"]], [("default", 2, 0)])

        urgent = self.file("urgent.json", json.dumps(gang(2, name="urgent", priority=9, estimate="1h")))
        answer = json.loads(self.posse("what-if", "--submit", urgent, "--server", server.url, "--output", "json").stdout)
        self.assertEqual([(of["gang"], of["for"]) for of in answer["evicted"]], [("runs", "urgent")])

        said = self.posse("what-if", "--maintain", "*", "--from", "30m", "--to", "2h", "--server", server.url).stdout
        self.assertRegex(said, r"STILL RUNS THEN\n\* +2 .* runs\n")
        typo = self.posse("what-if", "--set-queue", "team", "guarantee.gpus = 8", "--server", server.url)
        self.assertIn("did you mean `gpu`", typo.stderr)

        lost = self.file("lost.json", json.dumps({"changes": [{"action": "remove-node", "node": "n-0"}]}))
        said = self.posse("what-if", "--changes", lost, "--server", server.url).stdout
        self.assertRegex(said, r"(?s)runs +default +\(runs\) +never.*take 1 running gang below the minimum")

        said = self.posse("what-if", "--nodes-for", "second", "--like", "n-0", "--server", server.url).stdout
        self.assertIn("second would start in time with 4 more nodes like n-0.", said)
        self.assertEqual((len(server.all("nodes")), len(server.all("gangs"))), (2, 3))
        self.assertEqual(server.gang("runs")["state"], "running")

    def test_a_bad_what_if_names_its_cause(self):
        server = self.line()
        for body, words in [
            ({"nodes_like": [{"node": "n-9", "count": 1}]}, "unknown node `n-9`"),
            ({"nodes_like": [{"node": "n-0", "count": 100_001}]}, "at most 100000"),
            ({"changes": [{"action": "cordon", "node": "m"}]}, "unknown node `m`"),
            ({"gangs": [gang(name="new", queue="taem")]}, "did you mean `team`"),
            ({"gangs": [gang(name="new", count=10**7)]}, "at most 200000"),
            ({"config": {"actions": ["preemtp"]}}, "preempt"),
            ({"nodes_for": {"gang": "first", "like": "n-0", "by": 60}}, "it has passed"),
        ]:
            with self.subTest(body):
                reply = server.call("POST", "/v1/what-if", body)
                self.assertEqual(reply.status, 422, reply.text)
                self.assertIn(words, reply.json["detail"])
        self.assertIn("holds no change", self.posse("what-if", "--changes", self.file("empty.toml", ""), status=2).stderr)

    def test_only_an_admin_adds_a_window_or_tries_a_configuration(self):
        server = self.line(token="admin-secret")
        token = self.posse("token", "create", "ada", "--user", "ada", "--server", server.url, POSSE_TOKEN="admin-secret")
        as_ada = {"Authorization": f"Bearer {token.stdout.strip()}"}
        window = {"node": "n-0", "from": self.began, "until": self.began + HOUR}
        for path, body, status in [
            ("/v1/what-if", {"changes": [{"action": "maintain", **window}]}, 200),
            ("/v1/what-if", {"config": {}}, 403),
            ("/v1/maintenance", window, 403),
            ("/v1/maintenance/cancel", {"node": "n-0"}, 403),
        ]:
            self.assertEqual(server.call("POST", path, body, **as_ada).status, status, (path, body))

    def test_a_window_moves_the_forecast_and_outlasts_a_crash(self):
        server = self.line()
        self.posse("maintain", "rack=r1", "--from", "90m", "--to", "5h", "--server", server.url)
        self.assertEqual(self.hours(server.gang("first")["expected_start"]), 5)
        windows = server.get("/v1/maintenance")
        self.assertEqual([(of["labels"], self.hours(of["from"])) for of in windows], [({"rack": "r1"}, 1.5)])
        server.kill()

        server = self.start("queues.team = {}")
        self.assertEqual(server.get("/v1/maintenance"), windows)
        server.act("runs", "finish")
        self.assertEqual(server.gang("first")["state"], "running")
        server.act("first", "finish")
        server.put("gangs", "long", gang(2, estimate="2h", priority=1, evicts=False))
        server.act("second", "finish")
        self.assertIn("maintenance", server.gang("long")["reason"])
        self.posse("maintain", "rack=r1", "--cancel", "--server", server.url)
        self.until("the window's end to start it", lambda: server.gang("long")["tasks"])
        server.kill()
        self.assertEqual(self.start("queues.team = {}").get("/v1/maintenance"), [])

    def test_a_window_that_cannot_be_meant_is_refused(self):
        server, now = self.line(), time.time()
        for body, field, words in [
            ({"node": "n-0", "from": "2h", "until": "6h"}, "until", "it has passed"),
            ({"labels": {"rakc": "r1"}, "from": now, "until": now + 9}, "labels", "no node has them all"),
            ({"node": "n-0", "from": now + 9, "until": now + 1}, "until", "after `from`"),
        ]:
            self.assert_problem(server.call("POST", "/v1/maintenance", body), 422, field, words)
        self.assertEqual(server.get("/v1/maintenance"), [])
        for args, words in [(["n-0", "--from", "0800"], "1970-01-01T00:13:20Z, which has passed"), (["rack=r1,rack=r2"], "twice")]:
            self.assertIn(words, self.posse("maintain", *args, "--to", "2h", "--server", server.url, status=2).stderr)
        self.assertIn("no such window", self.posse("maintain", "n-0", "--cancel", "--server", server.url, status=2).stderr)

    def test_a_scale_up_says_which_nodes_would_start_each_gang(self):
        server = self.start('topology.levels = ["ib"]\nnode_templates.h100 = { resources.gpu = 8, domain_nodes.ib = 4 }')
        gangs = [gang(size, name=name, topology={"required": "ib"}) for name, size in [("train", 4), ("huge", 5)]]
        server.batch(nodes=[node(ib="b") | {"name": "n", "count": 3}], gangs=gangs)
        nodes = {"template": "h100", "count": 1, "domain": "b", "new_domain": False, "labels": {"ib": "b"},
                 "load": {"gpu": "8"}}
        answer = server.get("/v1/scale-up")
        self.assertEqual(answer["gangs"], [{"gang": "train", "nodes": [nodes]}])
        self.assertEqual([(of["gang"], "4 of 5" in of["why"]) for of in answer["hopeless"]], [("huge", True)])
        self.assertRegex(self.posse("scale-up", "--server", server.url).stdout, r"train +1 +h100 +b\n")
