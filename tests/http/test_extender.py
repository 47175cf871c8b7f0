"""The plugin `extender`, against real webhooks."""

import json
import subprocess
import sys
import time

from harness import ROOT, ServeTest, Webhook, gang, node


class Extender(ServeTest):
    def serve(self, judge, arguments="", nodes=3):
        self.webhook = Webhook(lambda _, request: judge(request))
        self.addCleanup(self.webhook.close)
        server = self.start(f"[[tiers]]\nplugins = [{{ name = 'extender', url = '{self.webhook.url}'{arguments} }}]")
        server.batch(nodes=[node() | {"name": "n", "count": nodes}])
        return server

    def until_reason(self, server, name, words):
        return self.until(words, lambda: words in (reason := server.gang(name).get("reason", "")) and reason)

    def until_node(self, server, name):
        return self.until(f"{name} to run", lambda: server.gang(name)["tasks"])[0]["node"]

    def test_the_example_filters_and_scores(self):
        example = self.enterContext(subprocess.Popen([sys.executable, ROOT / "examples/extender.py", "0"], text=True,
                                                     stdout=subprocess.PIPE, stderr=subprocess.DEVNULL))
        self.addCleanup(example.kill)
        text = (ROOT / "examples/extender.toml").read_text()
        scenario = self.file("scenario.toml", text.replace("http://127.0.0.1:8000", example.stdout.readline().split()[-1]))
        report = json.loads(self.posse("simulate", scenario, "--output", "json").stdout)
        self.assertEqual([event["tasks"][0]["node"] for event in report["events"]], ["cool", "hot"])
        self.assertIn("1 refused: GPU error 79 (extender)", report["gangs"]["job-2"]["reason"])

    def test_one_request_serves_a_shape_until_a_node_changes(self):
        server = self.serve(lambda request: {"scores": {of["name"]: int(of["labels"].get("score", 1)) for of in request["nodes"]}},
                            ", resources = ['gpu']", nodes=50)
        server.batch(gangs=[gang(4, 1, name="g", count=20), {"name": "cpu", "roles": [{"name": "main", "requests": {"cpu": 1}}]}])
        self.until_node(server, "g-19")
        server.put("nodes", "n-33", node(score="90"))
        server.put("gangs", "late", gang(1, 1))
        self.assertEqual(self.until_node(server, "late"), "n-33")
        self.assertEqual([len(request["nodes"]) for request in self.webhook.requests], [50, 1])

    def test_a_second_stage_sees_only_what_passed_the_other_filters(self):
        server = self.serve(lambda _: {}, ", second_stage = true")
        server.put("nodes", "n-0", node() | {"taints": ["x:NoSchedule"]})
        server.put("nodes", "n-1", node(4))
        server.put("gangs", "job", gang())
        self.assertEqual(self.until_node(server, "job"), "n-2")
        self.assertEqual([[of["name"] for of in request["nodes"]] for request in self.webhook.requests], [["n-2"]])

    def test_a_refusal_is_asked_about_again(self):
        refused = {"n-0": "busy"}
        server = self.serve(lambda _: {"not_now": refused, "never": None}, ", refresh = 0.1", nodes=1)
        server.put("gangs", "job", gang())
        self.until_reason(server, "job", "1 refused: busy")
        refused.clear()
        self.until_node(server, "job")

    def test_free_text_does_not_make_a_reason_grow(self):
        text = lambda at, name: f"node {name}: too hot" if at % 2 else f"\x1b[2J {at} " + "blah " * 500
        server = self.serve(lambda request: {"never": {of["name"]: text(at, of["name"]) for at, of in enumerate(request["nodes"])}}, nodes=400)
        server.put("gangs", "job", gang())
        self.assertEqual(self.until_reason(server, "job", "refused"),
                         "it would never fit these nodes, even empty: "
                         "0/400 nodes fit worker: 200 refused (extender), 200 refused: node too hot (extender)")

    def test_a_broken_webhook_holds_its_gangs_unless_it_is_ignorable(self):
        for judge, words in [
            (lambda _: 500, "answered 500"),
            (lambda _: b"<html>", "not JSON"),
            (lambda _: {"nevre": {}}, "did you mean `never`"),
            (lambda _: b" " * (2 << 20) + b"{}", "above the limit"),
            (lambda _: time.sleep(2), "missed its deadline of 500ms"),
        ]:
            for is_ignorable in (False, True):
                with self.subTest(words, ignorable=is_ignorable):
                    server = self.serve(judge, f", max_reply_mib = 1, deadline = 0.5, ignorable = {json.dumps(is_ignorable)}")
                    server.put("gangs", "job", gang())
                    self.until_node(server, "job") if is_ignorable else self.until_reason(server, "job", words)
                    self.assertRegex(server.call("GET", "/metrics").text, 'failures_total.*plugin="extender"} [1-9]')
                    server.ok("DELETE", "/v1/gangs/job")
                    server.kill()
