"""schemathesis, on the server's own OpenAPI document."""

import subprocess
import sys
from pathlib import Path

from harness import ENV, ServeTest, gang, node

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


class Schema(ServeTest):
    def test_no_request_gets_a_5xx_or_an_answer_that_is_not_described(self):
        server = self.start()
        # Those are the names that it tries first.
        server.batch(nodes=[node(ib="a") | {"name": name} for name in "01"], gangs=[gang(name=name) for name in "012"])
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json", "--url", server.url,
                   "--checks", CHECKS, "--exclude-path", "/v1/events", "--max-examples", "25", "--seed", "1",
                   "--suppress-health-check", "all", "--generation-database", "none"]
        done = subprocess.run(command, capture_output=True, text=True, cwd=self.directory, env=ENV, check=False)
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        self.assertRegex(done.stdout, r"Tested: [34]\d")
