"""The routes of `posse serve`."""

import json
import time

from harness import LEVELS, ServeTest, Stream, gang, node
from prometheus_client.parser import text_string_to_metric_families


class Api(ServeTest):
    def setUp(self):
        super().setUp()
        self.server = self.start(LEVELS + "retry_backoff = 0\nqueues.org = {}\nqueues.team = { parent = 'org' }")
        self.server.batch(nodes=[node(ib="a") | {"name": "a"}, node(ib="b") | {"name": "b", "count": 2}])

    def test_a_gang_lives_from_put_to_delete(self):
        body = gang(2, topology={"required": "ib"})
        first = self.server.call("PUT", "/v1/gangs/ns%2Fjob", body)
        self.assertEqual((first.status, first.json["state"], first.json["name"]), (201, "running", "ns/job"))
        self.assertEqual([(task["role"], task["index"], task["node"], task["devices"]) for task in first.json["tasks"]],
                         [("worker", at, f"b-{at}", {"gpu": list(range(8))}) for at in (0, 1)])
        again = self.server.call("PUT", "/v1/gangs/ns%2Fjob", body | {"name": "ns/job"})
        self.assertEqual((again.status, again.json), (200, first.json))
        self.assert_problem(self.server.call("PUT", "/v1/gangs/ns%2Fjob", gang(1)), 409, "name", "another spec")

        self.assertIn("holds 1 of 2 tasks", self.server.put("gangs", "next", body)["reason"])
        self.assertEqual(self.server.get("/v1/nodes/b-0")["gangs"], {"ns/job": 1})
        self.assertEqual(self.server.call("DELETE", "/v1/gangs/ns%2Fjob").status, 204)
        self.assert_problem(self.server.call("GET", "/v1/gangs/ns%2Fjob"), 404)
        self.server.act("ns/job", "release")
        self.assertEqual(self.server.gang("next")["state"], "running")
        self.assertNotIn("reason", self.server.gang("next"))

    def test_tasks_finish_and_fail_one_by_one_and_late_news_changes_nothing(self):
        old = self.server.put("gangs", "job", gang(2))["tasks"][0]["placement"]
        retried = self.server.act("job", "fail", task="worker-0")["tasks"][0]
        self.assertNotEqual(retried["placement"], old)
        self.assertEqual(self.server.act("job", "finish", task="worker-0", placement=old)["running"], 2)
        self.assertEqual(self.server.act("job", "finish", task="worker-0")["running"], 1)
        self.assert_problem(self.server.call("POST", "/v1/gangs/job/finish", {"task": "wroker-1"}), 409, "task")
        self.assertEqual(self.server.ok("POST", "/v1/gangs/job/finish")["state"], "finished")

    def test_a_taker_starts_when_the_eviction_is_confirmed(self):
        self.server.put("gangs", "low", gang(3, grace="1h"))
        time.sleep(0.01)
        dry = self.server.ok("POST", "/v1/dry-run", gang(priority=1))
        self.assertEqual((dry["outcome"], dry["victims"], self.server.gang("low")["running"]), ("evicts", {"low": 3}, 3))
        self.assertIn("release of its victims", self.server.put("gangs", "high", gang(priority=1))["reason"])
        low = self.server.gang("low")
        self.assertEqual((len(low["draining"]), low["evicted"]["for"]), (3, "high"))
        self.assertEqual(len(self.server.act("low", "release", task="worker-0")["draining"]), 2)
        self.server.act("low", "release")
        self.assertEqual(self.server.gang("high")["state"], "running")

    def test_a_bad_body_names_its_field(self):
        for kind, body, field, words in [
            ("gangs", gang(gpu=1.5), "roles[0].requests.gpu", ""),
            ("gangs", gang(queue="taem"), "queue", "did you mean `team`"),
            ("gangs", gang(priorty=1), "priorty", "did you mean `priority`"),
            ("gangs", gang(role={"min": 2}), "roles[0].min", ""),
            ("gangs", gang(duration="1h"), "duration", "simulation"),
            ("gangs", gang(name="other"), "name", "path"),
            ("gangs", gang(count=2), "count", "batch"),
            ("nodes", {"resources": {"cpu": "1 core"}}, "resources.cpu", ""),
            ("nodes", node() | {"taints": ["a:Never"]}, "taints[0]", "effect"),
        ]:
            with self.subTest(field):
                self.assert_problem(self.server.call("PUT", f"/v1/{kind}/x", body), 422, field, words)
        self.assert_problem(self.server.call("PUT", "/v1/nodes/x", b'{"labels":\n {]}'), 400, None, "body:2:")
        self.assert_problem(self.server.call("PUT", "/v1/nodes/x", b"[" * 200_000), 400)
        self.assert_problem(self.server.call("GET", "/v1/gangs?stat=running"), 400, "stat", "`state`")
        self.assert_problem(self.server.call("GET", "/v1/nodes?limit=0"), 400, "limit")
        self.assert_problem(self.server.call("GET", "/v1/nodes?partition=x"), 404, "partition")
        self.assert_problem(self.server.call("PATCH", "/v1/nodes/x"), 405)
        self.assert_problem(self.server.call("GET", "/v2"), 404)
        for encoding in ("utf-8-sig", "utf-16"):
            saved = json.dumps(node(where="é"), ensure_ascii=False, indent=1).replace("\n", "\r\n").encode(encoding)
            self.assertEqual(self.server.ok("PUT", "/v1/nodes/x", saved)["labels"], {"where": "é"})

    def test_a_batch_applies_whole_or_not_at_all(self):
        self.server.put("gangs", "job", gang(3, grace=0))
        swap = {"changes": [{"action": "remove-gang", "gang": "job"}], "nodes": [node() | {"name": "c"}]}
        bad = self.server.call("POST", "/v1/batch", swap | {"gangs": [gang(name="job", count=2), gang(name="x", queue="org")]})
        self.assert_problem(bad, 422, "gangs[1].queue")
        typo = self.server.call("POST", "/v1/batch", {"changes": [{"action": "resize", "gang": "job", "role": "worker", "replicas": "many"}]})
        self.assert_problem(typo, 422, "changes[0].replicas")
        self.assert_problem(self.server.call("POST", "/v1/batch", {"nodes": [node() | {"name": "n", "count": 2**32 - 1}]}), 422, "nodes[0]")
        self.assertEqual((self.server.gang("job")["running"], len(self.server.all("nodes"))), (3, 3))
        self.assertEqual(self.server.batch(**swap, gangs=[gang(4, name="job")]), {"changes": 1, "nodes": 1, "gangs": 1})
        self.assertEqual(self.server.gang("job")["running"], 4)

    def test_pages_hold_each_item_once(self):
        self.server.batch(gangs=[gang(name="g", count=25), gang(name="Other", queue="team", gpu=9)])
        self.assertEqual(self.server.gang("g-0")["state"], "running")
        self.server.act("g-0", "finish")
        names = lambda kind, query: [item["name"] for item in self.server.all(kind, f"limit=2&{query}")]
        self.assertCountEqual(names("gangs", ""), [f"g-{at}" for at in range(25)] + ["Other"])
        self.assertCountEqual(names("gangs", "state=running"), ["g-1", "g-2", "g-3"])
        self.assertEqual([names("gangs", query) for query in ("search=oTH", "queue=team")], [["Other"]] * 2)
        self.assertEqual(names("nodes", ""), ["a", "b-0", "b-1"])
        self.assertEqual([(queue["name"], queue["depth"]) for queue in self.server.all("queues", "limit=1")],
                         [("default", 0), ("org", 0), ("team", 1)])
        waiting = self.server.all("gangs", "state=waiting")
        self.assertEqual([bool(item["reason"]) for item in waiting], [True] * 22)

    def test_a_reload_takes_a_good_file_and_refuses_a_bad_one(self):
        self.file("posse.toml", LEVELS + "queues.new.wieght = 2")
        self.assert_problem(self.server.call("POST", "/v1/reload"), 422, None, "posse.toml:2")
        self.file("posse.toml", LEVELS + "queues.new.weight = 2")
        self.server.ok("POST", "/v1/reload")
        self.assertEqual(self.server.put("gangs", "job", gang(queue="new"))["state"], "running")

    def test_a_stream_goes_on_from_its_last_id_or_says_that_it_cannot(self):
        first = Stream(self.server)
        self.server.put("gangs", "job", gang())
        ready, submitted, placed = first.take(3)
        first.close()
        self.assertEqual((ready["event"], submitted["type"], placed["tasks"][0]["node"]), ("ready", "submitted", "a"))
        self.server.act("job", "cancel")
        second = Stream(self.server, submitted["id"])
        self.assertEqual([of.get("type") for of in second.take(4)], [None, "placed", "released", "ended"])
        second.close()
        self.server.kill()
        self.assertEqual([of["event"] for of in Stream(self.start(), placed["id"]).take(2)], ["reset", "ready"])

    def test_metrics_count_what_happened_and_name_no_gang(self):
        odd = 'te"am\\'
        self.server.kill()
        server = self.start(LEVELS + f"[queues.'{odd}']")
        server.put("gangs", "secret-low", gang(3, queue=odd, grace=0))
        time.sleep(0.01)
        server.put("gangs", "secret-high", gang(2, queue=odd, priority=1))
        text = server.call("GET", "/metrics").text
        samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
        value = lambda name, **labels: [of.value for of in samples if of.name == f"posse_{name}" and labels.items() <= of.labels.items()]
        self.assertEqual(value("gang_wait_seconds_count") + value("gang_wait_seconds_bucket", le="+Inf"), [2, 2])
        self.assertEqual(value("placed_tasks_total") + value("evicted_tasks_total", cause="preempt"), [5, 3])
        self.assertEqual([value(f"queue_{name}", queue=odd, resource="gpu") for name in ("usage", "deserved")], [[16], [24]])
        self.assertGreater(value("round_seconds_count")[0], 0)
        self.assertNotIn("secret", text)

    def test_metrics_keep_the_chief_resources_and_count_those_left_out(self):
        self.server.put("nodes", "odd", {"resources": {f"a.com/r{at}": 1 for at in range(20)}})
        text = self.server.call("GET", "/metrics").text
        samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
        shown = {of.labels["resource"] for of in samples if of.name == "posse_queue_usage"}
        self.assertEqual((len(shown), {"gpu", "cpu"} - shown), (16, set()))
        self.assertEqual([of.value for of in samples if of.name == "posse_resources_left_out"], [6])
