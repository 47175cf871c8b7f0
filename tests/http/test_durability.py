"""What was acknowledged or announced is there after a crash."""

import itertools
import json
import random
import resource
import shutil
import sqlite3
import subprocess
import threading
import time
from collections import Counter
from contextlib import closing
from http.client import HTTPException
from pathlib import Path

from harness import HOST, LEVELS, ServeTest, Stream, gang, node

ROUNDS = 100
WRITERS = 4
TEAM = LEVELS + "queues.team = {}\n"


def without_words(gangs):
    """Reasons, messages and forecasts are not stored. Each release puts them in its own words."""
    for of in gangs:
        for key in ("reason", "reason_detail", "expected_start", "forecast_at", "ahead_without_estimates"):
            of.pop(key, None)
        of.get("evicted", {}).pop("message", None)
    return gangs


def record(server):
    """All that a client can read, but for words."""
    gangs = without_words([server.gang(row["name"]) for row in server.all("gangs")])
    for of in gangs:
        of["repair_by"] = "repair_by" in of
    return gangs, [{key: of[key] for key in ("name", "labels", "taints", "cordoned", "resources")} for of in server.all("nodes")]


def seats(tasks):
    return {task["name"]: (task["node"], task["devices"]["gpu"], task["placement"]) for task in tasks}


class Witness:
    """Submits and deletes gangs until the server dies, and keeps what it was told."""

    def __init__(self):
        self.acknowledged, self.deleted, self.unsure = set(), set(), set()
        self.placed = {}
        self.serials = itertools.count()
        self.errors = []

    def work(self, server, rng):
        own = []
        try:
            while True:
                if len(own) > 3 and rng.random() < 0.5:
                    self.unsure.add(name := own.pop(rng.randrange(len(own))))
                    server.ok("DELETE", f"/v1/gangs/{name}")
                    self.deleted.add(name)
                    continue
                name = f"g{next(self.serials)}"
                body = gang(rng.randint(1, 3), rng.choice([0.5, 1, 2, 4]), topology={"required": "ib"}, grace=rng.choice([0, 0.02]))
                self.see(name, server.put("gangs", name, body)["tasks"])
                self.acknowledged.add(name)
                own.append(name)
        except (OSError, HTTPException):
            pass
        except AssertionError as error:
            self.errors.append(error)

    def see(self, name, tasks):
        if tasks and self.placed.setdefault(name, seats(tasks)) != seats(tasks):
            self.errors.append(f"{name} moved from {self.placed[name]} to {seats(tasks)}")


class Durability(ServeTest):
    def test_a_hundred_kills_under_load_lose_no_gang_and_move_no_task(self):
        config, rng, witness = LEVELS + "actions = ['enqueue', 'allocate']", random.Random(7), Witness()
        server = self.start(config)
        server.batch(nodes=[node(ib=ib) | {"name": ib, "count": 5} for ib in "ab"])
        for _ in range(ROUNDS):
            stream, before = Stream(server), len(witness.acknowledged)
            writers = [threading.Thread(target=witness.work, args=(server, random.Random(rng.random()))) for _ in range(WRITERS)]
            for writer in writers:
                writer.start()
            self.until("some load", lambda: len(witness.acknowledged) > before + 15 or witness.errors)  # noqa: B023
            time.sleep(rng.random() / 20)
            self.assertNotIn("panicked", server.kill())
            for thread in [*writers, stream.thread]:
                thread.join()
            for event in stream.messages.queue:
                if event.get("type") == "placed":
                    witness.see(event["gang"], event["tasks"])

            server = self.start(config)
            found = {row["name"]: server.gang(row["name"])["tasks"] for row in server.all("gangs")}
            self.assertEqual((witness.acknowledged | set(witness.placed)) - witness.unsure - set(found), set())
            self.assertEqual(witness.deleted & set(found), set())
            for name, tasks in found.items():
                witness.see(name, tasks)
                self.assertTrue(tasks or name not in witness.placed, f"{name} lost its tasks")
            self.assertEqual(witness.errors, [])
            whole = Counter((task["node"], device) for tasks in found.values() for task in tasks for device in task["devices"]["gpu"])
            self.assertLessEqual(max(whole.values()), 2, "a device holds more than two halves")
            old = rng.sample(sorted(found), max(0, len(found) - 25))
            server.batch(changes=[{"action": "remove-gang", "gang": name} for name in old])
            witness.unsure |= set(old)
            witness.deleted |= set(old)
        self.assertGreater(len(witness.placed), ROUNDS * 5)

    def fill(self, server):
        """Gangs in each state that the record can hold."""
        pinned = lambda ib: {"selector": {"ib": ib}}
        server.batch(nodes=[node(ib=ib) | {"name": ib, "count": 3} for ib in "abcd"])
        server.put("nodes", "odd é", node(0) | {"taints": ["x=y:NoSchedule"], "cordoned": True})
        server.put("gangs", "victim", gang(3, role=pinned("a"), grace="1h"))
        server.put("gangs", "partly-done", gang(3, 2, pinned("b"), queue="team"))
        server.act("partly-done", "finish", task="worker-1")
        server.act("partly-done", "checkpoint")
        server.put("gangs", "grown", gang(1, 0.5, pinned("c")))
        server.act("grown", "resize", role="worker", replicas=4, min=2)
        server.put("gangs", "damaged", gang(3, role=pinned("d")))
        server.ok("DELETE", "/v1/nodes/d-2")
        for name, action in [("done", "finish"), ("cancelled", "cancel")]:
            server.put("gangs", name, gang(1, 1, pinned("c")))
            server.act(name, action)
        server.put("gangs", "shrunk", gang(3, 1, pinned("c")))
        server.act("shrunk", "resize", role="worker", replicas=1)
        server.put("gangs", "taker", gang(1, role=pinned("a"), priority=1))
        server.act("victim", "resize", role="worker", replicas=2)
        self.assertEqual(len(server.gang("victim")["draining"]), 3)

    def assert_goes_on(self, server):
        self.assertEqual(server.put("gangs", "grown", gang(1, 0.5, {"selector": {"ib": "c"}}))["running"], 4)
        server.act("victim", "release")
        self.assertEqual([server.gang(name)["running"] for name in ("taker", "victim")], [1, 2])
        server.act("partly-done", "finish", task="worker-0")
        self.assertEqual(server.act("partly-done", "finish", task="worker-2")["state"], "finished")

    def test_every_state_reads_the_same_after_a_crash(self):
        server = self.start(TEAM)
        self.fill(server)
        before = record(server)
        for _ in range(2):
            server.kill()
            server = self.start(TEAM)
            self.assertEqual(record(server), before)
        self.assert_goes_on(server)

    def test_the_placement_of_a_finished_task_still_ends_its_gang(self):
        server = self.start()
        server.put("nodes", "n", node())
        placement = server.put("gangs", "job", gang(2, 1))["tasks"][0]["placement"]
        server.act("job", "finish", task="worker-0")
        server.act("job", "fail", task="worker-1")
        server.kill()
        self.assertEqual(self.start().act("job", "finish", placement=placement)["state"], "finished")

    def test_a_gang_whose_placement_fills_the_disk_can_be_deleted(self):
        server = self.start(restore_signals=False, stderr=subprocess.DEVNULL)
        server.put("gangs", "huge", {"roles": [{"name": "r" * 400, "replicas": 8000, "requests": {"cpu": "1m"}}]})
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (2_500_000, resource.RLIM_INFINITY))
        self.until("the node to be taken", lambda: server.call("PUT", "/v1/nodes/n", node()).status < 300)
        self.until("the gang to be deleted", lambda: server.call("DELETE", "/v1/gangs/huge").status == 204)
        self.until("the service to be ready", lambda: server.call("GET", "/readyz").status == 200)

    def test_format_1_opens_whole(self):
        """The release f955ef6 wrote these files, showed `record.json`, and was killed."""
        fixture, config = Path(__file__).parent / "format-1", TEAM + "tiers = [{ plugins = ['priority', 'fairshare'] }]"
        shutil.copytree(fixture, self.data)
        self.posse("backup", "--data", self.data, backup := str(self.directory / "backup.db"))
        self.assertIn("unknown queue `team`", self.refusal())
        self.assertEqual(self.stored("PRAGMA user_version", backup), self.stored("PRAGMA user_version"))
        gangs, nodes = json.loads((fixture / "record.json").read_text(encoding="utf-8"))
        for is_restored in (False, False, True):
            if is_restored:
                self.posse("restore", "--data", self.data, backup)
            server = self.start(config)
            found_gangs, found_nodes = record(server)
            for of in found_gangs:
                self.assertEqual(of.pop("attempts"), int(bool(of["tasks"] or of["draining"])))
                user = self.stored(f"SELECT body ->> 'user' FROM gangs WHERE name = '{of['name']}'", backup)
                self.assertEqual(of.pop("user", None), user)
                for task in of["tasks"] + of["draining"]:
                    self.assertEqual(task.pop("gang"), of["name"])
            self.assertEqual((found_gangs, found_nodes), (without_words(gangs), nodes))
            server.kill()
        self.assertEqual(self.stored("SELECT history FROM histories"), self.stored("SELECT history FROM histories", backup))
        self.assert_goes_on(self.start(config))

    def stored(self, query, file=None):
        with closing(sqlite3.connect(f"file:{file or Path(self.data, 'posse.db')}?mode=ro", uri=True)) as database:
            [(value,)] = database.execute(query)
            return value

    def test_a_full_disk_refuses_writes_and_loses_nothing(self):
        # Python ignores SIGXFSZ. A child that inherits that gets an error, as it does from a full disk.
        server = self.start(restore_signals=False, stderr=subprocess.DEVNULL)
        server.batch(nodes=[node() | {"name": "n", "count": 20}])
        limit = lambda size: resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))
        limit(400_000)
        told = {}
        for name in map(str, range(1000)):
            reply = server.call("PUT", f"/v1/gangs/{name}", gang(1, 1))
            if reply.status != 201:
                break
            told[name] = reply.json["tasks"]
        self.assertIn(reply.status, (503, 507), reply.text)
        self.assertGreater(len(told), 2)
        self.assert_problem(server.call("DELETE", "/v1/gangs/0"), 507, None, "cannot be written")
        self.assertEqual([server.call("GET", path).status for path in ("/healthz", "/readyz")], [200, 503])
        self.assertEqual({name: server.gang(name)["tasks"] for name in told}, told)

        limit(resource.RLIM_INFINITY)
        self.until("the service to be ready", lambda: server.call("GET", "/readyz").status == 200)
        told["late"] = server.put("gangs", "late", gang(1, 1))["tasks"]
        self.assertTrue(told["late"])
        server.kill()
        server = self.start()
        self.assertEqual({name: server.gang(name)["tasks"] for name in told}, told)

    def refusal(self, *flags):
        return self.posse("serve", "--listen", f"{HOST}:0", "--data", self.data, *flags, status=1).stderr

    def test_a_folder_that_cannot_be_used_is_refused_and_left_as_it_is(self):
        server = self.start(TEAM)
        server.put("gangs", "job", gang(queue="team"))
        self.assertIn("another process uses this data folder", self.refusal())
        server.kill()
        self.assertRegex(self.refusal(), "`job`.*unknown queue `team`")
        self.assertEqual((server := self.start(TEAM)).gang("job")["queue"], "team")
        server.process.terminate()
        self.assertEqual(server.process.wait(), 0)

        file = Path(self.data, "posse.db")
        with closing(sqlite3.connect(file)) as database:
            database.execute("PRAGMA user_version = 3")
        for words in ("format 3 is newer", "not a database"):
            before = file.read_bytes()
            self.assertIn(words, self.refusal())
            self.assertEqual(file.read_bytes(), before)
            file.write_bytes(b"my notes\n" * 100)

    def test_fairshare_keeps_its_history_over_a_restart(self):
        config = "tiers = [{ plugins = ['fairshare'] }]\nactions = ['allocate']\nqueues = { a = {}, b = {} }"
        server = self.start(config)
        server.put("nodes", "n", node())
        server.put("gangs", "past", gang(queue="a"))
        time.sleep(1.2)
        server.act("past", "finish")
        server.process.terminate()
        server.process.wait()
        server = self.start(config)
        server.batch(gangs=[gang(name="again", queue="a"), gang(name="fresh", queue="b")])
        self.assertEqual([server.gang(name)["running"] for name in ("again", "fresh")], [0, 1])
