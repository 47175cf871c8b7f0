"""Tokens with scopes."""

import re
from pathlib import Path

from harness import TIMEOUT, ServeTest, Stream, gang, node

CONFIG = "queues = { team = { max_time_limit = '1d' }, other = {} }"
BODIES = {"lease": {"length": 9, "running": []}, "resize": {"role": "worker", "replicas": 1}, "finish": {"task": "worker-0"},
          "fail": {"task": "worker-0"}, "release": {"task": "worker-0"}, "batch": {"gangs": [gang(name="new", user="bo")]},
          "nodes": node(), "gangs": gang(user="bo"), "tokens": {"scope": "admin"}, "what-if": {"config": {}},
          "maintenance": {"node": "theirs", "from": 0, "until": 2**32}}


class Tokens(ServeTest):
    def setUp(self):
        super().setUp()
        self.server = self.start(CONFIG, token="admin")
        self.server.batch(nodes=[node() | {"name": "own"}, node() | {"name": "theirs", "labels": {"of": "bo"}}],
                          gangs=[gang(name="theirs", user="bo", role={"selector": {"of": "bo"}})])
        self.until("a start", lambda: self.server.gang("theirs")["tasks"])
        create = lambda *args: self.cli("token", "create", *args).stdout.strip()
        self.tokens = {"read": create("read", "--read"), "user": create("user", "--user", "ada", "--queue", "team"),
                       "node": create("node", "--node", "own")}

    def cli(self, *args, token="admin", status=0):
        return self.posse(*args, POSSE_SERVER=self.server.url, POSSE_TOKEN=token, status=status)

    def call(self, scope, method, path, body=None):
        return self.server.call(method, path, body, Authorization=f"Bearer {self.tokens[scope]}")

    def test_no_route_lets_a_scope_change_what_is_not_its_own(self):
        paths = self.server.get("/openapi.json")["paths"]
        writes = [(method.upper(), path) for path in paths for method in paths[path] if method != "get" and "dry" not in path]
        self.assertGreater(len(writes), 20)
        for scope in self.tokens:
            for method, path in writes:
                body = BODIES.get(re.sub(r"/\{name\}$", "", path).rpartition("/")[2], {})
                body = {"node": "theirs"} if path == "/v1/maintenance/cancel" else body
                reply = self.call(scope, method, path.replace("{name}", "other" if "queues" in path else "theirs"), body)
                self.assertEqual(reply.status, 403, f"{scope}: {method} {path}: {reply.text}")
            self.assertEqual([self.call(scope, "GET", path).status for path in ("/v1/gangs", "/v1/tokens", "/v1/gangs/theirs/spec")],
                             [200, 403, 200 if scope == "read" else 403])
        self.assertEqual(self.server.gang("theirs")["running"], 1)

    def test_a_user_acts_as_itself_and_cannot_outgrow_what_it_was_placed_for(self):
        self.assertEqual(self.call("user", "PUT", "/v1/gangs/mine", gang(queue="team", time_limit="1h")).json["user"], "ada")
        for body, field in [(gang(queue="team", group="admins"), "group"), (gang(queue="other"), "queue")]:
            self.assert_problem(self.call("user", "PUT", "/v1/gangs/second", body), 403, field)
        self.assert_problem(self.call("user", "POST", "/v1/gangs/mine/edit", {"time_limit": "2h"}), 403, words="only an admin")
        self.cli("edit", "mine", "--time-limit", "30m", token=self.tokens["user"])
        self.cli("cancel", "mine", token=self.tokens["user"])

    def test_a_user_cannot_release_the_tasks_of_a_deleted_gang_by_taking_its_name(self):
        placement = self.server.gang("theirs")["tasks"][0]["placement"]
        self.server.ok("DELETE", "/v1/gangs/theirs")
        self.assertEqual(self.call("user", "PUT", "/v1/gangs/theirs", gang(queue="team")).status, 201)
        for action, body in [("release", {}), ("finish", {"placement": placement}), ("fail", {"placement": placement})]:
            self.assertEqual(self.call("user", "POST", f"/v1/gangs/theirs/{action}", body).status, 403)
        self.assertEqual(self.server.get("/v1/nodes/theirs")["gangs"], {"theirs": 1})

    def test_a_node_tells_of_its_own_tasks_and_cannot_undo_a_cordon(self):
        self.server.put("gangs", "job", gang())
        self.assertEqual(self.call("node", "GET", "/v1/gangs/job/spec").status, 200)
        self.assertEqual(self.call("node", "POST", "/v1/gangs/job/finish", {"task": "worker-0"}).json["state"], "finished")
        self.server.ok("POST", "/v1/nodes/own/cordon")
        self.assertTrue(self.call("node", "PUT", "/v1/nodes/own", node()).json["cordoned"])
        self.assertEqual(self.call("node", "PUT", "/v1/nodes/own", node() | {"cordoned": False}).status, 403)
        self.assertEqual(self.call("node", "POST", "/v1/nodes/own/uncordon").status, 403)

    def test_tokens_are_stored_as_digests_and_a_revoked_one_loses_its_stream(self):
        self.server.kill()
        stored = b"".join(file.read_bytes() for file in Path(self.data).iterdir())
        self.assertFalse(any(token.encode() in stored for token in self.tokens.values()))
        self.server = self.start(CONFIG, token="admin")
        self.assertRegex(self.cli("token", "list").stdout, r"user +user +ada +team")
        stream = Stream(self.server, token=self.tokens["read"])
        self.addCleanup(stream.close)
        stream.take()
        self.cli("token", "revoke", "read")
        stream.thread.join(TIMEOUT)
        self.assertEqual((stream.thread.is_alive(), self.call("read", "GET", "/v1/gangs").status), (False, 401))

    def test_a_server_that_asks_for_no_token_makes_none(self):
        self.server.kill()
        self.assert_problem(self.start(CONFIG).call("PUT", "/v1/tokens/x", {"scope": "read"}), 409, words="POSSE_TOKEN")
