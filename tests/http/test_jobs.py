"""A job's life on a server, its queues and its usage, through restarts."""

import csv
import io
import json
import random
import shutil
import time
from collections import Counter
from pathlib import Path

from harness import LEVELS, ServeTest, Stream, gang, node

QUICK = LEVELS + "retry_backoff = 0.05\n"


class Jobs(ServeTest):
    def until_state(self, server, name, state):
        return self.until(f"{name} to be {state}", lambda: (of := server.gang(name))["state"] == state and of)

    def test_a_job_that_keeps_failing_ends_after_three_retries_though_the_server_restarts(self):
        server = self.start(QUICK)
        server.batch(nodes=[node() | {"name": "n", "count": 2}], gangs=[gang(name="job"), gang(name="next", after=["job"])])
        nodes = []
        for _ in range(4):
            nodes.append(self.until_state(server, "job", "running")["tasks"][0]["node"])
            server.act("job", "fail", task="worker-0", message="exit code 1")
            server.kill()
            server = self.start(QUICK)
        job = server.gang("job")
        self.assertEqual((job["state"], job["attempts"], job["nodes"], nodes[:2]), ("failed", 4, nodes[-1:], ["n-0", "n-1"]))
        self.assertEqual(job["failure"]["message"], f"worker-0 failed on {nodes[-1]}: exit code 1")
        self.assertLessEqual(job["started"], job["ended"])
        self.assertEqual([server.gang("next")["state"], server.gang("next")["failure"]["cause"]], ["cancelled", "after"])
        self.assertEqual([of["name"] for of in server.all("gangs", "state=failed")], ["job"])

    def test_a_gang_of_format_1_has_no_limit_and_can_be_sent_again(self):
        shutil.copytree(Path(__file__).parent / "format-1", self.data)
        server = self.start(QUICK + "queues.team = { max_time_limit = 1 }")
        spec = server.get("/v1/gangs/partly-done/spec")
        self.assertEqual((spec.get("retries"), spec.get("time_limit")), (None, None))
        self.assertEqual(server.call("PUT", "/v1/gangs/partly-done", spec).status, 200)
        for _ in range(6):
            self.until("a retry", lambda: server.gang("partly-done")["running"] == 2)
            server.act("partly-done", "fail", task="worker-0")
        self.assertEqual(server.gang("partly-done")["state"], "running")

    def test_edits_holds_and_time_limits_outlast_a_restart(self):
        server = self.start(LEVELS + "queues = { old = {}, new = { max_priority = 3 } }")
        first = gang(queue="old", held=True, annotations={"command": "train"})
        server.batch(nodes=[node() | {"name": "n"}], gangs=[first | {"name": "job"}, gang(name="brief", time_limit=2)])
        stops_at = self.until_state(server, "brief", "running")["stops_at"]
        server.act("job", "edit", queue="new", priority=9, estimate="1h")
        server.kill()
        server = self.start(LEVELS + "queues.new = { max_time_limit = 1 }")
        self.assertEqual(server.call("PUT", "/v1/gangs/job", first).status, 200)
        self.assertEqual(server.get("/v1/gangs/job/spec"), {
            "name": "job", "queue": "new", "priority": 3, "estimate": 3600, "retries": 3, "held": True,
            "annotations": {"command": "train"}, "roles": [{"name": "worker", "requests": {"gpu": "8"}}]})
        brief = self.until_state(server, "brief", "failed")
        self.assertEqual((brief["failure"]["cause"], len(brief["draining"])), ("time-limit", 1))
        self.assertGreaterEqual(brief["ended"], stops_at)
        server.act("brief", "release")
        self.assertEqual(server.gang("job")["reason"], "it is on hold")
        self.assertEqual(server.act("job", "release-hold")["state"], "running")
        self.assert_problem(server.call("POST", "/v1/gangs/brief/hold"), 409, words="has ended as failed")
        self.assert_problem(server.call("POST", "/v1/gangs/job/edit", {"priorty": 1}), 422, "priorty", "did you mean")

    def test_a_key_that_only_the_library_has_is_refused(self):
        server = self.start()
        for keys, field in [({"entitlement": "priority"}, "entitlement"), ({"arrived": 1}, "arrived"),
                            ({"role": {"tasks": []}}, "roles[0].tasks")]:
            self.assert_problem(server.call("PUT", "/v1/gangs/job", gang(**keys)), 422, field, "embeds posse")
        self.assert_problem(server.call("POST", "/v1/batch", {"changes": [{"action": "pause"}]}), 422, "changes[0].action")

    def test_queues_are_stored_and_give_way_only_to_a_change_of_their_own_entry_in_the_file(self):
        config = "queues = { org = {}, team = {}, gone = {} }"
        server = self.start(config)
        self.assertEqual(server.call("PUT", "/v1/queues/made", {"parent": "org", "weight": 2}).status, 201)
        server.ok("PATCH", "/v1/queues/made", {"guarantee": {"gpu": 8}})
        server.ok("PATCH", "/v1/queues/team", {"weight": 7})
        server.ok("DELETE", "/v1/queues/gone")
        server.put("gangs", "job", gang(queue="made"))
        self.assert_problem(server.call("DELETE", "/v1/queues/made"), 422, "queues.made", "while it has gangs")
        weights = lambda: {of["name"]: server.get(f"/v1/queues/{of['name']}")["weight"] for of in server.all("queues")}
        server.ok("POST", "/v1/reload")
        server.kill()
        server = self.start(config)
        self.assertEqual(weights(), {"default": 1, "org": 1, "made": 2, "team": 7})
        self.assertEqual(server.get("/v1/queues/made")["guarantee"], {"gpu": "8"})
        self.file("posse.toml", config.replace("team = {}", "team.weight = 3"))
        server.ok("POST", "/v1/reload")
        server.kill()
        server = self.start(config)
        self.assertEqual(weights(), {"default": 1, "org": 1, "made": 2, "team": 1})

    def test_gangs_and_events_are_filtered_by_node(self):
        server = self.start()
        server.batch(nodes=[node() | {"name": "n", "count": 3}])
        stream = Stream(server, query="node=n-1")
        self.addCleanup(stream.close)
        stream.take()
        server.batch(gangs=[gang(2, name="wide"), gang(name="other")])
        self.until_state(server, "other", "running")
        server.ok("POST", "/v1/nodes/n-0/cordon")
        server.ok("POST", "/v1/nodes/n-1/cordon")
        placed, updated = stream.take(2)
        self.assertEqual(([task["node"] for task in placed["tasks"]], updated["node"]), (["n-1"], "n-1"))
        self.assertEqual([of["name"] for of in server.all("gangs", "node=n-1")], ["wide"])

    def test_submit_needs_no_file(self):
        server = self.start()
        server.batch(nodes=[node(ib="a") | {"name": "n", "count": 4}])
        posse = lambda *args, **options: self.posse(*args, POSSE_SERVER=server.url, **options)
        sent = posse("submit", "--gpus", "8", "--nodes", "4", "--within", "ib", "--hold", "--output", "json", "--", "echo", "a b")
        name = json.loads(sent.stdout)["first"][0]["name"]
        self.assertEqual(server.get(f"/v1/gangs/{name}/spec")["annotations"], {"command": "echo 'a b'"})
        self.assertIn("It waits: it is on hold", posse("edit", name, "--time-limit", "1h", "--priority", "-1").stdout)
        self.assertIn("Its time limit stops it in", posse("release", name).stdout)
        self.assertEqual((server.gang(name)["running"], server.gang(name)["priority"]), (4, -1))
        self.assertIn("is cancelled", posse("cancel", name).stdout)
        self.assertIn("did you mean `ib`", posse("submit", "--gpus", "1", "--within", "IB", status=2).stderr)

    def test_usage_agrees_with_a_sum_over_the_events_before_and_after_a_crash(self):
        dice, events, config = random.Random(1), [], QUICK + "queues = { a = {}, b = {} }"
        for life in range(3):
            server = self.start(config)
            stream = Stream(server)
            stream.take()
            server.batch(nodes=[node() | {"name": "n", "count": 3}])
            for at in range(40):
                keys = {"queue": dice.choice("ab"), "user": dice.choice(["ada", "=bo"]), "priority": dice.randrange(3)}
                server.put("gangs", f"g-{life}-{at}", gang(dice.randint(1, 2), dice.choice([0.5, 2, 8]), grace=0, retries=0, **keys))
                for of in dice.sample(running := server.all("gangs", "state=running"), min(1, len(running))):
                    server.call("POST", f"/v1/gangs/{of['name']}/{dice.choice(['finish', 'finish', 'fail', 'cancel'])}")
            # Nothing is placed on cordoned nodes, so the next life misses no event before its stream opens.
            server.batch(changes=[{"action": "cordon", "node": f"n-{at}"} for at in range(3)])
            server.put("nodes", f"last-{life}", {"resources": {}})
            while (event := stream.take()[0]).get("node") != f"last-{life}":
                events.append(event)
            time.sleep(0.05)
            self.assert_usage(server, events)
            server.kill()
            stream.close()
            server = self.start(config)
            self.assert_usage(server, events)
            stream = Stream(server)
            stream.take()
            server.batch(changes=[{"action": "cancel", "gang": of["name"]} for of in server.all("gangs", "state=waiting")])
            server.batch(changes=[{"action": "uncordon", "node": f"n-{at}"} for at in range(3)])
            while (event := stream.take()[0]).get("node") != "n-2":
                events.append(event)
            server.kill()
            stream.close()
        server = self.start(config)
        rows = list(csv.DictReader(io.StringIO(self.posse("usage", "--by", "user", "--output", "csv", POSSE_SERVER=server.url).stdout)))
        self.assertEqual([row["user"] for row in rows], ["'=bo", "ada"])
        self.assertIn("LOST GPU HOURS", self.posse("usage", "--from", "1d", POSSE_SERVER=server.url).stdout)
        self.assertIn("No gang ran", self.posse("usage", "--to", "2020-01-01", POSSE_SERVER=server.url).stdout)

    def assert_usage(self, server, events):
        usage = json.loads(self.posse("usage", "--by", "gang", "--output", "json", POSSE_SERVER=server.url).stdout)
        used, lost, waited, since, idle_since = Counter(), Counter(), Counter(), {}, {}

        def gpus(name):
            text = server.get(f"/v1/gangs/{name}/spec")["roles"][0]["requests"]["gpu"]
            return int(text[:-1]) / 1000 if text.endswith("m") else int(text)

        for event in events:
            name, now = event.get("gang"), event["t"]
            if event["type"] in ("placed", "ended") and name in idle_since:
                waited[name] += now - idle_since.pop(name)
            if event["type"] == "placed":
                since[name] = (now, len(event["tasks"]) * gpus(name))
            elif event["type"] in ("evicted", "released"):
                start, amount = since.pop(name)
                used[name] += (now - start) * amount
                lost[name] += (now - start) * amount * (event["cause"] not in ("finished", "cancelled"))
            if event["type"] in ("submitted", "evicted"):
                idle_since[name] = now
        used.update({name: (usage["to"] - start) * amount for name, (start, amount) in since.items()})
        waited.update({name: usage["to"] - start for name, start in idle_since.items()})
        self.assertGreater(min(used.total(), lost.total(), waited.total()), 0)
        rows = {row["gang"]: row for row in usage["rows"]}
        for name in used.keys() | waited.keys() | rows.keys():
            row = rows.get(name, {"used_hours": {}, "lost_hours": {}, "wait_hours": 0})
            found = [row["used_hours"].get("gpu", 0), row["lost_hours"].get("gpu", 0), row["wait_hours"]]
            for hours, seconds in zip(found, [used[name], lost[name], waited[name]], strict=True):
                self.assertAlmostEqual(hours * 3600, seconds, places=3, msg=name)

    def test_the_counters_follow_usage(self):
        server = self.start()
        server.batch(nodes=[node() | {"name": "n"}], gangs=[gang(name="job", user="ada", retries=0)])
        self.until_state(server, "job", "running")
        time.sleep(0.05)
        server.act("job", "fail")
        [row] = server.get("/v1/usage")["rows"]
        samples = dict(line.rsplit(" ", 1) for line in server.call("GET", "/metrics").text.splitlines())
        for kind in ("used", "lost"):
            name = f'posse_{kind}_resource_seconds_total{{partition="default",queue="default",user="ada",resource="gpu"}}'
            self.assertAlmostEqual(float(samples[name]), row[f"{kind}_hours"]["gpu"] * 3600)
