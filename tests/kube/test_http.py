"""`--http`."""

import json
from contextlib import closing
from http.client import HTTPConnection

from harness.case import KubeTest
from harness.objects import gang, nodes


class Http(KubeTest):
    def test_the_status_api_shows_a_waiting_gang(self):
        self.create(nodes("n", 1), gang("job", 2, gpu=8))
        replica = self.start("", "--http=127.0.0.1:0")
        self.until_waiting("job-0")
        with closing(HTTPConnection(replica.log().partition("dashboard on http://")[2].split()[0])) as connection:
            connection.request("GET", "/v1/gangs?state=waiting")
            [row] = json.load(connection.getresponse())["items"]
            self.assertIn("holds 1 of 2 tasks", row["reason"])
            connection.request("DELETE", "/v1/nodes/n-0")
            self.assertEqual(connection.getresponse().status, 405)

    def test_the_health_port_has_the_metrics_and_nothing_else(self):
        self.create(nodes("n", 1), gang("job", 1, gpu=8))
        replica = self.start()
        self.until_bound("job")
        self.assertRegex(replica.on_health_port("/metrics")[1], r"placed_tasks_total\S* 1\n")
        self.assertEqual([replica.on_health_port(path)[0] for path in ("/", "/v1/gangs")], [404, 404])
