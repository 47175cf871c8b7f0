"""Leases, and the example agent with real processes."""

import socket
import subprocess
import sys
import time

from harness import ENV, HOST, ROOT, ServeTest, gang, node

CONFIG = "retry_backoff = 0.2\nserve.lost_after = 1.5\n"


class Leases(ServeTest):
    def renew(self, server, name, running=(), length=1):
        runs = [{key: task[key] for key in ("gang", "task", "placement")} for task in running]
        return server.ok("PUT", f"/v1/nodes/{name}/lease", {"length": length, "running": runs})

    def states(self, server):
        return [of["state"] for of in server.get("/v1/leases")]

    def cluster(self, nodes):
        server = self.start(CONFIG)
        server.batch(nodes=[node() | {"name": "n", "count": nodes}], gangs=[gang(name="job")])
        self.until("a start", lambda: server.gang("job")["tasks"])
        return server

    def test_a_silent_node_takes_no_work_is_lost_and_returns_once_its_old_tasks_have_stopped(self):
        server = self.cluster(2)
        self.renew(server, "n-1", length=600)
        [old] = self.renew(server, "n-0")["run"]
        self.until("n-0 to be late", lambda: not server.get("/v1/nodes/n-0")["ready"])
        self.assertEqual((server.gang("job")["tasks"][0]["node"], server.get("/v1/nodes/n-0")["cordoned"]), ("n-0", False))
        self.until("n-0 to be lost", lambda: self.states(server) == ["lost", "current"])
        self.assertEqual((server.gang("job")["tasks"][0]["node"], server.gang("job")["attempts"]), ("n-1", 1))
        server.kill()

        server = self.start(CONFIG)
        server.put("gangs", "next", gang())
        self.assertFalse(server.put("nodes", "n-0", node())["ready"])
        work = self.renew(server, "n-0", [old], length=600)
        self.assertEqual((work["ready"], work["run"], work["stop"][0]["placement"]), (False, [], old["placement"]))
        self.assertEqual(server.gang("next")["tasks"], [])
        self.assertTrue(self.renew(server, "n-0", length=600)["ready"])
        self.assertEqual(server.gang("next")["tasks"][0]["node"], "n-0")

    def test_nothing_is_lost_while_most_leases_are_late_together(self):
        server = self.cluster(3)
        for name in ("n-0", "n-1", "n-2"):
            self.renew(server, name)
        time.sleep(3.5)
        self.assertEqual((self.states(server), server.gang("job")["running"]), (["late"] * 3, 1))
        self.renew(server, "n-1", length=600)
        self.renew(server, "n-2", length=600)
        self.until("the one that stays away to be lost", lambda: self.states(server)[0] == "lost")

    def test_the_clocks_start_over_with_the_server(self):
        server = self.cluster(1)
        self.renew(server, "n-0", length=2)
        server.kill()
        time.sleep(4)
        server = self.start(CONFIG.replace("1.5", "2"))
        self.assertNotEqual((self.states(server), server.gang("job")["running"]), (["lost"], 0))
        self.until("the node to be lost", lambda: self.states(server) == ["lost"])
        server.ok("DELETE", "/v1/nodes/n-0")
        self.assertEqual(self.states(server), [])

    def test_a_gang_that_finished_while_the_server_was_down_is_not_stopped_at_its_time_limit(self):
        server = self.start(CONFIG)
        server.batch(nodes=[node() | {"name": "n"}])
        self.renew(server, "n", length=600)
        server.put("gangs", "job", gang(time_limit=2))
        server.kill()
        time.sleep(2.5)
        server = self.start(CONFIG)
        server.ok("POST", "/v1/gangs/job/finish", {})
        self.assertEqual(server.gang("job")["state"], "finished")

    def test_a_bad_lease_is_refused(self):
        server = self.cluster(1)
        self.assert_problem(server.call("PUT", "/v1/nodes/n-0/lease", {"length": 0, "running": []}), 422, "length")
        self.assert_problem(server.call("PUT", "/v1/nodes/n-0/lease", {"length": 9}), 422, words="`running` is missing")
        self.assert_problem(server.call("PUT", "/v1/nodes/other/lease", {"length": 9, "running": []}), 404)


class Agent(ServeTest):
    def test_the_example_runs_jobs_through_a_failure_an_eviction_and_a_restart(self):
        with socket.create_server((HOST, 0)) as free:
            flags = ("--listen", f"{HOST}:{free.getsockname()[1]}")
        start = lambda: self.start("retry_backoff = 0.2", flags=flags, token="admin")
        server = start()
        for name in ("a", "b"):
            token = server.put("tokens", name, {"scope": "node", "node": name})["token"]
            env = ENV | {"POSSE_SERVER": server.url, "POSSE_TOKEN": token, "POSSE_LEASE": "3"}
            command = [sys.executable, ROOT / "examples/agent.py", name, "1"]
            agent = self.enterContext(subprocess.Popen(command, env=env, cwd=self.directory, stderr=subprocess.DEVNULL))
            self.addCleanup(agent.kill)
        log = self.directory / "log"
        log.touch()
        lines = lambda: log.read_text().split()
        submit = lambda name, command, **keys: server.put("gangs", name, gang(2, 1, annotations={"command": command}, **keys))
        state = lambda name: server.gang(name)["state"]

        submit("broken", "test -z \"$POSSE_TOKEN\" && exit 7", retries=1)
        self.until("the failure", lambda: state("broken") == "failed")
        self.assertRegex(server.gang("broken")["failure"]["message"], "exit code 7$")

        wait = "until test -e {}; do sleep 0.05; done"
        # The outer shell dies at once, and the script below it takes a while to stop.
        script = f"trap 'sleep 1; echo stopped >>log; exit 1' TERM; echo low >>log; {wait.format('low-done')}"
        (self.directory / "low.sh").write_text(script)
        submit("low", "sh low.sh && true", grace=20)
        self.until("low to run", lambda: lines() == ["low"] * 2)
        submit("high", f"echo high >>log; {wait.format('high-done')}", priority=1)
        self.until("high to run", lambda: len(lines()) == 6)
        server.kill()
        (self.directory / "high-done").touch()
        server = start()
        (self.directory / "low-done").touch()
        self.until("both to finish", lambda: [state("high"), state("low")] == ["finished"] * 2)
        self.assertEqual(lines(), [word for word in ("low", "stopped", "high", "low") for _ in range(2)])
        self.assertEqual(server.gang("low")["attempts"], 1)
