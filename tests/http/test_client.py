"""`posse submit`, `posse status` and `posse explain`."""

import json

from harness import ServeTest, gang


class Client(ServeTest):
    def setUp(self):
        super().setUp()
        self.server = self.start(token="s3cret")
        self.submitted = self.run_client("submit", "examples/infiniband.toml")

    def run_client(self, *args, status=0, token="s3cret"):
        return self.posse(*args, status=status, POSSE_SERVER=self.server.url, POSSE_TOKEN=token)

    def test_a_scenario_is_submitted_shown_and_explained(self):
        self.assertIn("16 nodes and 3 gangs", self.submitted.stdout)
        self.assertIn("only a simulation reads `at`", self.submitted.stderr)
        self.assertRegex(self.run_client("status").stdout, r"train-1 +default +admitted .* holds 3 of 4 tasks")
        self.assertRegex(self.run_client("explain", "train-1").stdout, r"a +4 +worker +3 of 4 +1 untolerated taint")
        self.assertEqual(json.loads(self.run_client("status", "train-0", "--output", "json").stdout), self.server.gang("train-0"))
        self.server.batch(gangs=[gang(name="more", count=1100)])
        self.assertEqual(len(json.loads(self.run_client("status", "--output", "json").stdout)["gangs"]), 1103)

    def test_a_dry_run_changes_nothing(self):
        file = self.file("one.json", json.dumps(gang(name="one")))
        self.assertIn("one fits.", self.run_client("submit", file, "--dry-run").stdout)
        self.assertIn("there is no gang `one`", self.run_client("status", "one", status=2).stderr)
        self.assertRegex(self.run_client("submit", file).stdout, "one +default +running")

    def test_errors_name_the_place(self):
        file = self.file("bad.toml", 'name = "x"\n[[roles]]\nname = "main"\nreplica = 2\n')
        self.assertIn("bad.toml:4", self.run_client("submit", file, status=2).stderr)
        file = self.file("bad.json", json.dumps(gang(name="x", queue="nowhere")))
        self.assertIn("bad.json: gangs[0].queue", self.run_client("submit", file, status=2).stderr)
        self.assertIn("POSSE_TOKEN", self.run_client("status", status=1, token="wrong").stderr)
        self.server.kill()
        self.assertIn("start `posse serve`", self.run_client("status", status=1).stderr)

    def test_a_name_runs_again_once_it_is_deleted(self):
        file = self.file("one.json", json.dumps(gang(name="one")))
        self.run_client("submit", file)
        self.server.act("one", "finish")
        self.assertIn("finished already", self.run_client("submit", file).stderr)
        self.run_client("delete", "one")
        self.assertRegex(self.run_client("submit", file).stdout, "one +default +running")
