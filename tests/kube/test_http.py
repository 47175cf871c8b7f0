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
