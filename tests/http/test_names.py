"""Names that a URL's path cannot carry."""

import sqlite3
from contextlib import closing

from harness import ServeTest, gang, node


class Names(ServeTest):
    def test_nothing_new_is_named_with_dots_alone(self):
        server = self.start(token="s3cret")
        for name in (".", ".."):
            for key, entry, field in [
                ("gangs", gang(name=name), "gangs[0].name"),
                ("nodes", node() | {"name": name}, "nodes[0].name"),
                ("changes", {"action": "put-queue", "queue": name, "spec": {}}, "changes[0].queue"),
            ]:
                self.assert_problem(server.call("POST", "/v1/batch", {key: [entry]}), 422, field, "URL's path")
            for kind, body in [("gangs", gang()), ("nodes", node()), ("tokens", {"scope": "read"})]:
                path = f"/v1/{kind}/{name.replace('.', '%2E')}"
                self.assert_problem(server.call("PUT", path, body), 422, "name", "URL's path")
        self.assertEqual(server.put("gangs", "...", gang())["name"], "...")

    def test_a_record_that_has_such_a_gang_opens_and_the_gang_can_be_removed(self):
        backup = str(self.directory / "backup.db")
        server = self.start()
        server.batch(gangs=[gang(name="old")])
        server.kill()
        self.posse("backup", "--data", self.data, backup)
        with closing(sqlite3.connect(backup)) as database, database:
            database.execute("""UPDATE gangs SET name = '..', body = replace(body, '"old"', '".."'),
                                info = replace(info, '"old"', '".."')""")
        self.posse("restore", "--data", self.data, backup)
        server = self.start()
        server.batch(nodes=[node() | {"name": "n"}])
        self.until("the gang to run", lambda: [(of["name"], of["state"]) for of in server.all("gangs")] == [("..", "running")])
        server.batch(changes=[{"action": "remove-gang", "gang": ".."}])
        self.assertEqual(server.all("gangs"), [])
